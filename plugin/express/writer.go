package express

import (
	"bytes"
	"net"
	"sync"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/express/internal/wire"
)

// The methods here make a request the dns.ResponseWriter that the chain expects for UDP.

var packBuffers = sync.Pool{New: func() any { return new([wire.MaxReplyLen]byte) }}

// WriteMsg implements dns.ResponseWriter.
func (q *request) WriteMsg(reply *dns.Msg) error {
	buffer := packBuffers.Get().(*[wire.MaxReplyLen]byte)
	defer packBuffers.Put(buffer)

	var packed []byte
	var err error
	if reply.IsTsig() != nil {
		packed, err = q.signature.sign(reply, q.backend.server.TsigSecret)
	} else {
		packed, err = reply.PackBuffer(buffer[:])
	}
	if err == nil {
		_, err = q.Write(packed)
	}
	return err
}

// Write implements dns.ResponseWriter. As on the way, a datagram may be lost without notice.
func (q *request) Write(packed []byte) (int, error) {
	if q.candidate != nil {
		q.candidate.reply = bytes.Clone(packed)
	}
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

// signature is the state of a TSIG exchange (RFC 8945).
type signature struct {
	status     error
	mac        string
	timersOnly bool
}

// verify returns nil for a query that is not signed. The signature covers the packet's very bytes.
func verify(query *dns.Msg, packet []byte, secrets map[string]string) *signature {
	tsig := query.IsTsig()
	if tsig == nil {
		return nil
	}
	secret, known := secrets[tsig.Hdr.Name]
	if !known {
		return &signature{status: dns.ErrSecret, mac: tsig.MAC}
	}
	return &signature{status: dns.TsigVerify(packet, secret, "", false), mac: tsig.MAC}
}

// sign packs a reply that has a TSIG record. s may be nil.
func (s *signature) sign(reply *dns.Msg, secrets map[string]string) (packed []byte, err error) {
	if s == nil {
		s = new(signature)
	}
	tsig := reply.IsTsig()
	secret, known := secrets[tsig.Hdr.Name]
	// A reply that says the key or the signature is bad is not signed itself (RFC 8945, section 5.3.2).
	if needsKey := tsig.Error != dns.RcodeBadKey && tsig.Error != dns.RcodeBadSig; needsKey && !known {
		return nil, dns.ErrSecret
	}
	packed, s.mac, err = dns.TsigGenerate(reply, secret, s.mac, s.timersOnly)
	return packed, err
}
