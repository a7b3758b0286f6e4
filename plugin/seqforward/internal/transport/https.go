package transport

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"sync/atomic"
	"syscall"

	"github.com/coredns/coredns/plugin/pkg/doh"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// httpsSession is DNS over HTTPS (RFC 8484): one connection with HTTP/2, and a pool without.
type httpsSession struct {
	config *Config
	http   *http.Transport
	// ended closes the session's sockets. net/http would leave one that is blocked, or still being dialled.
	ended context.Context
	end   context.CancelFunc
}

func newHTTPSSession(config *Config, w *workers) session {
	s := &httpsSession{config: config}
	s.ended, s.end = context.WithCancel(w.ctx)
	s.http = &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         s.dial,
		TLSClientConfig:     config.TLS.Clone(), // net/http adds its protocols to it
		TLSHandshakeTimeout: lifetime,
		ForceAttemptHTTP2:   true,
		DisableCompression:  true,
		IdleConnTimeout:     config.Expire,
		MaxIdleConnsPerHost: maxRequests,
		MaxIdleConns:        config.MaxIdle,
	}
	return s
}

func (s *httpsSession) dial(_ context.Context, network, addr string) (net.Conn, error) {
	dialer := s.config.tcpDialer()
	dialer.Timeout = lifetime
	conn, err := dialer.DialContext(s.ended, network, addr)
	if err != nil {
		return nil, err
	}
	return &sessionConn{Conn: conn, forget: context.AfterFunc(s.ended, func() { _ = conn.Close() })}, nil
}

type sessionConn struct {
	net.Conn
	forget func() bool
}

// Write leaves it to the read to report that the upstream has hung up, since only that has the reason which it gave.
func (c *sessionConn) Write(data []byte) (int, error) {
	n, err := c.Conn.Write(data)
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		return len(data), nil
	}
	return n, err
}

func (c *sessionConn) Close() error {
	c.forget()
	return c.Conn.Close()
}

func (s *httpsSession) close() { s.end() }

func (s *httpsSession) roundTrip(ctx context.Context, request exchange.Request) (result exchange.Result, broken bool) {
	var used atomic.Pointer[net.Conn]
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { used.Store(&info.Conn) }}
	httpRequest, err := s.newRequest(httptrace.WithClientTrace(ctx, trace), request.Query)
	if err != nil {
		return exchange.Result{Err: err}, false
	}

	// Not through a Client, which would follow redirects to anywhere.
	response, err := s.http.RoundTrip(httpRequest)
	switch {
	case used.Load() == nil:
		return s.config.connectFailed(ctx, err), false
	case err != nil:
		result = exchangeFailed(err)
	default:
		result = readResponse(response, request)
		_ = response.Body.Close()
	}
	result.Local = (*used.Load()).LocalAddr()
	return result, false
}

func readResponse(response *http.Response, request exchange.Request) exchange.Result {
	packet, err := io.ReadAll(io.LimitReader(response.Body, dns.MaxMsgSize))
	if status := response.StatusCode; status != http.StatusOK {
		// The text is ours, since the upstream's could be anything.
		return exchange.Result{Err: fmt.Errorf("HTTP status %d %s", status, http.StatusText(status)), Fault: faultOf(status, request.Probe)}
	}
	if err != nil {
		return exchangeFailed(err)
	}
	result, _ := request.Query.Accept(packet, exchange.Stream)
	// Junk gives 0, and too large a number the largest (RFC 9111, section 1.2.2).
	if age, _ := strconv.ParseUint(response.Header.Get("Age"), 10, 32); age > 0 && result.Reply != nil {
		exchange.Age(result.Reply, uint32(age))
		result.Packet = nil
	}
	return result
}

// faultOf keeps one client's odd question from taking the upstream away from all.
func faultOf(status int, isProbe bool) exchange.Fault {
	isAboutTheQuery := status == http.StatusBadRequest || status == http.StatusRequestEntityTooLarge || status == http.StatusRequestURITooLong
	switch {
	case status == http.StatusTooManyRequests, status == http.StatusRequestTimeout:
		return exchange.Busy
	case isAboutTheQuery && !isProbe:
		return exchange.Unusable
	case status >= http.StatusBadRequest && status < http.StatusInternalServerError:
		return exchange.Unreachable
	default:
		return exchange.Lost
	}
}

func (s *httpsSession) newRequest(ctx context.Context, query *exchange.Query) (*http.Request, error) {
	// An id of 0 lets HTTP caches work (RFC 8484, section 4.1).
	message := query.Append(nil, 0)
	address := url.URL{Scheme: "https", Host: s.config.Addr.String(), Path: doh.Path}
	var body io.Reader
	if s.config.DoHMethod == http.MethodGet {
		address.RawQuery = "dns=" + base64.RawURLEncoding.EncodeToString(message)
	} else {
		body = bytes.NewReader(message)
	}
	request, err := http.NewRequestWithContext(ctx, s.config.DoHMethod, address.String(), body)
	if err != nil {
		return nil, err
	}
	if net.ParseIP(s.config.TLS.ServerName) == nil {
		request.Host = s.config.TLS.ServerName
	}
	request.Header.Set("Accept", doh.MimeType)
	request.Header.Set("Content-Type", doh.MimeType)
	return request, nil
}
