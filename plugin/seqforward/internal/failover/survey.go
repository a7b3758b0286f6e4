package failover

import "time"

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
	limit := time.NewTimer(surveyLimit)
	defer limit.Stop()
	var begun []<-chan struct{}
	defer func() {
		for _, u := range upstreams[:len(begun)] {
			u.mu.Lock()
			u.endSurvey()
			u.mu.Unlock()
		}
	}()

	for _, u := range upstreams {
		done := u.beginSurvey()
		begun = append(begun, done)
		select {
		case <-done:
		case <-time.After(surveyStep):
		case <-limit.C:
			return
		}
		if u.isKnownToWork() {
			break
		}
	}
	for _, done := range begun {
		select {
		case <-done:
		case <-limit.C:
			return
		}
	}
}

func (u *Upstream) beginSurvey() <-chan struct{} {
	u.mu.Lock()
	defer u.mu.Unlock()
	done := make(chan struct{})
	if !u.down && !u.hasEverReplied() {
		u.surveyDone, u.survey = done, surveying
		u.wakeMonitor()
	} else {
		close(done)
	}
	return done
}

// endSurvey needs the lock held.
func (u *Upstream) endSurvey() {
	if u.survey == surveying {
		close(u.surveyDone)
		u.survey = surveyed
		u.forgetSilence()
	}
}

func (u *Upstream) isKnownToWork() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return !u.down && u.isResolver
}
