package failover

import (
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// These rules say where a question goes.

// current returns the position of the upstream that the question should now be waiting on, or nobody if it
// has nowhere left to go. Upstreams that reply but are out of use come after all that are up.
func (q *question) current(now time.Time) int {
	lastResort := nobody
	for i := range q.usable() {
		a := q.attempt(i)
		switch s := a.upstream.status(); {
		case a.phase == refetching:
			return i
		case s.state == Down || a.hasHadItsTurn(s, now):
		case s.state == Up:
			return i
		case lastResort == nobody:
			lastResort = i
		}
	}
	return lastResort
}

// hasHadItsTurn reports whether the question may leave the upstream, whatever its state.
func (a *attempt) hasHadItsTurn(s status, now time.Time) bool {
	return a.phase == failed || a.metHardError(s) || a.isOutOfPatience(now)
}

func (a *attempt) metHardError(s status) bool {
	return a.phase != unasked && !s.errorAt.Before(a.askedAt)
}

func (a *attempt) patienceEnds() time.Time { return a.askedAt.Add(a.question.policy.Patience) }

func (a *attempt) isOutOfPatience(now time.Time) bool {
	return a.phase != unasked && !now.Before(a.patienceEnds())
}

func (a *attempt) mayYetAnswer() bool { return a.phase != failed }

// reasonForFailover returns "" for an upstream that has come back this instant.
func (a *attempt) reasonForFailover(s status, now time.Time) Reason {
	switch {
	case a.phase == failed:
		return ReasonRcode
	case a.metHardError(s) && s.state != Down:
		return ReasonError
	case a.isOutOfPatience(now) && !a.metHardError(s):
		return ReasonPatience
	case s.state != Up:
		return Reason(s.state.String())
	default:
		return ""
	}
}

// These rules say what a reply means.

func (a *attempt) needsRefetch(arrived arrival) bool {
	return arrived.Reply.Truncated && !arrived.send.overTCP && a.upstream.link.Datagrams()
}

func rejectsEDNS(arrived arrival) bool {
	return arrived.Reply.Rcode == dns.RcodeFormatError && arrived.send.query.HasEDNS()
}

func (p *Policy) failsOver(reply *dns.Msg) bool {
	return slices.Contains(p.Failover, reply.Rcode) && !isDeliberateFailure(reply)
}

func isDeliberateFailure(reply *dns.Msg) bool {
	return reply.Rcode == dns.RcodeServerFailure && exchange.IsVerdict(reply)
}

// failedOnTheName tells a failure to resolve the name from a refusal to try.
func (a *attempt) failedOnTheName() bool {
	return a.phase == failed && (a.reply.Rcode == dns.RcodeServerFailure || a.reply.Rcode == dns.RcodeNameError)
}

// countsTowardsDemotion reports whether the upstream failed, while it lived, a name that a later one resolved.
func (a *attempt) countsTowardsDemotion(now time.Time) bool {
	s := a.upstream.status()
	switch {
	case a.phase != failed:
		return a.isOutOfPatience(now) && !a.metHardError(s)
	case a.reply.Rcode == dns.RcodeRefused:
		// A server that is only authoritative refuses all names but its own, and is not at fault in that.
		return s.isResolver
	default:
		return a.reply.Rcode != dns.RcodeNameError
	}
}

// These rules say when a question ends, and with what.

func (q *question) allAreInOutage(now time.Time) bool {
	return !slices.ContainsFunc(q.upstreams, func(u *Upstream) bool { return !u.status().isInOutage(now) })
}

func (q *question) deadline() time.Time {
	if q.failFast {
		return q.started.Add(failFastDeadline)
	}
	return q.started.Add(Deadline)
}

// refetchEnds gives a TCP client all the time there is, since TC would leave it nothing to try.
func (a *attempt) refetchEnds() time.Time {
	if a.question.TCP {
		return a.question.deadline()
	}
	return earlier(a.truncatedAt.Add(refetchTimeout), a.question.deadline())
}

func (a *attempt) refetchHasTimedOut(now time.Time) bool {
	return a.phase == refetching && !now.Before(a.refetchEnds())
}

// verdict reports whether the question is over, and the position of the reply to give, or nobody.
func (q *question) verdict(now time.Time) (winner int, over bool) {
	if answer := q.earliestIn(answered); answer != nobody {
		if failure := q.servfailThatOutranks(answer); failure != nobody {
			return failure, true
		}
		return answer, true
	}
	hasFailure := q.earliestIn(failed) != nobody
	if !now.Before(q.deadline()) || hasFailure && !q.somethingBetterMayCome(now) {
		return q.bestFailure(), true
	}
	return nobody, false
}

func (q *question) earliestIn(wanted phase) int {
	for i := range q.reached() {
		if q.attempt(i).phase == wanted {
			return i
		}
	}
	return nobody
}

// servfailThatOutranks returns the position of an earlier, living upstream's SERVFAIL if the answer
// is NXDOMAIN: the name may be one that only the earlier upstream can know.
func (q *question) servfailThatOutranks(answer int) int {
	if q.attempt(answer).reply.Rcode != dns.RcodeNameError {
		return nobody
	}
	for i := range answer {
		a := q.attempt(i)
		if a.phase != failed || a.reply.Rcode != dns.RcodeServerFailure {
			continue
		}
		if state := a.upstream.State(); state == Up || state == HeldDown {
			return i
		}
	}
	return nobody
}

// somethingBetterMayCome reports whether to go on with a failure in hand. An upstream that may
// only have stalled is waited for, unless a later one has tried the name and failed.
func (q *question) somethingBetterMayCome(now time.Time) bool {
	laterOneTried := false
	for i := q.usable() - 1; i >= 0; i-- {
		a := q.attempt(i)
		if !a.mayYetAnswer() {
			laterOneTried = laterOneTried || a.failedOnTheName()
			continue
		}
		s := a.upstream.status()
		isAlive := s.state != Down && !a.metHardError(s)
		if isAlive || s.mayOnlyHaveStalled(now) && !laterOneTried {
			return true
		}
	}
	return false
}

// bestFailure prefers the earliest reply that is about the name to one that only declines the question.
func (q *question) bestFailure() int {
	for i := range q.reached() {
		if q.attempt(i).failedOnTheName() {
			return i
		}
	}
	return q.earliestIn(failed)
}
