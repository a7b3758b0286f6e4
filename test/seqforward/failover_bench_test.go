package seqforward

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

// BenchmarkFailover asks 160 distinct names, 20 a second, while the first of two upstreams has a fault.
// Run it with -benchtime 1x.
func BenchmarkFailover(b *testing.B) {
	answer := upstream.Answering(e2e.FirstSays)
	slowForSome := func(delay time.Duration) func() upstream.Behaviour {
		return func() upstream.Behaviour {
			return func(query *dns.Msg) *dns.Msg {
				if strings.HasPrefix(query.Question[0].Name, "some") {
					time.Sleep(delay)
				}
				return answer(query)
			}
		}
	}
	lossy := func() upstream.Behaviour {
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(1, 0))
		return func(query *dns.Msg) *dns.Msg {
			mu.Lock()
			defer mu.Unlock()
			if random.IntN(10) == 0 {
				return nil
			}
			return answer(query)
		}
	}

	for _, fault := range []struct {
		name string
		new  func() upstream.Behaviour
	}{
		{"silent", func() upstream.Behaviour { return upstream.Silent }},
		{"slow-1s", slowForSome(time.Second)},
		{"slow-3s", slowForSome(3 * time.Second)},
		{"lossy", lossy},
		{"servfail", func() upstream.Behaviour { return upstream.Failing(dns.RcodeServerFailure) }},
	} {
		for _, peer := range []struct{ name, stanza string }{
			{"seqforward", "seqforward . %s %s"},
			{"stock", "forward . %s %s {\npolicy sequential\n}"},
			{"stock-tuned", "forward . %s %s {\npolicy sequential\nread_timeout 300ms\nmax_fails 1\nfailover SERVFAIL REFUSED\n}"},
		} {
			b.Run(fault.name+"/"+peer.name, func(b *testing.B) {
				for b.Loop() {
					measureFailover(b, peer.stanza, fault.new())
				}
			})
		}
	}
}

func measureFailover(b *testing.B, stanza string, fault upstream.Behaviour) {
	const questions, gap, noticed = 160, 50 * time.Millisecond, 20 * time.Millisecond
	first, second := e2e.StartPair(b)
	server := coredns.New(b).Start(e2e.Binary, e2e.ServerBlock(fmt.Sprintf(stanza, first.Addr, second.Addr)))
	server.Expect("warm.example.test A", e2e.FirstSays)
	first.Set(fault)

	var (
		asking                sync.WaitGroup
		fromFirst, fromSecond atomic.Int32
	)
	took := make([]time.Duration, questions)
	for i := range took {
		name := fmt.Sprintf("%s%d.example.test A", []string{"some", "other", "other", "other"}[i%4], i)
		asking.Go(func() {
			start := time.Now()
			reply, err := server.Try(coredns.Query(name))
			if took[i] = time.Since(start); err != nil {
				return
			}
			switch coredns.Short(reply)[0] {
			case e2e.FirstSays:
				fromFirst.Add(1)
			case e2e.SecondSays:
				fromSecond.Add(1)
			}
		})
		time.Sleep(gap)
	}
	asking.Wait()

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(fromFirst.Load()), "from-first")
	b.ReportMetric(float64(fromSecond.Load()), "from-second")
	b.ReportMetric(float64(second.Queries()), "sent-to-second")
	b.ReportMetric(float64(slices.Max(took).Milliseconds()), "slowest-ms")
	b.ReportMetric(float64(len(slices.DeleteFunc(took, func(d time.Duration) bool { return d < noticed }))), "waited")
}
