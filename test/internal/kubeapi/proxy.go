package kubeapi

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

// Proxy passes plain HTTP on to the API server as a user, like "kubectl proxy".
// It records the requests, and can hold them up or fail them.
type Proxy struct {
	// URL is for the endpoint option.
	URL string

	server    *httptest.Server
	transport atomic.Pointer[http.RoundTripper]
	nextStall atomic.Pointer[stall]
	// frozen is shared by the connections made since the last Freeze.
	frozen atomic.Pointer[atomic.Bool]

	mu       sync.Mutex // guards the fields below
	requests []Request
	waiting  int
	gate     chan struct{} // the requests that are held wait until it is closed
	held     func(Request) bool
	cut      bool
}

// Request is a list or watch that arrived at a Proxy.
type Request struct {
	At time.Time
	// Resource is the last part of the path.
	Resource string
	Query    url.Values
	// Waiting is how many requests, with this one, had no response headers yet.
	Waiting int
}

// Lists reports whether the request is for a whole list, paged or streamed, and not a watch that goes on from an earlier one.
func (r Request) Lists() bool {
	return r.Query.Has("limit") && !r.ChecksVersion() || r.Query.Has("sendInitialEvents") || r.Query.Has("watch") && r.Query.Get("resourceVersion") == ""
}

// ChecksVersion reports whether the request is only for the current resource version.
func (r Request) ChecksVersion() bool { return r.Query.Get("limit") == "1" }

// NewProxy starts a Proxy that acts as the user.
func (u *User) NewProxy(t testing.TB) *Proxy {
	t.Helper()
	return u.newProxy(t, (*httptest.Server).Start)
}

func (u *User) newProxy(t testing.TB, start func(*httptest.Server)) *Proxy {
	t.Helper()
	target, err := url.Parse(u.Config.Host)
	if err != nil {
		t.Fatal(err)
	}
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ErrorLog = log.New(io.Discard, "", 0)

	p := new(Proxy)
	p.ActAs(t, u)
	p.nextStall.Store(newStall())
	p.frozen.Store(new(atomic.Bool))
	forward.Transport = roundTripper(func(r *http.Request) (*http.Response, error) {
		gate, cut := p.arrive(r)
		defer p.leave()
		if cut {
			panic(http.ErrAbortHandler) // drops the connection with no response
		}
		if gate != nil {
			select {
			case <-gate:
			case <-r.Context().Done():
			}
		}
		stall := p.nextStall.Load()
		response, err := (*p.transport.Load()).RoundTrip(r)
		if err == nil && r.URL.Query().Has("watch") {
			response.Body = stallingBody{response.Body, stall, r.Context()}
		}
		return response, err
	})
	p.server = httptest.NewUnstartedServer(forward)
	p.server.Listener, p.server.Config.ErrorLog = freezingListener{p.server.Listener, p}, forward.ErrorLog
	start(p.server)
	p.URL = p.server.URL
	t.Cleanup(func() {
		p.Cut()
		p.server.Close()
	})
	return p
}

// ActAs passes on the requests to come as another user.
func (p *Proxy) ActAs(t testing.TB, u *User) {
	t.Helper()
	transport, err := rest.TransportFor(u.Config)
	if err != nil {
		t.Fatal(err)
	}
	p.transport.Store(&transport)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (p *Proxy) arrive(r *http.Request) (gate <-chan struct{}, cut bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting++
	resource := r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:]
	p.requests = append(p.requests, Request{At: time.Now(), Resource: resource, Query: r.URL.Query(), Waiting: p.waiting})
	if p.held != nil && p.held(p.requests[len(p.requests)-1]) {
		gate = p.gate
	}
	return gate, p.cut
}

func (p *Proxy) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting--
}

// Requests returns all requests so far.
func (p *Proxy) Requests() []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests)
}

// Hold makes new requests wait until release is called. Open watches go on.
func (p *Proxy) Hold() (release func()) { return p.HoldIf(func(Request) bool { return true }) }

// HoldIf is Hold for some requests. It takes the place of an earlier hold, for those to come.
func (p *Proxy) HoldIf(held func(Request) bool) (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	gate := make(chan struct{})
	p.gate, p.held = gate, held
	return func() { close(gate) }
}

// Cut breaks all connections, and each new one until restore is called.
func (p *Proxy) Cut() (restore func()) {
	set := func(cut bool) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.cut = cut
	}
	set(true)
	p.server.CloseClientConnections()
	return func() { set(false) }
}
