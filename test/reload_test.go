package test

import (
	"strings"
	"syscall"
	"testing"

	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
)

const reloadWaitMetric = "coredns_clusterrecords_reload_wait_seconds"

func TestReloadListsNothingAgain(t *testing.T) {
	t.Parallel()
	ns, api := newNamespace(t, nil), stockUser(t).NewProxy(t)
	web := ns.service("web")
	ns.pod("client", core.PodRunning, nil, "10.3.0.1")
	corefile := func(options ...string) string {
		return serverBlock("multisocket 2", stanza(usualZones, append(options, "endpoint "+api.URL)...))
	}
	dns := start(t, corefile())
	dns.Await(ns.fqdn("web")+" A", web.Spec.ClusterIP)
	dns.AwaitMetric(zero, unreachableMetric)
	atStart := len(api.Requests())
	defer dns.KeepAsking(ns.fqdn("web")+" A", web.Spec.ClusterIP)()

	dns.Reload(corefile("ttl 30", "zonal", "endpoint_pod_names", "namespaces "+ns.name))
	dns.FailToReload(corefile("pods secure"))
	dns.AwaitLog(`Corefile:9 - pods: "secure" is not one of disabled, insecure, verified`, 1)
	dns.FailToReload(serverBlock(stanza(usualZones, "endpoint "+api.URL), "kubernetes cluster.local"))
	dns.AwaitLog("a server block can have only one of them", 1)
	if !dns.Ready() {
		t.Error("not ready after a failed reload")
	}

	pod := "10-3-0-1." + ns.name + ".pod.cluster.local A"
	dns.Reload(corefile("pods verified"))
	dns.Await(pod, "10.3.0.1")
	dns.Reload(corefile())
	dns.Expect(pod, "NXDOMAIN")

	added := ns.service("added")
	dns.Await(ns.fqdn("added")+" A", added.Spec.ClusterIP)
	for _, request := range api.Requests()[atStart:] {
		if request.Lists() && request.Resource != "pods" {
			t.Errorf("a reload asked for %s again", request.Resource)
		}
	}
}

func TestOldIndexAnswersUntilTheNewOneHasSynced(t *testing.T) {
	t.Parallel()
	ns, api := newNamespace(t, nil), stockUser(t).NewProxy(t)
	chosen := ns.service("chosen", func(s *core.Service) { s.Labels = map[string]string{"dns": "yes"} })
	other := ns.service("other")
	dns := start(t, serverBlock(stanza(usualZones, "endpoint "+api.URL)))
	dns.Await(ns.fqdn("other")+" A", other.Spec.ClusterIP)
	dns.AwaitMetric(zero, unreachableMetric)
	defer dns.KeepAsking(ns.fqdn("chosen")+" A", chosen.Spec.ClusterIP)()

	release := api.Hold()
	dns.Reload(serverBlock(stanza(usualZones, "endpoint "+api.URL, "labels dns=yes", "startup_timeout 10ms")))
	dns.AwaitLog("answering from the old index meanwhile", 1)
	dns.AwaitMetric(positive, reloadWaitMetric)
	if !dns.Ready() {
		t.Error("not ready while the old index answers")
	}
	// The old index is still watched.
	added := ns.service("added")
	dns.Await(ns.fqdn("added")+" A", added.Spec.ClusterIP)

	release()
	dns.Await(ns.fqdn("other")+" A", "NXDOMAIN")
	dns.AwaitMetric(zero, reloadWaitMetric)
	dns.AwaitLog("Synced cluster.local. after", 2)
}

func TestStanzasWaitTogetherInAReload(t *testing.T) {
	t.Parallel()
	api := stockUser(t).NewProxy(t)
	corefile := func(options ...string) (text string) {
		for _, zone := range []string{"cluster.local", "k8s.test"} {
			text += zone + ":{dns} {\nbind 127.0.0.1\nready 127.0.0.1:{ready} {\nmonitor continuously\n}\n" +
				stanza("", append(options, "endpoint "+api.URL)...) + "\n}\n"
		}
		return text
	}
	dns := start(t, corefile())

	release := api.Hold()
	dns.WriteFile("Corefile", corefile("labels dns=yes"))
	dns.Signal(syscall.SIGUSR1)
	dns.AwaitLog("answering from the old index meanwhile", 2)
	if !dns.Ready() {
		t.Error("not ready while the reload waits")
	}
	release()
	dns.AwaitLog("Reloading complete", 1)
}

func TestBadConfigurationStopsTheStart(t *testing.T) {
	t.Parallel()
	for corefile, want := range map[string]string{
		serverBlock(stanza(usualZones, "tll 30")):                        `plugin/clusterrecords: Corefile:8 - unknown option "tll"; the options are`,
		serverBlock(stanza(usualZones, "manifests broken.yaml")):         "Corefile:8 - manifests: broken.yaml:2: invalid YAML",
		serverBlock("kubernetes", stanza(usualZones, "manifests /none")): `Corefile:7 - clusterrecords takes the place of "kubernetes" (Corefile:6)`,
	} {
		dns := coredns.New(t)
		dns.WriteFile("broken.yaml", "kind: Service\n\tmetadata: {}\n")
		dns.Launch(binary, corefile)
		if status := dns.AwaitExit(); status != 1 || !strings.Contains(dns.Log(), want) {
			t.Errorf("exit status %d, want 1 and %s", status, want)
		}
	}
}
