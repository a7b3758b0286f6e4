package failover

import (
	"fmt"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

const (
	// probesPerSilence spaces the probes of a silent upstream: 50 ms apart by default.
	probesPerSilence = 5
	// remeasureAfter makes sure that a busy link which has become slower is probed too.
	remeasureAfter = time.Second
	// Probes of a Down upstream stay within shortOutageInterval for the first minute, and then slow to longOutageInterval.
	shortOutageInterval = 2 * time.Second
	longOutageInterval  = 10 * time.Second
)

// localhostProbe is a name that resolvers answer by themselves (RFC 6761, section 6.3).
var localhostProbe = exchange.MustQuery("localhost.", dns.TypeA, true)

// monitor sends the probes. While all is well it sleeps and sends nothing.
func (u *Upstream) monitor() {
	defer close(u.stopped)
	timer := time.NewTimer(0)
	defer timer.Stop()
	var (
		due     time.Time
		excused bool
	)
	for {
		select {
		case <-u.stop:
			return
		case <-u.kick:
		case <-timer.C:
		}

		u.mu.Lock()
		now := time.Now()
		// A timer that is very late means that this process was paused, and replies may be waiting
		// to be read. That excuses one round, but not two in a row, or an overloaded server would never fail over.
		excused = !excused && !due.IsZero() && now.Sub(due) > u.probeSpacing()
		var probes []exchange.Request
		probes, due = u.tick(now, excused)
		changes := u.changes
		u.changes = nil
		u.mu.Unlock()

		for _, probe := range probes {
			u.link.Send(probe)
		}
		for _, c := range changes {
			u.observer.Changed(c.state, c.cause)
		}
		if timer.Stop(); !due.IsZero() {
			timer.Reset(due.Sub(now))
		}
	}
}

func (u *Upstream) probeSpacing() time.Duration { return u.timing().silence / probesPerSilence }

// tick returns the probes to send now, and when to tick next, or zero.
func (u *Upstream) tick(now time.Time, excused bool) (probes []exchange.Request, next time.Time) {
	if due := u.probeDue(now); !due.IsZero() && !now.Before(due) {
		if u.unanswered > 0 {
			u.observer.ProbeUnanswered()
		}
		if !excused {
			u.judge(now)
		}
		probes = append(probes, u.nextProbe(now))
	}
	next = u.probeDue(now)

	if u.state == Demoted {
		if replay, due := u.replayIfDue(now); due {
			probes = append(probes, replay)
		}
		if next.IsZero() || u.replayAt.Before(next) {
			next = u.replayAt
		}
	}
	return probes, next
}

// judge runs when the last probe has had its time.
func (u *Upstream) judge(now time.Time) {
	if u.state == Down || u.survey != nil || u.settings.MaxFails == 0 || u.unanswered <= u.settings.MaxFails {
		return
	}
	if silent := now.Sub(u.silentSince); silent >= u.timing().silence {
		u.setState(Down, fmt.Sprintf("no reply for %s, nor to %d probes", silent.Round(time.Millisecond), u.unanswered), now)
	}
}

func (u *Upstream) probeDue(now time.Time) time.Time {
	spacing := u.probeSpacing()
	switch {
	case u.state == Down && u.overdue > 0:
		// Questions with nowhere else to go are waiting for its return.
		return u.probedAt.Add(min(u.settings.ProbeInterval, 4*spacing))
	case u.state == Down:
		last := later(u.probedAt, u.leftAt)
		outage := last.Sub(u.leftAt)
		return last.Add(max(u.settings.ProbeInterval, min(outage/8, shortOutageInterval), min(outage/30, longOutageInterval)))
	case !u.inDoubt():
		return time.Time{}
	case u.survey != nil && u.unanswered >= surveyProbes:
		return time.Time{}
	case u.unanswered > 0:
		return u.probedAt.Add(spacing)
	case u.survey != nil || !u.silentSince.IsZero():
		return now
	case u.overdue > 0:
		return later(earlier(u.heardAt.Add(2*spacing), u.probedAt.Add(remeasureAfter)), u.probedAt.Add(spacing))
	default: // HeldDown
		return later(earlier(u.heardAt.Add(u.settings.ProbeInterval), u.heldSince.Add(u.hold())), u.probedAt.Add(spacing))
	}
}

func (u *Upstream) nextProbe(now time.Time) exchange.Request {
	query := u.probeQuery()
	request := u.newProbe(query, func(reply *dns.Msg, at time.Time) { u.probeAnswered(query, reply, now, at) })
	request.Fresh = u.unanswered > 0
	u.probedAt = now
	u.unanswered++
	if u.silentSince.IsZero() {
		u.silentSince = now
	}
	return request
}

// probeQuery mixes in other questions, since some servers drop ". NS" as abuse, or must ask far away for it.
// One that is known to answer it gets it twice first, and three times in four while it is down.
func (u *Upstream) probeQuery() *exchange.Query {
	turn := u.unanswered % 4
	switch {
	case u.settings.OnlyProbe, turn == 0, u.answersProbe && (turn == 1 || turn == 2 && u.state == Down):
		return u.settings.Probe
	case turn == 3 && u.skippedQuery != nil:
		query := u.skippedQuery
		u.skippedQuery = nil
		return query
	case u.recentQuery == nil, turn == 2 && !u.answersProbe:
		return localhostProbe
	default:
		return u.recentQuery
	}
}

// newProbe returns a request of our own. A reply calls answered, with the lock held.
func (u *Upstream) newProbe(query *exchange.Query, answered func(reply *dns.Msg, at time.Time)) exchange.Request {
	return exchange.Request{Query: query, Probe: true, Receiver: &probe{u, answered}}
}

type probe struct {
	upstream *Upstream
	answered func(reply *dns.Msg, at time.Time)
}

func (p *probe) Receive(result exchange.Result) {
	switch u, now := p.upstream, time.Now(); {
	case result.Unreachable:
		u.unreachable(result.Err, now)
	case result.Reply != nil:
		u.mu.Lock()
		defer u.mu.Unlock()
		p.answered(result.Reply, now)
	}
}

func (u *Upstream) probeAnswered(query *exchange.Query, reply *dns.Msg, sentAt, now time.Time) {
	standard := query == u.settings.Probe
	if standard || u.state == Down {
		u.answersProbe = standard
	}
	if standard {
		u.resolvesRoot = query.Question.Name == "." && reply.Rcode != dns.RcodeRefused
	} else if query != localhostProbe {
		u.recentQuery = query
	}
	// The estimate falls at once and rises by halves, so that one slow probe does not blunt failover.
	if took := now.Sub(sentAt); u.rtt == 0 || took < u.rtt {
		u.rtt = took
	} else {
		u.rtt = (u.rtt + took) / 2
	}
	u.heard(sentAt, now)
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
