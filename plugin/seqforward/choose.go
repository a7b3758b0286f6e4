package seqforward

import (
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/store"
)

// This file says whose answer wins, as docs/failover.md does. Nothing in it has a side effect.

const (
	// staleAfter is how long a client waits for a name that is kept. It leaves time to reply within RFC 8767's 1.8 s.
	staleAfter = 1500 * time.Millisecond
	// slowFailure is a wait that the next client is spared. After a quicker one it is worth a try for a fresh answer.
	slowFailure = 50 * time.Millisecond
	// troubleLasts is how long a slow failure of a name spares its next clients the wait (RFC 8767, section 5).
	troubleLasts = 30 * time.Second
)

// kept is an entry of the store, with the rank that its upstream has now. The Entry is nil if there is none.
type kept struct {
	*store.Entry
	rank int
}

// situation is all that bears on a client's answer.
type situation struct {
	failover.Outcome
	// ranks are by position in the list. 0 is the first.
	ranks []int
	// kept is the question's last good reply. address is that to another question for the name's IPv4 address.
	kept, address kept
	began, now    time.Time
	// isStuck is set if the upstream that has the question lives, but has lately been slow to fail names and has resolved none.
	isStuck bool
}

// decision is what the client gets.
type decision uint8

const (
	wait decision = iota
	giveAnswer
	giveKept
	giveFailure
)

// choose also returns the turn whose reply is given. That is nil for a failure of our own.
func (s *situation) choose() (decision, *failover.Turn) {
	answer, hasKept := s.answer(), s.hasKept()
	switch {
	case answer != nil && (!hasKept || s.displacesKept(answer)) && !s.contradictsAddress(answer) && !s.isDoubtfulDenial(answer):
		return giveAnswer, answer
	case hasKept && s.keptMayStandIn() && (s.Over || s.last().Standing == failover.Answered || !s.now.Before(s.staleAt())):
		return giveKept, nil
	case !s.Over:
		return wait, nil
	default:
		return giveFailure, s.failure()
	}
}

func (s *situation) rankOf(turn *failover.Turn) int { return s.ranks[turn.Position] }

func (s *situation) last() *failover.Turn { return &s.Turns[len(s.Turns)-1] }

// first returns the earliest turn of a rank below the limit that matches, or nil.
func (s *situation) first(limit int, matches func(*failover.Turn) bool) *failover.Turn {
	for i := range s.Turns {
		if turn := &s.Turns[i]; s.rankOf(turn) < limit && matches(turn) {
			return turn
		}
	}
	return nil
}

func hasAnswer(turn *failover.Turn) bool {
	return turn.Reply != nil && exchange.KindOf(turn.Reply) != exchange.Failure
}

// answer returns the turn that has said something about the name, or nil.
// An NXDOMAIN on which the question has gone on, by the failover option, counts when nothing else is left.
func (s *situation) answer() *failover.Turn {
	if last := s.last(); last.Standing == failover.Answered && hasAnswer(last) {
		return last
	}
	if s.Over {
		return s.first(len(s.ranks), hasAnswer)
	}
	return nil
}

// failure prefers the earliest reply that is about the name to one that only declines the question.
func (s *situation) failure() *failover.Turn {
	hasFailure := func(turn *failover.Turn) bool { return turn.Reply != nil && !hasAnswer(turn) }
	if turn := s.first(len(s.ranks), func(turn *failover.Turn) bool {
		return hasFailure(turn) && turn.Reply.Rcode != dns.RcodeRefused && turn.Reply.Rcode != dns.RcodeNotImplemented
	}); turn != nil {
		return turn
	}
	return s.first(len(s.ranks), hasFailure)
}

// hasKept is false once the kept reply's own upstream, or an earlier one, has given any answer.
func (s *situation) hasKept() bool {
	return s.kept.Entry != nil && s.first(s.kept.rank+1, hasAnswer) == nil
}

// displacesKept is for the answer of an upstream that is later than the kept reply's.
func (s *situation) displacesKept(answer *failover.Turn) bool {
	return exchange.KindOf(answer.Reply) == exchange.Positive && (!s.kept.IsPrivate || exchange.HasPrivateAddress(answer.Reply)) && s.keptRankIsOut()
}

