package clusterrecords

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/snapshot"
)

// restoredFrom returns a server that has the data of another as if from a snapshot file.
func restoredFrom(t *testing.T, live testServer, options ...string) testServer {
	t.Helper()
	s, data := newTestServer(t, allZones, append(options, refusingAPI(t))...), live.own.store.index.Snapshot()
	err := s.own.store.index.Restore(s.own.needs, time.Now(), func(put func(index.Kind, index.Object)) error {
		for kind := range s.own.needs.All() {
			for object := range data.Objects(kind) {
				put(kind, object)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func isMarkedStale(m *dns.Msg) bool {
	opt := m.IsEdns0()
	return opt != nil && len(opt.Option) == 1 && opt.Option[0].(*dns.EDNS0_EDE).InfoCode == dns.ExtendedErrorCodeStaleAnswer
}

func TestAnswersFromASnapshotAreMarkedAndNotReused(t *testing.T) {
	live := newTestServer(t, allZones, fixture, "search_shortcut")
	s := restoredFrom(t, live, "search_shortcut")
	for _, question := range []string{"web.shop@ A", "web.shop@ TXT", "absent.shop@ A", "20.0.96.10.in-addr.arpa. PTR", "web.shop.svc.cluster.local.shop@ A"} {
		question = strings.ReplaceAll(question, "@", ".svc.cluster.local.")
		expectLines(t, question, outcome(s.ask(question)), outcome(live.ask(question)))
		if m := s.exchange(&test.ResponseWriter{}, newQuery(question).SetEdns0(1232, false)); !isMarkedStale(m) {
			t.Errorf("no extended error in\n%s", m)
		}
		if s.askAsExpress(question).stated {
			t.Errorf("express may reuse the reply to %s", question)
		}
	}
	if s.Ready() {
		t.Error("ready on a snapshot")
	}
	if _, err := s.Transfer("cluster.local.", 0); err == nil {
		t.Error("a secondary is given the snapshot")
	}
}

func TestTheStaleMarkFitsInEveryReply(t *testing.T) {
	s := restoredFrom(t, newTestServer(t, allZones, "manifests "+writeFile(t, "big.json", headlessManifest("db", 100, "IPv4"))))
	for size := 512; size < 530; size++ {
		m := s.exchange(&test.ResponseWriter{}, newQuery("db.big.svc.cluster.local. A").SetEdns0(uint16(size), false))
		if !m.Truncated || !isMarkedStale(m) || m.Len() > size || m.Len() <= size-16 {
			t.Errorf("for %d bytes the reply has %d:\n%s", size, m.Len(), m)
		}
	}
}

func TestStanzasAgreeOnSnapshotFiles(t *testing.T) {
	never, dir := refusingAPI(t), t.TempDir()
	file := "snapshot " + filepath.Join(dir, "a")
	other := func(options ...string) string { return block("k8s.test", "127.0.0.1", options...) }

	i := startInstance(t, localBlock(never, file), other(never, file))
	for want, second := range map[string]string{
		"the stanza at Corefile:6 writes " + dir + "/a too": other(never, "snapshot "+dir+"/./a", "labels a"),
		"shares its index with the one at Corefile:6":       other(never, file+" 1h"),
	} {
		if err := i.reload(localBlock(never, file), second); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if i.reload(failingToStart(localBlock(never, file+"2"))) == nil || len(savers.All()) != 1 {
		t.Errorf("%d savers are running after a failed reload, want 1", len(savers.All()))
	}
	i.mustReload(localBlock(never))
	if written, _ := os.ReadDir(dir); len(written) > 0 || len(savers.All()) > 0 {
		t.Errorf("%v was written with no sync, and %d savers are left", written, len(savers.All()))
	}
}

func TestASnapshotThatBecomesTooOldIsDropped(t *testing.T) {
	s := restoredFrom(t, newTestServer(t, allZones, fixture))
	store := s.own.store
	store.restoredFrom.Store(&snapshot.File{Path: "file", MaxAge: 50 * time.Millisecond})
	store.expireRestored(t.Context())
	s.check(t, table{"web.shop@ A": servfail})
}

func TestPodsThatCannotBeListedDoNotKeepASnapshotServed(t *testing.T) {
	s := restoredFrom(t, newTestServer(t, allZones, fixture, "pods verified"), "pods verified")
	store := s.own.store
	store.restoredFrom.Store(&snapshot.File{Path: "file", MaxAge: defaultMaxAge})
	store.index.Update(func(d *index.Draft) {
		for kind := range essentialKinds.All() {
			d.Replace(kind, nil)
		}
	})
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		store.expireRestored(t.Context())
		if took := time.Since(began); took < optionalKindsWait || took > optionalKindsWait+restoredCheck {
			t.Errorf("the file was served for %s", took)
		}
	})
	if data := store.index.Snapshot(); !data.Confirmed(essentialKinds) || data.Synced(index.KindsOf(index.Pods)) {
		t.Errorf("the kinds %b are synced, want only the listed ones", data.SyncedKinds())
	}
}
