package exchange

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/fair"
)

// Framing says how a packet arrived.
type Framing uint8

// The framings.
const (
	// Stream is a message whose length was sent with it.
	Stream Framing = iota
	// Datagram may have been cut on its way.
	Datagram
	// CutDatagram filled the buffer that it was read into.
	CutDatagram
)

// ID returns a packet's id, and false if it is too short to be a message.
func ID(packet []byte) (uint16, bool) {
	if len(packet) < headerLen {
		return 0, false
	}
	return binary.BigEndian.Uint16(packet), true
}

var (
	errUnparsable = errors.New("the reply cannot be parsed")
	errMismatch   = errors.New("the reply is not one to the question")
)

// Accept reads a packet whose addresses and id the transport has matched. The result has no Reply unless the
// packet is a sound reply to q (RFC 5452, section 9.1). A datagram that is not whole gives TC, with the records that are.
//
// A datagram that does not match the question may come from anyone, and is reported as no response at all.
func (q *Query) Accept(packet []byte, framing Framing) (result Result, isResponse bool) {
	if len(packet) > largeLen {
		defer largeWaiting.Add(-1)
		if largeWaiting.Add(1) > maxLargeWaiting {
			return Result{Fault: Shortage, Err: errTooManyLarge}, true
		}
		// One reader at a time joins the writers' queue, so that parsed replies never pile up behind unparsed ones.
		largeReads <- struct{}{}
		defer func() { <-largeReads }()
		defer largeWrites.Enter()()
	}

	const responseBit, opcodeBits, truncatedBit = 0x80, 0x78, 0x02
	mismatch := Result{Fault: Unusable, Err: errMismatch}
	if len(packet) < headerLen || packet[2]&responseBit == 0 || packet[2]&opcodeBits != q.wire[2]&opcodeBits {
		return mismatch, framing == Stream
	}
	bare := len(packet) == headerLen || countAt(packet, questionCountAt) == 0
	if !bare && !q.IsQuestionOf(packet) {
		return mismatch, framing == Stream
	}

	reply := new(dns.Msg)
	err := reply.Unpack(packet)
	// The library takes a message that ends between two records for a whole one.
	short := len(reply.Answer) < countAt(packet, answerCountAt) || len(reply.Ns) < countAt(packet, authorityCountAt)
	// Some servers echo the query's count of additional records, and leave its OPT record out.
	mayBeCut := framing != Stream && len(packet) >= dns.MinMsgSize
	short = short || mayBeCut && len(reply.Extra) < countAt(packet, additionalCountAt)

	switch {
	case framing != Stream && packet[2]&truncatedBit != 0:
		q.markTruncated(reply, packet, bare)
	case bare && (err != nil || Resolves(reply)):
		// Some servers refuse with a bare header. That can be an error, but never data.
		return mismatch, framing == Stream
	case bare:
		reply.Question, reply.Answer, reply.Ns = []dns.Question{q.Question}, nil, nil
		reply.Extra = slices.DeleteFunc(reply.Extra, func(rr dns.RR) bool { return rr.Header().Rrtype != dns.TypeOPT })
	case err == nil && !short && framing != CutDatagram:
		return Result{Reply: reply, Packet: bytes.Clone(packet)}, true
	case err == nil && len(packet) == q.questionEnd() && !Resolves(reply):
		// It is an error that echoes the query's header, counts and all.
	case framing == CutDatagram, framing == Datagram && (err == nil || q.endsInsideARecord(packet)):
		q.markTruncated(reply, packet, bare)
	default:
		return Result{Fault: Unusable, Err: errUnparsable}, true
	}
	return Result{Reply: reply, Bare: bare}, true
}

func (q *Query) questionEnd() int { return q.nameEnd + typeAndClassLen }

// endsInsideARecord tells a datagram that was cut on its way from one with a bad record in it.
// Nothing on the way cuts a datagram below 512 bytes.
func (q *Query) endsInsideARecord(packet []byte) bool {
	const fixedLen, lengthAt = 10, 8 // of what follows a record's name
	if len(packet) < dns.MinMsgSize {
		return false
	}
	records := countAt(packet, answerCountAt) + countAt(packet, authorityCountAt) + countAt(packet, additionalCountAt)
	at := q.questionEnd()
	for range records {
		_, nameEnd, err := dns.UnpackDomainName(packet, at)
		if err != nil || nameEnd+fixedLen > len(packet) {
			return err == nil || errors.Is(err, dns.ErrBuf)
		}
		at = nameEnd + fixedLen + countAt(packet, nameEnd+lengthAt)
	}
	return at > len(packet)
}

// IsQuestionOf reports whether a packet has the query's question.
func (q *Query) IsQuestionOf(packet []byte) bool {
	end := q.questionEnd()
	if len(packet) < end || countAt(packet, questionCountAt) != 1 {
		return false
	}
	for i := headerLen; i < q.nameEnd; i++ {
		if lower(packet[i]) != lower(q.wire[i]) {
			return false
		}
	}
	return bytes.Equal(packet[q.nameEnd:end], q.wire[q.nameEnd:end])
}

// markTruncated sets TC, and keeps what is whole of the packet's records, for a client that can get no more.
func (q *Query) markTruncated(reply *dns.Msg, packet []byte, bare bool) {
	reply.Truncated, reply.Question = true, []dns.Question{q.Question}
	switch {
	case bare:
		reply.Answer, reply.Ns, reply.Extra = nil, nil, nil
		reply.Rcode &= 0xf // the rest was in the OPT record
	case len(reply.Answer) == 0:
		// The library drops a whole section for its last record.
		for at := q.questionEnd(); at < len(packet) && len(reply.Answer) < countAt(packet, answerCountAt); {
			rr, next, err := dns.UnpackRR(packet, at)
			if err != nil {
				return
			}
			reply.Answer, at = append(reply.Answer, rr), next
		}
	}
}

// A reply of 64 KiB takes half a MiB once it is parsed, so only a few are parsed at a time.
const (
	// largeLen is more than comes over UDP.
	largeLen = 4096
	// maxLargeWaiting is how many large replies may wait to be parsed, which takes 8 MiB at most.
	maxLargeWaiting = 128
)

var (
	largeReads, largeWrites = make(chan struct{}, 1), make(fair.Gate, 2)
	largeWaiting            atomic.Int32

	errTooManyLarge = errors.New("too many replies of over 4 KiB are waiting")
)

// EnterWrite waits until a reply of so many bytes may be parsed and written to a client.
func EnterWrite(length int) (leave func()) {
	if length <= largeLen {
		return func() {}
	}
	return largeWrites.Enter()
}
