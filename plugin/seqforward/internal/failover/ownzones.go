package failover

import (
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// Some servers answer their own zones, and drop or fail all else, probes too. So they look dead or broken,
// though they alone know their names. Nothing says which zones those are, so it is learnt name by name.

// claim is what an upstream that is out of use may still know of a name.
type claim uint8

const (
	noClaim claim = iota
	// untriedClaim gives it a short trial, since it has had no name with this parent.
	untriedClaim
	// provenClaim keeps its place, since it answers names with this parent.
	provenClaim
)

// parentOf returns the name without its first label.
func parentOf(query *exchange.Query) string {
	name := query.Question.Name
	at, _ := dns.NextLabel(name, 0)
	return strings.ToLower(name[at:])
}

// mayServeOnlyItsOwnZones does not hold for one that has replied and then gone silent, or whose port is closed.
func (h *health) mayServeOnlyItsOwnZones() bool {
	return h.state == Demoted && !h.resolvesProbe || h.state == Down && !h.hasEverReplied() && h.errorAt.IsZero()
}

func (u *Upstream) claimOn(query *exchange.Query) claim {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.mayServeOnlyItsOwnZones() || query.Opcode != dns.OpcodeQuery {
		return noClaim
	}
	switch answers, tried := u.parents[parentOf(query)]; {
	case answers:
		return provenClaim
	case !tried && u.hasTrialLeftFor(query):
		return untriedClaim
	default:
		return noClaim
	}
}

// hasTrialLeftFor keeps some trials for the domains in which the upstream has answered a name.
func (h *health) hasTrialLeftFor(query *exchange.Query) bool {
	return len(h.parents) < maxTrials || len(h.parents) < maxParents && h.answersIn(domainOf(query.Question.Name))
}

func (h *health) answersIn(domain string) bool { return slices.Contains(h.ownDomains, domain) }

func (h *health) setParent(parent string, answers bool) {
	if _, known := h.parents[parent]; h.parents == nil || !known && len(h.parents) >= maxParents {
		h.parents = map[string]bool{}
	}
	h.parents[parent] = answers
}

// learnOwnName needs the lock held.
func (h *health) learnOwnName(query *exchange.Query, reply *dns.Msg) {
	if !h.resolvesProbe && reply.Rcode == dns.RcodeSuccess {
		h.setParent(parentOf(query), true)
		if domain := domainOf(query.Question.Name); len(h.ownDomains) < maxOwnDomains && !h.answersIn(domain) {
			h.ownDomains = append(h.ownDomains, domain)
		}
	}
}

// unlearnOwnName needs the lock held.
func (h *health) unlearnOwnName(query *exchange.Query) {
	if parent := parentOf(query); h.parents[parent] {
		h.parents[parent] = false
	}
}

// onPassedOver ends the trial of the name's parent. If the upstream has never replied and was not
// asked, the question may also serve as a probe: the upstream may have been dead during its trial.
func (u *Upstream) onPassedOver(query *exchange.Query, wasAsked bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.resolvesProbe || query.Opcode != dns.OpcodeQuery {
		return
	}
	if parent := parentOf(query); wasAsked && !u.parents[parent] && u.hasTrialLeftFor(query) {
		u.setParent(parent, false)
	}
	if !wasAsked && !u.hasEverReplied() {
		u.skippedQuery = query
	}
}
