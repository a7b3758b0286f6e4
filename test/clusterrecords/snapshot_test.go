package clusterrecords

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"
	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

const (
	snapshotAgeMetric     = "coredns_clusterrecords_snapshot_age_seconds"
	snapshotFailingMetric = "coredns_clusterrecords_snapshot_write_failing"
)

// restarts are processes that follow each other with one snapshot file, and an API server that can be cut off.
type restarts struct {
	t    *testing.T
	ns   e2e.Namespace
	web  *core.Service
	api  *kubeapi.Proxy
	file string
}

func newRestarts(t *testing.T) restarts {
	r := restarts{t: t, ns: e2e.NewNamespace(t, nil), api: e2e.StockUser(t).NewProxy(t), file: filepath.Join(t.TempDir(), "snapshot")}
	r.web = r.ns.Service("web")
	return r
}

// corefile has a startup_timeout that no test would outlast.
func (r restarts) corefile(options ...string) string {
	options = append([]string{"endpoint " + r.api.URL, "startup_timeout 1h", "snapshot " + r.file, "fallthrough in-addr.arpa"}, options...)
	return e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, options...), "cache 600")
}

func (r restarts) start(options ...string) *coredns.Process {
	r.t.Helper()
	return e2e.Start(r.t, r.corefile(options...))
}

func (r restarts) awaitFile() {
	r.t.Helper()
	coredns.Eventually(r.t, func() error {
		_, err := os.Stat(r.file)
		return err
	})
}

func (r restarts) shutDown(server *coredns.Process) {
	server.Signal(syscall.SIGTERM)
	server.AwaitExit()
}

func isStale(server *coredns.Process, question string) bool {
	options := server.Exchange(coredns.Query(question).SetEdns0(1232, false)).IsEdns0().Option
	return len(options) == 1 && options[0].(*dns.EDNS0_EDE).InfoCode == dns.ExtendedErrorCodeStaleAnswer
}

func TestSnapshotAnswersUntilTheWholeSync(t *testing.T) {
	t.Parallel()
	r := newRestarts(t)
	web, ptr, news := r.ns.FQDN("web")+" A", r.web.Spec.ClusterIP+" PTR", r.ns.FQDN("news")+" A"
	first := r.start()
	r.awaitFile()
	first.Kill()
	e2e.API.MustDelete(t, r.web)
	added := r.ns.Service("news")

	// Namespaces and Services are listed, and only the slices are missing.
	release := r.api.HoldIf(func(request kubeapi.Request) bool { return request.Resource == "endpointslices" })
	server := r.start()
	for _, ttl := range []string{"ttl 7", "ttl 8"} {
		server.Expect(web, r.web.Spec.ClusterIP)
		server.Expect(ptr, r.ns.FQDN("web"))
		server.Expect(news, "NXDOMAIN")
		if server.Ready() || !isStale(server, web) || !isStale(server, ptr) || !isStale(server, news) {
			t.Error("the snapshot passes for current data")
		}
		server.AwaitMetric(e2e.Positive, snapshotAgeMetric)
		server.AwaitMetric(e2e.Zero, e2e.SyncedMetric)
		server.Reload(r.corefile(ttl))
	}

	release()
	server.Await(news, added.Spec.ClusterIP)
	server.Expect(web, "NXDOMAIN")
	server.AwaitMetric(e2e.Zero, snapshotAgeMetric)
	if !server.Ready() || isStale(server, news) {
		t.Error("current data passes for the snapshot")
	}
}

func TestOnlyAnOutageMakesASnapshotReady(t *testing.T) {
	t.Parallel()
	r := newRestarts(t)
	web := r.ns.FQDN("web") + " A"
	start := func(options ...string) *coredns.Process {
		corefile := strings.Replace(r.corefile(options...), "{ready}", "{ready} {\nmonitor continuously\n}", 1)
		return e2e.Start(t, corefile)
	}
	expectReady := func(server *coredns.Process, want bool, when string) {
		t.Helper()
		if server.Ready() != want {
			t.Errorf("%s, ready is %t", when, !want)
		}
	}
	const unreachable, forbidden = "Cannot list services, will keep trying", "Not allowed to list services"

	restore := r.api.Cut()
	server := start("startup_timeout 0")
	server.AwaitLog(unreachable, 1)
	expectReady(server, false, "with no snapshot")
	restore()
	r.awaitFile()
	server.Kill()

	restore = r.api.Cut()
	server = start()
	server.AwaitLog(unreachable, 1)
	expectReady(server, true, "in an outage")
	r.api.ActAs(t, e2e.API.NewUser(t, kubeapi.Permit("", kubeapi.ListWatch, "namespaces")))
	restore()
	server.AwaitLog(forbidden, 1)
	expectReady(server, true, "refused as by a server that has yet to read its roles")
	server.Kill()

	server = start()
	server.AwaitLog(forbidden, 1)
	server.Expect(web, r.web.Spec.ClusterIP)
	expectReady(server, false, "refused from the start")
	r.api.Cut()
	server.AwaitLog(unreachable, 1)
	expectReady(server, false, "in an outage after a refusal")
}

