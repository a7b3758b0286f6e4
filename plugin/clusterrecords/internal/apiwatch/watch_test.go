package apiwatch

import (
	"errors"
	"net"
	"net/http"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
)

// hasty has the shortest terms that can be asked for. Its other waits end only where a test shortens them.
var hasty = timing{connect: time.Hour, respond: time.Hour, term: time.Second, probation: 2 * time.Second, grace: 100 * time.Millisecond}

func TestStalledWatchIsResumedWithoutAList(t *testing.T) {
	t.Parallel()
	s := newTimedScript(t, hasty, Limits{}, index.Services)
	s.next(streamedList).refuse(http.StatusUnprocessableEntity)
	s.next("limit=250").page("", service("a"))
	stalled := s.next("resourceVersion=7&timeoutSeconds=1&")
	stalled.event("ADDED", service("b"))
	stalled.send(`{"type": "DELETED", "obj`)

	// A watch that only opens does not end the outage, which counts from the last event.
	s.next("resourceVersion=8&timeoutSeconds=2&").send("")
	<-stalled.Context().Done()
	resumed := s.next("resourceVersion=8&timeoutSeconds=2&")
	if age := s.source.OutOfReach(index.AllKinds); age < hasty.probation+2*hasty.grace {
		t.Errorf("after two stalls the data is said to be %s old", age)
	}
	resumed.event("DELETED", service("a"))
	s.await("b")
}

func TestStreamedListOutlastsATermAndIsThenRenewed(t *testing.T) {
	t.Parallel()
	// The reflector lists again after a watch of under a second with no event.
	timing := hasty
	timing.term, timing.probation = 2*time.Second, 5*time.Second
	s := newTimedScript(t, timing, Limits{}, index.Services)
	list := s.next(streamedList)
	if seconds := list.URL.Query().Get("timeoutSeconds"); len(seconds) < len("300") {
		t.Errorf("a list of any size is given %s s", seconds)
	}
	list.event("ADDED", service("a"))
	list.event("BOOKMARK", endOfList)
	// The usual term shows that this end was not taken for a stall.
	s.next("resourceVersion=9&timeoutSeconds=2&").event("ADDED", service("b"))
	s.await("a b")
}

func TestSilenceBeforeTheListIsWhole(t *testing.T) {
	t.Parallel()
	timing := hasty
	timing.respond = time.Second
	s := newTimedScript(t, timing, Limits{}, index.Services)
	s.next(streamedList).event("ADDED", service("a"))
	s.next(streamedList) // gets no response at all
	s.await("unsynced")
	s.next("limit=250").page("", service("b"))
	s.next("resourceVersion=7").send("")
	s.await("b")
}

func TestConnectionThatNeverOpensIsGivenUp(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0") // never accepts, so no handshake ends
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	source, err := New(index.New(), &rest.Config{Host: "https://" + listener.Addr().String()}, Limits{}, slim.Selectors{})
	if err != nil {
		t.Fatal(err)
	}
	client := source.clients[index.Services]
	client.timing.connect = 10 * time.Millisecond
	if _, err := client.list(t.Context(), nil); !errors.Is(err, errNoConnection) {
		t.Errorf("got %v", err)
	}
}

func TestRenewalIsNoOutageUnlessItFails(t *testing.T) {
	h := newHealth(resources[index.Services])
	h.watching(false)
	h.renewing()
	if !h.renewal {
		t.Error("the gap between two watches counts as an outage")
	}
	h.downSince = h.downSince.Add(-renewalTakes)
	if h.downFor() < renewalTakes {
		t.Error("a renewal that hangs does not count")
	}
}

func TestBackoff(t *testing.T) {
	forbidden := apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no role"))
	var b backoff
	for _, step := range []struct {
		what    string
		attempt attempt
		times   int
		want    time.Duration
	}{
		{"a list with no right to watch", attempt{err: forbidden, listed: true}, 8, slowRetry},
		{"a restart soon after", attempt{listed: true, unreachable: true}, 1, 2 * firstRetry},
		{"a long outage", attempt{err: errNoConnection, unreachable: true}, 100, quickRetry},
		{"a server that has yet to read its roles", attempt{err: forbidden}, 20, quickRetry},
		{"a role that is really missing", attempt{err: forbidden}, 20, slowRetry},
		{"a watch that lasted", attempt{took: time.Hour, listed: true}, 1, firstRetry},
		{"lists that the server gives up", attempt{err: apierrors.NewTimeoutError("", 0)}, 8, slowRetry},
		{"faults that follow each other closely", attempt{took: 7 * time.Second, listed: true, watched: 6 * time.Second}, 8, firstRetry},
		{"another outage", attempt{err: errNoConnection, unreachable: true}, 8, quickRetry},
		{"a watch that expires just after it", attempt{listed: true}, 1, 2 * firstRetry},
	} {
		var got time.Duration
		for range step.times {
			got = b.after(step.attempt)
		}
		if got != step.want {
			t.Errorf("%s: waits %s, want %s", step.what, got, step.want)
		}
	}
}
