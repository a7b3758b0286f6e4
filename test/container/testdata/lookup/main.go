// Lookup prints the addresses that Go's own resolver finds for a name.
package main

import (
	"context"
	"fmt"
	"net"
	"os"
)

func main() {
	addrs, _ := (&net.Resolver{PreferGo: true}).LookupHost(context.Background(), os.Args[1])
	for _, addr := range addrs {
		fmt.Println(addr)
	}
}
