// Package upstream runs resolvers on loopback whose behaviour a test can change.
package upstream

import (
	"errors"
	"net"
	"sync/atomic"
	"testing"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
)

// Behaviour returns the reply to a query, or nil for none. It may take its time.
type Behaviour func(*dns.Msg) *dns.Msg

// Silent never replies.
func Silent(*dns.Msg) *dns.Msg { return nil }

// Answering gives addr as the address of any name.
func Answering(addr string) Behaviour {
	return func(query *dns.Msg) *dns.Msg {
		reply := new(dns.Msg).SetReply(query)
		reply.RecursionAvailable = true
		if q := query.Question[0]; q.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{test.A(q.Name + " 300 IN A " + addr)}
		}
		return reply
	}
}

// Failing gives an rcode to any query.
func Failing(rcode int) Behaviour {
	return func(query *dns.Msg) *dns.Msg { return new(dns.Msg).SetRcode(query, rcode) }
}

// Server is a resolver on UDP and TCP.
type Server struct {
	Addr string

	behaviour          atomic.Pointer[Behaviour]
	fault              atomic.Pointer[Fault]
	queries, questions atomic.Int64
}

// Start starts a Server, which ends with the test.
func Start(t testing.TB, behaviour Behaviour) *Server {
	t.Helper()
	return StartAt(t, "127.0.0.1:"+coredns.FreePort(t), behaviour)
}

// StartAt is Start on a given loopback address.
func StartAt(t testing.TB, addr string, behaviour Behaviour) *Server {
	t.Helper()
	s := &Server{Addr: addr}
	s.Set(behaviour)
	s.SetFault(nil)
	serve(t, s, s.Addr)
	return s
}

func serve(t testing.TB, handler dns.Handler, addr string) {
	t.Helper()
	packets, udpErr := net.ListenPacket("udp", addr)
	stream, tcpErr := net.Listen("tcp", addr)
	if err := errors.Join(udpErr, tcpErr); err != nil {
		t.Fatal(err)
	}
	// The default holds about 250 questions, so a flood would crowd out others whenever the test is not running.
	if err := packets.(*net.UDPConn).SetReadBuffer(4 << 20); err != nil {
		t.Fatal(err)
	}
	for _, server := range []*dns.Server{{PacketConn: packets}, {Listener: stream}} {
		started := make(chan struct{})
		server.Handler, server.NotifyStartedFunc = handler, func() { close(started) }
		go func() { _ = server.ActivateAndServe() }()
		<-started
		t.Cleanup(func() { _ = server.Shutdown() })
	}
}

// Set changes the behaviour.
func (s *Server) Set(behaviour Behaviour) { s.behaviour.Store(&behaviour) }

// SetFault changes the fault. nil is none.
func (s *Server) SetFault(fault Fault) {
	if fault == nil {
		fault = noFault
	}
	s.fault.Store(&fault)
}

// Queries returns how many queries have arrived, probes included.
func (s *Server) Queries() int { return int(s.queries.Load()) }

// Questions is Queries without the probes, which a start sends to any upstream if the machine is slow.
func (s *Server) Questions() int { return int(s.questions.Load()) }

// ServeDNS implements dns.Handler.
func (s *Server) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	s.queries.Add(1)
	if !IsProbe(query) {
		s.questions.Add(1)
	}
	(*s.fault.Load())(w, query, func() {
		if reply := (*s.behaviour.Load())(query); reply != nil {
			if opt := query.IsEdns0(); opt != nil && !isTCP(w) {
				reply.Truncate(int(opt.UDPSize()))
			}
			_ = w.WriteMsg(reply)
		}
	})
}
