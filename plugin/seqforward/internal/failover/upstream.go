package failover

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// Settings are the options that bear on an upstream's health.
type Settings struct {
	// Silence is how long a fast upstream may be without any reply.
	Silence time.Duration
	// MaxFails is how many probes in a row may go unanswered. With 0 the upstream is never Down.
	MaxFails int
	// ProbeInterval is the least time between probes of an upstream that is down, or that fails names.
	ProbeInterval time.Duration
	Probe         *exchange.Query
	// OnlyProbe forbids other probes, which are for upstreams that ignore Probe.
	OnlyProbe bool
}

// Upstream is a Link with what has been learnt about its far end.
type Upstream struct {
	link     exchange.Link
	observer Observer
	// spares are Resolutions that have ended, of questions for which this was the first upstream.
	spares sync.Pool

	monitorWakeUps chan struct{}
	stop           chan struct{}
	stopped        chan struct{}

	mu sync.Mutex // guards the fields below
	health
	waiters waiters
	budget  budget
	// surveyDone tells Survey that it has its result.
	surveyDone context.CancelFunc
	// changes are for the monitor to report, so that a slow log holds no lock.
	changes []change
}

type change struct {
	state State
	cause string
}

// NewUpstream takes over link, and starts with the health of predecessor if that is not nil.
func NewUpstream(link exchange.Link, observer Observer, settings Settings, predecessor *Upstream) *Upstream {
	u := &Upstream{
		link: link, observer: observer,
		monitorWakeUps: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}),
		health: health{settings: settings}, waiters: newWaiters(), budget: budget{tokens: maxTokens, filledAt: time.Now()},
	}
	if predecessor != nil {
		predecessor.mu.Lock()
		u.health = predecessor.inherited(settings)
		predecessor.mu.Unlock()
	}
	go u.monitor()
	return u
}

// Close stops the probes and closes the link. Questions that still wait on it run into their Deadline.
func (u *Upstream) Close() {
	close(u.stop)
	<-u.stopped
	u.link.Close()
}

// State returns the present state.
func (u *Upstream) State() State {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.state()
}

func (u *Upstream) readStatus(s *status) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.describe(s)
}

func (u *Upstream) isInOutage(now time.Time) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.isSilent() && now.Sub(u.silentSince) >= OutageAfter
}

func (u *Upstream) takeResendToken(reserve float64, now time.Time) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.budget.spend(reserve, now)
}

// onAnswer takes note of the reply to a client's question.
func (u *Upstream) onAnswer(sent *send, reply *dns.Msg, now time.Time) {
	query, took := sent.query, now.Sub(sent.at)
	u.observer.Replied(reply.Rcode, took)

	u.mu.Lock()
	defer u.mu.Unlock()
	// A slow answer says nothing about the link, but a fast one bounds its delay.
	u.rtt = min(cmp.Or(u.rtt, took), took)
	u.onSignOfLife(now)
	u.learnOfEDNS(query, reply, now)
	if query.Opcode != dns.OpcodeQuery {
		return
	}
	if exchange.Resolves(reply) && u.makesABetterProbe(took) {
		u.recentQuery = query
	}
	u.learnOfRecursion(query, reply, took, now)
}

// onTrouble has the upstream probed after one request's error, since others may fare no better.
func (u *Upstream) onTrouble(sentAt, now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.mayBeMarkedDown() && !u.heardAt.After(sentAt) {
		u.beginSilence(now)
		u.wakeMonitor()
	}
}

// onSignOfLife takes any reply as proof of life. The caller holds the lock.
func (u *Upstream) onSignOfLife(now time.Time) {
	if u.hasStalled(now) {
		u.budget.grantAfterStall(now.Sub(u.silentSince), len(u.waiters.all), now)
	}
	if u.hasStalled(now) || !u.hasEverReplied() && !u.failingSince.IsZero() {
		// The probes that went unanswered meanwhile say nothing about what it resolves.
		u.failingSince, u.recheckedAt = time.Time{}, time.Time{}
		u.wantProbe(now)
	}
	if u.isSilent() {
		u.wakeMonitor()
	}
	u.heardAt, u.errorAt, u.lastErr = now, time.Time{}, nil
	u.forgetSilence()
	u.endSurvey()
	u.waiters.wakeForReply()
	if u.down {
		u.down, u.returnedAt = false, now
		u.report(u.state(), fmt.Sprintf("it replies, after %s out of use", now.Sub(u.leftAt).Round(time.Millisecond)))
	}
}

// MarkUnreachable is for a hard error that is known without sending anything, such as a name that has no address.
func (u *Upstream) MarkUnreachable(err error) { u.onHardError(err, time.Now()) }

func (u *Upstream) onHardError(err error, now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.survey == surveying {
		u.endSurvey()
		return
	}
	u.errorAt, u.lastErr = now, err
	u.beginSilence(now)
	if u.mayBeMarkedDown() && !u.down {
		u.markDown(err.Error(), now)
	} else if !u.down {
		u.waiters.wakeAll()
	}
}

func (u *Upstream) markDown(cause string, now time.Time) {
	u.down, u.leftAt = true, now
	u.report(Down, cause)
}

// report tells the observer of a new state, and all who wait. The caller holds the lock.
func (u *Upstream) report(state State, cause string) {
	u.changes = append(u.changes, change{state, cause})
	u.waiters.wakeAll()
	u.wakeMonitor()
}

// waiters are the attempts that wait on an upstream. Its lock guards them.
type waiters struct {
	// all are woken by a change of state, and forReply also by the next reply.
	all, forReply map[*attempt]struct{}
	// overdue counts those that have waited past their first resend.
	overdue int
}

func newWaiters() waiters {
	return waiters{all: map[*attempt]struct{}{}, forReply: map[*attempt]struct{}{}}
}

func (w *waiters) wakeAll() {
	for a := range w.all {
		a.question.inbox.wake()
	}
}

func (w *waiters) wakeForReply() {
	if len(w.forReply) == 0 {
		return
	}
	for a := range w.forReply {
		a.question.inbox.wake()
	}
	// A new map, since one that a stall has made large stays slow to walk.
	w.forReply = map[*attempt]struct{}{}
}

// addWaiter also shows the attempt the status, so that no change falls between the two.
func (u *Upstream) addWaiter(a *attempt) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.waiters.all[a] = struct{}{}
	if a.phase == unasked {
		u.budget.earn()
	}
	u.describe(&a.seen)
}

func (u *Upstream) removeWaiter(a *attempt) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.waiters.all, a)
	delete(u.waiters.forReply, a)
	if a.subscription == overdue {
		u.waiters.overdue--
		// A silence that no probe will follow up must not count against a later question.
		if !u.isSuspect(u.waiters.overdue > 0) && !u.down && u.errorAt.IsZero() {
			u.forgetSilence()
		}
	}
}

// wakeOnReplyAfter wakes the attempt's question at the first reply after t, which may have come already.
func (u *Upstream) wakeOnReplyAfter(t time.Time, a *attempt) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.heardAt.After(t) {
		a.question.inbox.wake()
	} else {
		u.waiters.forReply[a] = struct{}{}
	}
}

// onOverdue has the upstream probed for as long as a question, first sent at askedAt, waits.
func (u *Upstream) onOverdue(askedAt time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.waiters.overdue++
	if !u.isSilent() && !u.heardAt.After(askedAt) {
		u.silentSince = askedAt
		u.wakeMonitor()
	} else if u.waiters.overdue == 1 {
		u.wakeMonitor()
	}
}
