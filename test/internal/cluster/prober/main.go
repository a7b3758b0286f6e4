//go:build linux

// Command prober looks up cluster and outside names in a pod until it is stopped, and logs each lookup to a file.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
)

func main() {
	file, err := os.Create(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	conn, err := dns.Dial("udp", cluster.DNSAddr+":53")
	if err != nil {
		log.Fatal(err)
	}

	lookups := make(chan cluster.Lookup)
	for _, library := range []string{cluster.Glibc, cluster.Musl} {
		go repeat(lookups, library, 200*time.Millisecond, func(name string) (string, error) {
			addr, err := exec.Command(library, name).Output()
			return strings.TrimSpace(string(addr)), err
		})
	}
	go repeat(lookups, cluster.Socket, 50*time.Millisecond, func(name string) (string, error) { return ask(conn, name) })

	encoder := json.NewEncoder(file)
	for lookup := range lookups {
		if err := encoder.Encode(lookup); err != nil {
			log.Fatal(err)
		}
	}
}

// repeat looks up a cluster name and an outside name by turns. Each outside name is new, so no cache can answer.
func repeat(lookups chan<- cluster.Lookup, client string, pause time.Duration, lookUp func(name string) (string, error)) {
	for n := 0; ; n++ {
		name, want := "kube-dns.kube-system.svc.cluster.local", cluster.DNSAddr
		if n%2 == 1 {
			name, want = fmt.Sprintf("%s-%d.%s", client, n, strings.TrimSuffix(cluster.OutsideZone, ".")), cluster.OutsideAddr
		}
		lookup := cluster.Lookup{Client: client, Name: name, Start: time.Now()}
		got, err := lookUp(name)
		lookup.Took = time.Since(lookup.Start)
		if err != nil {
			lookup.Fault = err.Error()
		} else if got != want {
			lookup.Fault = fmt.Sprintf("got %q, want %s", got, want)
		}
		lookups <- lookup
		time.Sleep(pause)
	}
}

// ask bears the loss of one reply, which no server can prevent: when kube-proxy deletes the socket's conntrack
// entry, a reply that is on its way is dropped. A pod that has gone refuses the question, or loses both.
func ask(conn *dns.Conn, name string) (string, error) {
	client := dns.Client{Timeout: 2 * time.Second}
	query := new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.TypeA)
	reply, _, err := client.ExchangeWithConn(query, conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		reply, _, err = client.ExchangeWithConn(query, conn)
	}
	if err != nil {
		return "", err
	}
	if len(reply.Answer) != 1 {
		return "", fmt.Errorf("%s with %d records", dns.RcodeToString[reply.Rcode], len(reply.Answer))
	}
	return dns.Field(reply.Answer[0], 1), nil
}
