package apiwatch

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	"go.uber.org/goleak"
	"k8s.io/client-go/rest"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
	"github.com/fleetdns/fleetdns/plugin/internal/kubewatch"
)

// The end-to-end tests use a real API server. These script one, for what that cannot be
// made to do on cue: stream a list, stop between two pages, or forget its history.

func TestMain(m *testing.M) {
	clog.Discard()
	goleak.VerifyTestMain(m)
}

// call is a request that waits for the test to write its response.
type call struct {
	*http.Request
	w    http.ResponseWriter
	done func()
}

type script struct {
	*testing.T
	source *Source
	calls  chan call
}

func newScript(t *testing.T, limits kubewatch.Limits, kinds ...index.Kind) *script {
	s := &script{T: t, calls: make(chan call)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		done := make(chan struct{})
		select {
		case s.calls <- call{r, w, sync.OnceFunc(func() { close(done) })}:
			select {
			case <-done:
			case <-t.Context().Done():
			}
		case <-t.Context().Done():
		}
	}))
	t.Cleanup(server.Close)

	var err error
	if s.source, err = New(index.New(), &rest.Config{Host: server.URL}, limits, slim.Selectors{}); err != nil {
		t.Fatal(err)
	}
	s.source.Follow(index.KindsOf(kinds...))
	t.Cleanup(s.source.Stop)
	return s
}

// next returns the next request, which must have the given text in its query.
func (s *script) next(query string) call {
	s.Helper()
	select {
	case c := <-s.calls:
		if !strings.Contains(c.URL.RawQuery, query) {
			s.Fatalf("got a request for %s, want one with %s", c.URL, query)
		}
		return c
	case <-time.After(time.Minute):
		s.Fatalf("no request with %s", query)
		return call{}
	}
}

func (c call) send(format string, args ...any) {
	_, _ = fmt.Fprintf(c.w, format, args...)
	c.w.(http.Flusher).Flush()
}

func (c call) refuse(code int) {
	c.w.WriteHeader(code)
	c.done()
}

func (c call) event(kind, object string) { c.send(`{"type": %q, "object": %s}`, kind, object) }

func (c call) page(next string, items ...string) {
	c.send(`{"apiVersion": "v1", "kind": "ServiceList", "metadata": {"resourceVersion": "7", "continue": %q}, "items": [%s]}`, next, strings.Join(items, ","))
	c.done()
}

func service(name string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Service", "metadata": {"name": %q, "namespace": "ns", "resourceVersion": "8"}, "spec": {"clusterIP": "None"}}`, name)
}

const (
	streamedList = "sendInitialEvents=true"
	endOfList    = `{"apiVersion": "v1", "kind": "Service", "metadata": {"resourceVersion": "9", "annotations": {"k8s.io/initial-events-end": "true"}}}`
	historyGone  = `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}`
)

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

func (s *script) await(want string) {
	s.Helper()
	for deadline := time.Now().Add(time.Minute); s.state() != want; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("the index is %q, want %q", s.state(), want)
		}
	}
}

func TestStreamedListThenPagedRelist(t *testing.T) {
	s := newScript(t, kubewatch.Limits{}, index.Services)

	watch := s.next(streamedList)
	watch.event("ADDED", service("a"))
	watch.event("ADDED", service("b"))
	watch.event("DELETED", service("b"))
	s.await("unsynced")
	watch.event("BOOKMARK", endOfList)
	s.await("a")

	watch.event("ADDED", service("b"))
	watch.event("ADDED", service("c"))
	watch.event("DELETED", service("a"))
	s.await("b c")

	// An update that leaves nothing to serve removes what was there.
	watch.event("MODIFIED", strings.Replace(service("c"), `"clusterIP": "None"`, `"type": "FromTheFuture"`, 1))
	s.await("b")

	watch.event("ERROR", historyGone)
	s.next(streamedList).refuse(http.StatusUnprocessableEntity)
	s.next("limit=250").page("more", service("d"))
	lastPage := s.next("continue=more")
	s.await("b (stale)")
	lastPage.page("", service("e"))
	watch = s.next("resourceVersion=7")
	s.await("d e (stale)")
	watch.send("")
	s.await("d e")
}

func TestFailedListIsNotPublished(t *testing.T) {
	s := newScript(t, kubewatch.Limits{}, index.Services)
	s.next(streamedList).refuse(http.StatusUnprocessableEntity)
	s.next("limit=250").page("more", service("a"))
	s.next("continue=more").refuse(http.StatusInternalServerError)

	retry := s.next(streamedList)
	s.await("unsynced")
	retry.event("BOOKMARK", endOfList)
	s.await("")
}

func TestKindsComeAndGoAlone(t *testing.T) {
	s := newScript(t, kubewatch.Limits{MaxInflight: 1}, index.Services)
	services := s.next(streamedList)
	services.event("ADDED", service("a"))
	services.event("BOOKMARK", endOfList)
	s.await("a")

	// The open watch does not hold the one slot.
	s.source.Follow(index.KindsOf(index.Services, index.Pods))
	if pods := s.next("fieldSelector=status.phase"); pods.URL.Path != "/api/v1/pods" {
		t.Errorf("got a request for %s", pods.URL)
	}
	services.event("ADDED", service("b"))
	s.await("a b (stale)")

	s.source.Follow(index.KindsOf(index.Pods))
	<-services.Context().Done()
	s.await("unsynced")
}
