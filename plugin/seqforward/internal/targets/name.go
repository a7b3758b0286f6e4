package targets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	// maxAddrs bounds the upstreams that one name makes, such as that of a large headless Service.
	maxAddrs = 32

	// These bound the time between two lookups of a name, whatever its TTL.
	leastInterval, mostInterval = time.Second, 5 * time.Minute
	// mostRetry bounds the back-off after a failed lookup. A cluster name has none, since its lookup costs no packet.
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
	if len(n.addrs) > 0 {
		return nil
	}
	return fmt.Errorf("the name has no usable address: %w", cmp.Or(n.failure, errNotLookedUp))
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
			// A Service shows as a loop only once this pod is ready. By then its address may be in use, and must go.
			after = slices.DeleteFunc(slices.Clone(before), func(addr netip.Addr) bool { return slices.Contains(found, addr) })
			err = errLoop
		}
	}
	n.record(after, err)

	switch {
	case err == nil && (answer.FailedIPv4 || answer.FailedIPv6):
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

// Self is where a stanza's own server block listens. A question that is sent there comes back to the stanza.
type Self struct {
	// Keys are the block's, as SCHEME://ZONE:PORT.
	Keys []string
	// Hosts are the addresses that it is bound to. An empty one stands for all.
	Hosts   []string
	Cluster *Cluster
}

// isAt reports whether a target leads to the block, directly or as a Service that has this pod among its endpoints.
// owner is the name that has the target's address.
func (s Self) isAt(ctx context.Context, target Target, owner string) bool {
	if !s.listensOnPortOf(target) {
		return false
	}
	addr := target.Addr.Addr()
	own, routed := sourceFor(target.Addr)
	if isLocal := addr.IsLoopback() || addr.IsUnspecified() || routed && addr == own; isLocal {
		return s.isBoundTo(addr) || addr.IsUnspecified() && s.isBoundTo(own)
	}
	return routed && s.isBoundTo(own) && s.isBehind(ctx, owner, addr, own)
}

// isBehind reports whether addr is the cluster IP of a Service, and own one of its endpoints.
// The address of a headless Service is an endpoint itself, and so leads to no other.
func (s Self) isBehind(ctx context.Context, service string, addr, own netip.Addr) bool {
	isEndpoint := func(endpoint netip.Addr) bool {
		label := strings.NewReplacer(".", "-", ":", "-").Replace(endpoint.WithZone("").String())
		if strings.HasSuffix(label, "-") {
			label += "0"
		}
		answer, _, err := s.Cluster.find(ctx, label+"."+service)
		return err == nil && slices.Contains(answer.Addrs, endpoint)
	}
	return s.Cluster.Has(service) && isEndpoint(own) && !isEndpoint(addr)
}

func (s Self) listensOnPortOf(target Target) bool {
	return slices.ContainsFunc(s.Keys, func(key string) bool {
		return strings.HasPrefix(key, target.Scheme+"://") && strings.HasSuffix(key, ":"+strconv.Itoa(int(target.Addr.Port())))
	})
}

func (s Self) isBoundTo(addr netip.Addr) bool {
	return slices.ContainsFunc(s.Hosts, func(host string) bool {
		bound, err := netip.ParseAddr(host)
		return host == "" || err == nil && (bound.IsUnspecified() || bound.Unmap() == addr)
	})
}

// sourceFor returns the address from which this host reaches another. No packet is sent.
// It is a variable because a test cannot count on any route.
var sourceFor = func(to netip.AddrPort) (source netip.Addr, routed bool) {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	if err != nil {
		return netip.Addr{}, false
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), true
}
