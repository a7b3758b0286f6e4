// Package transport carries queries to one upstream, over UDP, TCP, TLS, HTTPS or QUIC.
// It matches replies to requests, and leaves all resending and timing to its caller.
package transport

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/binary"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	coretransport "github.com/coredns/coredns/plugin/pkg/transport"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// Config describes a link.
type Config struct {
	// Scheme is one of CoreDNS's: dns, tls, https or quic.
	Scheme string
	Addr   netip.AddrPort
	// Source is the address to send from, if valid.
	Source   netip.Addr
	ForceTCP bool
	// TLS is for the encrypted schemes. Its ServerName may be empty, to check the certificate against Addr.
	TLS       *tls.Config
	DoHMethod string

	// Expire closes a connection that has been idle, and MaxAge, unless 0, one that is old.
	Expire, MaxAge time.Duration
	// MaxIdle, unless 0, bounds the idle connections.
	MaxIdle int

	// Connection is told whether each request found an open socket, and its protocol as stock's metrics name it.
	Connection func(protocol string, reused bool)
}

// New returns a link. It opens nothing before the first request.
func New(config Config) exchange.Link {
	if config.Scheme != coretransport.DNS {
		config.TLS = config.TLS.Clone()
		config.TLS.ClientSessionCache = tls.NewLRUClientSessionCache(1)
		if config.TLS.ServerName == "" {
			config.TLS.ServerName = config.Addr.Addr().WithZone("").String()
		}
	}
	switch {
	case config.Scheme == coretransport.HTTPS:
		return newMultiplexed(config, "https", newHTTPSSession)
	case config.Scheme == coretransport.QUIC:
		return newMultiplexed(config, "quic", newQUICSession)
	case config.Scheme == coretransport.TLS || config.ForceTCP:
		return newStream(config)
	default:
		return newUDP(config)
	}
}

func (c *Config) tooOld(opened, now time.Time) bool {
	return c.MaxAge > 0 && now.Sub(opened) >= c.MaxAge
}

func (c *Config) tcpDialer() *net.Dialer {
	dialer := new(net.Dialer)
	if c.Source.IsValid() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(c.Source, 0))
	}
	return dialer
}

func (c *Config) dialUDP() (*net.UDPConn, error) {
	return net.DialUDP("udp", c.localUDPAddr(), net.UDPAddrFromAddrPort(c.Addr))
}

// localUDPAddr returns nil where the system is to choose.
func (c *Config) localUDPAddr() *net.UDPAddr {
	if !c.Source.IsValid() {
		return nil
	}
	return net.UDPAddrFromAddrPort(netip.AddrPortFrom(c.Source, 0))
}

func randomID() uint16 {
	var id [2]byte
	_, _ = rand.Read(id[:]) // it never fails
	return binary.BigEndian.Uint16(id[:])
}

// lifetime is a variable so that no test loses a request to a slow machine.
var lifetime = exchange.Lifetime

// maxRequests bounds a link's goroutines and connections, which can outlive their questions.
const maxRequests = 4096

// workers runs each request of a connection-based link on a goroutine of its own.
type workers struct {
	ctx    context.Context
	cancel context.CancelFunc
	open   atomic.Int32

	mu      sync.Mutex // orders the start of a goroutine and the end of the link
	running sync.WaitGroup
}

func newWorkers() *workers {
	w := new(workers)
	w.ctx, w.cancel = context.WithCancel(context.Background())
	return w
}

func (w *workers) run(request exchange.Request, do func(context.Context, exchange.Request) exchange.Result) {
	if w.open.Load() >= maxRequests && !request.Probe {
		request.Receiver.Receive(exchange.Result{Err: errBusy, Fault: exchange.Shortage})
		return
	}
	w.open.Add(1)
	started := w.spawn(func() {
		ctx, cancel := context.WithTimeout(w.ctx, lifetime)
		defer cancel()
		result := do(ctx, request)
		// An upstream that turns a request away while it has others may be at its limit of connections.
		if others := w.open.Add(-1); others > 0 && result.Fault == exchange.Unreachable {
			result.Fault = exchange.Busy
		}
		request.Receiver.Receive(result)
	})
	if !started {
		request.Receiver.Receive(exchange.Result{Err: errClosed})
	}
}

// spawn reports false if the link has been closed.
func (w *workers) spawn(f func()) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() != nil {
		return false
	}
	w.running.Go(f)
	return true
}

func (w *workers) stop() {
	w.mu.Lock()
	w.cancel()
	w.mu.Unlock()
	w.running.Wait()
}
