package targets

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	// maxAddrs bounds the upstreams that one name makes, such as that of a large headless Service.
	maxAddrs = 32

	// These bound the time between two lookups of a name, whatever its TTL.
	leastInterval, mostInterval = time.Second, 5 * time.Minute
	// mostRetry bounds the time after a failed lookup. That of a cluster name costs no packet, and is not put off.
	mostRetry = 30 * time.Second
)

var (
	errNotLookedUp = errors.New("the first lookup is not over")
	errLoop        = errors.New("it leads to this server itself, which would be a loop")
)

// Name is a host name with its last good addresses. One goroutine calls Refresh, and any the other methods.
type Name struct {
	// Unresolved stands in for the addresses while there are none.
	Unresolved Target
	retry      time.Duration

	mu    sync.Mutex // guards the fields below
	addrs []netip.Addr
	// failure is that of the latest lookup, if it failed.
	failure error
}

// FQDN returns the name as it is looked up.
func (n *Name) FQDN() string { return dns.CanonicalName(n.Unresolved.Hostname) }

// Targets returns one for each address, or else Unresolved, so that the name keeps its place in the order.
func (n *Name) Targets() (list []Target) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, addr := range n.addrs {
		list = append(list, n.at(addr))
	}
	if len(list) == 0 {
		return []Target{n.Unresolved}
	}
	return list
}

func (n *Name) at(addr netip.Addr) Target {
	target := n.Unresolved
	target.Addr = netip.AddrPortFrom(addr, target.Addr.Port())
	return target
}

// Problem returns why there is no address, or nil if there is one.
func (n *Name) Problem() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case len(n.addrs) > 0:
		return nil
	case n.failure == nil:
		return fmt.Errorf("the name has no usable address: %w", errNotLookedUp)
	default:
		return fmt.Errorf("the name has no usable address: %w", n.failure)
	}
}

// Inherit takes over the addresses of the same name in the Corefile that a reload is replacing.
func (n *Name) Inherit(predecessor *Name) {
	predecessor.mu.Lock()
	defer predecessor.mu.Unlock()
	n.addrs = predecessor.addrs
}

// Refresh looks the name up. It reports whether the targets have changed, and when to call it again.
func (n *Name) Refresh(ctx context.Context, lookUp LookUp, self Self) (changed bool, next time.Duration) {
	answer, err := lookUp(ctx, n.FQDN())
	if ctx.Err() != nil {
		return false, leastInterval
	}
	n.mu.Lock()
	before := n.addrs
	n.mu.Unlock()

	after := before
	if answer.Denied {
		// The addresses of a deleted Service may soon be a stranger's.
		after = nil
	} else if err == nil {
		held := slices.DeleteFunc(slices.Clone(before), func(addr netip.Addr) bool { return !answer.saysNothingOf(addr) })
		found := inStableOrder(before, append(held, answer.Addrs...))
		after = slices.DeleteFunc(slices.Clone(found), func(addr netip.Addr) bool { return self.isAt(ctx, n.at(addr), answer.Owner) })
		if len(after) == 0 {
			// A Service may be found to be a loop only once this pod is ready, so its address was no good one.
			after = slices.DeleteFunc(slices.Clone(before), func(addr netip.Addr) bool { return slices.Contains(found, addr) })
			err = errLoop
		}
	}
	n.record(after, err)

	switch {
	case err == nil && (answer.LacksIPv4 || answer.LacksIPv6):
		n.retry, next = 0, min(answer.TTL, mostRetry)
	case err == nil:
		n.retry, next = 0, min(answer.TTL, mostInterval)
	case !self.Cluster.Has(n.FQDN()):
		n.retry = min(max(2*n.retry, leastInterval), mostRetry)
		next = n.retry
	}
	return !slices.Equal(before, after), max(next, leastInterval)
}

// record logs only when failures begin and end, and when they turn out to be a loop.
func (n *Name) record(addrs []netip.Addr, failure error) {
	n.mu.Lock()
	previous := n.failure
	n.addrs, n.failure = addrs, failure
	n.mu.Unlock()

	isNews := (failure == nil) != (previous == nil) || errors.Is(failure, errLoop) != errors.Is(previous, errLoop)
	switch {
	case !isNews:
	case failure == nil:
		log.Infof("Upstream %s now resolves to %v", n.Unresolved, addrs)
	case len(addrs) > 0:
		log.Warningf("Keeping the last good addresses of upstream %s, %v: %v", n.Unresolved, addrs, failure)
	default:
		log.Warningf("Upstream %s has no usable address, and will be looked up again: %v", n.Unresolved, failure)
	}
}

// inStableOrder puts the addresses that stay first, as they were. Else a resolver that rotates its answers would change the first upstream.
func inStableOrder(before, found []netip.Addr) (addrs []netip.Addr) {
	for _, addr := range slices.Concat(before, found) {
		if len(addrs) < maxAddrs && !slices.Contains(addrs, addr) && slices.Contains(found, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}
