package failover

import (
	"fmt"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// recursion is what the probes say of an upstream that replies: whether it is a working resolver, whose
// failures are the truth about a name, or a server that knows only some names and fails or ignores the rest.
type recursion struct {
	// isResolver is set when the probe is resolved, and cleared when every probe has failed for OutageAfter.
	isResolver, wasResolver bool
	// ignoresProbes is set for one that drops the names it does not know. It never is for a resolver, which may be slow for any name.
	ignoresProbes bool
	// failingSince is when the first probe went out that has not been resolved, or zero.
	failingSince time.Time
	// doubtedAt is when a reply last called for a probe, and probeRepliedAt when a probe last got any rcode.
	doubtedAt, probeRepliedAt time.Time
	probeWanted               bool
	// recheckedAt is when a name that it has resolved was sent as a probe, until that is resolved again.
	recheckedAt time.Time
	// parents says, of each name without its first label, whether it answers such names.
	parents map[string]bool
}

func (r *recursion) isFailing() bool { return r.wasResolver && !r.isResolver }

// wantProbe has the probe sent at once, and has failures wait for its reply.
func (u *Upstream) wantProbe(now time.Time) {
	u.doubtedAt, u.probeWanted, u.probeTurn = now, true, 0
	u.wakeMonitor()
}

// learnOfRecursion takes the reply to a client's question as evidence. The caller holds the lock.
func (u *Upstream) learnOfRecursion(query *exchange.Query, reply *dns.Msg, took time.Duration, now time.Time) {
	sinceDoubt := now.Sub(u.doubtedAt)
	isInDoubt := isFailure(reply) || u.isFailing() || u.takesNoEDNS && sinceDoubt >= retryEDNSAfter
	if isInDoubt && !u.mayBeReclassified() && sinceDoubt >= u.settings.ProbeInterval {
		u.wantProbe(now)
	}
	switch {
	case !exchange.Resolves(reply):
	case u.isResolver:
		// One that resolves some questions, but not a name that it has just resolved, is limiting its rate.
		// That makes it fail probes too, and is no reason to trust the next upstream more.
		if !u.recheckedAt.IsZero() && now.Sub(u.recheckedAt) > u.timing().resend {
			u.failingSince, u.recheckedAt = time.Time{}, time.Time{}
		}
	case took > u.timing().silence:
		// A server that answers from its own data is quick, so this one recurses, and needs patience.
		u.ignoresProbes, u.probeRepliedAt = false, now
	case reply.Rcode == dns.RcodeSuccess:
		u.setParent(parentOf(query), true)
	}
}

// onStandardProbeReply takes the reply to the standard probe. The caller holds the lock.
func (u *Upstream) onStandardProbeReply(reply *dns.Msg) {
	if exchange.Resolves(reply) {
		if u.isFailing() {
			u.report(Up, "it resolves the probe again")
		}
		u.isResolver, u.wasResolver, u.failingSince, u.recheckedAt = true, true, time.Time{}, time.Time{}
	}
	// A resolver that fails the probe is asked other things too, which tell a rate limit from a fault.
	if !u.mayBeReclassified() {
		u.probeTurn = 0
	}
}

// mayBeReclassified reports whether more probes could change what the upstream is taken for.
func (h *health) mayBeReclassified() bool {
	isOpen := h.isResolver || !h.wasResolver && !h.ignoresProbes && h.probeRepliedAt.Before(h.failingSince)
	return isOpen && !h.down && h.hasEverReplied() && !h.failingSince.IsZero() && h.probedAt.Sub(h.failingSince) < OutageAfter
}

// reclassify decides what an upstream is that has failed the probes, but has been alive meanwhile. The caller holds the lock.
func (u *Upstream) reclassify(now time.Time) {
	if u.down || u.failingSince.IsZero() || !u.heardAt.After(u.failingSince) {
		return
	}
	failing := now.Sub(u.failingSince)
	if u.isResolver && failing >= OutageAfter {
		u.isResolver = false
		u.report(Failing, fmt.Sprintf("it has failed every probe for %s, so the names that it fails now go to the next upstream", OutageAfter))
	}
	if !u.wasResolver && !u.ignoresProbes && u.probeRepliedAt.Before(u.failingSince) && failing >= u.timing().silence {
		u.ignoresProbes = true
		u.waiters.wakeAll()
	}
}

// Some servers answer their own zones and drop all else, probes too. Nothing says which zones those are,
// so any name gets a short trial there, and one whose parent the server has answered gets full patience.

// parentOf returns the name without its first label.
func parentOf(query *exchange.Query) string {
	name := query.Question.Name
	at, _ := dns.NextLabel(name, 0)
	return strings.ToLower(name[at:])
}

func (r *recursion) setParent(parent string, answers bool) {
	if _, known := r.parents[parent]; r.parents == nil || !known && len(r.parents) >= maxParents {
		r.parents = map[string]bool{}
	}
	r.parents[parent] = answers
}

func (u *Upstream) answersNamesLike(query *exchange.Query) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.parents[parentOf(query)]
}

// offersTrial reports whether a down upstream may only have been asked the wrong names so far.
func (u *Upstream) offersTrial(query *exchange.Query) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.hasEverReplied() || !u.errorAt.IsZero() || len(u.parents) >= maxParents {
		return false
	}
	_, tried := u.parents[parentOf(query)]
	return !tried
}

// onPassedOver is for an upstream that has never replied. It ends the trial of the name's parent.
// A name that had no trial serves as a probe, since the upstream may have been dead during the trial.
func (u *Upstream) onPassedOver(query *exchange.Query, wasAsked bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case u.hasEverReplied() || query.Opcode != dns.OpcodeQuery:
	case !wasAsked:
		u.skippedQuery = query
	case len(u.parents) < maxParents:
		u.setParent(parentOf(query), false)
	}
}
