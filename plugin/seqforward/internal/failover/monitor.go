package failover

import (
	"context"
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
	u.reclassify(now)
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

// surveyState says whether an upstream was probed before its first question.
type surveyState uint8

const (
	unsurveyed surveyState = iota
	surveying
	surveyed
)

// Survey measures the links of new upstreams before they get questions, so that a slow one is not
// taken for dead. It probes them in order until one resolves the probe. It marks none down: that is for real
// questions to find, since an upstream may ignore probes, or be a server block that does not listen yet.
func Survey(upstreams []*Upstream) {
	limit, cancel := context.WithTimeout(context.Background(), surveyLimit)
	defer cancel()
	var begun []context.Context
	for _, u := range upstreams {
		own := u.beginSurvey(limit)
		begun = append(begun, own)
		select {
		case <-own.Done():
		case <-time.After(surveyStep):
		}
		var s status
		if u.readStatus(&s); limit.Err() != nil || s.isResolver && !s.down {
			break
		}
	}
	for i, own := range begun {
		<-own.Done()
		upstreams[i].mu.Lock()
		upstreams[i].endSurvey()
		upstreams[i].mu.Unlock()
	}
}

// beginSurvey returns a context that ends with limit, or when the upstream has replied or proved unreachable.
func (u *Upstream) beginSurvey(limit context.Context) (own context.Context) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if own, u.surveyDone = context.WithCancel(limit); u.down || u.hasEverReplied() {
		u.surveyDone()
	} else {
		u.survey = surveying
		u.wakeMonitor()
	}
	return own
}

// endSurvey needs the lock held.
func (u *Upstream) endSurvey() {
	if u.survey == surveying {
		u.surveyDone()
		u.survey = surveyed
		u.forgetSilence()
	}
}
