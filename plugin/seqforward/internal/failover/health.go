package failover

import (
	"fmt"
	"time"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

const (
	minResend = 50 * time.Millisecond
	// maxSilence bounds the allowance for a slow link, so that the next upstream still has time.
	maxSilence = 2500 * time.Millisecond

	// firstHold only asks for a second sign of life. A relapse costs flapHold, and each further one twice as much.
	firstHold = 100 * time.Millisecond
	flapHold  = 1500 * time.Millisecond
	maxHold   = time.Minute
	// stableAfter is how long an upstream must have been back for its next failure to be no relapse.
	stableAfter = 30 * time.Second
)

// health is what has been learnt about an upstream. It passes from one Upstream to its successor.
type health struct {
	state State
	// leftAt and returnedAt are when it last went out of use, and came back.
	leftAt, returnedAt time.Time
	relapses           int
	// heldSince is when the present HeldDown or Demoted state began.
	heldSince time.Time

	// rtt is the link's delay, which is not that of a recursion. It is 0 until there has been a reply.
	rtt      time.Duration
	surveyed bool
	heardAt  time.Time
	// silentSince is since when a reply has been awaited and none has come, or zero.
	silentSince time.Time
	// errorAt is the time of the last hard error since heardAt, or zero.
	errorAt time.Time

	probedAt time.Time
	// unanswered counts the probes since heardAt.
	unanswered   int
	answersProbe bool
	// resolvesRoot is whether ". NS" was last answered, and not refused.
	resolvesRoot bool
	// recentQuery was answered, so it can serve as a probe. Until there is one, skippedQuery does, once.
	recentQuery, skippedQuery *exchange.Query

	evidence
}

type timing struct {
	resend, silence time.Duration
}

// timing allows eight round trips of silence: enough for a TLS handshake and three probes.
func (u *Upstream) timing() timing {
	silence := max(u.settings.Silence, min(8*u.rtt, maxSilence))
	if u.rtt == 0 && !u.surveyed {
		// A fallback is first used at the worst moment to be taken for dead, and its link may be slow.
		silence = max(silence, surveyLimit)
	}
	return timing{resend: max(minResend, min(2*u.rtt, maxSilence/2)), silence: silence}
}

func (h *health) hold() time.Duration {
	if h.relapses == 0 {
		return firstHold
	}
	return min(flapHold<<min(h.relapses-1, 10), maxHold)
}

// heard takes any reply as proof of life. The caller holds the lock, as for all in this file but unreachable.
func (u *Upstream) heard(sentAt, now time.Time) {
	if !u.silentSince.IsZero() {
		if stall := now.Sub(u.silentSince); stall >= u.timing().silence || !u.errorAt.IsZero() {
			u.budget.grantAfterStall(stall, len(u.waiting), now)
		}
		u.kickMonitor()
	}
	u.heardAt, u.silentSince, u.errorAt, u.unanswered = now, time.Time{}, time.Time{}, 0
	u.endSurvey()
	u.wakeListeners()

	switch {
	case u.state == Down:
		u.heldSince = now
		u.setState(HeldDown, "", now)
	case u.state == HeldDown && !sentAt.Before(u.heldSince.Add(u.hold())):
		u.setState(Up, fmt.Sprintf("it replies, after %s out of use", now.Sub(u.leftAt).Round(time.Millisecond)), now)
	}
}

func (u *Upstream) unreachable(err error, now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()

	if u.survey != nil {
		u.endSurvey()
		return
	}
	u.errorAt = now
	if u.silentSince.IsZero() {
		u.silentSince = now
	}
	if u.settings.MaxFails == 0 {
		u.wakeAll()
	} else if u.state != Down {
		u.setState(Down, err.Error(), now)
	}
}

// dropDoubt forgets a silence that will get no verdict, so that it does not count against a later question.
func (u *Upstream) dropDoubt() {
	if !u.inDoubt() && u.state != Down && u.errorAt.IsZero() {
		u.silentSince, u.unanswered = time.Time{}, 0
	}
}

// inDoubt reports whether to probe. A silence is followed to its verdict even if its questions have left.
func (u *Upstream) inDoubt() bool {
	return u.overdue > 0 || u.survey != nil || u.state == HeldDown || u.settings.MaxFails > 0 && !u.silentSince.IsZero()
}

// setState reports only what an operator would act on: leaving use, going from bad to dead, and returning.
func (u *Upstream) setState(state State, cause string, now time.Time) {
	previous := u.state
	u.state = state
	switch {
	case state == Up:
		u.returnedAt, u.evidence = now, evidence{}
	case previous == Up:
		if !u.returnedAt.IsZero() && now.Sub(u.returnedAt) < stableAfter+u.hold() {
			u.relapses++
		} else {
			u.relapses = 0
		}
		u.leftAt = now
	}
	if state == Up || previous == Up || previous == Demoted {
		u.changes = append(u.changes, change{state, cause})
	}
	u.wakeAll()
	u.kickMonitor()
}
