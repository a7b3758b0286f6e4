// Package tcpclients bounds the memory that clients of DNS over TCP and TLS can hold. CoreDNS accepts any number of them.
package tcpclients

import (
	"errors"
	"net"
	"reflect"
	"runtime/debug"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
)

// Bound applies to all servers that the process will start, so a reload or a further socket adds nothing to it.
// Go's memory limit and CoreDNS's directives must have been set.
//
// CoreDNS has no hook for its listeners, and its plugins insist on its own type of caddy.Context.
// So the context is replaced only between the last directive and the making of the servers.
// This file is all that counts on that, and the tests of TCP clients in test/faults fail if it no longer works.
func Bound() error {
	field, found := reflect.TypeFor[caddy.Instance]().FieldByName("context")
	if !found || field.Type != reflect.TypeFor[caddy.Context]() {
		return errors.New("TCP clients cannot be bounded with this version of caddy")
	}
	// This reads only the monotonic clock, in half the time of time.Now. Each question does so several times.
	began := time.Now()
	clients := newPool(budgetFor(debug.SetMemoryLimit(-1)), func() time.Time { return began.Add(time.Since(began)) })
	registerGauges(clients)

	lastDirective := dnsserver.Directives[len(dnsserver.Directives)-1]
	caddy.RegisterParsingCallback("dns", lastDirective, func(stock caddy.Context) error {
		for _, instance := range caddy.Instances() {
			slot := (*caddy.Context)(reflect.ValueOf(instance).Elem().FieldByIndex(field.Index).Addr().UnsafePointer())
			if *slot == stock {
				*slot = &serverMaker{Context: stock, slot: slot, clients: clients}
			}
		}
		return nil
	})
	return nil
}

// serverMaker stands in for CoreDNS's context for one call.
type serverMaker struct {
	caddy.Context
	slot    *caddy.Context
	clients *pool
}

// MakeServers leaves the servers for HTTPS, gRPC and QUIC as they are, since those have limits of their own.
func (m *serverMaker) MakeServers() ([]caddy.Server, error) {
	*m.slot = m.Context
	servers, err := m.Context.MakeServers()
	for i, made := range servers {
		switch made := made.(type) {
		case *dnsserver.Server:
			servers[i] = &server{stockServer: made, clients: m.clients}
		case *dnsserver.ServerTLS:
			servers[i] = &server{stockServer: made, clients: m.clients, encrypted: true}
		}
	}
	return servers, err
}

// stockServer is all that caddy asks of a server.
type stockServer interface {
	caddy.GracefulServer
	caddy.AfterStartup
}

type server struct {
	stockServer
	clients   *pool
	encrypted bool
}

// Serve wraps the listener only here, so that caddy keeps the bare one to hand on at a reload.
func (s *server) Serve(bare net.Listener) error {
	return s.stockServer.Serve(newListener(bare, s.clients, s.encrypted))
}
