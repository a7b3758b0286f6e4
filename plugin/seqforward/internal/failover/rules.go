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
		switch s := a.status(); {
		case a.phase == refetching:
			return i
		case a.hasHadItsTurn(s, now):
		case s.state == Up, i < q.usable()-1 && a.mayBeItsOwnName(now):
			return i
		case s.state != Down && lastResort == nobody:
			lastResort = i
		}
	}
	return lastResort
}

// hasHadItsTurn reports whether the question may leave the upstream, whatever its state.
func (a *attempt) hasHadItsTurn(s *status, now time.Time) bool {
	return a.phase == failed || a.metHardError(s) || a.isOutOfPatience(now)
}

// metHardError reports whether the upstream has proved unreachable since it was asked, such as by a closed port
// or a rejected certificate. The transport calls that exchange.Unreachable.
func (a *attempt) metHardError(s *status) bool {
	return a.phase != unasked && !s.errorAt.Before(a.askedAt)
}

// isOutOfPatience never holds for a question that we could not send.
func (a *attempt) isOutOfPatience(now time.Time) bool {
	return a.phase != unasked && a.phase != blocked && !now.Before(a.patienceEnds)
}

// mayBeItsOwnName reports whether an upstream that is out of use keeps its place for this name. An upstream
// that answers corp.example and is silent for all else counts as down, and is still asked for corp.example.
// A domain that it has answered is a proven claim, and one that it has not been asked gets a short trial: see ownzones.go.
func (a *attempt) mayBeItsOwnName(now time.Time) bool {
	switch a.upstream.claimOn(a.query) {
	case provenClaim:
		return true
	case untriedClaim:
		return a.phase == unasked || now.Before(a.trialEnds())
	default:
		return false
	}
}

// trialEnds allows for a slow link, as a resend does.
func (a *attempt) trialEnds() time.Time {
	return a.askedAt.Add(max(a.upstream.settings.Silence/trialShare, a.seen.resend))
}

func (a *attempt) mayYetAnswer() bool { return a.phase != failed }

// reasonForFailover returns "" for an upstream that has come back this instant.
func (a *attempt) reasonForFailover(s *status, now time.Time) Reason {
	switch {
	case a.phase == failed && a.reply != nil && a.question.policy.failsOver(a.reply):
		return ReasonRcode
	case a.phase == failed, a.metHardError(s) && s.state != Down:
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

// rejectsEDNS does not hold for a FORMERR with an OPT record, since that speaks EDNS (RFC 6891, section 7).
func rejectsEDNS(arrived arrival) bool {
	return arrived.Reply.Rcode == dns.RcodeFormatError && arrived.send.query.HasEDNS() && arrived.Reply.IsEdns0() == nil
}

// couldNotReadTheQuestion reports a FORMERR that does not even repeat the question, which we packed ourselves.
func couldNotReadTheQuestion(arrived arrival) bool {
	return arrived.Reply.Rcode == dns.RcodeFormatError && arrived.Bare
}

func (p *Policy) failsOver(reply *dns.Msg) bool {
	return slices.Contains(p.Failover, reply.Rcode) && !exchange.IsDeliberate(reply)
}

func (a *attempt) failedWith(rcode int) bool {
	return a.phase == failed && a.reply != nil && a.reply.Rcode == rcode
}

// failedOnTheName tells a failure to resolve the name from a refusal to try.
func (a *attempt) failedOnTheName() bool {
	return a.failedWith(dns.RcodeServerFailure) || a.failedWith(dns.RcodeNameError)
}

// countsTowardsDemotion reports whether the upstream failed, while it lived, a name that a later one resolved.
func (a *attempt) countsTowardsDemotion(now time.Time) bool {
	s := a.status()
	switch {
	case a.phase != failed:
		return a.isOutOfPatience(now) && !a.metHardError(s)
	case a.failedWith(dns.RcodeRefused):
		// A server that is only authoritative refuses all names but its own, and is not at fault in that.
		return s.isResolver
	default:
		return !a.failedWith(dns.RcodeNameError)
	}
}

// These rules say when a question ends, and with what.

func (q *question) allAreInOutage(now time.Time) bool {
	return !slices.ContainsFunc(q.upstreams, func(u *Upstream) bool { return !u.isInOutage(now) })
}

func (q *question) deadline() time.Time {
	switch {
	case q.cancelled:
		return q.Since
	case q.failFast:
		return q.Since.Add(failFastDeadline)
	default:
		return q.Since.Add(Deadline)
	}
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
		if !a.failedWith(dns.RcodeServerFailure) {
			continue
		}
		if state := a.status().state; state == Up || state == HeldDown {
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
		s := a.status()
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
