package targets

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/dnstest"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
)

func mustName(t *testing.T, arg string) *Name {
	t.Helper()
	source, err := Parse(arg)
	if err != nil {
		t.Fatal(err)
	}
	return source.Name
}

// giving is a LookUp with the addresses in text, which fails if there are none.
func giving(text string, ttl time.Duration) LookUp {
	return func(context.Context, string) (answer Answer, err error) {
		for addr := range strings.FieldsSeq(text) {
			answer.Addrs = append(answer.Addrs, netip.MustParseAddr(addr))
		}
		if answer.TTL = ttl; text == "" {
			err = errors.New("no luck")
		}
		return answer, err
	}
}

func TestNameFollowsItsAddresses(t *testing.T) {
	name, self := mustName(t, "ns.test:54"), Self{Keys: []string{"dns://.:54"}, Hosts: []string{"127.0.0.9"}, Cluster: new(Cluster)}
	for i, step := range []struct {
		found string
		ttl   time.Duration
		want  string
	}{
		{"", 0, "[ns.test:54] false 1s"},
		{"", 0, "[ns.test:54] false 2s"},
		{"127.0.0.9", 0, "[ns.test:54] false 4s"},
		{"127.0.0.2 127.0.0.9 127.0.0.1 127.0.0.2", 0, "[127.0.0.2:54 127.0.0.1:54] true 1s"},
		{"127.0.0.1 127.0.0.2", time.Minute, "[127.0.0.2:54 127.0.0.1:54] false 1m0s"},
		{"127.0.0.3 127.0.0.1", time.Hour, "[127.0.0.1:54 127.0.0.3:54] true 5m0s"},
		{"", 0, "[127.0.0.1:54 127.0.0.3:54] false 1s"},
		{"127.0.0.9", 0, "[127.0.0.1:54 127.0.0.3:54] false 2s"},
	} {
		changed, next := name.Refresh(t.Context(), giving(step.found, step.ttl), self)
		if got := fmt.Sprint(name.Targets(), changed, next); got != step.want {
			t.Errorf("step %d: got %s, want %s", i, got, step.want)
		}
	}
}

func TestAFamilyWhoseLookupFailsKeepsItsAddresses(t *testing.T) {
	name, self := mustName(t, "ns.test"), Self{Cluster: new(Cluster)}
	name.Refresh(t.Context(), giving("192.0.2.1 2001:db8::1", time.Hour), self)
	failsForA := func(_ context.Context, asked string, qtype uint16) (*dns.Msg, error) {
		if qtype == dns.TypeA {
			return &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: dns.RcodeServerFailure}}, nil
		}
		rr, err := dns.NewRR(asked + " 3600 AAAA 2001:db8::2")
		return &dns.Msg{Answer: []dns.RR{rr}}, err
	}
	_, next := name.Refresh(t.Context(), func(ctx context.Context, asked string) (Answer, error) { return addresses(ctx, asked, failsForA) }, self)
	if got, want := fmt.Sprint(name.Targets(), next), "[192.0.2.1:53 [2001:db8::2]:53] 30s"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAResolverThatIgnoresAStillGivesAAAA(t *testing.T) {
	answer, err := addresses(t.Context(), "ns.test.", func(_ context.Context, asked string, qtype uint16) (*dns.Msg, error) {
		if qtype == dns.TypeA {
			return nil, os.ErrDeadlineExceeded
		}
		return &dns.Msg{Answer: []dns.RR{test.AAAA(asked + " 5 AAAA 2001:db8::1")}}, nil
	})
	if err != nil || fmt.Sprint(answer.Addrs) != "[2001:db8::1]" || !answer.FailedIPv4 || answer.FailedIPv6 {
		t.Errorf("got %+v, %v", answer, err)
	}
}

func TestAddressesOfANameAreBounded(t *testing.T) {
	var many strings.Builder
	for i := range 200 {
		fmt.Fprintf(&many, "127.0.1.%d ", i)
	}
	name := mustName(t, "ns.test")
	name.Refresh(t.Context(), giving(many.String(), 0), Self{Cluster: new(Cluster)})
	if got := len(name.Targets()); got != maxAddrs {
		t.Errorf("got %d targets, want %d", got, maxAddrs)
	}
}

// records stands in for the plugin that has the cluster's records.
type records []string

func (records) Name() string { return "kubernetes" }

func (r records) ServeDNS(_ context.Context, w dns.ResponseWriter, query *dns.Msg) (int, error) {
	reply := new(dns.Msg).SetReply(query)
	for _, text := range r {
		rr, err := dns.NewRR(strings.ReplaceAll(text, "@", "ns.svc.cluster.local."))
		if err != nil {
			return dns.RcodeServerFailure, err
		}
		if q := query.Question[0]; rr.Header().Name == q.Name && rr.Header().Rrtype == q.Qtype {
			reply.Answer = append(reply.Answer, rr)
		}
	}
	return dns.RcodeSuccess, w.WriteMsg(reply)
}

