package failover

import (
	"errors"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// phase is the state of an attempt.
//
//	unasked -> waiting -> answered
//	           waiting -> refetching -> answered or failed
//	           waiting -> blocked -> waiting
//	           waiting -> failed -> answered, by the reply to another send
type phase uint8

const (
	unasked phase = iota
	// waiting has no reply yet. It stays so when the question moves on, since a late reply counts.
	waiting
	// blocked could not be sent, for a shortage of our own, and will try again.
	blocked
	// refetching waits for TCP, after a UDP reply that was unusable, or truncated and is held.
	refetching
	// failed holds a reply on which the question may move on, or none if that was unusable.
	failed
	// answered holds a reply that ends the question.
	answered
)

// subscription is what an upstream has been told of an attempt.
type subscription uint8

const (
	unsubscribed subscription = iota
	// subscribed is woken when the upstream's state changes.
	subscribed
	// overdue has also waited past its first resend, and so has the upstream probed.
	overdue
)

// attempt is a question's dealings with one upstream. Only the question's goroutine uses it,
// but for question and upstream, which never change and which a link's goroutine reads.
type attempt struct {
	question *Resolution
	upstream *Upstream
	// query is the question's, or that without EDNS.
	query *exchange.Query
	// seen is the upstream at the last look. Copies of it in each frame would double the goroutine's stack.
	seen status

	phase        phase
	tcp          tcpSends
	ports        exchange.Ports
	subscription subscription
	// reply is what the phase holds, and packet is that as it came, or nil.
	reply  *dns.Msg
	packet []byte
	// err is the last error that a send met.
	err                                error
	askedAt, patienceEnds, refetchEnds time.Time
	sends                              schedule
	last                               Exchange
}

var errBareFormErr = errors.New("the reply is a FORMERR without the question")

// status takes a new look at the upstream.
func (a *attempt) status() *status {
	a.upstream.readStatus(&a.seen)
	return &a.seen
}

// cause returns why there is no usable reply, or nil for silence.
func (a *attempt) cause() error {
	if a.err == nil && a.metHardError(a.status()) {
		return a.seen.lastErr
	}
	return a.err
}

func (a *attempt) ask(s *status, now time.Time) {
	q := a.question
	a.phase, a.askedAt, a.patienceEnds = waiting, now, now.Add(q.policy.Patience)
	a.sendAnew(s, q.TCP && !q.PreferUDP && !a.tcp.hasFailed(), now)
}

// sendAnew makes a first send: of the question, or of a form of it that a reply has called for.
func (a *attempt) sendAnew(s *status, tcp bool, now time.Time) {
	a.sends = schedule{}
	a.send(s, tcp, now)
}

func (a *attempt) send(s *status, tcp bool, now time.Time) {
	link := a.upstream.link
	overTCP := tcp && link.Datagrams()
	isResend := a.sends.count > 0
	if overTCP {
		isResend = a.tcp.sent > 0
		a.tcp.sent++
	}
	a.last.TCP = overTCP
	if a.phase == waiting {
		a.err = nil
	}
	a.sends = a.sends.afterSend(s.timing, link.Datagrams() && a.phase != refetching, now)

	query := a.query
	if s.takesNoEDNS && query.HasEDNS() && !query.NeedsEDNS() {
		query = query.WithoutEDNS()
	}
	receiver := &a.question.firstSend
	if a.question.sent++; a.question.sent > 1 {
		receiver = new(send)
	}
	*receiver = send{attempt: a, query: query, at: now, overTCP: overTCP}
	link.Send(exchange.Request{Query: query, TCP: overTCP, Fresh: isResend, Tried: &a.ports, Receiver: receiver})
}

// await does what is due while the question waits on the upstream: it asks, has the upstream
// probed, and asks again.
func (a *attempt) await(now time.Time) {
	q := a.question
	if a.phase == refetching {
		a.unsubscribe()
		a.awaitRefetch(now)
		return
	}

	s := a.subscribe()
	switch {
	case a.phase == failed:
		a.upstream.wakeOnReplyAfter(s.heardAt, a)
		q.wakeBy(s.probeReplyDue)
		return
	case a.phase == blocked && now.Before(a.sends.nextAt):
		q.wakeBy(a.sends.nextAt)
		return
	case a.phase == unasked, a.phase == blocked:
		a.ask(s, now)
	case !s.isResolver && !s.heardAt.After(a.askedAt):
		// A reply to anything else shows that it has not stalled, and ignores the name.
		a.upstream.wakeOnReplyAfter(a.askedAt, a)
	}
	if s.down || s.ignoresProbes {
		q.wakeIfAhead(a.trialEnds(), now)
	}
	overdueAt := a.askedAt.Add(s.resend)
	if a.subscription != overdue && !now.Before(overdueAt) {
		a.subscription = overdue
		a.upstream.onOverdue(a.askedAt)
	}
	q.wakeIfAhead(overdueAt, now)
	q.wakeIfAhead(a.patienceEnds, now)
	q.wakeIfAhead(s.outageBegins(), now)
	a.resendIfDue(s, now)
}

// subscribe returns the upstream's status. From then on the upstream wakes the question when that changes.
func (a *attempt) subscribe() *status {
	if a.subscription != unsubscribed {
		return a.status()
	}
	a.subscription = subscribed
	a.upstream.addWaiter(a)
	s := &a.seen
	if s.down || a.metHardError(s) {
		// That may have happened since the question chose this upstream.
		a.question.inbox.wake()
	}
	return s
}

// unsubscribe stops waiting on the upstream. A reply from it still counts.
func (a *attempt) unsubscribe() {
	if a.subscription != unsubscribed {
		a.upstream.removeWaiter(a)
		a.subscription = unsubscribed
	}
}

func (a *attempt) onArrival(arrived arrival, now time.Time) {
	switch {
	case a.phase == answered:
	case arrived.Reply != nil:
		a.onReply(arrived, now)
	case a.phase != failed:
		a.onError(arrived, now)
	}
}

func (a *attempt) onReply(arrived arrival, now time.Time) {
	reply, overTCP := arrived.Reply, arrived.send.overTCP
	a.last = Exchange{Reply: reply, RepliedAt: arrived.at, Local: arrived.Local, TCP: overTCP}
	switch {
	case reply.Truncated && !overTCP && a.upstream.link.Datagrams():
		a.startRefetch(reply, now)
	case rejectsEDNS(arrived.send.query, reply):
		a.onEDNSRejected(overTCP, now)
	case reply.Rcode == dns.RcodeFormatError && arrived.Bare:
		// It could not even read the question, which we packed ourselves.
		a.phase, a.reply, a.err = failed, nil, errBareFormErr
	case a.question.policy.mayFailOver(reply):
		a.phase, a.reply, a.packet = failed, reply, arrived.Packet
	default:
		a.phase, a.reply, a.packet = answered, reply, arrived.Packet
	}
}

func (a *attempt) onEDNSRejected(overTCP bool, now time.Time) {
	// Each send with EDNS brings a rejection, and only the first is acted on.
	if a.query.HasEDNS() {
		a.query, a.tcp = a.query.WithoutEDNS(), tcpSends{}
		a.sendAnew(a.status(), overTCP, now)
	}
}

func (a *attempt) onError(arrived arrival, now time.Time) {
	if a.phase != refetching {
		a.err = arrived.Err
	}
	switch {
	case arrived.send.overTCP:
		a.onTCPError(arrived.Fault, now)
	case a.phase == refetching:
	case arrived.Fault == exchange.Forged:
		// Nothing is wrong with the upstream, so it keeps the question.
		a.startRefetch(nil, now)
		a.refetchEnds = later(a.refetchEnds, a.patienceEnds)
	case arrived.Fault == exchange.Unusable && a.upstream.link.Datagrams():
		a.startRefetch(nil, now)
	case arrived.Fault == exchange.Unusable:
		a.phase = failed
	case arrived.Fault == exchange.Shortage:
		a.onShortage(now)
	case arrived.Fault == exchange.Unreachable, arrived.Fault == exchange.Busy:
		a.sends.nextAt = now.Add(a.seen.resend)
	default:
		a.sends.nextAt = now
	}
}

// onShortage takes back a send that never left.
func (a *attempt) onShortage(now time.Time) {
	a.sends.count = max(0, a.sends.count-1)
	a.postponeResend(max(minResend, now.Sub(a.question.began)/blockedRetryShare), now)
	if a.sends.count == 0 {
		a.phase = blocked
	}
}
