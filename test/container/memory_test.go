//go:build container && linux

package container

import (
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/test/internal/container"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

// talosLimit is what Talos sets GOMEMLIMIT to, in a container of 170Mi.
const talosLimit = "161MiB"

func kubeadmPodWith(t *testing.T, gomemlimit string) core.PodSpec {
	spec := kubeadmPod(t)
	spec.Containers[0].Env = append(spec.Containers[0].Env, core.EnvVar{Name: "GOMEMLIMIT", Value: gomemlimit})
	return spec
}

func TestGOMEMLIMITCanOnlyLowerTheLimitOrTurnItOff(t *testing.T) {
	t.Parallel()
	image := loadImage(t)
	for value, want := range map[string]float64{talosLimit: 136 << 20, "100MiB": 100 << 20, "off": math.MaxInt64} {
		t.Run(value, func(t *testing.T) {
			t.Parallel()
			pod := samplePod(t, 53, "prometheus :9153")
			server := pod.Start(image, kubeadmPodWith(t, value))
			if limit := fmt.Sprintln("\ngo_gc_gomemlimit_bytes", want); !strings.Contains(pod.AwaitHTTP(9153, "/metrics"), limit) {
				t.Errorf("want%s", limit)
			}
			if logged := strings.Contains(server.Log(), "GOMEMLIMIT"); logged != (value == talosLimit) {
				t.Errorf("that the limit is lowered is logged: %t", logged)
			}
		})
	}
}

// The index, the store, the reused replies and the TCP clients are all full at once, while garbage is made.
func TestFullServerLivesInTalossPod(t *testing.T) {
	t.Parallel()
	const services, perFile = 50_000, 500
	const objects = `{"kind": "Service", "metadata": {"name": "s%[1]d"}, "spec": {"clusterIP": "10.97.%[2]d.%[3]d", "ports": [{"name": "http", "port": 80}]}}
{"kind": "EndpointSlice", "metadata": {"name": "s%[1]d-x7k2p", "labels": {"kubernetes.io/service-name": "s%[1]d"}}, "ports": [{"name": "http", "port": 80}],
"endpoints": [{"addresses": ["10.1.%[2]d.%[3]d"], "hostname": "a"}, {"addresses": ["10.2.%[2]d.%[3]d"], "hostname": "b"}, {"addresses": ["10.3.%[2]d.%[3]d"]}]}
`
	outside := upstream.Start(t, answerWithText)
	pod := samplePod(t, 53, "express", "prometheus :9153", e2e.SeqForward(outside.Addr, "force_tcp", "cache 600"))
	pod.Reach(outside.Addr)
	for i := range services {
		pod.Files[fmt.Sprintf("/sample/%d.json", i/perFile)] += fmt.Sprintf(objects, i, i/256, i%256)
	}
	server := pod.Start(loadImage(t), kubeadmPodWith(t, talosLimit))
	pod.Await(53, "b.s49999.default.svc.cluster.local A", "10.2.195.79")

	askOutsideNames(t, pod, 12_000) // more than the store holds
	// Each sends all but the last byte of the longest message.
	unfinished := append([]byte{0xff, 0xff}, make([]byte, dns.MaxMsgSize-1)...)
	for i := range 2000 {
		conn := dial(t, pod, "tcp")
		if i%4 == 0 {
			_, _ = conn.Write(unfinished) // the server may have hung up already
		}
	}
	askOutsideNames(t, pod, 2000)
	pod.Await(53, "s0.default.svc.cluster.local A", "10.97.0.0")
	server.AwaitLog("TCP clients have filled", 1)

	// What is left is for the binary's pages, which here count against whoever unpacked it, and for socket buffers, which cgroup v1 does not count.
	const mostAnonymous, mostInAll = 140, 160
	anonymous, _ := strconv.Atoi(server.Status("RssAnon")) // in KiB; 0 fails below
	peak := server.PeakMemory() >> 20
	t.Logf("the process has %d MiB of anonymous memory, and the container's peak was %d MiB", anonymous>>10, peak)
	if anonymous == 0 || peak == 0 || anonymous>>10 > mostAnonymous || peak > mostInAll {
		t.Errorf("want at most %d and %d", mostAnonymous, mostInAll)
	}
}

// answerWithText gives replies of 1 KiB.
func answerWithText(query *dns.Msg) *dns.Msg {
	reply, text := new(dns.Msg).SetReply(query), strings.Repeat("x", 250)
	header := dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeTXT, Class: dns.ClassINET, Ttl: 600}
	reply.Answer, reply.RecursionAvailable = []dns.RR{&dns.TXT{Hdr: header, Txt: []string{text, text, text, text}}}, true
	return reply
}

// askOutsideNames asks for each often enough that it is kept and reused.
func askOutsideNames(t *testing.T, pod *container.Pod, names int) {
	t.Helper()
	const repeats = 3
	conn, client := &dns.Conn{Conn: dial(t, pod, "udp")}, dns.Client{Timeout: time.Minute}
	for i := range names * repeats {
		query := coredns.Query(fmt.Sprintf("n%d.example.org TXT", i/repeats)).SetEdns0(1232, false)
		if reply, _, err := client.ExchangeWithConn(query, conn); err != nil || len(reply.Answer) != 1 {
			t.Fatalf("question %d: got %v, %v", i, reply, err)
		}
	}
}

func dial(t *testing.T, pod *container.Pod, network string) (conn net.Conn) {
	t.Helper()
	err := pod.Inside(func() (err error) {
		conn, err = net.Dial(network, "127.0.0.1:53")
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}
