package failover

import "time"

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
		if u.silenceWillGetNoVerdict(u.waiters.overdue > 0) {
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
