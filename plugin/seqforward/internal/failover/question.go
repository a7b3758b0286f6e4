package failover

import (
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"
)

// question is a Question under way.
type question struct {
	Question
	policy    *Policy
	upstreams []*Upstream
	// attempts has an element for each upstream that the question may use.
	attempts []attempt
	started  time.Time
	// hurried is set while all upstreams are in an outage that began before the question.
	hurried bool
	allDown bool
	// wakeAt is the earliest time at which something is due.
	wakeAt time.Time

	wake chan struct{}

	mu       sync.Mutex // guards the fields below
	inbox    []arrival
	finished bool

	// These spare the usual question three allocations.
	room struct {
		attempts [1]attempt
		send     send
		inbox    [1]arrival
	}
}

// Resolve asks the upstreams, of which there must be at least one, and returns within Deadline.
func (p *Policy) Resolve(upstreams []*Upstream, asked Question) Outcome {
	now := time.Now()
	q := &question{Question: asked, policy: p, upstreams: upstreams, started: now, wake: make(chan struct{}, 1)}
	if asked.Pinned {
		upstreams = upstreams[:1]
	}
	q.attempts, q.inbox = slices.Grow(q.room.attempts[:0], len(upstreams))[:len(upstreams)], q.room.inbox[:0]
	for i, upstream := range upstreams {
		a := &q.attempts[i]
		a.question, a.upstream, a.query = q, upstream, asked.Query
	}
	q.hurried = q.allInOutage(now)

	q.advance(now)
	timer := time.NewTimer(q.wakeAt.Sub(now))
	defer timer.Stop()
	for {
		select {
		case <-q.wake:
		case <-timer.C:
		}
		now = time.Now()
		q.readInbox(now)
		if winner, done := q.decide(now); done {
			return q.finish(winner, now)
		}
		q.advance(now)
		timer.Reset(q.wakeAt.Sub(now))
	}
}

func (q *question) signal() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (q *question) deliver(a arrival) {
	q.mu.Lock()
	if !q.finished {
		q.inbox = append(q.inbox, a)
	}
	q.mu.Unlock()
	q.signal()
}

func (q *question) readInbox(now time.Time) {
	q.mu.Lock()
	arrivals := q.inbox
	q.inbox = nil
	q.mu.Unlock()
	for _, a := range arrivals {
		a.send.attempt.take(a, now)
	}
}

func (q *question) wakeBy(t time.Time) {
	if t.Before(q.wakeAt) {
		q.wakeAt = t
	}
}

func (q *question) allInOutage(now time.Time) bool {
	return !slices.ContainsFunc(q.upstreams, func(u *Upstream) bool { return !u.status().inOutage(now) })
}

func (q *question) deadline() time.Time {
	if q.hurried {
		return q.started.Add(outageDeadline)
	}
	return q.started.Add(Deadline)
}

// lead returns the position of the upstream that the question should now be waiting on,
// or -1 if it has nowhere left to go. Those that live but are out of use come after all in use.
func (q *question) lead(now time.Time) int {
	benched := -1
	for i := range q.attempts {
		a := &q.attempts[i]
		status := a.upstream.status()
		switch {
		case a.truncated != nil && a.failure == nil:
			return i
		case status.state == Down || a.spent(status, now) != "":
		case status.state == Up:
			return i
		case benched < 0:
			benched = i
		}
	}
	return benched
}

// advance sends whatever is due, and sets wakeAt.
func (q *question) advance(now time.Time) {
	q.wakeAt = q.deadline()
	lead := q.lead(now)
	down := 0
	for i := range q.attempts {
		a := &q.attempts[i]
		switch {
		case i == lead || lead < 0 && a.failure == nil:
			// With nowhere left to go, any upstream that may yet answer is waited on.
			if !a.asked() {
				q.passOver(i, now)
			}
			if a.pursue(now) == Down {
				down++
			}
		case q.SkipNone && i < lead && !a.asked():
			a.ask(a.upstream.status(), now)
		default:
			a.setAside()
		}
	}
	q.allDown = q.allDown || down == len(q.attempts)
}

