// Package azure is a strict emulator of Entra ID and of the parts of Azure Resource Manager (ARM) that hold DNS. It
// listens on loopback, and the real SDK talks to it. Where Azure's behaviour is not known, it takes the reading that
// is harder on the client.
package azure

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// Options configures a Cloud. The zero value is an Azure that is fast and never throttles.
type Options struct {
	// PageSize is the most items in one page of a list, whatever $top asks for. The default is 100.
	PageSize int
	// OperationTime is how long a long-running operation stays in progress; with 0 it is done at the first poll. Its
	// change becomes visible when it ends, polled or not.
	OperationTime time.Duration
	// ListingLag is how long a group's listing lacks a resource from PutResource.
	ListingLag time.Duration
	// RateLimits turns on Azure's published limits.
	RateLimits bool
	// TokenLifetime is one hour by default. The SDK does not reuse a token that has under five minutes left.
	TokenLifetime time.Duration
	// ZonesPerSubscription and RecordSetsPerZone replace Azure's quotas, for public and private zones alike.
	ZonesPerSubscription, RecordSetsPerZone int
	// Addr and Listen take the place of 127.0.0.1 and net.Listen, for a network namespace that a test has made.
	Addr   netip.Addr
	Listen func(network, addr string) (net.Listener, error)
}

// Cloud is a running emulator. All its methods are safe for concurrent use.
type Cloud struct {
	ARMURL           string // also the only token audience
	AuthorityURL     string
	CAPEM            []byte // verifies ARMURL and AuthorityURL
	IdentityEndpoint string // for $IDENTITY_ENDPOINT
	IdentityHeader   string // for $IDENTITY_HEADER

	options      Options
	servers      []*http.Server
	serving      sync.WaitGroup
	down         atomic.Bool
	interceptors hooks[func(Request) *Fault]
	observers    hooks[func(Request)]
	locks        hooks[Lock]
	policies     hooks[TagPolicy]
	unregistered hooks[string]

	mu         sync.Mutex // guards all below; take it with lock
	skew       time.Duration
	principals map[string]*Principal // by lower-case client ID
	issued     map[string]int        // by lower-case client ID
	tokens     map[string]token
	groups     map[GroupID]*group // by GroupID.key
	zonesMade  int
	operations map[string]*operation
	running    []*operation // in the order in which they end
	throttle   throttle
	requests   []Request
}

// Start starts a Cloud that has no principals and no resources.
func Start(options Options) (*Cloud, error) {
	if min(options.PageSize, options.ZonesPerSubscription, options.RecordSetsPerZone) < 0 ||
		min(options.OperationTime, options.TokenLifetime) < 0 {
		return nil, fmt.Errorf("azure: an option is negative: %+v", options)
	}
	options.PageSize = cmp.Or(options.PageSize, 100)
	options.TokenLifetime = cmp.Or(options.TokenLifetime, time.Hour)
	options.Addr = cmp.Or(options.Addr, netip.MustParseAddr("127.0.0.1"))
	if options.Listen == nil {
		options.Listen = net.Listen
	}
	certificate, caPEM, err := newCertificate(options.Addr)
	if err != nil {
		return nil, fmt.Errorf("azure: making a certificate: %w", err)
	}
	c := &Cloud{
		CAPEM:          caPEM,
		IdentityHeader: rand.Text(),
		options:        options,
		principals:     map[string]*Principal{},
		issued:         map[string]int{},
		tokens:         map[string]token{},
		groups:         map[GroupID]*group{},
		operations:     map[string]*operation{},
		throttle:       newThrottle(),
	}

	// No ALPN, hence HTTP/1.1: an aborted request then closes its own connection and no other request's.
	secure := &tls.Config{Certificates: []tls.Certificate{certificate}}
	if err := errors.Join(
		c.listen(&c.ARMURL, "", secure, http.HandlerFunc(c.serveARM)),
		c.listen(&c.AuthorityURL, "", secure, c.entraHandler()),
		c.listen(&c.IdentityEndpoint, identityPath, nil, c.identityHandler()),
	); err != nil {
		c.Close()
		return nil, fmt.Errorf("azure: %w", err)
	}
	return c, nil
}

// listen serves handler on a new port, having stored the URL of path there in url.
func (c *Cloud) listen(url *string, path string, secure *tls.Config, handler http.Handler) error {
	listener, err := c.options.Listen("tcp", netip.AddrPortFrom(c.options.Addr, 0).String())
	if err != nil {
		return err
	}
	scheme := "http://"
	if secure != nil {
		scheme, listener = "https://", tls.NewListener(listener, secure)
	}
	*url = scheme + listener.Addr().String() + path
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if c.down.Load() {
				hangUp()
			}
			handler.ServeHTTP(w, r)
		}),
		ErrorLog: log.New(quietHandshakes{log.Writer()}, "azure: ", 0),
	}
	c.servers = append(c.servers, server)
	c.serving.Go(func() { _ = server.Serve(listener) })
	return nil
}

// Close closes all ports and connections. It does not wait for an interceptor that is blocked.
func (c *Cloud) Close() {
	for _, server := range c.servers {
		_ = server.Close()
	}
	c.serving.Wait()
}

// SetDown makes all endpoints, Entra ID too, close the connection of each request, or ends that.
func (c *Cloud) SetDown(down bool) { c.down.Store(down) }

// Advance moves the Cloud's clock on, so that a test need not wait for operations to end, tokens to expire or
// throttling to ease.
func (c *Cloud) Advance(d time.Duration) {
	defer c.lock()()
	c.skew += d
}

func (c *Cloud) now() time.Time { return time.Now().Add(c.skew) }

// lock takes the lock and ends the operations that are due, so that no timer has to.
func (c *Cloud) lock() (unlock func()) {
	c.mu.Lock()
	c.endDueOperations()
	return c.mu.Unlock
}

// hangUp ends a handler and closes its connection without a reply.
func hangUp() { panic(http.ErrAbortHandler) }

// quietHandshakes keeps the failed handshakes of killed clients out of a log, and lets a handler's panic through.
type quietHandshakes struct{ io.Writer }

func (q quietHandshakes) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("TLS handshake error")) {
		return len(line), nil
	}
	return q.Writer.Write(line)
}
