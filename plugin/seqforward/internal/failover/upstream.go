package failover

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// State says whether an upstream is in use, and if not, why.
type State uint8

// The states.
const (
	Up State = iota
	// Down is silent or unreachable.
	Down
	// HeldDown has replied since it was Down, and has yet to show that this lasts.
	HeldDown
	// Demoted replies, but fails names that a later upstream resolves.
	Demoted
)

// States lists every State.
var States = []State{Up, Down, HeldDown, Demoted}

func (s State) String() string { return [...]string{"up", "down", "held_down", "demoted"}[s] }

// Settings are the options that bear on an upstream's health.
type Settings struct {
	// Silence is how long a fast upstream may be without any reply.
	Silence time.Duration
	// MaxFails is how many probes in a row may go unanswered. With 0 the upstream is never Down.
	MaxFails int
	// ProbeInterval is the least time between probes of an upstream that is out of use.
	ProbeInterval time.Duration
	Probe         *exchange.Query
	// OnlyProbe forbids other probes, which are for upstreams that ignore Probe.
	OnlyProbe bool
}

// Upstream is a Link with what has been learnt about its far end.
type Upstream struct {
	link     exchange.Link
	observer Observer
	settings Settings

	kick    chan struct{} // has the monitor look again
	stop    chan struct{}
	stopped chan struct{}

	mu sync.Mutex // guards the fields below
	health
	// waiting holds the attempts that are woken by a change of state,
	// and says whether each also waits for the next reply.
	waiting map[*attempt]bool
	// listening counts the true values in waiting, and overdue those that have waited past their first resend.
	listening, overdue int
	budget             budget
	// survey is closed and set to nil when Survey has its result.
	survey chan struct{}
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
		link: link, observer: observer, settings: settings,
		kick: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}),
		waiting: map[*attempt]bool{}, budget: newBudget(time.Now()),
	}
	if predecessor != nil {
		predecessor.mu.Lock()
		u.health = predecessor.health
		u.failedDomains, u.failedQueries = maps.Clone(u.failedDomains), slices.Clone(u.failedQueries)
		predecessor.mu.Unlock()
		if settings.MaxFails == 0 && u.state != Demoted {
			u.state = Up
		}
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
func (u *Upstream) State() State { return u.status().state }

// status is what a question needs to know of an upstream.
type status struct {
	state State
	timing
	silentSince, errorAt time.Time
}

func (s status) inOutage(now time.Time) bool {
	return !s.silentSince.IsZero() && now.Sub(s.silentSince) >= outageAfter
}

func (u *Upstream) status() status {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.statusLocked()
}

func (u *Upstream) statusLocked() status {
	return status{state: u.state, timing: u.timing(), silentSince: u.silentSince, errorAt: u.errorAt}
}

func (u *Upstream) enter(a *attempt) status {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.waiting[a] = false
	if !a.asked() {
		u.budget.earn()
	}
	return u.statusLocked()
}

func (u *Upstream) leave(a *attempt, overdue bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.waiting[a] {
		u.listening--
	}
	delete(u.waiting, a)
	if overdue {
		u.overdue--
		u.dropDoubt()
	}
}

// markOverdue has the upstream probed for as long as a question, first sent at askedAt, waits.
func (u *Upstream) markOverdue(askedAt time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.overdue++
	if u.silentSince.IsZero() && !u.heardAt.After(askedAt) {
		u.silentSince = askedAt
		u.kickMonitor()
	} else if u.overdue == 1 {
		u.kickMonitor()
	}
}

// heardSince reports whether any reply has come after t. If not, the next one wakes a.
func (u *Upstream) heardSince(t time.Time, a *attempt) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.heardAt.After(t) {
		return true
	}
	if !u.waiting[a] {
		u.waiting[a] = true
		u.listening++
	}
	return false
}

// skipped offers a question that went past the upstream as a probe, for one that has never replied:
// it may be a server that drops all names but its own.
func (u *Upstream) skipped(query *exchange.Query) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.heardAt.IsZero() && query.Opcode == dns.OpcodeQuery {
		u.skippedQuery = query
	}
}

func (u *Upstream) mayResend(age int, last bool, now time.Time) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.budget.spend(age, last, now)
}

// answered takes note of the reply to a client's question.
func (u *Upstream) answered(query *exchange.Query, reply *dns.Msg, sentAt, now time.Time) {
	took := now.Sub(sentAt)
	u.observer.Replied(reply.Rcode, took)

	u.mu.Lock()
	defer u.mu.Unlock()
	// A slow answer says nothing about the link, but a fast one bounds its delay.
	u.rtt = min(cmp.Or(u.rtt, took), took)
	if exchange.Resolves(reply) && query.Opcode == dns.OpcodeQuery {
		u.resolvedName()
		if took < u.timing().resend || u.recentQuery == nil {
			u.recentQuery = query
		}
	}
	u.heard(sentAt, now)
}

func (u *Upstream) kickMonitor() {
	select {
	case u.kick <- struct{}{}:
	default:
	}
}

func (u *Upstream) wakeAll() {
	for a := range u.waiting {
		a.question.signal()
	}
}

func (u *Upstream) wakeListeners() {
	if u.listening == 0 {
		return
	}
	for a, listens := range u.waiting {
		if listens {
			u.waiting[a] = false
			a.question.signal()
		}
	}
	u.listening = 0
}
