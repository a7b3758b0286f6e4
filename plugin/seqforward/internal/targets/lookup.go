package targets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	resolverTimeout = 2 * time.Second
	systemTimeout   = 10 * time.Second
	// systemTTL stands in for the TTL, in seconds, which the system's resolver does not reveal.
	systemTTL = 30
)

// lookupPlaces bounds the lookups over the network that all stanzas have under way.
var lookupPlaces = make(chan struct{}, 16)

// Answer is what a host name stands for.
type Answer struct {
	Addrs []netip.Addr
	TTL   time.Duration
	// Owner is the name that has the addresses, after any CNAME that is known of.
	Owner string
	// FailedIPv4 and FailedIPv6 are set if the lookup failed for that family alone.
	FailedIPv4, FailedIPv6 bool
	// Denied comes with an error. It is set if the name is known to have no address, and not if the lookup failed.
	Denied bool
}

func (a Answer) saysNothingOf(addr netip.Addr) bool {
	return addr.Is4() && a.FailedIPv4 || addr.Is6() && a.FailedIPv6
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
			return addresses(ctx, name, askSystem(net.DefaultResolver))
		}
		var failures []string
		denied := true
		for _, resolver := range resolvers {
			answer, err := addresses(ctx, name, overNetwork(resolver))
			if err == nil {
				return answer, nil
			}
			failures, denied = append(failures, fmt.Sprintf("%s: %v", resolver, err)), denied && answer.Denied
		}
		return Answer{Denied: denied}, errors.New(strings.Join(failures, "; "))
	}
}

// server returns the reply to a question.
type server func(ctx context.Context, name string, qtype uint16) (*dns.Msg, error)

func askSystem(system *net.Resolver) server {
	return func(ctx context.Context, name string, qtype uint16) (*dns.Msg, error) {
		ctx, cancel := context.WithTimeout(ctx, systemTimeout)
		defer cancel()
		ips, err := system.LookupIP(ctx, map[uint16]string{dns.TypeA: "ip4", dns.TypeAAAA: "ip6"}[qtype], name)
		reply := new(dns.Msg)
		for _, ip := range ips {
			// An AAAA record holds either family.
			reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: dns.RR_Header{Name: name, Ttl: systemTTL}, AAAA: ip})
		}
		dnsErr, isDNSErr := errors.AsType[*net.DNSError](err)
		if _, hasOtherFamily := errors.AsType[*net.AddrError](err); hasOtherFamily || isDNSErr && dnsErr.IsNotFound {
			return reply, nil
		}
		return reply, err
	}
}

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

// addresses asks one server for both families. One that fails for only one has still given something to use.
func addresses(ctx context.Context, name string, ask server) (Answer, error) {
	var (
		ipv6   *dns.Msg
		err6   error
		asking sync.WaitGroup
	)
	asking.Go(func() { ipv6, err6 = ask(ctx, name, dns.TypeAAAA) })
	ipv4, err4 := ask(ctx, name, dns.TypeA)
	asking.Wait()

	answer := Answer{TTL: math.MaxInt64}
	failure4, failure6 := answer.add(ipv4, err4), answer.add(ipv6, err6)
	answer.FailedIPv4, answer.FailedIPv6 = failure4 != nil, failure6 != nil
	switch failure := cmp.Or(failure4, failure6); {
	case len(answer.Addrs) > 0:
		return answer, nil
	case failure != nil:
		return Answer{}, failure
	case ipv4.Rcode == dns.RcodeNameError:
		return Answer{Denied: true}, rcodeError(ipv4)
	default:
		return Answer{Denied: true}, errNoAddress
	}
}

func rcodeError(reply *dns.Msg) error {
	return fmt.Errorf("the answer is %s", dns.RcodeToString[reply.Rcode])
}

// add takes the addresses of a reply, and returns an error if it says nothing about the name.
func (a *Answer) add(reply *dns.Msg, err error) error {
	if err != nil {
		return err
	}
	if reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError {
		return rcodeError(reply)
	}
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
	return nil
}

func ttlOf(rr dns.RR) time.Duration { return time.Duration(rr.Header().Ttl) * time.Second }
