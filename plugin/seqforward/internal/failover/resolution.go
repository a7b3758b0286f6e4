package failover

import (
	"sync"
	"time"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// nobody stands for the turn of an upstream where there is none.
const nobody = -1

// Resolution is a Question under way. One goroutine at a time calls Outcome and Wait in turn, and then End.
type Resolution struct {
	// These serve one question after another. A wake-up that is left over does no harm.
	inbox inbox
	timer *time.Timer
	progress
}

type progress struct {
	Question
	policy    *Policy
	upstreams []*Upstream
	began     time.Time

	// The usual question needs only its first attempt, send and turn, so those take no allocation.
	first     attempt
	fallbacks []attempt
	firstSend send
	turns     []Turn
	firstTurn [1]Turn

	// sent counts the sends, and passed the upstreams, from the first, that the question has gone past.
	sent, passed int
	// failFast is set while all upstreams are in an outage that began before the question.
	failFast, allDown bool
	// wakeAt is the earliest time at which something is due. It is zero until advance has found that out.
	wakeAt time.Time
}

// Start sends a question on its way. There must be at least one upstream. The Outcome is Over within Deadline.
func (p *Policy) Start(upstreams []*Upstream, asked Question, now time.Time) *Resolution {
	q, isSpare := upstreams[0].spares.Get().(*Resolution)
	if !isSpare {
		q = &Resolution{inbox: inbox{wakeUps: make(chan struct{}, 1)}}
	}
	q.Question, q.policy, q.upstreams, q.began, q.turns = asked, p, upstreams, now, q.firstTurn[:0]
	q.inbox.open()
	q.prepare(&q.first, 0)
	q.failFast = q.allAreInOutage(now)
	q.advance(now)
	return q
}

// Wait sends what is due, and returns when the Outcome may have changed, or at the latest at until, unless that is zero.
// It reports false if cancel was closed first.
func (q *Resolution) Wait(until time.Time, cancel <-chan struct{}) bool {
	if q.wakeAt.IsZero() {
		q.advance(time.Now())
	}
	if !until.IsZero() {
		q.wakeBy(until)
	}
	if q.timer == nil {
		q.timer = time.AfterFunc(time.Until(q.wakeAt), q.inbox.wake)
	} else {
		q.timer.Reset(time.Until(q.wakeAt))
	}
	select {
	case <-q.inbox.wakeUps:
		q.onWake(time.Now())
		return true
	case <-cancel:
		return false
	}
}

// End stops the sends, and gives q up. Late replies still count for their upstreams' health.
func (q *Resolution) End() {
	if q.timer != nil {
		q.timer.Stop()
	}
	q.inbox.close()
	for i := range q.reached() {
		a := q.attempt(i)
		a.unsubscribe()
		// An unanswered send keeps the question alive for seconds, and a reply can be large.
		a.reply, a.packet, a.last.Reply = nil, nil, nil
	}
	q.turns, q.firstTurn = nil, [1]Turn{}
	// A link says nothing more after a reply, so nobody else has the usual question any longer.
	if spares := &q.upstreams[0].spares; q.sent == 1 && q.first.phase == answered && !q.first.last.RepliedAt.IsZero() {
		q.progress = progress{}
		spares.Put(q)
	}
}

func (q *Resolution) positionOf(turn int) int { return (q.First + turn) % len(q.upstreams) }

func (q *Resolution) prepare(a *attempt, turn int) {
	a.question, a.upstream, a.query = q, q.upstreams[q.positionOf(turn)], q.Query
}

// reached returns how many attempts exist. The other upstreams have not been looked at.
func (q *Resolution) reached() int { return 1 + len(q.fallbacks) }

func (q *Resolution) attempt(turn int) *attempt {
	if turn == 0 {
		return &q.first
	}
	if q.fallbacks == nil {
		q.fallbacks = make([]attempt, len(q.upstreams)-1)
		for i := range q.fallbacks {
			q.prepare(&q.fallbacks[i], i+1)
		}
	}
	return &q.fallbacks[turn-1]
}

func (q *Resolution) wakeBy(t time.Time) { q.wakeAt = earlier(q.wakeAt, t) }

func (q *Resolution) wakeIfAhead(t, now time.Time) {
	if t.After(now) {
		q.wakeBy(t)
	}
}

// onWake takes in all that has happened while the question slept.
func (q *Resolution) onWake(now time.Time) {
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
	q.wakeAt = time.Time{}
}

// advance sends whatever is due, and sets wakeAt.
func (q *Resolution) advance(now time.Time) {
	q.wakeAt = q.deadline()
	current, answered := q.current(now)
	down := 0
	for i := range q.reached() {
		a := q.attempt(i)
		switch {
		case i == current,
			i < answered && a.standing(a.status(), now) == Pending,
			current == nobody && answered == nobody && a.phase != failed:
			if a.phase == unasked {
				q.passOver(i, now)
			}
			if a.await(now); a.seen.down {
				down++
			}
		case q.SkipNone && i < current && a.phase == unasked:
			a.ask(a.status(), now)
		default:
			a.unsubscribe()
		}
	}
	q.allDown = q.allDown || down == len(q.upstreams)
}

// passOver tells the upstreams before a turn, once each, that the question has gone past them.
func (q *Resolution) passOver(turn int, now time.Time) {
	for ; q.passed < turn; q.passed++ {
		a := q.attempt(q.passed)
		a.upstream.onPassedOver(q.Query, a.phase != unasked)
		if reason := a.reasonForFailover(a.status(), now); reason != "" {
			a.upstream.observer.PassedOver(reason)
		}
	}
}

// send is one request of an attempt.
type send struct {
	attempt *attempt
	query   *exchange.Query
	at      time.Time
	// overTCP is set for TCP to an upstream that also has UDP, by which alone its health is judged.
	overTCP bool
}

// arrival is the result of a send.
type arrival struct {
	exchange.Result
	send *send
	at   time.Time
}

// Receive runs on a transport's goroutine, perhaps long after the question has ended.
func (s *send) Receive(result exchange.Result) {
	now, upstream, question := time.Now(), s.attempt.upstream, s.attempt.question
	switch {
	case result.Reply != nil:
		upstream.onAnswer(s, result.Reply, now)
	case s.overTCP:
	case result.Fault == exchange.Unreachable && (upstream.link.Datagrams() || !upstream.mayBeMarkedDown()):
		upstream.onHardError(result.Err, now)
	case result.Fault == exchange.Unreachable, result.Fault == exchange.Unusable:
		// One refused connection may be a busy server's, so it is believed only from a probe.
		upstream.onTrouble(s.at, now)
	}
	question.inbox.put(arrival{result, s, now})
}

// inbox is the only part of a question that other goroutines change.
type inbox struct {
	wakeUps chan struct{}

	mu       sync.Mutex // guards the fields below
	arrivals []arrival
	closed   bool
	// room spares the usual question an allocation.
	room [1]arrival
}

func (in *inbox) open() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed, in.arrivals = false, in.room[:0]
}

// wake has the question look at its upstreams again.
func (in *inbox) wake() {
	select {
	case in.wakeUps <- struct{}{}:
	default:
	}
}

func (in *inbox) put(arrived arrival) {
	in.mu.Lock()
	if !in.closed {
		in.arrivals = append(in.arrivals, arrived)
	}
	in.mu.Unlock()
	in.wake()
}

func (in *inbox) takeAll() []arrival {
	in.mu.Lock()
	defer in.mu.Unlock()
	arrivals := in.arrivals
	in.arrivals = nil
	return arrivals
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed, in.arrivals, in.room = true, nil, [1]arrival{}
}
