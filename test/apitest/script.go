package apitest

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// These are parts of a script.
const (
	// StreamedList and PagedList are in the query of such requests.
	StreamedList = "sendInitialEvents=true"
	PagedList    = "limit=250"
	// HistoryGone is the object of an ERROR event.
	HistoryGone = `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}`
)

// Script is a Server of Services, whose responses the test writes one by one.
type Script struct {
	*Server
	// Version is given to each request for the current version, which the test does not see. With 0 that hangs.
	Version atomic.Int64
	// Checks counts those requests.
	Checks atomic.Int32
	// FailWith, unless it is 0, is the status of all responses.
	FailWith atomic.Int32

	t     *testing.T
	calls chan Call
}

// Call is a request that waits for the test to write its response.
type Call struct {
	*http.Request
	Response http.ResponseWriter
	// End completes the response.
	End func()
}

// NewScript starts a Script, which ends with the test.
func NewScript(t *testing.T) *Script {
	s := &Script{t: t, calls: make(chan Call)}
	s.Server = Serve(t, http.HandlerFunc(s.serve))
	return s
}

func (s *Script) serve(w http.ResponseWriter, r *http.Request) {
	done := make(chan struct{})
	call := Call{r, w, sync.OnceFunc(func() { close(done) })}
	switch status := s.FailWith.Load(); {
	case status != 0:
		call.Refuse(int(status))
	case r.URL.Query().Get("limit") == "1":
		s.answerCheck(call)
	default:
		select {
		case s.calls <- call:
		case <-r.Context().Done():
			return
		}
	}
	select {
	case <-done:
	case <-s.ended:
	}
}

func (s *Script) answerCheck(call Call) {
	s.Checks.Add(1)
	query := call.URL.Query()
	readsOneKey := strings.Contains(call.URL.Path, "/namespaces") && strings.HasPrefix(query.Get("fieldSelector"), "metadata.name=")
	if query.Has("resourceVersion") || !readsOneKey {
		s.t.Errorf("%s is not a consistent read of one key", call.URL)
	}
	if version := s.Version.Load(); version != 0 {
		call.Page(int(version), "")
	}
}

// Next returns the next request, which must have each text in its query, or not have it if it starts with "!".
func (s *Script) Next(texts ...string) Call {
	s.t.Helper()
	select {
	case c := <-s.calls:
		for _, text := range texts {
			if text, unwanted := strings.CutPrefix(text, "!"); strings.Contains(c.URL.RawQuery+"&", text) == unwanted {
				s.t.Fatalf("got a request for %s, want one with %q", c.URL, texts)
			}
		}
		return c
	case <-time.After(time.Hour):
		s.t.Fatalf("no request with %q", texts)
		return Call{}
	}
}

// NextWatch returns the next request, which must be for a watch that goes on from the version.
func (s *Script) NextWatch(version int) Call {
	s.t.Helper()
	return s.Next("watch=true", fmt.Sprintf("resourceVersion=%d&", version), "!"+StreamedList)
}

// Send writes part of the response, and lets the client act on it.
func (c Call) Send(format string, args ...any) {
	_, _ = fmt.Fprintf(c.Response, format, args...) // the client may have gone
	c.Response.(http.Flusher).Flush()
	synctest.Wait()
}

// Refuse responds with a status alone.
func (c Call) Refuse(status int) {
	c.Response.WriteHeader(status)
	c.End()
}

// Event sends one event of a watch.
func (c Call) Event(kind, object string) { c.Send(`{"type": %q, "object": %s}`, kind, object) }

// EndOfList sends the bookmark that completes a streamed list.
func (c Call) EndOfList(version int) {
	c.Event("BOOKMARK", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Service",
		"metadata": {"resourceVersion": "%d", "annotations": {"k8s.io/initial-events-end": "true"}}}`, version))
}

// Page responds with one page of a list. next is empty for the last.
func (c Call) Page(version int, next string, items ...string) {
	_, _ = fmt.Fprintf(c.Response, `{"apiVersion": "v1", "kind": "ServiceList",
		"metadata": {"resourceVersion": "%d", "continue": %q}, "items": [%s]}`, version, next, strings.Join(items, ","))
	c.End()
}

// Service returns a headless Service in the namespace ns.
func Service(name string, version int) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Service",
		"metadata": {"name": %q, "namespace": "ns", "resourceVersion": "%d"}, "spec": {"clusterIP": "None"}}`, name, version)
}
