package failover

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// evidence is the case for demoting an upstream, and then for promoting it again.
type evidence struct {
	// domains are those in which it has failed, each with the client that asked.
	domains map[string]netip.Addr
	// queries are the latest failures, one from each domain.
	queries []*exchange.Query
	// resolved counts its successes meanwhile.
	resolved int

	replayAt time.Time
	// replays counts those sent. lastSuccess is the number of the last of a run of successes.
	replays, lastSuccess, run int
}

// domainOf returns a name's last two labels, so that the names of one broken domain count once.
func domainOf(name string) string {
	at, _ := dns.PrevLabel(name, 2)
	return strings.ToLower(name[at:])
}

func (e *evidence) isOutweighed() bool { return e.resolved >= len(e.domains) }

func (h *health) deservesDemotion() bool {
	return len(h.evidence.domains)-h.evidence.resolved >= demoteAt
}

func (h *health) deservesPromotion() bool { return h.evidence.run >= promoteAt }

func (h *health) isDueForRetrial(now time.Time) bool {
	return now.Sub(h.enteredAt) >= retrialAfter+retrialHolds*h.holdDown()
}

// mainClient returns the client that asked for most of the failed domains, or the invalid address.
// One client may ask for thousands of broken names, and that must not send the names of the others elsewhere.
func (e *evidence) mainClient() netip.Addr {
	counts := map[netip.Addr]int{}
	for _, client := range e.domains {
		counts[client]++
		if 2*counts[client] > len(e.domains) {
			return client
		}
	}
	return netip.Addr{}
}

func (e *evidence) startOver() { e.domains, e.resolved = nil, 0 }

// onFailedName records that the upstream failed a question which a later one resolved.
func (u *Upstream) onFailedName(query *exchange.Query, client netip.Addr, now time.Time) {
	domain := domainOf(query.Question.Name)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.unlearnOwnName(query)
	e := &u.evidence
	if _, known := e.domains[domain]; known || u.stateFor(client) != Up || query.Opcode != dns.OpcodeQuery {
		return
	}
	if e.domains == nil || len(e.domains) >= maxFailedDomains {
		e.domains, e.resolved = map[string]netip.Addr{}, 0
	}
	e.domains[domain] = client
	e.queries = append(e.queries[max(0, len(e.queries)-demoteAt+1):], query)
	if u.deservesDemotion() {
		u.demote(now)
	}
}

// demote takes the upstream out of use for the main client, or for all if it has now failed others too.
func (u *Upstream) demote(now time.Time) {
	e := &u.evidence
	cause := fmt.Sprintf("it failed names in %d domains that a later upstream resolved", len(e.domains))
	u.demotedFor = netip.Addr{}
	if client := e.mainClient(); u.state == Up && client.IsValid() {
		u.demotedFor = client
		cause += fmt.Sprintf("; %s asked for most of them, so other clients still use it", client)
	}
	e.startOver()
	e.replayAt = now.Add(u.settings.ProbeInterval)
	u.moveTo(Demoted, cause, now)
}

// onResolvedName weighs a success against the failures. The caller holds the lock.
func (u *Upstream) onResolvedName(client netip.Addr) {
	e := &u.evidence
	if len(e.domains) == 0 || u.stateFor(client) != Up {
		return
	}
	e.resolved++
	if e.isOutweighed() {
		e.startOver()
	}
}

// startReplay asks a Demoted upstream again for a name that it failed, since it answers probes anyway.
// The caller holds the lock.
func (u *Upstream) startReplay(now time.Time) exchange.Request {
	e := &u.evidence
	e.replayAt = now.Add(u.settings.ProbeInterval)
	e.replays++
	p := &probe{upstream: u, query: e.queries[e.replays%len(e.queries)], sentAt: now, replay: e.replays}
	return p.request()
}

func (u *Upstream) onReplayReply(p *probe, reply *dns.Msg, now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.onSignOfLife(p.sentAt, now)
	if u.state != Demoted || !exchange.Resolves(reply) {
		return
	}
	e := &u.evidence
	if p.replay != e.lastSuccess+1 {
		e.run = 0
	}
	e.lastSuccess = p.replay
	e.run++
	if u.deservesPromotion() {
		u.moveTo(Up, "it resolves the names that it failed", now)
	}
}
