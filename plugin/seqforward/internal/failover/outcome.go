package failover

import (
	"net"
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// Outcome is how a question stands. Whose reply the client gets is for the caller to say.
type Outcome struct {
	// Turns are in the order of asking. They end with the first that has Answered.
	Turns []Turn
	// Over is set when no reply that may still come would be better than those in hand, or time is up.
	Over bool
}

// Standing is how far an upstream has come with a question.
type Standing uint8

// The standings.
const (
	// Pending may yet answer: it is alive, or may only have stalled.
	Pending Standing = iota
	// Out is unreachable, has been silent for 3 s, or is no resolver and ignores the name.
	Out
	// Failed has given a reply on which the question goes on, or one that is unusable.
	Failed
	// Answered has given a reply, of any rcode, on which the question goes no further.
	Answered
)

// Turn is one upstream's part in an Outcome.
type Turn struct {
	// Position is the upstream's in the list.
	Position int
	Standing Standing
	// Reply is nil unless it has Answered, or Failed with a usable reply. Packet is Reply as it came, or nil.
	Reply     *dns.Msg
	Packet    []byte
	RepliedAt time.Time

	// The fields below are not set for an upstream that has Answered.
	IsResolver, IsDown bool
	// IsInOutage is set when it has been silent, or has failed every probe, for 3 s.
	IsInOutage bool
	// SilentSince is zero while it replies. ReturnedAt is when it last came back from being down.
	SilentSince, ReturnedAt time.Time
}

// Outcome returns how the question stands. Its Turns are good until the next call.
func (q *Resolution) Outcome(now time.Time) Outcome {
	q.turns = q.turns[:0]
	var isPending, hasReply bool
	for i := range q.upstreams {
		a := q.attempt(i)
		q.turns = append(q.turns, Turn{Position: q.positionOf(i)})
		turn := &q.turns[i]
		a.describe(turn, now)
		isPending, hasReply = isPending || turn.Standing == Pending, hasReply || turn.Standing >= Failed
		if staysWithTheFirst := q.reached() == 1 && isPending && !turn.IsDown; staysWithTheFirst || turn.Standing == Answered {
			break
		}
	}
	return Outcome{Turns: q.turns, Over: hasReply && !isPending || !now.Before(q.deadline())}
}

func (a *attempt) describe(turn *Turn, now time.Time) {
	if turn.RepliedAt = a.last.RepliedAt; a.phase == answered {
		turn.Standing, turn.Reply, turn.Packet = Answered, a.reply, a.packet
		return
	}
	s := a.status()
	if turn.Standing = a.standing(s, now); turn.Standing >= Failed {
		turn.Reply, turn.Packet = a.reply, a.packet
	}
	turn.IsResolver, turn.IsDown, turn.IsInOutage = s.isResolver, s.down, s.isFailing || s.isInOutage(now)
	turn.SilentSince, turn.ReturnedAt = s.silentSince, s.returnedAt
}

// Asked is what passed between a question and one upstream.
type Asked struct {
	Position int
	At       time.Time
	Query    *exchange.Query
	Exchange
	// Err is why the upstream gave no reply, or nil if it was only silent.
	Err error
}

// Exchange is the last that passed between a question and an upstream.
type Exchange struct {
	// Reply is nil if the upstream gave none in time.
	Reply     *dns.Msg
	RepliedAt time.Time
	Local     net.Addr
	TCP       bool
}

// Asked returns the upstreams that have been asked, in that order.
func (q *Resolution) Asked() (asked []Asked) {
	for i := range q.reached() {
		if a := q.attempt(i); a.phase != unasked {
			asked = append(asked, Asked{Position: q.positionOf(i), At: a.askedAt, Query: a.query, Exchange: a.last, Err: a.cause()})
		}
	}
	return asked
}

// FoundAllDown reports whether at some point every upstream was down.
func (q *Resolution) FoundAllDown() bool { return q.allDown }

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
		case a.phase == refetching, a.awaitsProbeReply(s, now):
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
	case a.phase == refetching, a.awaitsProbeReply(s, now):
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

// awaitsProbeReply reports whether a probe is about to say if the upstream's failure is that of a working resolver.
func (a *attempt) awaitsProbeReply(s *status, now time.Time) bool {
	return a.phase == failed && a.holdsUnlistedFailure() && now.Before(s.probeReplyDue) && s.probeReplyDue.Sub(a.last.RepliedAt) <= s.resend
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

// rejectsEDNS does not hold for a FORMERR with an OPT record, since that speaks EDNS (RFC 6891, section 7).
func rejectsEDNS(query *exchange.Query, reply *dns.Msg) bool {
	return query.HasEDNS() && (reply.Rcode == dns.RcodeFormatError && reply.IsEdns0() == nil ||
		reply.Rcode == dns.RcodeNotImplemented && query.Opcode == dns.OpcodeQuery)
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
