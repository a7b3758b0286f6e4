package failover

import (
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// attempt is a question's dealings with one upstream. Only the question's goroutine uses it,
// but for question and upstream, which never change and which a link's goroutine reads.
type attempt struct {
	question *question
	upstream *Upstream
	query    *exchange.Query

	askedAt, sentAt, resendAt time.Time
	sends                     int
	// stalled is set while a resend is being kept for when the upstream is heard again.
	stalled bool

	tcpOpen, tcpFailed, usedTCP bool
	truncated                   *dns.Msg
	refetchBy                   time.Time

	// answer ends the question. failure has an rcode on which it moves on.
	answer, failure *dns.Msg
	last            arrival
	passedOver      bool

	// waiting and overdue mirror what the upstream has been told.
	waiting, overdue bool
}

// send is one request of an attempt.
type send struct {
	attempt *attempt
	query   *exchange.Query
	at      time.Time
	// sideline is set for TCP to an upstream that is judged by UDP.
	sideline bool
}

type arrival struct {
	exchange.Result
	send *send
	at   time.Time
}

// Receive runs on a transport's goroutine, perhaps long after the question has ended.
func (s *send) Receive(result exchange.Result) {
	now, upstream := time.Now(), s.attempt.upstream
	switch {
	case result.Reply != nil:
		upstream.answered(s.query, result.Reply, s.at, now)
	case result.Unreachable && !s.sideline:
		upstream.unreachable(result.Err, now)
	}
	s.attempt.question.deliver(arrival{result, s, now})
}

func (a *attempt) asked() bool { return !a.askedAt.IsZero() }

func (a *attempt) unreachable(s status) bool { return a.asked() && !s.errorAt.Before(a.askedAt) }

// spent returns why the question may leave this upstream whatever its state, or "".
func (a *attempt) spent(s status, now time.Time) Reason {
	switch {
	case a.failure != nil:
		return ReasonRcode
	case a.unreachable(s):
		return ReasonError
	case a.asked() && now.Sub(a.askedAt) >= a.question.policy.Patience:
		return ReasonPatience
	default:
		return ""
	}
}

// wasAtFault reports whether the upstream failed this name while it lived.
func (a *attempt) wasAtFault(now time.Time) bool {
	if a.failure != nil {
		// A server that is only authoritative refuses all names but its own, and is not at fault in that.
		return a.failure.Rcode != dns.RcodeNameError && (a.failure.Rcode != dns.RcodeRefused || a.upstream.isResolver())
	}
	return a.spent(a.upstream.status(), now) == ReasonPatience
}

func (a *attempt) ask(s status, now time.Time) {
	a.askedAt = now
	a.start(s, a.question.TCP, now)
}

// start makes a first send: of the question, or of a form of it that a reply has called for.
func (a *attempt) start(s status, tcp bool, now time.Time) {
	a.sends, a.stalled = 0, false
	a.send(s, tcp, now)
}

func (a *attempt) send(s status, tcp bool, now time.Time) {
	link := a.upstream.link
	sideline := tcp && link.Datagrams()
	a.sends++
	a.sentAt, a.tcpOpen, a.usedTCP = now, a.tcpOpen || sideline, sideline
	if link.Datagrams() {
		// The sends are at about 0, 50 and 125 ms.
		a.resendAt = now.Add(s.resend * time.Duration(a.sends+1) / 2)
	} else {
		// A stream loses nothing, so a resend is only for a connection that has died unnoticed.
		a.resendAt = now.Add(s.silence * time.Duration(a.sends*a.sends))
	}
	receiver := &a.question.room.send
	if receiver.attempt != nil {
		receiver = new(send)
	}
	*receiver = send{attempt: a, query: a.query, at: now, sideline: sideline}
	link.Send(exchange.Request{Query: a.query, TCP: sideline, Fresh: a.sends > 1, Receiver: receiver})
}

// pursue waits on the upstream: it asks, has it probed, and asks again. It returns the upstream's state.
func (a *attempt) pursue(now time.Time) State {
	q, u := a.question, a.upstream
	if a.truncated != nil {
		a.setAside()
		q.wakeBy(a.refetchBy)
		return Up
	}

	var s status
	if a.waiting {
		s = u.status()
	} else {
		// From here on the upstream wakes the question, and s covers what happened before.
		s, a.waiting = u.enter(a), true
		if s.state == Down || a.unreachable(s) {
			q.signal()
		}
	}
	if !a.asked() {
		a.ask(s, now)
	}

	for _, due := range [...]time.Time{a.askedAt.Add(q.policy.Patience), s.silentSince.Add(outageAfter)} {
		if due.After(now) {
			q.wakeBy(due)
		}
	}
	if overdueAt := a.askedAt.Add(s.resend); now.Before(overdueAt) {
		q.wakeBy(overdueAt)
	} else if !a.overdue {
		a.overdue = true
		u.markOverdue(a.askedAt)
	}
	// Only a query is sure to do no harm if it arrives twice.
	if a.sends < maxSends && a.query.Opcode == dns.OpcodeQuery {
		a.resendIfDue(s, now)
	}
	return s.state
}

func (a *attempt) resendIfDue(s status, now time.Time) {
	q, u := a.question, a.upstream
	if !now.Before(a.resendAt) {
		last := a.sends == maxSends-1
		switch {
		case (last || s.state == Down || a.unreachable(s)) && !u.heardSince(a.sentAt, a):
			// Sends are few, and one is kept for when the upstream is back. It will wake the question.
			a.stalled = true
			return
		case a.stalled && (s.state != Up || now.Sub(a.sentAt) > s.silence):
			// If the upstream only paused, it still has the question, and the reply is on its way.
			a.resendAt = now.Add(s.resend)
		case u.mayResend(int(now.Sub(a.askedAt)/s.resend), last, now):
			u.observer.Resent()
			a.send(s, false, now)
		default:
			a.resendAt = now.Add(max(s.resend, now.Sub(a.askedAt)/2))
		}
		a.stalled = false
	}
	if a.sends < maxSends {
		q.wakeBy(a.resendAt)
	}
}

// setAside stops waiting on the upstream. A reply from it still counts.
func (a *attempt) setAside() {
	if a.waiting {
		a.upstream.leave(a, a.overdue)
		a.waiting, a.overdue = false, false
	}
}

func (a *attempt) take(arrived arrival, now time.Time) {
	reply, from := arrived.Reply, arrived.send
	if a.answer != nil {
		return
	}
	if from.sideline {
		a.tcpOpen = false
	}
	if reply == nil {
		a.takeError(arrived, now)
		return
	}
	a.last, a.usedTCP = arrived, from.sideline

	switch {
	case reply.Truncated && !from.sideline && a.upstream.link.Datagrams():
		a.refetch(reply, now)
	case reply.Rcode == dns.RcodeFormatError && from.query.HasEDNS():
		if a.query.HasEDNS() {
			a.query = a.query.WithoutEDNS()
			a.start(a.upstream.status(), from.sideline, now)
		}
	case slices.Contains(a.question.policy.Failover, reply.Rcode) && (reply.Rcode != dns.RcodeServerFailure || !exchange.IsVerdict(reply)):
		a.failure = reply
	default:
		a.answer = reply
	}
}

func (a *attempt) refetch(truncated *dns.Msg, now time.Time) {
	if a.tcpFailed {
		a.answer = truncated
		return
	}
	if a.truncated == nil {
		a.truncated, a.refetchBy = truncated, now.Add(refetchTimeout)
		if a.question.TCP {
			a.refetchBy = a.question.started.Add(Deadline) // TC would leave this client nothing to try
		}
		if !a.tcpOpen {
			a.start(a.upstream.status(), true, now)
		}
	}
}

func (a *attempt) takeError(arrived arrival, now time.Time) {
	switch {
	case a.failure != nil:
	case !arrived.send.sideline:
		a.resendAt = now
	case a.truncated != nil:
		a.answer = a.truncated
	default:
		// Many networks let only UDP through to their resolvers.
		if a.tcpFailed = true; a.sends == 1 {
			a.start(a.upstream.status(), false, now)
		}
	}
}
