package failover

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// State says whether an upstream is in use, and if not, why.
//
//	Up, HeldDown, Demoted -> Down      hasBeenSilentTooLong, or a hard error
//	Down                  -> HeldDown  any reply
//	Down                  -> Up        its first reply ever
//	HeldDown              -> Up        hasServedHoldDown
//	Up                    -> Demoted   deservesDemotion
//	Demoted               -> Up        deservesPromotion, or isDueForRetrial
type State uint8

// The states.
const (
	Up State = iota
	// Down is silent or unreachable.
	Down
	// HeldDown has replied since it was Down, and has yet to show that this lasts.
	HeldDown
	// Demoted replies, but fails names that a later upstream resolves.
	Demoted
)

// States lists every State.
var States = []State{Up, Down, HeldDown, Demoted}

func (s State) String() string { return [...]string{"up", "down", "held_down", "demoted"}[s] }

// health is what has been learnt about an upstream. It passes from one Upstream to its successor.
type health struct {
	// settings never change, and may be read without the lock.
	settings Settings

	state State
	// enteredAt is when the state began. leftAt and returnedAt are when it last went out of use, and came back.
	enteredAt, leftAt, returnedAt time.Time
	relapses                      int

	// rtt is the link's delay, which is not that of a recursion. It is 0 until there has been a reply.
	rtt     time.Duration
	survey  surveyState
	heardAt time.Time
	// silentSince is since when a reply has been awaited and none has come, or zero.
	silentSince time.Time
	// errorAt is the time of the last hard error since heardAt, or zero.
	errorAt time.Time
	// lastErr is that error, or a later one that a probe met.
	lastErr error
	// lags are how far this process was behind at the last two probes.
	lags [2]time.Duration

	// probedAt is when the last probe was sent, and shortAt when one last could not be, for a shortage of our own.
	probedAt, shortAt time.Time
	// unanswered counts the probes since heardAt.
	unanswered                  int
	answersProbe, resolvesProbe bool
	// isResolver is whether ". NS" was last answered, and not refused.
	isResolver bool
	// recentQuery was answered, so it can serve as a probe. Until there is one, skippedQuery does, once.
	recentQuery, skippedQuery *exchange.Query

	evidence evidence
	// demotedFor is the only client for which a Demoted upstream is out of use, or invalid for all.
	demotedFor netip.Addr
	// parents says, of each name without its first label, whether the upstream answers such names.
	parents map[string]bool
	// ownDomains are the first few in which it has answered a name.
	ownDomains []string
}

// inherited returns a copy for a successor with other settings.
func (h *health) inherited(settings Settings) health {
	next := *h
	next.settings = settings
	next.evidence.domains, next.evidence.queries = maps.Clone(h.evidence.domains), slices.Clone(h.evidence.queries)
	next.parents, next.ownDomains = maps.Clone(h.parents), slices.Clone(h.ownDomains)
	if next.survey == surveying {
		next.survey = surveyed
	}
	if !next.mayBeMarkedDown() && next.state != Demoted {
		next.state = Up
	}
	return next
}

func (h *health) enter(state State, now time.Time) {
	switch {
	case state == Up:
		h.returnedAt, h.evidence = now, evidence{}
	case h.state == Up && h.isRelapse(now):
		h.leftAt = now
		h.relapses++
	case h.state == Up:
		h.leftAt, h.relapses = now, 0
	}
	h.state, h.enteredAt = state, now
}

func (h *health) beginSilence(now time.Time) {
	if !h.isSilent() {
		h.silentSince = now
	}
}

func (h *health) forgetSilence() { h.silentSince, h.unanswered = time.Time{}, 0 }

func (h *health) hasEverReplied() bool { return !h.heardAt.IsZero() }

func (h *health) isSilent() bool { return !h.silentSince.IsZero() }

func (h *health) mayBeMarkedDown() bool { return h.settings.MaxFails > 0 }

