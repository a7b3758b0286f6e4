package failover

import (
	"maps"
	"time"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// State says how an upstream is.
type State uint8

// The states.
const (
	Up State = iota
	// Down is silent or unreachable, and questions go past it. Any reply ends that.
	Down
	// Failing replies, but has stopped resolving the probe. It is still asked, and the names that it fails go on.
	Failing
)

// States lists every State.
var States = []State{Up, Down, Failing}

func (s State) String() string { return [...]string{"up", "down", "failing"}[s] }

// health is what has been learnt about an upstream. It passes from one Upstream to its successor.
type health struct {
	// settings never change, and may be read without the lock.
	settings Settings

	down bool
	// leftAt and returnedAt are when it last went down, and came back.
	leftAt, returnedAt time.Time
	recursion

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
	// unanswered counts the probes since heardAt, and probeTurn those since the standard one was answered.
	unanswered, probeTurn int
	// recentQuery was answered, so it can serve as a probe. Until there is one, skippedQuery does, once.
	recentQuery, skippedQuery *exchange.Query
	// spokeEDNSAt is when it last took a query with EDNS.
	spokeEDNSAt time.Time
	takesNoEDNS bool
}

func (h *health) state() State {
	switch {
	case h.down:
		return Down
	case h.isFailing():
		return Failing
	default:
		return Up
	}
}

// inherited returns a copy for a successor with other settings.
func (h *health) inherited(settings Settings) health {
	next := *h
	next.settings, next.parents = settings, maps.Clone(h.parents)
	if next.survey == surveying {
		next.survey = surveyed
	}
	if settings.Probe.Key() != h.settings.Probe.Key() {
		next.recursion = recursion{}
	}
	next.down = next.down && next.mayBeMarkedDown()
	return next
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
	isEligible := h.mayBeMarkedDown() && !h.down && h.survey != surveying
	return isEligible && h.hasBeenSilentTooLong(now) && !h.ourLagExplainsSilence(now)
}

// hasStalled reports whether a silence is long or hard enough to have lost every question in it.
func (h *health) hasStalled(now time.Time) bool {
	return h.isSilent() && now.Sub(h.silentSince) >= h.timing().silence || !h.errorAt.IsZero()
}

// isSuspect reports whether to probe. The probes of a silent upstream go on after its questions have left.
func (h *health) isSuspect(questionsOverdue bool) bool {
	return questionsOverdue || h.survey == surveying || h.mayBeMarkedDown() && h.isSilent()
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
	down, isResolver, isFailing, ignoresProbes, takesNoEDNS bool
	timing
	heardAt, silentSince, errorAt, returnedAt time.Time
	lastErr                                   error
	// probeReplyDue is how long a failure waits for the probe that may show the upstream to be a working resolver, or zero.
	probeReplyDue time.Time
}

func (h *health) describe(s *status) {
	s.down, s.isResolver, s.isFailing, s.ignoresProbes, s.timing = h.down, h.isResolver, h.isFailing(), h.ignoresProbes, h.timing()
	s.heardAt, s.silentSince, s.errorAt, s.returnedAt = h.heardAt, h.silentSince, h.errorAt, h.returnedAt
	s.takesNoEDNS, s.lastErr, s.probeReplyDue = h.takesNoEDNS, h.lastErr, time.Time{}
	if !h.isResolver && !h.probeRepliedAt.After(h.doubtedAt) {
		s.probeReplyDue = h.doubtedAt.Add(s.resend)
	}
}

// outageBegins is long past for an upstream that is not silent.
func (s *status) outageBegins() time.Time { return s.silentSince.Add(OutageAfter) }

func (s *status) isInOutage(now time.Time) bool {
	return !s.silentSince.IsZero() && !now.Before(s.outageBegins())
}
