// Package apitest stands in for a Kubernetes API server in unit tests. It uses no socket, so it runs in
// virtual time. The end-to-end tests use a real server; this is for what that cannot be made to do on cue.
package apitest

import (
	"context"
	"net"
	"net/http"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
)

// Run runs a test in virtual time.
func Run(t *testing.T, test func(*testing.T)) {
	t.Helper()
	// Under the race detector, Go 1.26 can crash when two threads fire a bubble's timers.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		// client-go and net/http leave goroutines asleep, and time stops when the test ends.
		t.Cleanup(func() { time.Sleep(time.Minute) })
		test(t)
	})
}

// Go runs something until the test ends.
func Go(t *testing.T, run func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() { run(t.Context()) })
	t.Cleanup(running.Wait)
}

// Network is what becomes of new connections.
type Network int

// The states of the network.
const (
	Working Network = iota
	Refusing
	// Dropping loses all packets.
	Dropping
	// Closing accepts a connection and closes it, as a load balancer does that has no server.
	Closing
)

// Server serves HTTP over pipes.
type Server struct {
	Config *rest.Config

	accepted chan net.Conn
	ended    <-chan struct{}

	mu      sync.Mutex // guards the fields below
	network Network
	conns   []net.Conn
}

// Serve starts a Server, which ends with the test.
func Serve(t *testing.T, handler http.Handler) *Server {
	s := &Server{accepted: make(chan net.Conn), ended: t.Context().Done()}
	s.Config = &rest.Config{Host: "http://apiserver.test", Transport: &http.Transport{DialContext: s.dial}}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		handler.ServeHTTP(w, r)
	})}
	go func() { _ = server.Serve(listener{s}) }() // it ends with an error
	t.Cleanup(func() { s.Break(Refusing) })
	return s
}

// Break closes all connections, and sets what becomes of new ones.
func (s *Server) Break(then Network) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.conns {
		_ = conn.Close()
	}
	s.conns, s.network = nil, then
}

func (s *Server) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	s.mu.Lock()
	network := s.network
	s.conns = append(s.conns, server)
	s.mu.Unlock()

	switch network {
	case Working:
		select {
		case s.accepted <- server:
			return client, nil
		case <-s.ended:
		}
	case Dropping:
		<-s.ended
	case Closing:
		return client, server.Close()
	}
	return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
}

type listener struct{ *Server }

func (l listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.ended:
		return nil, net.ErrClosed
	}
}

func (listener) Close() error   { return nil }
func (listener) Addr() net.Addr { return &net.TCPAddr{} }