func clusterWith(t *testing.T, blocks ...records) *Cluster {
	cluster := &Cluster{Outside: giving("192.0.2.99", time.Minute)}
	for _, block := range blocks {
		config := &dnsserver.Config{Zone: "."}
		config.AddPlugin(func(plugin.Handler) plugin.Handler { return block })
		if _, err := dnsserver.NewServer("dns://127.0.0.1:0", []*dnsserver.Config{config}); err != nil {
			t.Fatal(err)
		}
		cluster.Blocks = append(cluster.Blocks, ClusterBlock{Zones: []string{"cluster.local."}, Config: config})
	}
	return cluster
}

func TestClusterLookUp(t *testing.T) {
	cluster := clusterWith(t,
		records{"a.@ 30 A 10.96.0.1", "in.@ 7 CNAME b.@", "out.@ 8 CNAME ns.test.", "ring.@ 5 CNAME ring.@"},
		records{"a.@ 30 A 10.96.0.9", "b.@ 30 A 10.96.0.2", "b.@ 20 AAAA fd00::2"})
	expect := func(name, want string) {
		t.Helper()
		answer, err := cluster.LookUp(t.Context(), strings.ReplaceAll(name, "@", "ns.svc.cluster.local."))
		got := fmt.Sprint(answer.Addrs, answer.TTL)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
	expect("a.@", "[10.96.0.1] 30s")
	expect("b.@", "[10.96.0.2 fd00::2] 20s")
	expect("in.@", "[10.96.0.2 fd00::2] 7s")
	expect("out.@", "[192.0.2.99] 8s")
	expect("ring.@", "more than 10 ExternalNames lead to one another")
	expect("host.cluster.local.", "[192.0.2.99] 1m0s")

	cluster.SystemSearch = []string{"local", "svc.other.test"}
	expect("absent.@", "in this server: the name has no address")
	cluster.SystemSearch = []string{"ns.svc.cluster.local", "svc.cluster.local"}
	expect("absent.@", "[192.0.2.99] 1m0s")
	expect("a.@", "[10.96.0.1] 30s")
}

func TestADeletedServiceLosesItsAddresses(t *testing.T) {
	name := mustName(t, "dns.ns.svc.cluster.local")
	for i, step := range []struct {
		block records
		want  string
	}{
		{records{"dns.@ 5 A 10.96.0.10"}, "[10.96.0.10:53]"},
		{records{"this fails to parse, and so gives SERVFAIL"}, "[10.96.0.10:53]"},
		{records{}, "[dns.ns.svc.cluster.local:53]"},
	} {
		cluster := clusterWith(t, step.block)
		if name.Refresh(t.Context(), cluster.LookUp, Self{Cluster: cluster}); fmt.Sprint(name.Targets()) != step.want {
			t.Errorf("step %d: got %s, want %s", i, name.Targets(), step.want)
		}
	}
}

func TestTheSystemsFailureForOneFamilyIsNoticed(t *testing.T) {
	server := dnstest.NewMultipleServer(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
		switch q := query.Question[0]; {
		case q.Name == "gone.test.":
		case q.Qtype == dns.TypeA:
			reply.Rcode = dns.RcodeServerFailure
		default:
			reply.Rcode, reply.Answer = dns.RcodeSuccess, []dns.RR{test.AAAA(q.Name + " 5 AAAA 2001:db8::1")}
		}
		_ = w.WriteMsg(reply)
	})
	defer server.Close()
	_, port, _ := net.SplitHostPort(server.Addr)
	system := &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+port)
	}}

	if answer, err := addresses(t.Context(), "ns.test.", askSystem(system)); err != nil || !answer.FailedIPv4 || answer.FailedIPv6 || len(answer.Addrs) != 1 {
		t.Errorf("got %+v, %v", answer, err)
	}
	if answer, err := addresses(t.Context(), "gone.test.", askSystem(system)); err == nil || !answer.Denied {
		t.Errorf("got %+v, %v", answer, err)
	}
}

func TestServiceOfThisPodIsALoop(t *testing.T) {
	original := sourceFor
	defer func() { sourceFor = original }()
	sourceFor = func(netip.AddrPort) (netip.Addr, bool) { return netip.MustParseAddr("10.244.0.5"), true }

	notReady := records{"dns.@ 5 A 10.96.0.10", "all.@ 5 A 10.244.0.5", "all.@ 5 A 10.244.0.6", "10-244-0-6.all.@ 5 A 10.244.0.6"}
	ready := append(records{"10-244-0-5.dns.@ 5 A 10.244.0.5", "10-244-0-5.all.@ 5 A 10.244.0.5"}, notReady...)
	for arg, want := range map[string]string{
		"dns.ns.svc.cluster.local":          "[dns.ns.svc.cluster.local:53]",
		"dns.ns.svc.cluster.local:8600":     "[10.96.0.10:8600]",
		"tls://dns.ns.svc.cluster.local:53": "[tls://10.96.0.10:53]",
		"all.ns.svc.cluster.local":          "[10.244.0.6:53]",
	} {
		name := mustName(t, arg)
		for _, block := range []records{notReady, ready} {
			cluster := clusterWith(t, block)
			name.Refresh(t.Context(), cluster.LookUp, Self{Keys: []string{"dns://.:53"}, Hosts: []string{""}, Cluster: cluster})
		}
		if got := fmt.Sprint(name.Targets()); got != want {
			t.Errorf("%s: got %s, want %s", arg, got, want)
		}
	}
}
