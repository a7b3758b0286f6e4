package failover

import (
	"fmt"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

const (
	// demoteAt is by how many the domains that an upstream failed must outnumber the questions that it resolved meanwhile.
	demoteAt = 8
	// Evidence starts over when it is this old, or this large without a verdict.
	evidenceLasts    = time.Minute
	maxFailedDomains = 256

	// promoteAt is how many of the failed questions, replayed, must succeed in a row.
	promoteAt = 3
	// retrialAfter ends a demotion in any case, since those very names may be broken for good.
	retrialAfter = 30 * time.Second
)

// evidence is the case for demoting an upstream, and then for promoting it again.
type evidence struct {
	failedDomains map[string]struct{}
	// failedQueries are the latest, one from each domain.
	failedQueries []*exchange.Query
	failedAt      time.Time
	resolved      int

	replayAt time.Time
	// replays counts those sent, and replayed is the number of the last of a run of replayRun successes.
	replays, replayed, replayRun int
}

// domainOf returns a name's last two labels, so that the names of one broken domain count once.
func domainOf(name string) string {
	at, _ := dns.PrevLabel(name, 2)
	return strings.ToLower(name[at:])
}

func (u *Upstream) isResolver() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.resolvesRoot
}

// failedName records that the upstream failed a question which a later one resolved.
func (u *Upstream) failedName(query *exchange.Query, now time.Time) {
	domain := domainOf(query.Question.Name)
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.state != Up || query.Opcode != dns.OpcodeQuery {
		return
	}
	if now.Sub(u.failedAt) > evidenceLasts || len(u.failedDomains) >= maxFailedDomains {
		u.evidence = evidence{failedDomains: map[string]struct{}{}}
	}
	if _, known := u.failedDomains[domain]; known {
		return
	}
	u.failedDomains[domain], u.failedAt = struct{}{}, now
	u.failedQueries = append(u.failedQueries[max(0, len(u.failedQueries)-demoteAt+1):], query)

	if len(u.failedDomains)-u.resolved >= demoteAt {
		u.heldSince, u.replayAt = now, now.Add(u.settings.ProbeInterval)
		u.setState(Demoted, fmt.Sprintf("it failed names in %d domains that a later upstream resolved", len(u.failedDomains)), now)
	}
}

// resolvedName weighs a success against the failures. The caller holds the lock.
func (u *Upstream) resolvedName() {
	if u.state != Up || len(u.failedDomains) == 0 {
		return
	}
	if u.resolved++; u.resolved >= len(u.failedDomains) {
		u.evidence = evidence{}
	}
}

// replayIfDue asks a Demoted upstream again for a name that it failed: it answers probes anyway.
// The caller holds the lock.
func (u *Upstream) replayIfDue(now time.Time) (request exchange.Request, due bool) {
	if now.Before(u.replayAt) {
		return request, false
	}
	u.replayAt = now.Add(u.settings.ProbeInterval)
	if now.Sub(u.heldSince) >= retrialAfter+4*u.hold() {
		u.setState(Up, "it gets another chance", now)
		return request, false
	}
	u.replays++
	number := u.replays
	query := u.failedQueries[number%len(u.failedQueries)]
	return u.newProbe(query, func(reply *dns.Msg, at time.Time) { u.replayAnswered(number, reply, now, at) }), true
}

func (u *Upstream) replayAnswered(number int, reply *dns.Msg, sentAt, now time.Time) {
	u.heard(sentAt, now)
	if u.state != Demoted || !exchange.Resolves(reply) {
		return
	}
	if number != u.replayed+1 {
		u.replayRun = 0
	}
	u.replayed = number
	if u.replayRun++; u.replayRun >= promoteAt && now.Sub(u.heldSince) >= u.hold() {
		u.setState(Up, "it resolves the names that it failed", now)
	}
}
