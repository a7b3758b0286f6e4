package clusterrecords

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	_ "github.com/coredns/coredns/plugin/bind"
	"github.com/miekg/dns"
	"go.uber.org/goleak"
)

func init() {
	// As one line of plugin.cfg would.
	dnsserver.Directives = slices.Insert(dnsserver.Directives, slices.Index(dnsserver.Directives, stockName), pluginName)
	caddy.Quiet, dnsserver.Quiet = true, true
	plugin.Register("ready", func(*caddy.Controller) error { return nil })
	// A directive after ours that fails when it starts, as one does whose port is taken.
	plugin.Register("erratic", func(c *caddy.Controller) error {
		c.OnStartup(func() error { return errors.New("cannot start") })
		return nil
	})
}

// instance is a CoreDNS in this process, so that the race detector and goleak see its reloads.
type instance struct {
	*testing.T
	running *caddy.Instance
}

func input(blocks ...string) caddy.Input {
	return caddy.CaddyfileInput{Filepath: "Corefile", ServerTypeName: "dns", Contents: []byte(strings.Join(blocks, "\n"))}
}

func block(zone, host string, options ...string) string {
	return fmt.Sprintf("%s:0 {\nbind %s\nclusterrecords {\nstartup_timeout 0\n%s\n}\n}", zone, host, strings.Join(options, "\n"))
}

func localBlock(options ...string) string { return block("cluster.local", "127.0.0.1", options...) }

func failingToStart(block string) string { return strings.Replace(block, "bind", "erratic\nbind", 1) }

func startInstance(t *testing.T, blocks ...string) *instance {
	t.Helper()
	before := goleak.IgnoreCurrent()
	running, err := caddy.Start(input(blocks...))
	if err != nil {
		t.Fatal(err)
	}
	i := &instance{t, running}
	t.Cleanup(func() {
		i.settle()
		i.running.ShutdownCallbacks()
		_ = i.running.Stop()
		i.expectStores(0)
		goleak.VerifyNone(t, before)
	})
	return i
}

// settle waits for the listeners: CoreDNS cannot stop one that has yet to begin serving.
func (i *instance) settle() {
	for _, listener := range i.running.Servers() {
		for network, addr := range map[string]string{"udp": listener.LocalAddr().String(), "tcp": listener.Addr().String()} {
			client := dns.Client{Net: network, Timeout: time.Minute}
			if _, _, err := client.Exchange(newQuery("cluster.local. SOA"), addr); err != nil {
				i.Fatal(err)
			}
		}
	}
}

func (i *instance) reload(blocks ...string) (err error) {
	i.settle()
	i.running, err = i.running.Restart(input(blocks...))
	return err
}

func (i *instance) mustReload(blocks ...string) {
	i.Helper()
	if err := i.reload(blocks...); err != nil {
		i.Fatal(err)
	}
}

func (i *instance) expectStores(want int) {
	i.Helper()
	if running := len(stores.All()); running != want {
		i.Errorf("%d stores are running, want %d", running, want)
	}
}

// stanza returns the n'th running stanza, ready to be asked.
func (i *instance) stanza(n int) testServer {
	return serverFor(i, stanzas.All()[n])
}

// refusingAPI returns the option for an API server that never lets the index sync.
func refusingAPI(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close")
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(server.Close)
	return "endpoint " + server.URL
}

func TestReloadKeepsTheIndex(t *testing.T) {
	i := startInstance(t, localBlock(fixture), block("k8s.test", "127.0.0.1", fixture))
	i.expectStores(1)
	first := i.stanza(0).own.store

	i.mustReload(localBlock(fixture, "ttl 9", "pods verified", "endpoint_pod_names"))
	if i.expectStores(1); i.stanza(0).own.store != first {
		t.Error("the index was built again")
	}
	i.stanza(0).check(t, table{"web-abc.web.shop@ A": {"web-abc.web.shop@ 9 A 10.244.0.5"}})

	i.mustReload(localBlock(fixture, "labels tier=front"))
	i.expectStores(1)
	i.stanza(0).check(t, table{"1st.shop@ A": nxdomain})
}

func TestOldIndexStandsIn(t *testing.T) {
	never := refusingAPI(t)
	i := startInstance(t, localBlock(fixture, "pods insecure"))

	// The second reload takes over the first one's stand-in.
	for ttl, selector := range []string{"labels a", "labels b"} {
		i.mustReload(localBlock(never, selector, "pods verified", fmt.Sprint("ttl ", ttl)))
		i.expectStores(2)
		s := i.stanza(0)
		s.check(t, table{
			"web.shop@ A":                       {fmt.Sprintf("web.shop@ %d A 10.96.0.20", ttl)},
			"1-2-3-4.shop.pod.cluster.local. A": {fmt.Sprintf("1-2-3-4.shop.pod.cluster.local. %d A 1.2.3.4", ttl)},
		})
		if !s.Ready() {
			t.Error("not ready while the old index answers")
		}
	}
}

func TestNoStandInFromAnotherCluster(t *testing.T) {
	never := refusingAPI(t)
	i := startInstance(t, localBlock(fixture))
	i.mustReload(localBlock(fixture), block("cluster.local", "::1", never), block("k8s.test", "127.0.0.1", never))

	i.stanza(0).check(t, table{"web.shop@ A": {"web.shop@ 5 A 10.96.0.20"}})
	i.stanza(1).check(t, table{"web.shop@ A": servfail})
	i.stanza(2).check(t, table{"web.shop.svc.k8s.test. A": servfail})
}

func TestEveryBlockWithReadyCounts(t *testing.T) {
	withReady := func(block string) string { return strings.Replace(block, "bind", "ready\nbind", 1) }
	unsynced, synced := block("k8s.test", "127.0.0.1", refusingAPI(t)), withReady(localBlock(fixture))
	i := startInstance(t, unsynced, synced)
	if !i.stanza(1).Ready() {
		t.Error("a block without ready made the server unready")
	}
	i.mustReload(withReady(unsynced), synced)
	if i.stanza(1).Ready() {
		t.Error("ready while another block is not synced")
	}
}

func TestFailedReloadLeaksNothing(t *testing.T) {
	never := refusingAPI(t)
	const withoutThePlugin = ".:0 {\nbind 127.0.0.1\n}"
	i := startInstance(t, withoutThePlugin)
	if i.reload(failingToStart(localBlock(never))) == nil {
		t.Fatal("the reload did not fail")
	}
	i.expectStores(0)

	i.mustReload(localBlock(fixture))
	for _, broken := range []string{failingToStart(localBlock(never)), failingToStart(localBlock(fixture)), localBlock("ttl -1")} {
		if i.reload(broken) == nil {
			t.Fatal("the reload did not fail")
		}
		i.expectStores(1)
		i.stanza(0).check(t, table{"web.shop@ A": {"web.shop@ 5 A 10.96.0.20"}})
	}

	i.mustReload(withoutThePlugin)
	i.expectStores(0)
}

func TestChangesAreFollowedThroughLameduck(t *testing.T) {
	i := startInstance(t, localBlock(fixture))
	for _, shutdown := range i.running.OnShutdown {
		if err := shutdown(); err != nil {
			t.Fatal(err)
		}
	}
	i.expectStores(1)
}

func TestStockPluginInTheSameBlock(t *testing.T) {
	i := startInstance(t, localBlock(fixture))
	err := i.reload(strings.Replace(localBlock(fixture), "bind", "kubernetes\nbind", 1))
	const want = `Corefile:4 - clusterrecords takes the place of "kubernetes" (Corefile:2), so a server block can have only one`
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}
