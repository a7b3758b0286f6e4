package failover

import (
	"fmt"
	"time"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// monitor sends the probes. While all is well it sleeps and sends nothing.
func (u *Upstream) monitor() {
	defer close(u.stopped)
	timer := time.NewTimer(0)
	defer timer.Stop()
	var (
		due       time.Time
		wasPaused bool
	)
	for {
		select {
		case <-u.stop:
			return
		case <-u.monitorWakeUps:
		case <-timer.C:
		}

		u.mu.Lock()
		now := time.Now()
		// A timer that is very late means that this process was paused, and replies may be waiting
		// to be read. That excuses one round, but not two in a row, or an overloaded server would never fail over.
		wasPaused = !wasPaused && !due.IsZero() && now.Sub(due) > u.probeSpacing()
		probes := u.onTick(now, wasPaused)
		due = u.nextTick(now)
		changes := u.changes
		u.changes = nil
		u.mu.Unlock()

		for _, probe := range probes {
			u.link.Send(probe)
		}
		for _, c := range changes {
			u.observer.Changed(c.state, c.cause)
		}
		timer.Stop()
		if !due.IsZero() {
			timer.Reset(due.Sub(now))
		}
	}
}

func (u *Upstream) wakeMonitor() {
	select {
	case u.monitorWakeUps <- struct{}{}:
	default:
	}
}

// onTick returns the probes to send now.
func (u *Upstream) onTick(now time.Time, wasPaused bool) (probes []exchange.Request) {
	if due := u.nextProbeAt(u.waiters.overdue > 0, now); !due.IsZero() && !now.Before(due) {
		if u.unanswered > 0 {
			u.observer.ProbeUnanswered()
		}
		if !wasPaused && u.shouldBeMarkedDown(now) {
			silence := now.Sub(u.silentSince).Round(time.Millisecond)
			u.moveTo(Down, fmt.Sprintf("no reply for %s, nor to %d probes", silence, u.unanswered), now)
		}
		probes = append(probes, u.startProbe(now))
	}

	switch {
	case u.state != Demoted || now.Before(u.evidence.replayAt):
	case u.isDueForRetrial(now):
		u.moveTo(Up, "it gets another chance", now)
	default:
		probes = append(probes, u.startReplay(now))
	}
	return probes
}

// nextTick returns zero if nothing is due.
func (u *Upstream) nextTick(now time.Time) time.Time {
	next := u.nextProbeAt(u.waiters.overdue > 0, now)
	if u.state == Demoted && (next.IsZero() || u.evidence.replayAt.Before(next)) {
		return u.evidence.replayAt
	}
	return next
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
