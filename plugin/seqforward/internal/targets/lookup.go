package targets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	resolverTimeout = 2 * time.Second
	systemTimeout   = 10 * time.Second
	// systemTTL stands in for the TTL, which the system's resolver does not reveal.
	systemTTL = 30 * time.Second
)

// lookupPlaces bounds the lookups over the network that all stanzas have under way.
var lookupPlaces = make(chan struct{}, 16)

// Answer is what a host name stands for.
type Answer struct {
	Addrs []netip.Addr
	TTL   time.Duration
	// Owner is the name that has the addresses, after any CNAME. It is empty if that is not known.
	Owner string
	// LacksIPv4 and LacksIPv6 are set if the lookup failed for that family alone.
	LacksIPv4, LacksIPv6 bool
	// Denied comes with an error. It is set if the name is known to have no address, and not if the lookup failed.
	Denied bool
}

func (a Answer) saysNothingOf(addr netip.Addr) bool {
	return addr.Is4() && a.LacksIPv4 || addr.Is6() && a.LacksIPv6
}

// LookUp returns at least one address of a fully qualified name in lower case, or an error.
type LookUp func(ctx context.Context, name string) (Answer, error)

// Through looks names up through the first resolver that has an address, or with none through the system's.
func Through(resolvers []netip.AddrPort) LookUp {
	return func(ctx context.Context, name string) (Answer, error) {
		select {
		case lookupPlaces <- struct{}{}:
			defer func() { <-lookupPlaces }()
		case <-ctx.Done():
			return Answer{}, ctx.Err()
		}
		if len(resolvers) == 0 {
			return askSystem(ctx, net.DefaultResolver, name)
		}
		var failures []error
		denied := true
		for _, resolver := range resolvers {
			answer, err := addresses(ctx, name, overNetwork(resolver))
			if err == nil {
				return answer, nil
			}
			failures, denied = append(failures, fmt.Errorf("%s: %w", resolver, err)), denied && answer.Denied
		}
		return Answer{Denied: denied}, oneLine(failures)
	}
}

// oneLine is errors.Join for a log.
func oneLine(failures []error) error {
	joined := failures[0]
	for _, err := range failures[1:] {
		joined = fmt.Errorf("%w; %w", joined, err)
	}
	return joined
}

func askSystem(ctx context.Context, system *net.Resolver, name string) (Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, systemTimeout)
	defer cancel()
	// One call for both families would hide a failure of either.
	lookUp := func(network string) (addrs []netip.Addr, failure error) {
		addrs, err := system.LookupNetIP(ctx, network, name)
		dnsErr, isDNSErr := errors.AsType[*net.DNSError](err)
		if _, hasOtherFamily := errors.AsType[*net.AddrError](err); hasOtherFamily || isDNSErr && dnsErr.IsNotFound {
			return nil, nil
		}
		return addrs, err
	}
	var (
		ipv6   []netip.Addr
		err6   error
		asking sync.WaitGroup
	)
	asking.Go(func() { ipv6, err6 = lookUp("ip6") })
	ipv4, err4 := lookUp("ip4")
	asking.Wait()

	answer := Answer{TTL: systemTTL, LacksIPv4: err4 != nil, LacksIPv6: err6 != nil}
	for _, addr := range append(ipv4, ipv6...) {
		answer.Addrs = append(answer.Addrs, addr.Unmap())
	}
	if len(answer.Addrs) == 0 {
		return Answer{Denied: err4 == nil && err6 == nil}, cmp.Or(err4, err6, errNoAddress)
	}
	return answer, nil
}

// server returns the reply to a question.
type server func(ctx context.Context, name string, qtype uint16) (*dns.Msg, error)

func overNetwork(resolver netip.AddrPort) server {
	return func(ctx context.Context, name string, qtype uint16) (*dns.Msg, error) {
		query := new(dns.Msg).SetQuestion(name, qtype)
		reply, err := exchange(ctx, "udp", resolver, query)
		if err == nil && reply.Truncated {
			return exchange(ctx, "tcp", resolver, query)
		}
		return reply, err
	}
}

func exchange(ctx context.Context, network string, resolver netip.AddrPort, query *dns.Msg) (*dns.Msg, error) {
	client := dns.Client{Net: network, Timeout: resolverTimeout}
	conn, err := client.DialContext(ctx, resolver.String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	// The client heeds only a context's deadline, and a reload must not wait for a silent resolver.
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	reply, _, err := client.ExchangeWithConnContext(ctx, query, conn)
	return reply, err
}

var errNoAddress = errors.New("the name has no address")

// addresses asks one server for both families.
func addresses(ctx context.Context, name string, ask server) (Answer, error) {
	reply, err := ask(ctx, name, dns.TypeA)
	if err != nil {
		return Answer{}, err
	}
	answer := Answer{TTL: math.MaxInt64, LacksIPv4: isFailure(reply), LacksIPv6: true}
	answer.add(reply)
	// A server that fails for only one family has still given something to use.
	if more, err := ask(ctx, name, dns.TypeAAAA); err == nil {
		answer.LacksIPv6 = isFailure(more)
		answer.add(more)
	}
	switch denied := !answer.LacksIPv4 && !answer.LacksIPv6; {
	case len(answer.Addrs) > 0:
		return answer, nil
	case reply.Rcode != dns.RcodeSuccess:
		return Answer{Denied: denied}, fmt.Errorf("the answer is %s", dns.RcodeToString[reply.Rcode])
	default:
		return Answer{Denied: denied}, errNoAddress
	}
}

func isFailure(reply *dns.Msg) bool {
	return reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError
}

func (a *Answer) add(reply *dns.Msg) {
	for _, rr := range reply.Answer {
		var ip net.IP
		switch rr := rr.(type) {
		case *dns.A:
			ip = rr.A
		case *dns.AAAA:
			ip = rr.AAAA
		}
		a.TTL = min(a.TTL, ttlOf(rr))
		if addr, ok := netip.AddrFromSlice(ip); ok {
			a.Addrs, a.Owner = append(a.Addrs, addr.Unmap()), dns.CanonicalName(rr.Header().Name)
		}
	}
}

func ttlOf(rr dns.RR) time.Duration { return time.Duration(rr.Header().Ttl) * time.Second }
