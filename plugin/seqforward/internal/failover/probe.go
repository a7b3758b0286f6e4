package failover

import (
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
	case h.state == Down && questionsOverdue:
		// Questions with nowhere else to go are waiting for its return.
		return h.probedAt.Add(min(h.settings.ProbeInterval, recoverySpacings*spacing))
	case h.state == Down:
		last := later(h.probedAt, h.leftAt)
		return last.Add(h.probeBackOff(last.Sub(h.leftAt)))
	case !h.isSuspect(questionsOverdue), h.survey == surveying && h.unanswered >= surveyProbes:
		return time.Time{}
	case h.unanswered > 0:
		return soonest
	case h.survey == surveying || h.isSilent():
		return later(now, h.shortAt.Add(spacing))
	case questionsOverdue:
		return later(soonest, earlier(h.heardAt.Add(livenessSpacings*spacing), h.probedAt.Add(remeasureAfter)))
	default: // HeldDown
		return later(soonest, earlier(h.heardAt.Add(h.settings.ProbeInterval), h.holdDownEnds()))
	}
}

func (h *health) probeBackOff(outage time.Duration) time.Duration {
	return max(h.settings.ProbeInterval, min(outage/backOffShare, maxBackOff))
}

// probeQuery mixes in other questions, since some servers drop ". NS" as abuse, or must ask far away for it.
// Unanswered probes go in rounds of four.
func (h *health) probeQuery() *exchange.Query {
	turn := h.unanswered % 4
	switch {
	case h.isTurnOfStandardProbe(turn):
		return h.settings.Probe
	case turn == 3 && h.skippedQuery != nil:
		return h.skippedQuery
	case h.recentQuery == nil, turn == 2 && !h.answersProbe:
		return localhostProbe
	default:
		return h.recentQuery
	}
}

// isTurnOfStandardProbe gives it a second turn with an upstream that is known to answer it, in case the first was lost.
func (h *health) isTurnOfStandardProbe(turn int) bool {
	return h.settings.OnlyProbe || turn == 0 || turn == 1 && h.answersProbe
}

// makesABetterProbe prefers a question that was answered quickly, and so will be again.
func (h *health) makesABetterProbe(took time.Duration) bool {
	return h.recentQuery == nil || took < h.timing().resend
}

// probe is a request of our own.
type probe struct {
	upstream *Upstream
	query    *exchange.Query
	sentAt   time.Time
	// replay is the number of a replay to a Demoted upstream, and 0 for a test of life.
	replay int
}

func (p *probe) request() exchange.Request {
	return exchange.Request{Query: p.query, Probe: true, Receiver: p}
}

// startProbe counts a probe, and returns it to be sent. The caller holds the lock.
func (u *Upstream) startProbe(now time.Time) exchange.Request {
	p := &probe{upstream: u, query: u.probeQuery(), sentAt: now}
	if p.query == u.skippedQuery {
		u.skippedQuery = nil
	}
	request := p.request()
	request.Fresh = u.unanswered > 0
	u.probedAt = now
	u.unanswered++
	u.beginSilence(now)
	return request
}

func (p *probe) Receive(result exchange.Result) {
	switch u, now := p.upstream, time.Now(); {
	case result.Fault == exchange.Unreachable:
		u.onHardError(result.Err, now)
	case result.Reply == nil:
		u.onProbeError(p, result, now)
	case p.replay > 0:
		u.onReplayReply(p, result.Reply, now)
	default:
		u.onProbeReply(p, result.Reply, now)
	}
}

func (u *Upstream) onProbeError(p *probe, result exchange.Result, now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	isAwaited := p.replay == 0 && u.unanswered > 0 && !p.sentAt.Before(u.silentSince)
	switch {
	case !isAwaited:
	case result.Fault == exchange.Shortage:
		// A probe that never left was not left unanswered.
		u.unanswered--
		u.shortAt = now
	default:
		u.lastErr = result.Err
	}
}

func (u *Upstream) onProbeReply(p *probe, reply *dns.Msg, now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if p.query == u.settings.Probe {
		u.answersProbe, u.resolvesProbe = true, exchange.Resolves(reply)
		u.isResolver = p.query.Question.Name == "." && reply.Rcode != dns.RcodeRefused
	} else if p.query != localhostProbe {
		u.recentQuery = p.query
	}
	u.rtt = now.Sub(p.sentAt)
	u.onSignOfLife(p.sentAt, now)
}