// passOver counts the upstreams before a position that is about to be asked.
func (q *question) passOver(position int, now time.Time) {
	for i := range position {
		if a := &q.attempts[i]; !a.passedOver {
			status := a.upstream.status()
			if a.passedOver = true; !a.asked() {
				a.upstream.skipped(q.Query)
			}
			if reason := a.spent(status, now); reason != "" && (reason != ReasonError || status.state != Down) {
				a.upstream.observer.PassedOver(reason)
			} else if status.state != Up { // it can have returned this instant
				a.upstream.observer.PassedOver(Reason(status.state.String()))
			}
		}
	}
}

// decide reports whether the question is over, and the position of the reply to give, or -1.
func (q *question) decide(now time.Time) (winner int, done bool) {
	q.hurried = q.hurried && q.allInOutage(now)
	expired := !now.Before(q.deadline())
	failed := false
	for i := range q.attempts {
		a := &q.attempts[i]
		if a.answer == nil && a.failure == nil && a.truncated != nil && (expired || !now.Before(a.refetchBy)) {
			a.answer = a.truncated
		}
		if a.answer != nil {
			return q.overrule(i), true
		}
		failed = failed || a.failure != nil
	}
	if expired || failed && !q.worthWaiting(now) {
		return q.bestFailure(), true
	}
	return -1, false
}

// overrule returns the position of an earlier, living upstream's SERVFAIL if the answer
// at winner is NXDOMAIN: the name may be one that only the earlier upstream can know.
func (q *question) overrule(winner int) int {
	if q.attempts[winner].answer.Rcode != dns.RcodeNameError {
		return winner
	}
	for i := range winner {
		a := &q.attempts[i]
		if state := a.upstream.State(); a.failure != nil && a.failure.Rcode == dns.RcodeServerFailure && (state == Up || state == HeldDown) {
			return i
		}
	}
	return winner
}

// worthWaiting reports whether something better may come than the failures in hand. An upstream that has
// only just gone silent may have stalled, and is waited for unless a later one has had its say on the name.
func (q *question) worthWaiting(now time.Time) bool {
	judgedLater := false
	for i := len(q.attempts) - 1; i >= 0; i-- {
		a := &q.attempts[i]
		if a.failure != nil {
			judgedLater = judgedLater || isAboutName(a.failure)
			continue
		}
		status := a.upstream.status()
		if status.state != Down && !a.unreachable(status) || !judgedLater && status.errorAt.IsZero() && !status.inOutage(now) {
			return true
		}
	}
	return false
}

// isAboutName tells a failure to resolve a name from a refusal to try.
func isAboutName(failure *dns.Msg) bool {
	return failure.Rcode == dns.RcodeServerFailure || failure.Rcode == dns.RcodeNameError
}

// bestFailure prefers the earliest reply that is about the name to one that only declines the question.
func (q *question) bestFailure() int {
	best := -1
	for i := range q.attempts {
		switch failure := q.attempts[i].failure; {
		case failure == nil:
		case isAboutName(failure):
			return i
		case best < 0:
			best = i
		}
	}
	return best
}

func (q *question) finish(winner int, now time.Time) Outcome {
	q.mu.Lock()
	q.finished, q.inbox = true, nil
	q.mu.Unlock()

	outcome := Outcome{From: winner, AllDown: q.allDown, attempts: q.attempts}
	resolved := false
	if winner >= 0 {
		if outcome.Reply = q.attempts[winner].answer; outcome.Reply == nil {
			outcome.Reply = q.attempts[winner].failure
		}
		resolved = outcome.Reply.Rcode == dns.RcodeSuccess
	}
	for i := range q.attempts {
		a := &q.attempts[i]
		a.setAside()
		if winner < 0 && a.asked() {
			outcome.From = i
		}
		if resolved && i < winner && a.wasAtFault(now) {
			a.upstream.failedName(q.Query, now)
		}
	}
	return outcome
}
