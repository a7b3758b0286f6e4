//go:build linux

package main

import (
	"bytes"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"

	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
)

// The default route is what lets the node send to a Service's address. It leads to the other end of the same
// pair, which has the node's name. That is plugged into the workers' switch or into nothing, so it leads nowhere else.
const links = `
link set lo up
link add %s up type veth peer name eth0
link set eth0 up
address add %s/24 dev eth0
route add default dev eth0
`

func setUpNetwork(place cluster.Place) {
	check("naming the node", unix.Sethostname([]byte(place.Name)))
	batch := fmt.Appendf(nil, links, place.Name, place.Addr)
	for index := range cluster.MaxNodes {
		if other := cluster.PlaceOf(index); other != place {
			batch = fmt.Appendf(batch, "route add %s via %s\n", other.Pods, other.Addr)
		}
	}
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin, ip.Stderr = bytes.NewReader(batch), os.Stderr
	check("making the links", ip.Run())
	check("turning forwarding on", os.WriteFile(sysctlPath("net.ipv4.ip_forward"), []byte("1"), 0))
	// Without it, a reply from one pod to another misses the translation back to the Service's address.
	check("filtering bridges, which needs the module br_netfilter", os.WriteFile(sysctlPath("net.bridge.bridge-nf-call-iptables"), []byte("1"), 0))
}

func serveRegistry() {
	const blobs = "/var/lib/registry"
	makeDirs(blobs)
	requests, err := os.Create("/var/log/registry.log")
	check("making a log", err)
	listener, err := net.Listen("tcp", cluster.Registry)
	check("starting the registry", err)
	handler := registry.New(registry.WithBlobHandler(registry.NewDiskBlobHandler(blobs)), registry.Logger(log.New(requests, "", log.LstdFlags)))
	go func() { check("serving the registry", http.Serve(listener, handler)) }()
}

func serveOutsideNames() {
	for _, network := range []string{"udp", "tcp"} {
		go func() {
			check("serving outside names", dns.ListenAndServe(cluster.NodeAddr+":53", network, dns.HandlerFunc(answer)))
		}()
	}
}

func answer(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	switch q := query.Question[0]; {
	case !dns.IsSubDomain(cluster.OutsideZone, q.Name):
		reply.Rcode = dns.RcodeNameError
	case q.Qtype == dns.TypeA:
		header := dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 30}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: net.ParseIP(cluster.OutsideAddr)}}
	}
	_ = w.WriteMsg(reply)
}
