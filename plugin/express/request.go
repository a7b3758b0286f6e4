package express

import (
	"context"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/express/internal/lanes"
	"github.com/fleetdns/fleetdns/plugin/express/internal/wire"
	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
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
	// candidate is set if the question repeats.
	candidate *candidate
	// signature is set if the query has one.
	signature *signature
}

// candidate gathers what it takes to keep a reply.
type candidate struct {
	key   string
	reply []byte
}

func newRequest(l *listener, b *backend, peer lanes.Peer, key string) *request {
	q := &request{
		Context: context.Background(), listener: l, backend: b, peer: peer,
		inquiry: inquiry.Inquiry{Source: peer.Addr.Addr(), Overload: l.overload},
	}
	q.setRemoteAddr()
	if key != "" {
		q.candidate = &candidate{key: key}
	}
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
	case requestKey:
		return q
	}
	return nil
}

// isCandidate is false for a lookup that a plugin makes on the way.
func (q *request) isCandidate(r *dns.Msg) bool { return q.candidate != nil && r == &q.query }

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

// Run implements workers.Task.
func (q *request) Run() {
	defer q.backend.underWay.Done()
	defer q.listener.places.Release(q.inquiry.Source)
	q.backend.server.ServeDNS(q, q, &q.query)
}