// hasBeenSilentTooLong is asked when the last probe has had its time.
func (h *health) hasBeenSilentTooLong(now time.Time) bool {
	return h.unanswered > h.settings.MaxFails && now.Sub(h.silentSince) >= h.timing().silence
}

// ourLagExplainsSilence treats a pause or an overload of this process as it does a slow link:
// the replies may have come, and be waiting to be read.
func (h *health) ourLagExplainsSilence(now time.Time) bool {
	return now.Sub(h.silentSince) < silenceRoundTrips*max(h.lags[0], h.lags[1])
}

func (h *health) shouldBeMarkedDown(now time.Time) bool {
	isJudged := h.mayBeMarkedDown() && h.state != Down && h.survey != surveying
	return isJudged && h.hasBeenSilentTooLong(now) && !h.ourLagExplainsSilence(now)
}

// hasStalled reports whether a silence is long or hard enough to have lost every question in it.
func (h *health) hasStalled(now time.Time) bool {
	return now.Sub(h.silentSince) >= h.timing().silence || !h.errorAt.IsZero()
}

// isSuspect reports whether to probe. A silence is followed to its verdict even if its questions have left.
func (h *health) isSuspect(questionsOverdue bool) bool {
	return questionsOverdue || h.survey == surveying || h.state == HeldDown || h.mayBeMarkedDown() && h.isSilent()
}

// silenceWillGetNoVerdict reports whether to forget a silence, so that it does not count against a later question.
func (h *health) silenceWillGetNoVerdict(questionsOverdue bool) bool {
	return !h.isSuspect(questionsOverdue) && h.state != Down && h.errorAt.IsZero()
}

func (h *health) isRelapse(now time.Time) bool {
	return !h.returnedAt.IsZero() && now.Sub(h.returnedAt) < stableAfter
}

func (h *health) holdDown() time.Duration {
	if h.relapses == 0 {
		return firstHold
	}
	const maxDoublings = 10 // past maxHold, and far from an overflow
	return min(relapseHold<<min(h.relapses-1, maxDoublings), maxHold)
}

func (h *health) holdDownEnds() time.Time { return h.enteredAt.Add(h.holdDown()) }

// hasServedHoldDown is asked for a reply to what was sent at sentAt.
func (h *health) hasServedHoldDown(sentAt time.Time) bool {
	return h.state == HeldDown && !sentAt.Before(h.holdDownEnds())
}

// timing is how long to wait before a resend, and before an upstream is taken for dead.
type timing struct {
	resend, silence time.Duration
}

func (h *health) timing() timing {
	silence := max(h.settings.Silence, min(silenceRoundTrips*h.rtt, maxSilence))
	if neverMeasured := h.rtt == 0 && h.survey == unsurveyed; neverMeasured {
		// A fallback is first used at the worst moment to be taken for dead, and its link may be slow.
		silence = max(silence, surveyLimit)
	}
	return timing{resend: max(minResend, min(resendRoundTrips*h.rtt, maxSilence/2)), silence: silence}
}

// status is what a question needs to know of an upstream.
type status struct {
	// state is Up for an upstream that is demoted only for another client.
	state      State
	isResolver bool
	timing
	heardAt, silentSince, errorAt time.Time
}

func (h *health) describe(s *status, client netip.Addr) {
	s.state, s.isResolver, s.timing = h.stateFor(client), h.isResolver, h.timing()
	s.heardAt, s.silentSince, s.errorAt = h.heardAt, h.silentSince, h.errorAt
}

func (h *health) stateFor(client netip.Addr) State {
	if h.state == Demoted && h.demotedFor.IsValid() && h.demotedFor != client {
		return Up
	}
	return h.state
}

// outageBegins is long past for an upstream that is not silent.
func (s *status) outageBegins() time.Time { return s.silentSince.Add(outageAfter) }

func (s *status) isInOutage(now time.Time) bool {
	return !s.silentSince.IsZero() && !now.Before(s.outageBegins())
}

func (s *status) mayOnlyHaveStalled(now time.Time) bool {
	return s.errorAt.IsZero() && !s.isInOutage(now)
}