// contradictsAddress reports whether an answer goes against the address that an earlier upstream gave
// to another question. A public AAAA beside a private A, for one, would lead clients to the public server.
func (s *situation) contradictsAddress(answer *failover.Turn) bool {
	if s.address.Entry == nil || s.address.Kind != exchange.Positive || s.address.rank >= s.rankOf(answer) {
		return false
	}
	switch kind, qtype := exchange.KindOf(answer.Reply), answer.Reply.Question[0].Qtype; kind {
	case exchange.Positive:
		return (qtype == dns.TypeA || qtype == dns.TypeAAAA) && s.address.IsPrivate && !exchange.HasPrivateAddress(answer.Reply)
	default:
		return kind == exchange.NoName || qtype == dns.TypeA
	}
}

// keptRankIsOut reports whether the kept reply's upstreams, and all before them, have been of no use for this name for 3 s.
func (s *situation) keptRankIsOut() bool {
	trouble := s.kept.Trouble.Load()
	hasFailedForLong := trouble != nil && s.now.Sub(trouble.Since) >= failover.OutageAfter
	return s.first(s.kept.rank+1, func(turn *failover.Turn) bool {
		return !turn.IsInOutage && (turn.Standing != failover.Failed || !hasFailedForLong)
	}) == nil
}

// isDoubtfulDenial reports whether the answer is a denial of a name that an earlier upstream may know.
func (s *situation) isDoubtfulDenial(answer *failover.Turn) bool {
	rank := s.rankOf(answer)
	if rank == 0 {
		return false
	}
	kind := exchange.KindOf(answer.Reply)
	// Clients ask for A and AAAA together. Where this upstream's A has been taken, its empty AAAA must not hold them up.
	if kind == exchange.NoData && s.address.Entry != nil && s.address.rank == rank && s.address.Kind == exchange.Positive {
		return false
	}
	return kind.IsDenial() && s.first(rank, func(turn *failover.Turn) bool { return turn.Standing == failover.Pending || resolverFailed(turn) }) != nil
}

func resolverFailed(turn *failover.Turn) bool {
	return turn.IsResolver && turn.Standing == failover.Failed && !hasAnswer(turn)
}

// keptMayStandIn is false where a working resolver before the kept reply's upstream would overrule a new one too.
// Its failure may be for DNSSEC, unless it has resolved the name itself before.
func (s *situation) keptMayStandIn() bool {
	return s.first(s.kept.rank, func(turn *failover.Turn) bool {
		return turn.Standing == failover.Answered && !s.kept.FollowsEarlier ||
			s.kept.Kind.IsDenial() && (turn.IsResolver && turn.Standing == failover.Pending || resolverFailed(turn))
	}) == nil
}

// staleAt returns when the client stops waiting for an answer that could replace the kept one.
// All names share an upstream's silence, so in an outage only the first clients wait.
func (s *situation) staleAt() (at time.Time) {
	if trouble := s.kept.Trouble.Load(); trouble != nil && trouble.WasSlow && s.now.Sub(trouble.At) < troubleLasts &&
		!slices.ContainsFunc(s.Turns, func(turn failover.Turn) bool { return turn.ReturnedAt.After(trouble.At) }) {
		return s.began
	}
	if s.isStuck {
		return s.began.Add(slowFailure)
	}
	laterOnesCount := s.keptRankIsOut()
	for i := range s.Turns {
		turn := &s.Turns[i]
		if turn.Standing != failover.Pending || s.rankOf(turn) > s.kept.rank && !laterOnesCount {
			continue
		}
		since := s.began
		if !turn.SilentSince.IsZero() && turn.SilentSince.Before(since) {
			since = turn.SilentSince
		}
		if due := since.Add(staleAfter); due.After(at) {
			at = due
		}
	}
	return at
}

// lookAgainAt returns when a choice to wait may change though failover has no news, or zero.
func (s *situation) lookAgainAt() time.Time {
	if s.hasKept() {
		if at := s.staleAt(); at.After(s.now) {
			return at
		}
	}
	if answer := s.answer(); answer != nil && exchange.KindOf(answer.Reply) == exchange.NoData {
		// The A answer may be just behind. The steps grow, so that thousands of questions do not spin.
		return s.now.Add(max(s.now.Sub(answer.RepliedAt), time.Millisecond))
	}
	return time.Time{}
}
