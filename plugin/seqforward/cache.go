package seqforward

import (
	"cmp"
	"math"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/store"
)

// This file says what a stanza keeps, and for how long.

const (
	// storeShare is the part of Go's memory limit that the store gets: 11 MiB under kubeadm's 170Mi.
	storeShare = 12
	// The store of a server without a limit has room for over 100,000 usual replies.
	leastStoreSize, defaultStoreSize, mostStoreSize = 2 << 20, 32 << 20, 256 << 20

	// failureHold is how long, with cache, a name that has failed is not asked again (RFC 9520, section 3.2).
	failureHold = time.Second
)

func storeSizeFor(memoryLimit int64) int {
	if memoryLimit == math.MaxInt64 {
		return defaultStoreSize
	}
	return int(min(max(memoryLimit/storeShare, leastStoreSize), mostStoreSize))
}

// sharedStore serves all stanzas of all Corefiles, so its bound is the process's, and a reload loses nothing.
var sharedStore = sync.OnceValue(func() *store.Store { return store.New(storeSizeFor(debug.SetMemoryLimit(-1))) })

// cacheConfig is the cache option. The limits are in seconds.
type cacheConfig struct {
	on             bool
	ttl, denialTTL uint32
}

// question is a client's question at the stanza that takes it.
type question struct {
	*forwarder
	list *upstreamList
	// upstreams are those of the list that the name may go to.
	upstreams []*failover.Upstream

	query *exchange.Query
	tcp   bool
	// key is empty if the reply is for this client alone. isStored is set if the reply is kept under it.
	key      string
	isStored bool
	began    time.Time
	// kept is the last good reply, if that may be served stale.
	kept kept
}

// ranked adds the present rank of an entry's upstream. It returns nothing for the reply of an upstream that the name no longer goes to.
func (q *question) ranked(e *store.Entry) kept {
	if e != nil {
		if rank, listed := q.list.rankOf[e.Origin]; listed && rank <= q.list.ranks[len(q.upstreams)-1] {
			return kept{e, rank}
		}
	}
	return kept{}
}

func (q *question) peek(key string) kept {
	if !q.isStored {
		return kept{}
	}
	return q.ranked(q.store.Peek(key))
}

// lifetime returns for how many seconds a reply is fresh.
func (cfg *config) lifetime(k kept) uint32 {
	ttl := min(k.TTL, cfg.cache.ttl)
	if k.Kind.IsDenial() {
		ttl = min(k.TTL, cfg.cache.denialTTL)
	}
	if k.rank > 0 {
		// A fallback may not know the first upstream's names, so its word should not last.
		ttl = min(ttl, cfg.fallbackTTL)
	}
	return ttl
}

func (q *question) isFresh(k kept) bool {
	return q.cfg.cache.on && k.Entry != nil && k.Age(q.began) < q.cfg.lifetime(k)
}

// lastGood returns k if it may be served stale, and else nothing. A question without RD gets none (RFC 8767, section 5).
func (q *question) lastGood(k kept, now time.Time) kept {
	if k.Entry == nil || k.Kind == exchange.Failure || q.cfg.serveStale == 0 || !q.query.WantsRecursion() ||
		now.Sub(k.At)-time.Duration(q.cfg.lifetime(k))*time.Second > q.cfg.serveStale || q.isOutdated(k) {
		return kept{}
	}
	return k
}

// isOutdated reports whether an address question has shown, since k expired, that the name is gone or has become an alias.
func (q *question) isOutdated(k kept) bool {
	return k.Kind == exchange.Positive && slices.ContainsFunc([]uint16{dns.TypeA, dns.TypeAAAA}, func(qtype uint16) bool {
		if qtype == q.query.Question.Qtype {
			return false
		}
		other := q.peek(q.keyFor(qtype))
		return other.Entry != nil && other.rank <= k.rank && other.At.After(k.Expiry()) &&
			(other.Kind == exchange.NoName || other.IsAlias && !k.IsAlias)
	})
}

func (q *question) keyFor(qtype uint16) string { return q.query.KeyFor(q.scope, qtype) }

// address returns the reply to another question for the name's IPv4 address. Some clients set AD and some do not.
func (q *question) address(now time.Time) kept {
	for _, key := range []string{q.keyFor(dns.TypeA), q.query.WithOtherAD().KeyFor(q.scope, dns.TypeA)} {
		k := q.peek(key)
		if key == q.key || k.Entry == nil || now.Sub(k.Expiry()) > q.cfg.serveStale {
			continue
		}
		// A fallback's counts only while it lasts, since the first upstream may have been back for long.
		if k.rank == 0 || k.Age(now) <= cmp.Or(q.cfg.fallbackTTL, 1) {
			return k
		}
	}
	return kept{}
}

// hasJustFailed reports whether the kept reply is to be given again without a new exchange.
func (q *question) hasJustFailed() bool {
	if !q.cfg.cache.on || q.kept.Entry == nil {
		return false
	}
	trouble := q.kept.Trouble.Load()
	return trouble != nil && q.began.Sub(trouble.At) < failureHold
}

// staleOr is for a client that cannot have an exchange. It gets only the first rank's reply,
// since it takes an exchange to tell whether a fallback's may stand in.
func (q *question) staleOr(otherwise result) result {
	if q.kept.Entry != nil && q.kept.rank == 0 {
		return q.kept.stale()
	}
	return otherwise
}
