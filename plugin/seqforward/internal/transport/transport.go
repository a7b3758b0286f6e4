// Package transport carries queries to one upstream, over UDP, TCP, TLS, HTTPS or QUIC.
// It matches replies to requests, and leaves all resending and timing to its caller.
package transport

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	coretransport "github.com/coredns/coredns/plugin/pkg/transport"
	"github.com/quic-go/quic-go"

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
		return &pool{config: config, protocol: "https", isShared: true, newSession: newHTTPSSession, workers: newWorkers()}
	case config.Scheme == coretransport.QUIC:
		return &pool{config: config, protocol: "quic", isShared: true, newSession: newQUICSession, workers: newWorkers()}
	case config.Scheme == coretransport.TLS:
		return newStreamPool(config, "tcp-tls")
	case config.ForceTCP:
		return newStreamPool(config, "tcp")
	default:
		return newUDP(config)
	}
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

var (
	errClosed = errors.New("the forwarder has stopped")
	errBusy   = errors.New("too many requests are open")
)

// connectFailed is the result of not getting a socket or a connection.
func (c *Config) connectFailed(ctx context.Context, err error) exchange.Result {
	netErr, isNetErr := errors.AsType[net.Error](err)
	switch {
	case isShortage(err), errors.Is(err, syscall.EADDRNOTAVAIL) && c.hasSourceAddress():
		return exchange.Result{Err: err, Fault: exchange.Shortage}
	case ctx.Err() != nil, errors.Is(err, errClosed), isNetErr && netErr.Timeout():
		// A timeout is silence, which the caller judges.
		return exchange.Result{Err: err, Fault: exchange.Lost}
	default:
		return exchange.Result{Err: err, Fault: exchange.Unreachable}
	}
}

// isShortage reports a lack of descriptors, memory or ports. Linux says EADDRINUSE
// when bind finds no port, and EAGAIN when a UDP socket's connect finds none.
func isShortage(err error) bool {
	switch errno, _ := errors.AsType[syscall.Errno](err); errno {
	case syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM, syscall.ENOSPC, syscall.EADDRINUSE, syscall.EAGAIN:
		return true
	default:
		return false
	}
}

// hasSourceAddress tells apart the two meanings of EADDRNOTAVAIL from TCP: no port is free, or this host has no
// address from which to reach the upstream. From UDP it has only the second. No packet is sent.
func (c *Config) hasSourceAddress() bool {
	conn, err := c.dialUDP()
	if err == nil {
		_ = conn.Close()
	}
	return !errors.Is(err, syscall.EADDRNOTAVAIL)
}

func isUnreachable(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH)
}

// exchangeFailed is the result of an error on a connection that was made. In TLS 1.3 a
// client's handshake is over before the upstream has seen its certificate, so a rejection comes only here.
func exchangeFailed(err error) exchange.Result {
	if isTLSAlert(err) {
		return exchange.Result{Err: err, Fault: exchange.Unreachable}
	}
	return exchange.Result{Err: err, Fault: exchange.Lost}
}

func isTLSAlert(err error) bool {
	if quicErr, ok := errors.AsType[*quic.TransportError](err); ok {
		return quicErr.Remote && quicErr.ErrorCode.IsCryptoError()
	}
	// crypto/tls exports no type for an alert that it has received.
	opErr, ok := errors.AsType[*net.OpError](err)
	return ok && opErr.Op == "remote error"
}
