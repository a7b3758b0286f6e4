//go:build linux

package faults

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

func TestFaultFloodWithAllUpstreamsDead(t *testing.T) {
	t.Parallel()
	d := newDrill(t, e2e.API)
	r := d.addReplica()
	d.start()
	d.endure(func() { d.flood(r) })
}

func (d *drill) flood(r *replica) {
	const (
		// A burst fits in the server's socket buffer, so that the kernel drops no steady question.
		burst, leastNames = 50, 60_000
		// leastTime is longer than any question or socket is kept, so that the flood meets its own backlog.
		leastTime = 7 * time.Second
		// The goroutines are those of max_concurrent, of shortcuts, and of the sockets to upstreams.
		maxGoroutines = 4096 + 2048 + 1024 + 500
		// Each of those takes about 35 KiB, with its garbage.
		maxResident = 384 << 20
		rejects     = "coredns_forward_max_concurrent_rejects_total"
	)
	for _, server := range d.flooded {
		server.Set(upstream.Silent)
	}
	// The flood has a source of its own, since express sheds by source.
	conn, err := coredns.Client{Addr: r.Addr, From: "127.0.0.2"}.Dial()
	if err != nil {
		d.t.Fatal(err)
	}
	var reading sync.WaitGroup
	defer reading.Wait()
	defer conn.Close()
	reading.Go(func() { d.expectOnlyFailures(&dns.Conn{Conn: conn}) })

	var goroutines, resident float64
	names, rejectedBefore := 0, r.metric(rejects)
	for start := time.Now(); !d.t.Failed() && (names < leastNames || time.Since(start) < leastTime); {
		for i := range burst {
			name := d.unique("n") + ".flood.test"
			if i%5 == 0 {
				name = d.ns.FQDN(name) // for search_shortcut
			}
			if err := (&dns.Conn{Conn: conn}).WriteMsg(coredns.Query(name + " A")); err != nil {
				d.t.Fatal(err)
			}
		}
		r.Expect(d.ns.FQDN("web")+" A", d.web.Spec.ClusterIP)
		if names += burst; names%2000 == 0 {
			goroutines, resident = max(goroutines, r.metric("go_goroutines")), max(resident, r.metric("process_resident_memory_bytes"))
		}
	}
	rejected := r.metric(rejects) - rejectedBefore
	d.t.Logf("%d names, %.0f lookups refused: at most %.0f goroutines and %.0f MiB", names, rejected, goroutines, resident/(1<<20))
	if goroutines > maxGoroutines || resident > maxResident {
		d.t.Errorf("the bounds are %d goroutines and %d MiB", maxGoroutines, maxResident>>20)
	}

	// The reader stops first, since questions that are still waiting will now get answers.
	_ = conn.Close()
	reading.Wait()
	for _, server := range d.flooded {
		server.Set(upstream.Answering(e2e.FirstSays))
	}
	coredns.Eventually(d.t, func() error { return r.Check(d.unique("n")+".flood.test A", e2e.FirstSays) })
	for _, server := range d.flooded {
		coredns.EventuallyAfter(d.t, longestBackOff, func() error {
			if r.metric(e2e.StateMetric, e2e.ToLabel(server), `state="up"`) == 0 {
				return fmt.Errorf("%s is not back in use", server.Addr)
			}
			return nil
		})
	}
}

// longestBackOff is how far apart the probes of an upstream come to be that stays down.
const longestBackOff = 10 * time.Second

// expectOnlyFailures reads the flood's replies until conn is closed. A dead upstream is no reason to deny an outside name.
func (d *drill) expectOnlyFailures(conn *dns.Conn) {
	for replies := 0; ; replies++ {
		reply, err := conn.ReadMsg()
		if err != nil {
			if replies == 0 {
				d.t.Errorf("the flood got no reply: %v", err)
			}
			return
		}
		right := reply.Rcode == dns.RcodeServerFailure || reply.Rcode == dns.RcodeRefused
		if dns.IsSubDomain("cluster.local.", reply.Question[0].Name) {
			right = reply.Rcode == dns.RcodeNameError
		}
		if !right || len(reply.Answer) > 0 {
			d.t.Errorf("with all upstreams dead: %v", reply)
			return
		}
	}
}
