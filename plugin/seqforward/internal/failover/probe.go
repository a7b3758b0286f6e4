package failover

import (
	"cmp"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// localhostProbe is a name that resolvers answer by themselves (RFC 6761, section 6.3).
var localhostProbe = exchange.MustQuery("localhost.", dns.TypeA, true)

func (h *health) probeSpacing() time.Duration { return h.timing().silence / probesPerSilence }

// nextProbeAt returns zero if no probe is needed.
func (h *health) nextProbeAt(questionsOverdue bool, now time.Time) time.Time {
	spacing := h.probeSpacing()
	soonest := h.probedAt.Add(spacing)
	switch {
	case h.probeWanted:
		return now
	case h.down && questionsOverdue:
		// Questions with nowhere else to go are waiting for its return.
		return h.probedAt.Add(min(h.settings.ProbeInterval, recoverySpacings*spacing))
	case h.down:
		last := later(h.probedAt, h.leftAt)
		return last.Add(h.probeBackOff(last.Sub(h.leftAt)))
	case h.mayBeReclassified():
		return earlier(soonest, h.failingSince.Add(OutageAfter))
	case !h.isSuspect(questionsOverdue), h.survey == surveying && h.unanswered >= surveyProbes:
		return time.Time{}
	case h.unanswered > 0:
		return soonest
	case h.survey == surveying || h.isSilent():
		return later(now, h.shortAt.Add(spacing))
	default:
		return later(soonest, earlier(h.heardAt.Add(livenessSpacings*spacing), h.probedAt.Add(remeasureAfter)))
	}
}

func (h *health) probeBackOff(outage time.Duration) time.Duration {
	return max(h.settings.ProbeInterval, min(outage/backOffShare, maxBackOff))
}

// probeKind is what a probe asks.
type probeKind uint8

const (
	standard probeKind = iota
	// plain is the standard probe without EDNS.
	plain
	localhost
	// recent is a name that the upstream has resolved, and skipped one that went past it.
	recent
	skipped
)

// plainTurn is where plain comes in a round.
const plainTurn = 2

// nextProbeKind mixes in other questions, since some servers drop ". NS" as abuse, or must ask far away for it.
// A round of four fits in a silence.
func (h *health) nextProbeKind() probeKind {
	round := [...]probeKind{standard, localhost, plain, localhost}
	switch {
	case h.settings.OnlyProbe:
		round = [...]probeKind{standard, standard, plain, standard}
	case h.recentQuery != nil && h.ignoresProbes:
		round = [...]probeKind{standard, recent, localhost, recent}
	case h.recentQuery != nil:
		round[1] = recent
	case h.skippedQuery != nil:
		round[3] = skipped
	}
	return round[h.probeTurn%len(round)]
}

// makesABetterProbe prefers a question that was answered quickly, and so will be again.
func (h *health) makesABetterProbe(took time.Duration) bool {
	return h.recentQuery == nil || took < h.timing().resend
}

// probe is a request of our own.
type probe struct {
	upstream *Upstream
	kind     probeKind
	query    *exchange.Query
	sentAt   time.Time
}

// startProbe counts a probe, and returns it to be sent. The caller holds the lock.
func (u *Upstream) startProbe(now time.Time) exchange.Request {
	p := &probe{upstream: u, kind: u.nextProbeKind(), sentAt: now}
	switch p.kind {
	case standard:
		p.query, u.failingSince = u.settings.Probe, cmp.Or(u.failingSince, now)
	case plain:
		p.query = u.settings.Probe.WithoutEDNS()
	case localhost:
		p.query = localhostProbe
	case recent:
		p.query, u.recheckedAt = u.recentQuery, cmp.Or(u.recheckedAt, now)
	case skipped:
		p.query, u.skippedQuery = u.skippedQuery, nil
	}
	request := exchange.Request{Query: p.query, Probe: true, Fresh: u.unanswered > 0, Receiver: p}
	u.probedAt, u.probeWanted = now, false
	u.unanswered++
	u.probeTurn++
	u.beginSilence(now)
	return request
}

func (p *probe) Receive(result exchange.Result) {
	switch u, now := p.upstream, time.Now(); {
	case result.Fault == exchange.Unreachable:
		u.onHardError(result.Err, now)
	case result.Reply == nil:
		u.onProbeError(p, result, now)
	default:
		u.onProbeReply(p, result.Reply, now)
	}
}

func (u *Upstream) onProbeError(p *probe, result exchange.Result, now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch isAwaited := u.unanswered > 0 && !p.sentAt.Before(u.silentSince); {
	case !isAwaited:
	case result.Fault == exchange.Shortage:
		// A probe that never left was neither left unanswered nor failed.
		u.unanswered--
		u.shortAt, u.failingSince = now, time.Time{}
	default:
		u.lastErr = result.Err
	}
}

func (u *Upstream) onProbeReply(p *probe, reply *dns.Msg, now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.rtt = now.Sub(p.sentAt)
	u.onSignOfLife(now)
	switch {
	case p.kind == standard && rejectsEDNS(p.query, reply):
		u.probeWanted, u.probeTurn = true, plainTurn
	case p.kind == standard, p.kind == plain:
		u.ignoresProbes, u.probeRepliedAt, u.probeWanted = false, now, false
		u.onStandardProbeReply(reply)
	case p.kind == localhost:
		u.ignoresProbes, u.probeRepliedAt = false, now
	case exchange.Resolves(reply):
		u.recentQuery, u.recheckedAt = p.query, time.Time{}
	}
	u.learnOfEDNS(p.query, reply, now)
	if roundBegan := p.sentAt.Add(-plainTurn * u.probeSpacing()); p.kind == plain && !u.takesNoEDNS && u.spokeEDNSAt.Before(roundBegan) {
		// It may only have come back just now, which a probe with EDNS then shows.
		u.takesNoEDNS = true
		u.wantProbe(now)
	}
	u.wakeMonitor()
}

func (h *health) learnOfEDNS(query *exchange.Query, reply *dns.Msg, now time.Time) {
	if query.HasEDNS() && !rejectsEDNS(query, reply) {
		h.spokeEDNSAt, h.takesNoEDNS = now, false
	}
}
