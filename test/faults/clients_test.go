//go:build linux

package faults

import (
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	plugintest "github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

const (
	clientsOpen   = "coredns_tcp_clients_open"
	clientsUsed   = "coredns_tcp_clients_used_bytes"
	clientsLimit  = "coredns_tcp_clients_limit_bytes"
	clientsClosed = "coredns_tcp_clients_closed_total"

	// kubeadmMemory is Go's limit in a container of 170Mi.
	kubeadmMemory = "GOMEMLIMIT=136MiB"
	// plainCost is what the manual says is counted for a TCP connection.
	plainCost = 16 << 10
)

func TestFaultIdleTCPClients(t *testing.T) {
	t.Parallel()
	d := newDrill(t, e2e.API)
	r := d.addReplica()
	r.Env = append(r.Env, kubeadmMemory)
	d.start()
	d.endure(func() { d.crowdWithIdleClients(r) })
	if r.metric(clientsClosed) == 0 {
		t.Error("the clients never reached the bound")
	}
}

// crowdWithIdleClients opens three times the connections that fit. They stay silent, or ask once,
// or claim the longest message and never send it. The replica needs a memory limit.
func (d *drill) crowdWithIdleClients(r *replica) {
	limit, closedBefore := r.metric(clientsLimit), r.metric(clientsClosed)
	fit := int(limit / plainCost)
	question := d.packed(coredns.Query(d.ns.FQDN("web") + " A"))
	openings := [][]byte{nil, append([]byte{0, byte(len(question))}, question...), {0xff, 0xff, 0}}

	var crowd []net.Conn
	defer func() {
		for _, conn := range crowd {
			_ = conn.Close()
		}
	}()
	for i := 0; i < 3*fit && !d.t.Failed(); i++ {
		conn := d.dial(coredns.Client{Addr: r.Addr, TCP: true})
		_ = conn.(*net.TCPConn).SetLinger(0) // else a soak would leave all ports in TIME-WAIT
		crowd = append(crowd, conn)
		_, _ = conn.Write(openings[i%len(openings)]) // the server may have hung up already
		if i%500 > 0 {
			continue
		}
		r.betweenReloads(func(tcp coredns.Client) { tcp.Expect(d.ns.FQDN("db")+" A", dbAddrs...) })
		if open := r.metric(clientsOpen); open > float64(fit) {
			d.t.Errorf("%.0f connections are open, and %d fit", open, fit)
		}
	}
	d.t.Logf("%d idle clients, of which %d fit: %.0f were closed to make room", len(crowd), fit, r.metric(clientsClosed)-closedBefore)
}

// TestClientsOfAllListenersShareOneBound has no idle timeout to speak of, so only the bound closes a connection.
func TestClientsOfAllListenersShareOneBound(t *testing.T) {
	t.Parallel()
	keys, err := plugintest.WritePEMFiles(t)
	if err != nil {
		t.Fatal(err)
	}
	arrived, release := make(chan struct{}, 1), make(chan struct{})
	defer close(release)
	slow := upstream.Start(t, func(query *dns.Msg) *dns.Msg {
		if query.Question[0].Name == "held.test." {
			arrived <- struct{}{}
			<-release
		}
		return upstream.Answering(e2e.FirstSays)(query)
	})
	const patient = "timeouts {\nread 1h\nidle 1h\n}"
	forward := "forward . " + slow.Addr + " {\nread_timeout 1m\n}"
	corefile := e2e.ServerBlock("multisocket 3", patient, forward) +
		fmt.Sprintf("tls://.:{dns2} {\nbind 127.0.0.1\ntls %s/cert.pem %s/key.pem\n%s\n%s\n}\n", keys, keys, patient, forward)
	p := coredns.New(t)
	p.Env = []string{"GOMEMLIMIT=32MiB"}
	p.Start(e2e.Binary, corefile)
	p.Reload(corefile)
	const fit, tlsFit = 256, 32

	dial := func(connect func() (net.Conn, error)) *dns.Conn {
		conn, err := connect()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		return &dns.Conn{Conn: conn}
	}
	plain := func() (net.Conn, error) { return net.Dial("tcp", p.Addr) }
	encrypted := func() (net.Conn, error) {
		return tls.Dial("tcp", p.ClientOf("{dns2}").Addr, &tls.Config{InsecureSkipVerify: true}) //nolint:gosec // the test's own server
	}
	exchange := func(conn *dns.Conn, name string) error {
		if err := conn.WriteMsg(coredns.Query(name + " A")); err != nil {
			return err
		}
		reply, err := conn.ReadMsg()
		if err == nil && len(reply.Answer) != 1 {
			return fmt.Errorf("got %v", reply)
		}
		return err
	}

	var asking sync.WaitGroup
	oldest := dial(plain)
	asking.Go(func() {
		if err := exchange(oldest, "held.test"); err != nil {
			t.Errorf("the question that was under way: %v", err)
		}
	})
	<-arrived
	for range 2 * fit {
		dial(plain)
	}
	// The question is parked by then, and takes no place.
	p.AwaitMetric(func(closed float64) bool { return closed == fit }, clientsClosed)
	release <- struct{}{}
	asking.Wait()

	for range 2 * tlsFit {
		if err := exchange(dial(encrypted), "a.test"); err != nil {
			t.Fatal(err)
		}
	}
	p.AwaitMetric(func(open float64) bool { return open == tlsFit }, clientsOpen)
	p.AwaitMetric(func(used float64) bool { return used == fit*plainCost }, clientsUsed)
	p.AwaitLog("[WARNING] TCP clients have filled the 4 MiB", 1)
}

// startSmall starts a server that has room for 256 clients over TCP, and a headless Service "big" of 10,000 endpoints.
func startSmall(t *testing.T, lines ...string) *coredns.Process {
	t.Helper()
	manifest := `{"kind": "Service", "metadata": {"namespace": "shop", "name": "big"}, "spec": {"clusterIP": "None"}}`
	for slice := range 40 {
		var endpoints []string
		for n := range 250 {
			endpoints = append(endpoints, fmt.Sprintf(`{"addresses": ["10.9.%d.%d"]}`, slice, n+1))
		}
		manifest += fmt.Sprintf(`
---
{"kind": "EndpointSlice", "metadata": {"namespace": "shop", "name": "big-%d", "labels": {"kubernetes.io/service-name": "big"}}, "endpoints": [%s]}`,
			slice, strings.Join(endpoints, ", "))
	}
	p := coredns.New(t)
	p.Env = []string{"GOMEMLIMIT=32MiB"}
	p.WriteFile("big.yaml", manifest)
	return p.Start(e2e.Binary, e2e.ServerBlock(append(lines, e2e.ClusterRecords("cluster.local", "manifests big.yaml "+e2e.Root+"/docs/sample-cluster"))...))
}

func sendOverTCP(t *testing.T, p *coredns.Process, question string) *dns.Conn {
	t.Helper()
	conn, err := dns.Dial("tcp", p.Addr)
	if err == nil {
		t.Cleanup(func() { _ = conn.Close() })
		err = conn.WriteMsg(coredns.Query(question))
	}
	if err != nil {
		t.Fatal(err)
	}
	return conn
}

func TestWaitingOutsideNamesKeepNoClusterNameOut(t *testing.T) {
	t.Parallel()
	silent := upstream.Start(t, upstream.Silent)
	p := startSmall(t, "forward . "+silent.Addr+" {\nprefer_udp\nread_timeout 1m\nmax_fails 0\n}")
	ask := func(count int) (conns []*dns.Conn) {
		for n := range count {
			conns = append(conns, sendOverTCP(t, p, fmt.Sprintf("n%d.void.test A", n)))
		}
		coredns.Client{T: t, Addr: p.Addr, TCP: true}.Expect("web.shop.svc.cluster.local A", "10.96.0.20")
		return conns
	}
	first := ask(400)
	if closed, _ := p.Metric(clientsClosed); closed > 0 {
		t.Errorf("%.0f connections were closed", closed)
	}
	for _, conn := range first {
		_ = conn.Close()
	}
	ask(600)
	p.AwaitMetric(e2e.Positive, clientsClosed, `reason="hung_up"`)
}

func TestACrowdFetchesALargeService(t *testing.T) {
	t.Parallel()
	const crowd, fitInAMessage = 600, 4093
	for _, line := range []string{"express", ""} {
		p := startSmall(t, line, "loadbalance")
		var reading sync.WaitGroup
		for range crowd {
			conn := sendOverTCP(t, p, "big.shop.svc.cluster.local A")
			reading.Go(func() {
				defer conn.Close()
				var header dns.Header
				_ = conn.SetReadDeadline(time.Now().Add(time.Minute)) // it is open
				if _, err := conn.ReadMsgHeader(&header); err != nil || header.Ancount != fitInAMessage {
					t.Errorf("with %q: got %d records, %v", line, header.Ancount, err)
				}
			})
		}
		reading.Wait()
		if line != "" {
			p.AwaitMetric(func(reused float64) bool { return reused > crowd/2 }, "coredns_express_reused_total")
		}
	}
}
