package kubeapi

import (
	"context"
	"encoding/pem"
	"io"
	"net"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientconfig "k8s.io/client-go/tools/clientcmd/api"
)

// NewSecureProxy is NewProxy over TLS and HTTP/2, so that all requests share one connection as they do in a cluster.
func (u *User) NewSecureProxy(t testing.TB) (p *Proxy, kubeconfig string) {
	t.Helper()
	p = u.newProxy(t, func(server *httptest.Server) {
		server.EnableHTTP2 = true
		server.StartTLS()
	})
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})
	kubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	err := clientcmd.WriteToFile(clientconfig.Config{
		Clusters:       map[string]*clientconfig.Cluster{"proxy": {Server: p.URL, CertificateAuthorityData: ca}},
		Contexts:       map[string]*clientconfig.Context{"proxy": {Cluster: "proxy"}},
		CurrentContext: "proxy",
	}, kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	return p, kubeconfig
}

// stall is the one that is to come, or has come, for the responses that began before it.
type stall struct{ begun, ended chan struct{} }

func newStall() *stall { return &stall{begun: make(chan struct{}), ended: make(chan struct{})} }

// Stall silences the watches that are open, on connections that still work. If end is called,
// they end as if nothing had happened meanwhile.
func (p *Proxy) Stall() (end func()) {
	s := p.nextStall.Swap(newStall())
	close(s.begun)
	return func() { close(s.ended) }
}

type stallingBody struct {
	io.ReadCloser
	stall   *stall
	request context.Context
}

func (b stallingBody) Read(buffer []byte) (int, error) {
	type result struct {
		data []byte
		err  error
	}
	// A read that is under way must not keep a stalled watch from ending.
	read := make(chan result, 1)
	go func() {
		data := make([]byte, len(buffer))
		n, err := b.ReadCloser.Read(data)
		read <- result{data[:n], err}
	}()
	select {
	case r := <-read:
		return copy(buffer, r.data), r.err
	case <-b.stall.begun:
	}
	select {
	case <-b.stall.ended:
	case <-b.request.Done():
	}
	return 0, io.EOF
}

// Freeze makes the connections that are open lose all that is sent either way, as when a firewall forgets them.
func (p *Proxy) Freeze() { p.frozen.Swap(new(atomic.Bool)).Store(true) }

type freezingListener struct {
	net.Listener
	proxy *Proxy
}

func (l freezingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &freezingConn{conn, l.proxy.frozen.Load()}, nil
}

type freezingConn struct {
	net.Conn
	frozen *atomic.Bool
}

func (c *freezingConn) Read(buffer []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(buffer); err != nil || !c.frozen.Load() {
			return n, err
		}
	}
}

func (c *freezingConn) Write(data []byte) (int, error) {
	if c.frozen.Load() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}
