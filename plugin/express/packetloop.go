package express

import (
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/express/internal/lanes"
	"github.com/fleetdns/fleetdns/plugin/express/internal/wire"
)

// This file does what CoreDNS's packet loop does before the plugins, which no plugin can call.
// The tests in test/express/packets_test.go compare the two, and fail if CoreDNS's changes.

// accept unpacks the query. It reports false for a packet that CoreDNS would not show to any plugin,
// and adds the same reply to replies as CoreDNS would send, if any.
func (q *request) accept(packet []byte, replies *lanes.Replies) bool {
	if len(packet) < wire.HeaderLen {
		return false
	}
	switch action := q.backend.screen(wire.Header(packet)); action {
	case dns.MsgIgnore:
	case dns.MsgAccept:
		if err := q.query.Unpack(packet); err == nil {
			q.signature = verify(&q.query, packet, q.backend.server.TsigSecret)
			return true
		}
		q.reject(dns.RcodeFormatError, replies)
	default:
		_ = q.query.Unpack(packet[:wire.HeaderLen]) // a header alone always unpacks
		if action == dns.MsgRejectNotImplemented {
			q.reject(dns.RcodeNotImplemented, replies)
		} else {
			q.reject(dns.RcodeFormatError, replies)
		}
	}
	return false
}

// screen judges a packet by its header. If a plugin may have asked for another opcode, the server decides about that.
func (b *backend) screen(header dns.Header) dns.MsgAcceptAction {
	action := dns.DefaultMsgAcceptFunc(header)
	if action == dns.MsgRejectNotImplemented && b.mayAddOpcodes && header.Qdcount == 1 {
		return dns.MsgAccept
	}
	return action
}

// reject replies with the query's header, and its question if that could be read.
func (q *request) reject(rcode int, replies *lanes.Replies) {
	reply := dns.Msg{MsgHdr: q.query.MsgHdr, Question: q.query.Question}
	reply.Response, reply.Authoritative, reply.Zero, reply.Rcode = true, false, false, rcode
	if rcode == dns.RcodeFormatError {
		reply.Opcode = dns.OpcodeQuery
	}
	if packed, err := reply.Pack(); err == nil {
		replies.Buffer = append(replies.Buffer, packed...)
		replies.Commit(q.peer)
	}
}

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
