package seqforward

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/miekg/dns"
	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

const movedSays = "192.0.2.33"

// namedRig has an upstream at two addresses, which a name can move between, and a fallback.
type namedRig struct {
	port            string
	at, moved, last *upstream.Server
}

func newNamedRig(t *testing.T, host, movedHost string) namedRig {
	port := coredns.FreePort(t)
	return namedRig{
		port:  port,
		at:    upstream.StartAt(t, net.JoinHostPort(host, port), upstream.Answering(e2e.FirstSays)),
		moved: upstream.StartAt(t, net.JoinHostPort(movedHost, port), upstream.Answering(movedSays)),
		last:  upstream.Start(t, upstream.Answering(e2e.SecondSays)),
	}
}

func awaitState(p *coredns.Process, to, state string) {
	p.T.Helper()
	p.AwaitMetric(e2e.Positive, e2e.StateMetric, fmt.Sprintf("to=%q", to), fmt.Sprintf("state=%q", state))
}

func withClusterIP(addr string) func(*core.Service) {
	return func(service *core.Service) { service.Spec.ClusterIP = addr }
}

func TestUpstreamByClusterName(t *testing.T) {
	t.Parallel()
	// Cluster IPs on loopback can be listened on.
	api := e2e.OwnAPIServer(t, "service-cluster-ip-range=127.96.0.0/16")
	for i, directive := range []string{"clusterrecords", "kubernetes"} {
		t.Run(directive, func(t *testing.T) {
			t.Parallel()
			followService(t, api, directive, fmt.Sprintf("127.96.%d.1", i+1), fmt.Sprintf("127.96.%d.2", i+1))
		})
	}

	t.Run("loops", func(t *testing.T) {
		t.Parallel()
		ns, last := e2e.NewNamespaceOn(t, api, nil), upstream.Start(t, upstream.Answering(e2e.SecondSays))
		ns.Service("self", withClusterIP("127.96.9.1"))
		p := e2e.Start(t, strings.Replace(e2e.ServerBlock(
			e2e.ClusterRecords("cluster.local", "fallthrough", "kubeconfig "+api.NewUser(t, kubeapi.StockRole...).Kubeconfig),
			e2e.SeqForward(ns.FQDN("self")+":{dns} "+ns.FQDN("absent")+" "+last.Addr),
		), "bind 127.0.0.1", "bind 127.0.0.1 127.96.9.1", 1))
		p.AwaitLog("it leads to this server itself", 1)
		p.AwaitLog("the lookup would be forwarded to an upstream that has to be looked up itself", 1)
		p.Expect("example.org A", e2e.SecondSays)
		// A question is counted after its reply has gone.
		p.AwaitMetric(e2e.Positive, "coredns_dns_requests_total")
		if asked, _ := p.Metric("coredns_dns_requests_total"); asked != 1 {
			t.Errorf("the server got %v questions, want only the client's", asked)
		}
	})
}

func followService(t *testing.T, api *kubeapi.Cluster, directive, host, movedHost string) {
	ns, rig, proxy := e2e.NewNamespaceOn(t, api, nil), newNamedRig(t, host, movedHost), api.NewUser(t, kubeapi.StockRole...).NewProxy(t)
	name := strings.TrimSuffix(ns.FQDN("consul"), ".") + ":" + rig.port
	service := ns.Service("consul", withClusterIP(host))
	// The cluster's zone is in a later block, on another port, and closed to all clients.
	corefile := func(startupTimeout string) string {
		return e2e.ServerBlock(e2e.SeqForward(name+" "+rig.last.Addr, "pin pinned.test", endlessSilence)) +
			"cluster.local:{dns2} {\nbind 127.0.0.1\nacl {\nblock\n}\n" +
			directive + " {\nttl 1\nstartup_timeout " + startupTimeout + "\nendpoint " + proxy.URL + "\n}\n}\n"
	}

	// Before the first sync the name is a down upstream in the first place.
	release := proxy.Hold()
	p := e2e.Start(t, corefile("1ms"))
	awaitState(p, name, "down")
	p.Expect("a.test A", e2e.SecondSays)
	p.Expect("pinned.test A", "SERVFAIL")
	release()
	p.Await("a.test A", e2e.FirstSays)
	awaitState(p, rig.at.Addr, "up")

	// The last good address outlasts a reload that cannot sync, and one that fails.
	stopAsking := p.KeepAsking("a.test A", e2e.FirstSays)
	release = proxy.Hold()
	p.Reload(corefile("2ms"))
	p.FailToReload(corefile("soon"))
	p.Expect("pinned.test A", e2e.FirstSays)
	release()
	stopAsking()

	// It does not outlast the Service, since a stranger may get it next.
	api.MustDelete(t, service)
	awaitState(p, name, "down")
	p.Expect("b.test A", e2e.SecondSays)

	// An ExternalName leads to the new address.
	ns.Service("moved", withClusterIP(movedHost))
	ns.Service("consul", e2e.AliasOf(strings.TrimSuffix(ns.FQDN("moved"), ".")))
	p.Await("a.test A", movedSays)

	// A start that can sync gives the fallback no question at all.
	p.Kill()
	e2e.Start(t, corefile("1m")).Expect("a.test A", movedSays)
}

func TestUpstreamByOutsideName(t *testing.T) {
	t.Parallel()
	rig, resolver := newNamedRig(t, "127.97.0.1", "127.97.0.2"), upstream.Start(t, upstream.Failing(dns.RcodeNameError))
	resolveTo := func(host string) {
		resolver.Set(func(query *dns.Msg) *dns.Msg {
			reply := upstream.Answering(host)(query)
			for _, rr := range reply.Answer {
				rr.Header().Ttl = 1
			}
			return reply
		})
	}
	corefile := e2e.ServerBlock(e2e.SeqForward("ns.corp.test:"+rig.port, "resolver "+resolver.Addr))
	e2e.MustRun(t, "-validate", strings.NewReplacer("{dns}", "53", "{ready}", "8181", "{metrics}", "9153").Replace(corefile)).
		Expect(t, 0, "whether ns.corp.test resolves, without which that upstream is down")
	if asked := resolver.Queries(); asked > 0 {
		t.Errorf("-validate sent %d questions", asked)
	}

	p := e2e.Start(t, corefile)
	awaitState(p, "ns.corp.test:"+rig.port, "down")
	p.Expect("a.test A", "SERVFAIL")
	p.AwaitLog("(down): the name has no usable address: "+resolver.Addr+": the answer is NXDOMAIN", 1)

	resolveTo("127.97.0.1")
	p.Await("a.test A", e2e.FirstSays)
	p.AwaitMetric(e2e.Positive, "coredns_proxy_request_duration_seconds_count", e2e.ToLabel(rig.at))
	resolveTo("127.97.0.2")
	p.Await("a.test A", movedSays)
	coredns.Eventually(t, func() error {
		if metrics := p.Metrics(); strings.Contains(metrics, rig.at.Addr) || strings.Contains(metrics, "ns.corp.test") {
			return fmt.Errorf("series of a former address are left:\n%s", metrics)
		}
		return nil
	})

	resolver.Set(upstream.Silent)
	p.Reload(corefile)
	p.Expect("a.test A", movedSays)
}

func TestRevertWarnsOfHostNames(t *testing.T) {
	t.Parallel()
	e2e.MustRun(t, "-revert", ".:53 {\nseqforward . consul.infra.svc.cluster.local:8600 tls://ns.corp.test\n}\n").Expect(t, 0,
		"forward cannot look up consul.infra.svc.cluster.local:8600 in this server",
		"forward looks up tls://ns.corp.test only at a start or reload")
}
