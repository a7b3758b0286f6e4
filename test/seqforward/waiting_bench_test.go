package seqforward

import (
	"fmt"
	"net"
	"net/http"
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

// BenchmarkSlowUpstreams asks for 5,000 distinct names a second, which take the upstreams 1.5 s each, and counts how
// many of 500 cluster questions meanwhile get no answer within a second. The cluster has 10,000 Services and 150,000
// endpoints, and Go's memory limit is what the binary sets in a container of 170Mi. Run it with -benchtime 1x.
func BenchmarkSlowUpstreams(b *testing.B) {
	for _, limit := range []struct{ name, option string }{{"default", ""}, {"4096", "max_concurrent 4096"}} {
		b.Run(limit.name, func(b *testing.B) {
			for b.Loop() {
				measureSlowUpstreams(b, limit.option)
			}
		})
	}
}

func measureSlowUpstreams(b *testing.B, option string) {
	const clusterQuestions, gap, namesPerGap = 500, 20 * time.Millisecond, 100
	slow := upstream.Slow(1500*time.Millisecond, upstream.Answering(e2e.FirstSays))
	first, second := upstream.Start(b, slow), upstream.Start(b, slow)
	server := coredns.New(b)
	server.Env = []string{"GOMEMLIMIT=136MiB"}
	writeLargeCluster(server)
	server.Start(e2e.Binary, e2e.ServerBlock("cache 30 {\ndisable success cluster.local\n}", "clusterrecords cluster.local {\nmanifests cluster\n}",
		"seqforward . "+first.Addr+" "+second.Addr+" {\n"+option+"\n}"))
	server.Await("app-1.team-0.svc.cluster.local A", "10.96.0.2")
	cpuBefore, _ := server.Metric("process_cpu_seconds_total")
	collectionsBefore, _ := server.Metric("go_gc_duration_seconds_count")

	flood := dial(b, server)
	var asking sync.WaitGroup
	var lost atomic.Int32
	start := time.Now()
	for i := range clusterQuestions {
		asking.Go(func() {
			query := coredns.Query(fmt.Sprintf("app-%d.team-%d.svc.cluster.local A", i, i/100))
			if reply, _, err := (&dns.Client{Timeout: time.Second}).Exchange(query, server.Addr); err != nil || len(reply.Answer) == 0 {
				lost.Add(1)
			}
		})
		for n := range namesPerGap {
			_ = flood.WriteMsg(coredns.Query(fmt.Sprintf("n%d-%d.example.test A", i, n))) // a lost one only lightens the load
			time.Sleep(time.Until(start.Add(gap * time.Duration(i*namesPerGap+n) / namesPerGap)))
		}
	}
	resident, _ := server.Metric("process_resident_memory_bytes")
	asking.Wait()
	cpu, _ := server.Metric("process_cpu_seconds_total")
	collections, _ := server.Metric("go_gc_duration_seconds_count")

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(lost.Load()), "lost")
	b.ReportMetric(resident/(1<<20), "RSS-MiB")
	b.ReportMetric(cpu-cpuBefore, "CPU-s")
	b.ReportMetric(collections-collectionsBefore, "collections")
	b.ReportMetric(float64(second.Queries()), "sent-to-second")
}

func dial(b *testing.B, server *coredns.Process) *dns.Conn {
	conn, err := net.Dial("udp", server.Addr)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = conn.Close() })
	return &dns.Conn{Conn: conn}
}

// writeLargeCluster writes a file for each of 100 namespaces. One Service in ten is headless.
func writeLargeCluster(server *coredns.Process) {
	const (
		service = `{"apiVersion":"v1","kind":"Service","metadata":{"name":"app-%d","namespace":"team-%d"},` +
			`"spec":{"clusterIP":%q,"ports":[{"name":"http","port":80}]}}`
		slice = `{"apiVersion":"discovery.k8s.io/v1","kind":"EndpointSlice","addressType":"IPv4","ports":[{"name":"http","port":80}],` +
			`"metadata":{"name":"app-%[1]d","namespace":"team-%[2]d","labels":{"kubernetes.io/service-name":"app-%[1]d"}},"endpoints":[%[3]s]}`
	)
	for namespace := range 100 {
		var objects []string
		for i := namespace * 100; i < (namespace+1)*100; i++ {
			clusterIP := fmt.Sprintf("10.96.%d.%d", i/250, 1+i%250)
			if i%10 == 0 {
				clusterIP = "None"
			}
			endpoints := make([]string, 15)
			for n := range endpoints {
				endpoints[n] = fmt.Sprintf(`{"addresses":["10.%d.%d.%d"]}`, n, i/250, 1+i%250)
			}
			objects = append(objects, fmt.Sprintf(service, i, namespace, clusterIP), fmt.Sprintf(slice, i, namespace, strings.Join(endpoints, ",")))
		}
		server.WriteFile(fmt.Sprintf("cluster/team-%d.json", namespace), `{"apiVersion":"v1","kind":"List","items":[`+strings.Join(objects, ",")+"]}")
	}
}

// BenchmarkWaitingQuestion measures the memory that a question holds while it waits. Run it with -benchtime 1x.
func BenchmarkWaitingQuestion(b *testing.B) {
	const questions = 2000
	for b.Loop() {
		only := upstream.Start(b, upstream.OnlyZone("localhost.", upstream.Answering(e2e.FirstSays)))
		profiler := "127.0.0.1:" + coredns.FreePort(b)
		server := coredns.New(b).Start(e2e.Binary, e2e.ServerBlock("pprof "+profiler, "cache 30", e2e.SeqForward(only.Addr)))
		measure := func() (stack, heap, goroutines float64) {
			response, err := http.Get("http://" + profiler + "/debug/pprof/heap?gc=1")
			if err != nil {
				b.Fatal(err)
			}
			_ = response.Body.Close()
			heap, _ = server.Metric("go_memstats_heap_alloc_bytes")
			stack, _ = server.Metric("go_memstats_stack_inuse_bytes")
			goroutines, _ = server.Metric("go_goroutines")
			return stack, heap, goroutines
		}

		stackBefore, heapBefore, goroutinesBefore := measure()
		conn := dial(b, server)
		for i := range questions {
			_ = conn.WriteMsg(coredns.Query(fmt.Sprintf("n%d.example.test A", i))) // only those that arrive are counted
			if i%50 == 49 {
				server.Expect("localhost A", e2e.FirstSays) // this keeps the socket's buffer from overflowing
			}
		}
		stack, heap, goroutines := measure()
		waiting := goroutines - goroutinesBefore
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(waiting, "waiting")
		b.ReportMetric((stack-stackBefore)/waiting, "stack-B/question")
		b.ReportMetric((heap-heapBefore)/waiting, "heap-B/question")
	}
}
