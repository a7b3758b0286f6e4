//go:build linux

// Command flooder is a pod in a retry loop: it asks kube-dns for new names as fast as it can, and reads no reply.
package main

import (
	"fmt"
	"log"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
)

const (
	// sockets are enough that each DNS pod gets some of them.
	sockets = 16
	// The flood ends by itself, in case the test does not end it.
	longest, mostPackets = 2 * time.Minute, 20_000_000
)

func main() {
	var conns []*dns.Conn
	for range sockets {
		conn, err := dns.Dial("udp", cluster.DNSAddr+":53")
		if err != nil {
			log.Fatal(err)
		}
		conns = append(conns, conn)
	}
	start := time.Now()
	for n := 0; n < mostPackets && time.Since(start) < longest; n++ {
		query := dns.Msg{MsgHdr: dns.MsgHdr{Id: uint16(n), RecursionDesired: true}}
		query.Question = []dns.Question{{Name: fmt.Sprintf("n%d.%s", n, cluster.FloodZone), Qtype: dns.TypeA, Qclass: dns.ClassINET}}
		_ = conns[n%sockets].WriteMsg(&query) // a retry loop does not care
	}
}
