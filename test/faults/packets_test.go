//go:build linux

package faults

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

func TestFaultMalformedPackets(t *testing.T) {
	t.Parallel()
	d := newDrill(t, e2e.API)
	r := d.addReplica()
	d.start()
	d.endure(func() {
		d.garbleReplies(r)
		d.sendBadQueries(r)
		d.sendMutatedQueries(r, 1)
		d.sendBadStreams(r)
	})
}

// garbleReplies asks for names to which the first upstream sends each kind of bad reply.
func (d *drill) garbleReplies(r *replica) {
	eachKind := func(ask func(label string)) {
		var asking sync.WaitGroup
		for kind := range upstream.Garbles {
			asking.Go(func() { ask(strings.Repeat("x", kind+1)) })
		}
		asking.Wait()
	}
	// Either upstream may answer, since some bad replies look cut, and TCP gives nothing better.
	// For the same reason a UDP client may get TC. But it never gets what a bad reply held.
	expectSound := func(client coredns.Client, name string) {
		reply, err := client.Try(coredns.Query(name + "." + d.unique("n") + ".garbled.test A"))
		if err != nil {
			d.t.Errorf("%s: %v", name, err)
			return
		}
		got := strings.Join(coredns.Short(reply), " ")
		if cut := reply.Truncated && !client.TCP && got == "NODATA"; !cut && got != e2e.FirstSays && got != e2e.SecondSays {
			d.t.Errorf("%s (TCP: %v): got %v", name, client.TCP, reply)
		}
	}
	eachKind(func(label string) { expectSound(r.Client, label) })
	eachKind(func(label string) { expectSound(r.Client, label+".only") })
	r.betweenReloads(func(tcp coredns.Client) {
		eachKind(func(label string) { expectSound(tcp, label) })
	})
	coredns.Eventually(d.t, func() error {
		return r.Check(d.unique(strings.Repeat("x", upstream.Garbles))+".garbled.test A", e2e.FirstSays)
	})
}

func (d *drill) packed(query *dns.Msg) []byte {
	packet, err := query.Pack()
	if err != nil {
		d.t.Fatal(err)
	}
	return packet
}

func (d *drill) dial(client coredns.Client) net.Conn {
	conn, err := client.Dial()
	if err != nil {
		d.t.Fatal(err)
	}
	_ = conn.SetDeadline(time.Now().Add(time.Minute)) // it is open
	return conn
}

// sendBadQueries sends those that have one right rcode, to each plugin.
func (d *drill) sendBadQueries(r *replica) {
	conn := &dns.Conn{Conn: d.dial(r.Client)}
	defer conn.Close()
	for _, name := range []string{d.ns.FQDN("web"), d.ns.FQDN("a.flood.test"), "a.steady.test"} {
		// The packet ends with an OPT record of 11 bytes.
		good := d.packed(coredns.Query(name+" A").SetEdns0(1232, false))
		with := func(at int, values ...byte) []byte {
			packet := slices.Clone(good)
			copy(packet[(at+len(good))%len(good):], values)
			return packet
		}
		for what, bad := range map[string]struct {
			packet []byte
			rcode  int
		}{
			"no question":                  {with(5, 0), dns.RcodeFormatError},
			"two questions":                {with(5, 2), dns.RcodeFormatError},
			"65535 answers":                {with(6, 0xff, 0xff), dns.RcodeFormatError},
			"a cut name":                   {good[:15], dns.RcodeFormatError},
			"a name that points at itself": {with(12, 0xc0, 12), dns.RcodeFormatError},
			"an option beyond the end":     {with(-1, 40), dns.RcodeFormatError},
			"an unknown opcode":            {with(2, 0x78), dns.RcodeNotImplemented},
			"an unknown EDNS version":      {with(-5, 9), dns.RcodeBadVers},
		} {
			_, writeErr := conn.Write(bad.packet)
			reply, err := conn.ReadMsg()
			if err := errors.Join(writeErr, err); err != nil || reply.Rcode != bad.rcode || len(reply.Answer) > 0 {
				d.t.Errorf("%s, for %s: got %v, %v; want rcode %d", what, name, reply, err, bad.rcode)
			}
		}
	}
}

