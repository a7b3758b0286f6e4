package express

import (
	"context"
	"net"
	"sync"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/express/internal/lanes"
	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
	"github.com/fleetdns/fleetdns/plugin/internal/oncall"
)

// request is a packet on its way through the chain. It is the task, the context and the writer
// in one allocation. It is not used again, since plugins may hold the last two after they have returned.
type request struct {
	context.Context
	listener *listener
	backend  *backend
	peer     lanes.Peer
	remote   remoteAddr
	query    dns.Msg
	inquiry  inquiry.Inquiry
	// key is set if the question repeats, and is what to keep the reply under.
	key string
	// signature is set if the query has one.
	signature *signature
	// These are for admin.
	arrived instant
	rcode   int
}

func newRequest(l *listener, b *backend, peer lanes.Peer, key string, arrived instant) *request {
	q := &request{
		Context: context.Background(), listener: l, backend: b, peer: peer, key: key, arrived: arrived, rcode: oncall.NoReply,
		inquiry: inquiry.Inquiry{Source: peer.Addr.Addr(), Overload: b.overload},
	}
	q.setRemoteAddr()
	return q
}

type requestKey struct{}

// requestOf returns nil for a question that express has not read itself.
func requestOf(ctx context.Context) *request {
	q, _ := ctx.Value(requestKey{}).(*request)
	return q
}

// Value implements context.Context, with what CoreDNS puts there for each packet.
func (q *request) Value(key any) any {
	switch key.(type) {
	case dnsserver.Key:
		return q.backend.server
	case dnsserver.LoopKey:
		return 0
	case inquiry.Key:
		return &q.inquiry
	case requestKey, oncall.CountedKey:
		return q
	}
	return nil
}

// Run implements workers.Task.
func (q *request) Run() {
	defer q.backend.underWay.Done()
	defer q.listener.places.Release(q.inquiry.Source)
	if len(q.query.Question) > 0 && oncall.IsWatching() {
		defer q.count(q.query.Question[0].Name) // as it is before any rewrite
	}
	q.backend.server.ServeDNS(q, q, &q.query)
}

// The methods below make a request the dns.ResponseWriter that the chain expects for UDP.

var packBuffers = sync.Pool{New: func() any { return new([maxDatagram]byte) }}

// WriteMsg implements dns.ResponseWriter.
func (q *request) WriteMsg(reply *dns.Msg) error {
	buffer := packBuffers.Get().(*[maxDatagram]byte)
	defer packBuffers.Put(buffer)

	var packed []byte
	var err error
	if reply.IsTsig() != nil {
		packed, err = q.signature.sign(reply, q.backend.server.TsigSecret)
	} else {
		packed, err = reply.PackBuffer(buffer[:])
	}
	if err == nil {
		q.rcode = reply.Rcode
		_, err = q.Write(packed)
	}
	return err
}

// Write implements dns.ResponseWriter. As on the way, a datagram may be lost without notice.
func (q *request) Write(packed []byte) (int, error) {
	q.peer.Send(packed)
	return len(packed), nil
}

// LocalAddr implements dns.ResponseWriter.
func (q *request) LocalAddr() net.Addr { return q.peer.LocalAddr() }

// RemoteAddr implements dns.ResponseWriter.
func (q *request) RemoteAddr() net.Addr { return &q.remote.addr }

// remoteAddr is a net.UDPAddr with room for its IP.
type remoteAddr struct {
	addr net.UDPAddr
	ip   [net.IPv6len]byte
}

func (q *request) setRemoteAddr() {
	q.remote.ip = q.peer.Addr.Addr().As16()
	q.remote.addr = net.UDPAddr{IP: q.remote.ip[:], Port: int(q.peer.Addr.Port())}
	if q.peer.Addr.Addr().Is4() {
		q.remote.addr.IP = q.remote.addr.IP.To4()
	}
}

// TsigStatus implements dns.ResponseWriter.
func (q *request) TsigStatus() error {
	if q.signature == nil {
		return nil
	}
	return q.signature.status
}

// TsigTimersOnly implements dns.ResponseWriter.
func (q *request) TsigTimersOnly(timersOnly bool) {
	if q.signature != nil {
		q.signature.timersOnly = timersOnly
	}
}

// Close implements dns.ResponseWriter. The socket is shared, and stays open.
func (*request) Close() error { return nil }

// Hijack implements dns.ResponseWriter. There is no connection to take.
func (*request) Hijack() {}