func TestSnapshotIsWrittenAtShutdownWithAllKinds(t *testing.T) {
	t.Parallel()
	r := newRestarts(t)
	r.ns.Pod("client", core.PodRunning, nil, "10.71.0.1")
	corefile := r.corefile("pods verified") + "k8s.test:{dns} {\nbind 127.0.0.1\n" + e2e.ClusterRecords("", "endpoint "+r.api.URL) + "\n}"
	first, last := e2e.Start(t, corefile), r.ns.Service("last")
	first.Await(r.ns.FQDN("last")+" A", last.Spec.ClusterIP)
	r.shutDown(first)

	r.api.Cut()
	server := e2e.Start(t, corefile)
	server.Expect("last."+r.ns.Name+".svc.k8s.test A", last.Spec.ClusterIP)
	server.Expect("10-71-0-1."+r.ns.Name+".pod.cluster.local A", "10.71.0.1")
}

func TestSnapshotFollowsAReloadOfTheSelectors(t *testing.T) {
	t.Parallel()
	r := newRestarts(t)
	first := r.start()
	first.Reload(r.corefile("labels shown"))
	r.shutDown(first)

	r.api.Cut()
	r.start("labels shown").Expect(r.ns.FQDN("web")+" A", "NXDOMAIN")
}

func TestSnapshotsThatAreNotServed(t *testing.T) {
	t.Parallel()
	r := newRestarts(t)
	r.shutDown(r.start())
	restore, saved := r.api.Cut(), e2e.ReadFile(t, r.file)
	expectRefusal := func(reason, option string) *coredns.Process {
		t.Helper()
		server := r.start("startup_timeout 0", option)
		server.AwaitLog("[WARNING] plugin/clusterrecords: Not serving the snapshot "+r.file+": "+reason, 1)
		server.Expect(r.ns.FQDN("web")+" A", "SERVFAIL")
		return server
	}
	r.shutDown(expectRefusal("it was written for other selectors", "labels a"))
	r.shutDown(expectRefusal("it was written for another cluster", "endpoint http://127.0.0.1:"+coredns.FreePort(t)))

	// Neither a refusal nor a run on the file makes it any younger.
	aged := r.start()
	aged.AwaitMetric(func(seconds float64) bool { return seconds > 1 }, snapshotAgeMetric)
	r.shutDown(aged)
	r.shutDown(expectRefusal("it is too old", "snapshot "+r.file+" 1s"))
	if e2e.ReadFile(t, r.file) != saved {
		t.Error("the file was written with no sync")
	}

	if err := os.Truncate(r.file, int64(len(saved)-1)); err != nil {
		t.Fatal(err)
	}
	server := expectRefusal("it is damaged", "")
	restore()
	server.Await(r.ns.FQDN("web")+" A", r.web.Spec.ClusterIP)
	r.shutDown(server)
	r.start().AwaitLog("Answering from the snapshot", 1)
}

func TestSnapshotAgesFromTheStartOfAnOutage(t *testing.T) {
	t.Parallel()
	r := newRestarts(t)
	first := r.start()
	r.api.Cut()
	first.AwaitMetric(func(seconds float64) bool { return seconds > 3 }, e2e.UnreachableMetric)
	r.shutDown(first)
	if age, _ := r.start().Metric(snapshotAgeMetric); age < 3 {
		t.Errorf("after 3 s of an outage the snapshot is %v s old", age)
	}
}

func TestASnapshotThatCannotBeWrittenCostsOneWarning(t *testing.T) {
	t.Parallel()
	r := newRestarts(t)
	r.file = filepath.Join(r.file, "no", "such", "folder")
	server := r.start()
	server.AwaitMetric(e2e.Positive, snapshotFailingMetric)
	server.Reload(r.corefile("ttl 7"))
	server.Expect(r.ns.FQDN("web")+" A", r.web.Spec.ClusterIP)
	r.shutDown(server)
	if log := server.Log(); strings.Count(log, "snapshot "+r.file) != 1 || !strings.Contains(log, "Cannot write the snapshot") {
		t.Error("there is not just one warning")
	}
}

func TestValidateAndRevertWithASnapshot(t *testing.T) {
	t.Parallel()
	r := newRestarts(t)
	corefile := strings.NewReplacer("{dns}", "53", "{ready}", "8181", "{metrics}", "9153").Replace(r.corefile())
	e2e.MustRun(t, "-validate", corefile)
	if written, _ := os.ReadDir(filepath.Dir(r.file)); len(written) > 0 {
		t.Errorf("-validate wrote %v", written)
	}
	if run := e2e.MustRun(t, "-revert", corefile).Expect(t, 0, "snapshot"); strings.Contains(run.Stdout, "\nsnapshot") {
		t.Errorf("-revert keeps the option:\n%s", run.Stdout)
	}
}
