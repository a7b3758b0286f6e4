package clusterrecords

import (
	"strings"
	"syscall"
	"testing"

	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

const reloadWaitMetric = "coredns_clusterrecords_reload_wait_seconds"

func TestReloadListsNothingAgain(t *testing.T) {
	t.Parallel()
	ns, api := e2e.NewNamespace(t, nil), e2e.StockUser(t).NewProxy(t)
	web := ns.Service("web")
	ns.Pod("client", core.PodRunning, nil, "10.3.0.1")
	corefile := func(options ...string) string {
		return e2e.ServerBlock("multisocket 2", e2e.ClusterRecords(e2e.UsualZones, append(options, "endpoint "+api.URL)...))
	}
	dns := e2e.Start(t, corefile())
	dns.Await(ns.FQDN("web")+" A", web.Spec.ClusterIP)
	dns.AwaitMetric(e2e.Zero, e2e.UnreachableMetric)
	atStart := len(api.Requests())
	defer dns.KeepAsking(ns.FQDN("web")+" A", web.Spec.ClusterIP)()

	dns.Reload(corefile("ttl 30", "zonal", "endpoint_pod_names", "namespaces "+ns.Name))
	dns.FailToReload(corefile("pods secure"))
	dns.AwaitLog(`Corefile:9 - pods: "secure" is not one of disabled, insecure, verified`, 1)
	dns.FailToReload(e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, "endpoint "+api.URL), "kubernetes cluster.local"))
	dns.AwaitLog("a server block can have only one of them", 1)
	if !dns.Ready() {
		t.Error("not ready after a failed reload")
	}

	pod := "10-3-0-1." + ns.Name + ".pod.cluster.local A"
	dns.Reload(corefile("pods verified"))
	dns.Await(pod, "10.3.0.1")
	dns.Reload(corefile())
	dns.Expect(pod, "NXDOMAIN")

	added := ns.Service("added")
	dns.Await(ns.FQDN("added")+" A", added.Spec.ClusterIP)
	for _, request := range api.Requests()[atStart:] {
		if request.Lists() && request.Resource != "pods" {
			t.Errorf("a reload asked for %s again", request.Resource)
		}
	}
}

func TestOldIndexAnswersUntilTheNewOneHasSynced(t *testing.T) {
	t.Parallel()
	ns, api := e2e.NewNamespace(t, nil), e2e.StockUser(t).NewProxy(t)
	chosen := ns.Service("chosen", func(s *core.Service) { s.Labels = map[string]string{"dns": "yes"} })
	other := ns.Service("other")
	dns := e2e.Start(t, e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, "endpoint "+api.URL)))
	dns.Await(ns.FQDN("other")+" A", other.Spec.ClusterIP)
	dns.AwaitMetric(e2e.Zero, e2e.UnreachableMetric)
	defer dns.KeepAsking(ns.FQDN("chosen")+" A", chosen.Spec.ClusterIP)()

	release := api.Hold()
	dns.Reload(e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, "endpoint "+api.URL, "labels dns=yes", "startup_timeout 10ms")))
	dns.AwaitLog("answering from the old index meanwhile", 1)
	dns.AwaitMetric(e2e.Positive, reloadWaitMetric)
	if !dns.Ready() {
		t.Error("not ready while the old index answers")
	}
	// The old index is still watched.
	added := ns.Service("added")
	dns.Await(ns.FQDN("added")+" A", added.Spec.ClusterIP)

	release()
	dns.Await(ns.FQDN("other")+" A", "NXDOMAIN")
	dns.AwaitMetric(e2e.Zero, reloadWaitMetric)
	dns.AwaitLog("Synced cluster.local. after", 2)
}

func TestStanzasWaitTogetherInAReload(t *testing.T) {
	t.Parallel()
	api := e2e.StockUser(t).NewProxy(t)
	corefile := func(options ...string) (text string) {
		for _, zone := range []string{"cluster.local", "k8s.test"} {
			text += zone + ":{dns} {\nbind 127.0.0.1\nready 127.0.0.1:{ready} {\nmonitor continuously\n}\n" +
				e2e.ClusterRecords("", append(options, "endpoint "+api.URL)...) + "\n}\n"
		}
		return text
	}
	dns := e2e.Start(t, corefile())
	// This shows that CoreDNS listens for the signal below, which is sent only once.
	dns.Reload(corefile())

	release := api.Hold()
	dns.WriteFile("Corefile", corefile("labels dns=yes"))
	dns.Signal(syscall.SIGUSR1)
	dns.AwaitLog("answering from the old index meanwhile", 2)
	if !dns.Ready() {
		t.Error("not ready while the reload waits")
	}
	release()
	dns.AwaitLog("Reloading complete", 2)
}

func TestBadConfigurationStopsTheStart(t *testing.T) {
	t.Parallel()
	for corefile, want := range map[string]string{
		e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, "tll 30")):                        `plugin/clusterrecords: Corefile:8 - unknown option "tll"; the options are`,
		e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, "manifests broken.yaml")):         "Corefile:8 - manifests: broken.yaml:2: invalid YAML",
		e2e.ServerBlock("kubernetes", e2e.ClusterRecords(e2e.UsualZones, "manifests /none")): `Corefile:7 - clusterrecords takes the place of "kubernetes" (Corefile:6)`,
	} {
		dns := coredns.New(t)
		dns.WriteFile("broken.yaml", "kind: Service\n\tmetadata: {}\n")
		dns.Launch(e2e.Binary, corefile)
		if status := dns.AwaitExit(); status != 1 || !strings.Contains(dns.Log(), want) {
			t.Errorf("exit status %d, want 1 and %s", status, want)
		}
	}
}
