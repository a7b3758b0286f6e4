package failover

import (
	"time"

	"github.com/miekg/dns"
)

// nobody stands for the position of an upstream where there is none.
const nobody = -1

// question is a Question under way.
type question struct {
	Question
	policy    *Policy
	upstreams []*Upstream
	inbox     inbox

	// The usual question needs only its first attempt and its first send, so those take no allocation.
	first     attempt
	fallbacks []attempt
	firstSend send

	// passed counts the upstreams, from the first, that the question has gone past.
	passed int
	// failFast is set while all upstreams are in an outage that began before the question.
	failFast           bool
	allDown, cancelled bool
	// wakeAt is the earliest time at which something is due.
	wakeAt time.Time
}

// Resolve asks the upstreams, of which there must be at least one, and returns within Deadline.
func (p *Policy) Resolve(upstreams []*Upstream, asked Question) Outcome {
	now := time.Now()
	q := &question{Question: asked, policy: p, upstreams: upstreams}
	if q.Since.IsZero() {
		q.Since = now
	}
	q.inbox.open()
	q.prepare(&q.first, 0)
	q.failFast = q.allAreInOutage(now)

	q.advance(now)
	timer := time.AfterFunc(q.wakeAt.Sub(now), q.inbox.wake)
	defer timer.Stop()
	for {
		select {
		case <-q.inbox.wakeUps:
		case <-q.Cancel:
			q.cancelled = true
		}
		now = time.Now()
		q.onWake(now)
		if winner, over := q.verdict(now); over {
			return q.finish(winner, now)
		}
		q.advance(now)
		timer.Reset(q.wakeAt.Sub(now))
	}
}

func (q *question) prepare(a *attempt, position int) {
	a.question, a.upstream, a.query = q, q.upstreams[position], q.Query
}

// usable returns how many upstreams the question may use.
func (q *question) usable() int {
	if q.Pinned {
		return 1
	}
	return len(q.upstreams)
}

// reached returns how many attempts exist. The other upstreams have not been looked at.
func (q *question) reached() int { return 1 + len(q.fallbacks) }

// attempt returns the attempt for a usable upstream.
func (q *question) attempt(position int) *attempt {
	if position == 0 {
		return &q.first
	}
	if q.fallbacks == nil {
		q.fallbacks = make([]attempt, q.usable()-1)
		for i := range q.fallbacks {
			q.prepare(&q.fallbacks[i], i+1)
		}
	}
	return &q.fallbacks[position-1]
}

func (q *question) wakeBy(t time.Time) { q.wakeAt = earlier(q.wakeAt, t) }

func (q *question) wakeIfAhead(t, now time.Time) {
	if t.After(now) {
		q.wakeBy(t)
	}
}

// onWake takes in all that has happened while the question slept.
func (q *question) onWake(now time.Time) {
	for _, arrived := range q.inbox.takeAll() {
		arrived.send.attempt.onArrival(arrived, now)
	}
	q.failFast = q.failFast && q.allAreInOutage(now)
	for i := range q.reached() {
		a := q.attempt(i)
		if a.refetchHasTimedOut(now) {
			a.onRefetchFailed()
		}
		if lag := now.Sub(q.wakeAt); lag >= noticeableLag && i >= q.passed {
			// The reply may be waiting for a reader that is as far behind as this goroutine was.
			a.patienceEnds = later(a.patienceEnds, now.Add(lag))
		}
	}
}

// advance sends whatever is due, and sets wakeAt.
func (q *question) advance(now time.Time) {
	q.wakeAt = q.deadline()
	current := q.current(now)
	down := 0
	for i := range q.reached() {
		switch a := q.attempt(i); {
		case i == current, current == nobody && a.mayYetAnswer():
			if a.phase == unasked {
				q.passOver(i, now)
			}
			if a.await(now) == Down {
				down++
			}
		case q.SkipNone && i < current && a.phase == unasked:
			a.ask(a.status(), now)
		default:
			a.unsubscribe()
		}
	}
	q.allDown = q.allDown || down == q.usable()
}

// passOver tells the upstreams before a position, once each, that the question has gone past them.
func (q *question) passOver(position int, now time.Time) {
	for ; q.passed < position; q.passed++ {
		a := q.attempt(q.passed)
		a.upstream.onPassedOver(q.Query, a.phase != unasked)
		if reason := a.reasonForFailover(a.status(), now); reason != "" {
			a.upstream.observer.PassedOver(reason)
		}
	}
}

func (q *question) finish(winner int, now time.Time) Outcome {
	q.inbox.close()
	outcome := Outcome{From: winner, AllDown: q.allDown, Cancelled: q.cancelled, question: q}
	if winner != nobody {
		outcome.Reply = q.attempt(winner).reply
	}
	resolved := outcome.Reply != nil && outcome.Reply.Rcode == dns.RcodeSuccess
	for i := range q.reached() {
		a := q.attempt(i)
		a.unsubscribe()
		if winner == nobody && a.phase != unasked {
			outcome.From = i
		}
		if resolved && i < winner && a.countsTowardsDemotion(now) {
			a.upstream.onFailedName(q.Query, q.Source, now)
		}
	}
	return outcome
}
