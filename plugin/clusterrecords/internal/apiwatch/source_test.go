package apiwatch

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	"go.uber.org/goleak"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
	"github.com/fleetdns/fleetdns/plugin/internal/kubewatch"
	"github.com/fleetdns/fleetdns/test/apitest"
)

func TestMain(m *testing.M) {
	clog.Discard()
	goleak.VerifyTestMain(m)
}

// script is a Source that follows Services, with its API server.
type script struct {
	*apitest.Script
	t      *testing.T
	source *Source
}

func newScript(t *testing.T, limits kubewatch.Limits) *script {
	s := &script{Script: apitest.NewScript(t), t: t}
	var err error
	if s.source, err = New(index.New(), s.Config, limits, slim.Selectors{}); err != nil {
		t.Fatal(err)
	}
	s.source.Follow(index.KindsOf(index.Services))
	t.Cleanup(s.source.Stop)
	return s
}

func service(name string) string { return apitest.Service(name, 8) }

func (s *script) openWatch(version int) apitest.Call {
	s.t.Helper()
	watch := s.NextWatch(version)
	watch.Send("")
	return watch
}

func (s *script) state() string {
	snapshot := s.source.index.Snapshot()
	if !snapshot.Synced(index.KindsOf(index.Services)) {
		return "unsynced"
	}
	var words []string
	for _, entry := range snapshot.Local.Services() {
		words = append(words, entry.Name)
	}
	if s.source.OutOfReach(index.AllKinds) > 0 {
		words = append(words, "(stale)")
	}
	return strings.Join(words, " ")
}

func (s *script) expect(want string) {
	s.t.Helper()
	synctest.Wait()
	time.Sleep(time.Nanosecond) // so that an outage has a length
	if got := s.state(); got != want {
		s.t.Fatalf("the index is %q, want %q", got, want)
	}
}

func TestStreamedListThenPagedRelist(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		s := newScript(t, kubewatch.Limits{})

		watch := s.Next(apitest.StreamedList)
		watch.Event("ADDED", service("a"))
		watch.Event("ADDED", service("b"))
		watch.Event("DELETED", service("b"))
		s.expect("unsynced")
		watch.EndOfList(8)
		watch = s.openWatch(8)
		s.expect("a")

		watch.Event("ADDED", service("b"))
		watch.Event("ADDED", service("c"))
		watch.Event("DELETED", service("a"))
		s.expect("b c")

		// An update that leaves nothing to serve removes what was there.
		unknown := strings.Replace(service("c"), `"clusterIP": "None"`, `"type": "FromTheFuture"`, 1)
		watch.Event("MODIFIED", unknown)
		s.expect("b")

		watch.Event("ERROR", apitest.HistoryGone)
		s.Next(apitest.StreamedList).Refuse(http.StatusUnprocessableEntity)
		s.Next(apitest.PagedList).Page(9, "more", unknown, service("d"))
		lastPage := s.Next("continue=more")
		s.expect("b (stale)")
		lastPage.Page(9, "", service("e"))
		watch = s.NextWatch(9)
		s.expect("d e (stale)")
		watch.Send("")
		s.expect("d e")
	})
}

func TestFailedListIsNotPublished(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		s := newScript(t, kubewatch.Limits{})
		s.Next(apitest.StreamedList).Refuse(http.StatusUnprocessableEntity)
		s.Next(apitest.PagedList).Page(8, "more", service("a"))
		s.Next("continue=more").Refuse(http.StatusInternalServerError)

		retry := s.Next(apitest.StreamedList)
		s.expect("unsynced")
		retry.EndOfList(9)
		s.openWatch(9)
		s.expect("")
	})
}

func TestKindsComeAndGoAlone(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		s := newScript(t, kubewatch.Limits{MaxInflight: 1})
		services := s.Next(apitest.StreamedList)
		services.Event("ADDED", service("a"))
		services.EndOfList(8)
		services = s.openWatch(8)
		s.expect("a")

		// The open watch does not hold the one slot.
		s.source.Follow(index.KindsOf(index.Services, index.Pods))
		if pods := s.Next("fieldSelector=status.phase"); pods.URL.Path != "/api/v1/pods" {
			t.Errorf("got a request for %s", pods.URL)
		}
		services.Event("ADDED", service("b"))
		s.expect("a b (stale)")

		s.source.Follow(index.KindsOf(index.Pods))
		<-services.Context().Done()
		s.expect("unsynced")
	})
}
