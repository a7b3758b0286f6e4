//go:build linux

package admin

import (
	"errors"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

// expectReasons takes a question such as "example.org A 127.0.0.2". The rcode and each text must come in that order.
func expectReasons(t *testing.T, server *coredns.Process, question string, want ...string) {
	t.Helper()
	words := append(strings.Fields(question), "", "")
	got := server.Explain(api.Question{Name: words[0], Type: words[1], Client: words[2]})
	whole := got.Rcode + " " + strings.Join(got.Reasons, " ")
	if strings.Contains(whole, "plugin admin") {
		t.Errorf("%s is put down to admin: %s", question, whole)
	}
	rest := whole
	for _, text := range want {
		var found bool
		if _, rest, found = strings.Cut(rest, text); !found {
			t.Errorf("%s is explained as %q, want %q", question, whole, want)
			return
		}
	}
}

const oddServices = `
{apiVersion: v1, kind: Service, metadata: {name: plain, namespace: shop}, spec: {clusterIP: 10.96.0.30, ports: [{port: 8080}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: empty, namespace: shop}, spec: {clusterIP: None}}
---
{apiVersion: v1, kind: Service, metadata: {name: away, namespace: shop}, spec: {type: ExternalName, externalName: example.org}}
`

func TestEachDenialHasItsOwnReason(t *testing.T) {
	t.Parallel()
	for options, cases := range map[string]map[string][]string{
		"fallthrough in-addr.arpa": {
			"WEB.shop.svc.cluster.local":               {"NOERROR", "shop/web has the cluster IP 10.96.0.20", "no ready endpoint"},
			"plain.shop.svc.cluster.local AAAA":        {"NOERROR", "10.96.0.30", "has no AAAA record"},
			"db.shop.svc.cluster.local":                {"NOERROR", "ready endpoints for this name (2)"},
			"away.shop.svc.cluster.local":              {"NOERROR", "ExternalName", "example.org. A is forwarded", "replied NOERROR"},
			"web.default.svc.cluster.local":            {"NXDOMAIN", "default/web does not exist, but there is a Service web in the namespace shop."},
			"wbe.shop.svc.cluster.local":               {"NXDOMAIN", "shop/wbe does not exist."},
			"web.shpo.svc.cluster.local":               {"NXDOMAIN", "namespace shpo does not exist, but", "namespace shop"},
			"a.example.org.shop.svc.cluster.local":     {"NXDOMAIN", "a step in a pod's search for a.example.org."},
			"_udp.web.shop.svc.cluster.local":          {"NXDOMAIN", "80/tcp is called http"},
			"web.shop.cluster.local":                   {"NXDOMAIN", "SERVICE.NAMESPACE.svc.cluster.local"},
			"empty.shop.svc.cluster.local":             {"NXDOMAIN", "is headless, and has no ready endpoint"},
			"db-2.db.shop.svc.cluster.local":           {"NXDOMAIN", "no ready endpoint called db-2"},
			"_http._tcp.plain.shop.svc.cluster.local":  {"NXDOMAIN", "no port of that name", "8080/tcp has no name"},
			"_sql._tcp.db.shop.svc.cluster.local SRV":  {"NXDOMAIN", "5432/tcp is called postgres"},
			"_http._tcp.away.shop.svc.cluster.local":   {"NXDOMAIN", "no names for ports"},
			"10-244-1-10.shop.pod.cluster.local":       {"NXDOMAIN", "Pod names are off"},
			"20.0.96.10.in-addr.arpa PTR":              {"NOERROR", "10.96.0.20 belongs to web.shop"},
			"1.2.0.192.in-addr.arpa PTR":               {"192.0.2.1", "falls through", "is forwarded"},
			"\x1b[2J.shop.svc.cluster.local":           {"NXDOMAIN", `shop/\027[2j does not exist`},
			"a.pin._zone.web.shop.svc.cluster.local A": {"NXDOMAIN", "no names of that form"},
		},
		"namespaces default":                 {"web.shop.svc.cluster.local": {"NXDOMAIN", "namespaces in the Corefile leaves out the namespace shop"}},
		"labels dns=yes":                     {"web.shop.svc.cluster.local": {"NXDOMAIN", `does not exist, or the selector "labels dns=yes"`}},
		"labels !kubernetes.io/service-name": {"db.shop.svc.cluster.local": {"NXDOMAIN", "also hides EndpointSlices"}},
		"noendpoints":                        {"db.shop.svc.cluster.local": {"NXDOMAIN", "noendpoints"}},
		"ignore empty_service":               {"web.shop.svc.cluster.local": {"NXDOMAIN", "no ready endpoint, so the option ignore empty_service"}},
		"pods verified":                      {"10-244-1-10.shop.pod.cluster.local": {"NXDOMAIN", "of a pod in the namespace shop"}},
		"search_shortcut": {
			"web.shop.svc.cluster.local.default.svc.cluster.local": {"NOERROR", "search_shortcut", "shop/web has the cluster IP"},
		},
	} {
		t.Run(options, func(t *testing.T) {
			server := coredns.New(t)
			server.WriteFile("odd.yaml", oddServices)
			server.Start(e2e.Binary, block("express", "bufsize 1232", sampleCluster(options, "manifests odd.yaml"), e2e.SeqForward(e2e.StartUpstream(t))))
			for question, want := range cases {
				expectReasons(t, server, question, want...)
			}
		})
	}
}

func TestAClientLearnsNoReason(t *testing.T) {
	t.Parallel()
	server := e2e.Start(t, block(sampleCluster()))
	expectReasons(t, server, "web.default.svc.cluster.local", "namespace shop")
	if reply := server.Exchange(coredns.Query("web.default.svc.cluster.local A").SetEdns0(1232, false)); strings.Contains(reply.String(), "shop") {
		t.Errorf("the client got %s", reply)
	}
}

func TestASelectorIsToldFromAbsence(t *testing.T) {
	t.Parallel()
	namespace := e2e.NewNamespace(t, nil)
	namespace.Service("hidden")
	kubeconfig := "kubeconfig " + e2e.StockUser(t).Kubeconfig

	server := e2e.Start(t, block(e2e.ClusterRecords("cluster.local", kubeconfig, "labels dns=yes")))
	expectReasons(t, server, namespace.FQDN("hidden"), "NXDOMAIN", `hidden exists, but the selector "labels dns=yes" in the Corefile hides it.`)
	expectReasons(t, server, namespace.FQDN("absent"), "NXDOMAIN", "absent does not exist.")

	server.Reload(block(e2e.ClusterRecords("cluster.local", kubeconfig, "namespace_labels dns=yes")))
	expectReasons(t, server, namespace.FQDN("hidden"), "NXDOMAIN", namespace.Name+` exists, but the selector "namespace_labels`)
}

func TestAnAPIServerThatFailsIsNamed(t *testing.T) {
	t.Parallel()
	proxy := e2e.StockUser(t).NewProxy(t)
	server := e2e.Start(t, block(e2e.ClusterRecords("cluster.local", "endpoint "+proxy.URL, "snapshot file")))
	if s := server.Status(); len(s.Problems) > 0 || !s.Records[0].Synced || s.Records[0].Services == 0 || s.Records[0].Snapshot != api.SnapshotKept {
		t.Errorf("the status is %+v", s)
	}
	defer proxy.Cut()()
	if s := server.AwaitProblem("has had no changes from the API server"); s.Records[0].AgeSeconds < 2 {
		t.Errorf("the status is %+v", s)
	}
	expectReasons(t, server, "new.default.svc.cluster.local", "NXDOMAIN", "no changes from the API server", "cannot ", "is not in that data")

	unentitled := e2e.Start(t, block(e2e.ClusterRecords("cluster.local", "kubeconfig "+e2e.API.NewUser(t, kubeapi.Permit("", []string{"list"}, "secrets")).Kubeconfig, "startup_timeout 0s")))
	unentitled.AwaitProblem("is forbidden")
	expectReasons(t, unentitled, "web.shop.svc.cluster.local", "SERVFAIL", "has not synced", "is forbidden")
}

func TestStockPluginsAreNamed(t *testing.T) {
	t.Parallel()
	outside := e2e.StartUpstream(t)
	server := e2e.Start(t, "corp.example:{dns} {\nbind 127.0.0.1\nforward . "+outside+"\n}\n"+
		"example.org:{dns} cluster.local:{dns} {\nbind 127.0.0.1\nexpress\n"+coredns.AdminStanza+`
		acl {
			block net 10.9.0.0/16
		}
		rewrite name old.example.org web.shop.svc.cluster.local
		hosts {
			192.0.2.7 pinned.example.org
			fallthrough
		}
		`+sampleCluster()+"\n}\n")

	expectReasons(t, server, "pinned.example.org", "NOERROR", "The plugin hosts")
	expectReasons(t, server, "pinned.example.org A 10.9.0.1", "REFUSED", "The plugin acl")
	expectReasons(t, server, "old.example.org", "NOERROR", "rewrite changed the question to web.shop.svc.cluster.local. A", "cluster IP")
	expectReasons(t, server, "a.corp.example", "The plugin forward, in the server block corp.example:")
	expectReasons(t, server, "other.example.org", "SERVFAIL", "No plugin in the server block example.org:")
	expectReasons(t, server, "example.net", "REFUSED", "No server block")
}

func TestExplainAsksTheClustersPortAndLeavesExpressOn(t *testing.T) {
	t.Parallel()
	server := e2e.Start(t, "stub.test:{dns2} {\nbind 127.0.0.1\n"+coredns.AdminStanza+"\nwhoami\n}\n"+
		"other.test:{health} .:{dns} {\nbind 127.0.0.1\nprometheus 127.0.0.1:{metrics}\nexpress\n"+sampleCluster()+"\n}\n"+
		"idle.test:{dns} {\nbind 127.0.0.1\nbufsize 1232\n}\n")
	coredns.Eventually(t, func() error {
		server.Expect(web, webAddr)
		if packets, _ := server.Metric("coredns_express_packets_total", server.Addr); packets == 0 {
			return errors.New("express reads no packets")
		}
		return nil
	})
	server.Expect("a.idle.test A", "SERVFAIL")

	server.Reload("stub.test:{dns2} {\nbind 127.0.0.1\n" + coredns.AdminStanza + "\nwhoami\n}\n" + e2e.ServerBlock(sampleCluster()))
	server.Expect(web, webAddr)
	expectReasons(t, server, web, "NOERROR", "cluster IP")
}

func TestUpstreamsAndStaleAnswersAreExplained(t *testing.T) {
	t.Parallel()
	first, second := e2e.StartPair(t)
	server := e2e.Start(t, block(e2e.SeqForward(first.Addr+" "+second.Addr, "cache 1h")))
	expectReasons(t, server, "a.test", "NOERROR", "the upstream "+first.Addr+" replied NOERROR after", " ms")
	expectReasons(t, server, "a.test", "NOERROR", "comes from the cache", first.Addr)
	if s := server.Status(); len(s.Problems) > 0 || len(s.Upstreams) != 2 || s.Upstreams[0].State != "up" || s.Upstreams[0].RoundTripMillis <= 0 {
		t.Errorf("the status is %+v", s)
	}

	server.Reload(block(e2e.SeqForward(first.Addr+" "+second.Addr, "failover REFUSED")))
	first.Set(upstream.Failing(dns.RcodeNameError))
	expectReasons(t, server, "n.test", "NXDOMAIN", first.Addr+" replied NXDOMAIN", "whatever a later upstream would reply")
	first.Set(upstream.Failing(dns.RcodeRefused))
	expectReasons(t, server, "b.test", "NOERROR", first.Addr+" replied REFUSED", second.Addr+", a fallback, replied NOERROR")

	first.Set(upstream.Silent)
	second.Set(upstream.Silent)
	expectReasons(t, server, "a.test", "NOERROR", first.Addr+" gave no usable reply", "is stale: the upstream "+first.Addr+" replied NOERROR")
	expectReasons(t, server, "c.test", "SERVFAIL", "has no answer", "no reply from")
	server.AwaitProblem("The upstream " + first.Addr + " for all other names is down (")
	server.Expect("a.test A", e2e.FirstSays)
	server.AwaitProblem(", 1 answers for outside names were stale")
}
