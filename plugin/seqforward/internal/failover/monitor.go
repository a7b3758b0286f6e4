package failover

import (
	"fmt"
	"runtime"
	"time"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// monitor sends the probes. While all is well it sleeps and sends nothing.
func (u *Upstream) monitor() {
	defer close(u.stopped)
	timer := time.NewTimer(0)
	defer timer.Stop()
	var due time.Time
	for {
		select {
		case <-u.stop:
			return
		case <-u.monitorWakeUps:
		case <-timer.C:
		}

		lag := measureLag(due)
		u.mu.Lock()
		now := time.Now()
		probe, isDue := u.onTick(now, lag)
		due = u.nextProbeAt(u.waiters.overdue > 0, now)
		changes := u.changes
		u.changes = nil
		u.mu.Unlock()

		if isDue {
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

// measureLag returns how far this process is behind: how late it is for what was due, if anything, or how
// long the goroutines take that are ready to run. Timers jump that queue, and the readers of replies do not.
func measureLag(due time.Time) time.Duration {
	since := time.Now()
	if !due.IsZero() {
		since = earlier(since, due)
	}
	runtime.Gosched()
	return time.Since(since)
}

func (u *Upstream) wakeMonitor() {
	select {
	case u.monitorWakeUps <- struct{}{}:
	default:
	}
}

// onTick returns the probe to send now, if any.
func (u *Upstream) onTick(now time.Time, lag time.Duration) (probe exchange.Request, isDue bool) {
	if due := u.nextProbeAt(u.waiters.overdue > 0, now); due.IsZero() || now.Before(due) {
		return probe, false
	}
	if u.unanswered > 0 {
		u.observer.ProbeUnanswered()
	}
	u.lags = [2]time.Duration{lag, u.lags[0]}
	if u.shouldBeMarkedDown(now) {
		u.markDown(u.describeSilence(now), now)
	}
	u.judge(now)
	return u.startProbe(now), true
}

func (h *health) describeSilence(now time.Time) string {
	text := fmt.Sprintf("no reply for %s, nor to %d probes", now.Sub(h.silentSince).Round(time.Millisecond), h.unanswered)
	if h.lastErr != nil {
		text += ": " + h.lastErr.Error()
	}
	return text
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