// sendMutatedQueries sends good ones with a few bytes changed, added or cut off. Many are still queries, for odd names and types.
func (d *drill) sendMutatedQueries(r *replica, seed uint64) {
	web := d.ns.FQDN("web")
	var originals [][]byte
	for _, question := range []string{
		web + " A", d.ns.FQDN("_http._tcp.db") + " SRV", d.ns.FQDN("a.pin._zone.db") + " A", d.ns.FQDN(web[:len(web)-1]) + " A",
		d.ns.FQDN("a.flood.test") + " AAAA", "1-2-3-4." + d.ns.Name + ".pod.cluster.local A", d.web.Spec.ClusterIP + " PTR", "a.steady.test A",
	} {
		query := coredns.Query(question).SetEdns0(1232, true)
		query.IsEdns0().Option = []dns.EDNS0{
			&dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: 24, Address: net.IPv4(192, 0, 2, 0)},
			&dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: "0123456789abcdef"},
		}
		originals = append(originals, d.packed(query), d.packed(coredns.Query(question)))
	}

	// Many of these wait for upstreams that another fault may have silenced. express then sheds their source,
	// so it must not be that of the steady questions.
	conn := d.dial(coredns.Client{Addr: r.Addr, From: "127.0.0.3"})
	var reading sync.WaitGroup
	defer reading.Wait()
	defer conn.Close()
	reading.Go(func() { d.expectSoundReplies(conn) })

	random := rand.New(rand.NewPCG(seed, 0))
	for i := range 10_000 {
		packet := slices.Clone(originals[random.IntN(len(originals))])
		for range 1 + random.IntN(3) {
			switch at := random.IntN(len(packet)); random.IntN(8) {
			case 0:
				packet = packet[:at+1]
			case 1:
				packet = slices.Insert(packet, at, bytes.Repeat([]byte{byte(random.Uint32())}, random.IntN(600))...)
			default:
				packet[at] = byte(random.Uint32())
			}
		}
		if _, err := conn.Write(packet); err != nil {
			d.t.Fatal(err)
		}
		if i%20 == 0 { // this also keeps the socket buffer from overflowing
			r.Expect(web+" A", d.web.Spec.ClusterIP)
		}
	}
}

// expectSoundReplies reads until conn is closed. Only the name of the Service web may have its address, and it has no other.
func (d *drill) expectSoundReplies(conn net.Conn) {
	buffer := make([]byte, dns.MaxMsgSize)
	for replies := 0; ; replies++ {
		n, err := conn.Read(buffer)
		if err != nil {
			if replies == 0 {
				d.t.Errorf("no mutated query got a reply: %v", err)
			}
			return
		}
		reply := new(dns.Msg)
		if err := reply.Unpack(buffer[:n]); err != nil || !reply.Response {
			d.t.Errorf("the reply %x is malformed: %v", buffer[:n], err)
			return
		}
		for _, rr := range reply.Answer {
			if a, ok := rr.(*dns.A); ok && strings.EqualFold(a.Hdr.Name, d.ns.FQDN("web")) != (a.A.String() == d.web.Spec.ClusterIP) {
				d.t.Errorf("a wrong answer: %v", reply)
				return
			}
		}
	}
}

// sendBadStreams leaves connections in the middle of something. The server must hang up on each.
func (d *drill) sendBadStreams(r *replica) {
	good := d.packed(coredns.Query(d.ns.FQDN("web") + " A"))
	var streams sync.WaitGroup
	for _, sent := range [][]byte{
		nil, {0}, {0, 0}, {0, 3, 1, 2, 3}, append([]byte{0xff, 0xff}, good...), []byte("GET / HTTP/1.1\r\n\r\n"),
	} {
		conn := d.dial(coredns.Client{Addr: r.Addr, TCP: true})
		streams.Go(func() {
			defer conn.Close()
			_, _ = conn.Write(sent) // the server may have hung up already
			if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
				d.t.Errorf("the connection is still open after %q", sent)
			}
		})
	}
	streams.Wait()
}
