package transport

import (
	"context"
	"errors"
	"net"
	"syscall"

	"github.com/quic-go/quic-go"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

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
