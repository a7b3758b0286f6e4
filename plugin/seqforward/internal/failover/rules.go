package failover

import (
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// These rules say where a question goes.

// current returns the turn of the upstream that has answered, or else of the one that the question should
// now be waiting on. Both are nobody if the question has nowhere left to go.
func (q *Resolution) current(now time.Time) (current, answered int) {
	for i := range q.reached() {
		if a := q.attempt(i); a.reply != nil && a.standing(a.status(), now) == Answered {
			return nobody, i
		}
	}
	for i := range q.upstreams {
		a := q.attempt(i)
		switch s := a.status(); {
		case a.phase == refetching, a.awaitsVerdict(s, now):
			return i, nobody
		case a.phase == failed, a.metHardError(s), a.isOutOfPatience(s, now):
		case !s.down, i < len(q.upstreams)-1 && a.isOnTrial(now):
			return i, nobody
		}
	}
	return nobody, nobody
}

func (a *attempt) standing(s *status, now time.Time) Standing {
	switch {
	case a.phase == answered, a.phase == failed && a.failureIsFinal(s):
		return Answered
	case a.phase == refetching, a.awaitsVerdict(s, now):
		return Pending
	case a.phase == failed:
		return Failed
	case a.metHardError(s), s.down && !s.errorAt.IsZero(), s.isInOutage(now) && (s.down || a.isOutOfPatience(s, now)):
		return Out
	case !s.isResolver && !s.down && a.isOutOfPatience(s, now) && s.heardAt.After(a.askedAt):
		return Out
	default:
		return Pending
	}
}

// failureIsFinal holds for a working resolver, whose failure may be on purpose, or about a name that only it can know.
func (a *attempt) failureIsFinal(s *status) bool { return s.isResolver && a.holdsUnlistedFailure() }

// awaitsVerdict reports whether a probe is about to say if the upstream's failure is that of a working resolver.
func (a *attempt) awaitsVerdict(s *status, now time.Time) bool {
	return a.phase == failed && a.holdsUnlistedFailure() && now.Before(s.verdictDue) && s.verdictDue.Sub(a.last.RepliedAt) <= s.resend
}

func (a *attempt) holdsUnlistedFailure() bool {
	return a.reply != nil && isFailure(a.reply) && !slices.Contains(a.question.policy.Failover, a.reply.Rcode)
}

// metHardError reports whether the upstream has proved unreachable since it was asked, such as by a closed port
// or a rejected certificate. The transport calls that exchange.Unreachable.
func (a *attempt) metHardError(s *status) bool {
	return a.phase != unasked && !s.errorAt.Before(a.askedAt)
}

// isOutOfPatience never holds for a question that we could not send.
func (a *attempt) isOutOfPatience(s *status, now time.Time) bool {
	if a.phase == unasked || a.phase == blocked {
		return false
	}
	return !now.Before(a.patienceEnds) || s.ignoresProbes && !now.Before(a.trialEnds()) && !a.upstream.answersNamesLike(a.query)
}

// isOnTrial reports whether a down upstream keeps its place for this name.
func (a *attempt) isOnTrial(now time.Time) bool {
	return (a.phase == unasked || now.Before(a.trialEnds())) && a.query.Opcode == dns.OpcodeQuery && a.upstream.offersTrial(a.query)
}

// trialEnds allows for a slow link, as a resend does.
func (a *attempt) trialEnds() time.Time {
	return a.askedAt.Add(max(a.upstream.settings.Silence/trialShare, a.seen.resend))
}

// reasonForFailover returns "" for an upstream that has come back this instant.
func (a *attempt) reasonForFailover(s *status, now time.Time) Reason {
	switch {
	case a.phase == failed && a.reply != nil && a.question.policy.mayFailOver(a.reply):
		return ReasonRcode
	case a.phase == failed, a.metHardError(s) && !s.down:
		return ReasonError
	case a.isOutOfPatience(s, now) && !a.metHardError(s):
		return ReasonPatience
	case s.down:
		return ReasonDown
	default:
		return ""
	}
}

// These rules say what a reply means.

func (a *attempt) needsRefetch(arrived arrival) bool {
	return arrived.Reply.Truncated && !arrived.send.overTCP && a.upstream.link.Datagrams()
}

// rejectsEDNS does not hold for a FORMERR with an OPT record, since that speaks EDNS (RFC 6891, section 7).
func rejectsEDNS(query *exchange.Query, reply *dns.Msg) bool {
	return query.HasEDNS() && (reply.Rcode == dns.RcodeFormatError && reply.IsEdns0() == nil ||
		reply.Rcode == dns.RcodeNotImplemented && query.Opcode == dns.OpcodeQuery)
}

// couldNotReadTheQuestion reports a FORMERR that does not even repeat the question, which we packed ourselves.
func couldNotReadTheQuestion(arrived arrival) bool {
	return arrived.Reply.Rcode == dns.RcodeFormatError && arrived.Bare
}

// isFailure reports whether the reply is one that a broken upstream gives, or one that is asked outside its zones.
func isFailure(reply *dns.Msg) bool {
	return reply.Rcode == dns.RcodeServerFailure || reply.Rcode == dns.RcodeRefused || reply.Rcode == dns.RcodeNotImplemented
}

func (p *Policy) mayFailOver(reply *dns.Msg) bool {
	return !p.NoFailover && (isFailure(reply) || slices.Contains(p.Failover, reply.Rcode)) && !exchange.IsDeliberate(reply)
}

// These rules say when a question ends.

func (q *Resolution) allAreInOutage(now time.Time) bool {
	return !slices.ContainsFunc(q.upstreams, func(u *Upstream) bool { return !u.isInOutage(now) })
}

func (q *Resolution) deadline() time.Time {
	if q.failFast {
		return q.began.Add(failFastDeadline)
	}
	return q.began.Add(Deadline)
}
