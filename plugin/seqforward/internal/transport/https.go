package transport

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"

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
		TLSHandshakeTimeout: exchange.Lifetime,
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
	dialer.Timeout = exchange.Lifetime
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

func (c *sessionConn) Close() error {
	c.forget()
	return c.Conn.Close()
}

func (s *httpsSession) close() { s.end() }

func (s *httpsSession) roundTrip(ctx context.Context, query *exchange.Query) (result exchange.Result, broken bool) {
	var local atomic.Pointer[net.Addr]
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { local.Store(new(info.Conn.LocalAddr())) }}
	request, err := s.newRequest(httptrace.WithClientTrace(ctx, trace), query)
	if err != nil {
		return exchange.Result{Err: err}, false
	}

	// Not through a Client, which would follow redirects to anywhere.
	response, err := s.http.RoundTrip(request)
	if local.Load() == nil {
		return connectFailed(ctx, err), false
	}
	if result.Local, result.Err = *local.Load(), err; err != nil {
		return result, false
	}
	defer response.Body.Close()

	packet, err := io.ReadAll(io.LimitReader(response.Body, dns.MaxMsgSize))
	switch {
	case response.StatusCode != http.StatusOK:
		result.Err = fmt.Errorf("HTTP status %d", response.StatusCode)
	case err != nil:
		result.Err = err
	default:
		if result.Reply = query.Accept(packet, exchange.Stream); result.Reply == nil {
			result.Err = errMismatch
		}
	}
	return result, false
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
