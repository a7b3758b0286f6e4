package failover

import (
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// phase is the state of an attempt.
//
//	unasked -> waiting -> answered
//	           waiting -> refetching -> answered or failed
//	           waiting -> failed -> answered, by the reply to another send
type phase uint8

const (
	unasked phase = iota
	// waiting has no reply yet. It stays so when the question moves on, since a late reply counts.
	waiting
	// refetching holds a truncated reply, and waits for the whole one over TCP.
	refetching
	// failed holds a reply on which the question moves on.
	failed
	// answered holds a reply that ends the question.
	answered
)

// tcpState is how TCP has fared with an upstream that also has UDP.
type tcpState uint8

const (
	tcpIdle tcpState = iota
	tcpPending
	tcpFailed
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
	question *question
	upstream *Upstream
	// query is the question's, or that without EDNS.
	query *exchange.Query

	phase        phase
	tcp          tcpState
	subscription subscription
	// reply is what the phase holds.
	reply                *dns.Msg
	askedAt, truncatedAt time.Time
	sends                schedule
	last                 Exchange
}

func (a *attempt) ask(s status, now time.Time) {
	a.phase, a.askedAt = waiting, now
	a.sendAnew(s, a.question.TCP, now)
}

// sendAnew makes a first send: of the question, or of a form of it that a reply has called for.
func (a *attempt) sendAnew(s status, tcp bool, now time.Time) {
	a.sends = schedule{}
	a.send(s, tcp, now)
}

func (a *attempt) send(s status, tcp bool, now time.Time) {
	link := a.upstream.link
	overTCP := tcp && link.Datagrams()
	if overTCP {
		a.tcp = tcpPending
	}
	a.last.TCP = overTCP
	a.sends = a.sends.afterSend(s.timing, link.Datagrams(), now)

	receiver := &a.question.firstSend
	if receiver.attempt != nil {
		receiver = new(send)
	}
	*receiver = send{attempt: a, query: a.query, at: now, overTCP: overTCP}
	link.Send(exchange.Request{Query: a.query, TCP: overTCP, Fresh: a.sends.count > 1, Receiver: receiver})
}

// await does what is due while the question waits on the upstream: it asks, has the upstream
// probed, and asks again. It returns the upstream's state.
func (a *attempt) await(now time.Time) State {
	q := a.question
	if a.phase == refetching {
		a.unsubscribe()
		q.wakeBy(a.refetchEnds())
		return Up
	}

	s := a.subscribe()
	if a.phase == unasked {
		a.ask(s, now)
	}
	overdueAt := a.askedAt.Add(s.resend)
	if a.subscription != overdue && !now.Before(overdueAt) {
		a.subscription = overdue
		a.upstream.onOverdue(a.askedAt)
	}
	for _, due := range [...]time.Time{overdueAt, a.patienceEnds(), s.outageBegins()} {
		if due.After(now) {
			q.wakeBy(due)
		}
	}
	a.resendIfDue(s, now)
	return s.state
}

// subscribe returns the upstream's status. From then on the upstream wakes the question when that changes.
func (a *attempt) subscribe() status {
	if a.subscription != unsubscribed {
		return a.upstream.status()
	}
	a.subscription = subscribed
	s := a.upstream.addWaiter(a)
	if s.state == Down || a.metHardError(s) {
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
	case a.phase == failed:
	case arrived.send.overTCP:
		a.onTCPError(now)
	default:
		a.sends.nextAt = now
	}
}

func (a *attempt) onReply(arrived arrival, now time.Time) {
	reply, overTCP := arrived.Reply, arrived.send.overTCP
	a.last = Exchange{Reply: reply, RepliedAt: arrived.at, Local: arrived.Local, TCP: overTCP}
	if overTCP {
		a.tcp = tcpIdle
	}
	switch {
	case a.needsRefetch(arrived):
		a.onTruncated(reply, now)
	case rejectsEDNS(arrived):
		a.onEDNSRejected(overTCP, now)
	case a.question.policy.failsOver(reply):
		a.phase, a.reply = failed, reply
	default:
		a.phase, a.reply = answered, reply
	}
}

func (a *attempt) onTruncated(reply *dns.Msg, now time.Time) {
	if a.phase != waiting {
		return
	}
	a.phase, a.reply, a.truncatedAt = refetching, reply, now
	switch a.tcp {
	case tcpIdle:
		a.sendAnew(a.upstream.status(), true, now)
	case tcpFailed:
		a.onRefetchFailed()
	case tcpPending:
	}
}

// onRefetchFailed settles for the truncated reply.
func (a *attempt) onRefetchFailed() { a.phase = answered }

func (a *attempt) onEDNSRejected(overTCP bool, now time.Time) {
	// Each send with EDNS brings a rejection, and only the first is acted on.
	if a.query.HasEDNS() {
		a.query = a.query.WithoutEDNS()
		a.sendAnew(a.upstream.status(), overTCP, now)
	}
}

func (a *attempt) onTCPError(now time.Time) {
	a.tcp = tcpFailed
	switch {
	case a.phase == refetching:
		a.onRefetchFailed()
	case a.sends.count == 1:
		// Many networks let only UDP through to their resolvers.
		a.sendAnew(a.upstream.status(), false, now)
	}
}
