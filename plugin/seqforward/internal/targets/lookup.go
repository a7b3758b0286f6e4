package targets

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"
)

const (
	resolverTimeout = 2 * time.Second
	systemTimeout   = 10 * time.Second
)

// LookUp returns the addresses of a fully qualified name.
type LookUp func(name string) ([]netip.Addr, error)

// Through looks names up through resolvers, or with none through the system's.
func Through(resolvers []netip.AddrPort) LookUp {
	return func(name string) ([]netip.Addr, error) { return lookUp(name, resolvers) }
}

// lookUp returns the addresses from the first resolver that has any.
func lookUp(name string, resolvers []netip.AddrPort) ([]netip.Addr, error) {
	if len(resolvers) == 0 {
		ctx, cancel := context.WithTimeout(context.Background(), systemTimeout)
		defer cancel()
		return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	}

	var failures []error
	for _, resolver := range resolvers {
		addrs, err := ask(resolver, name, dns.TypeA)
		if err == nil {
			// A resolver that fails only for AAAA has still given something to use.
			more, _ := ask(resolver, name, dns.TypeAAAA)
			if addrs = append(addrs, more...); len(addrs) > 0 {
				return addrs, nil
			}
			err = fmt.Errorf("%s has no address for it", resolver)
		}
		failures = append(failures, err)
	}
	return nil, errors.Join(failures...)
}

func ask(resolver netip.AddrPort, name string, qtype uint16) (addrs []netip.Addr, err error) {
	query := new(dns.Msg).SetQuestion(name, qtype)
	reply, _, err := (&dns.Client{Timeout: resolverTimeout}).Exchange(query, resolver.String())
	if err == nil && reply.Truncated {
		reply, _, err = (&dns.Client{Net: "tcp", Timeout: resolverTimeout}).Exchange(query, resolver.String())
	}
	if err != nil {
		return nil, err
	}
	for _, rr := range reply.Answer {
		var ip net.IP
		switch rr := rr.(type) {
		case *dns.A:
			ip = rr.A
		case *dns.AAAA:
			ip = rr.AAAA
		}
		if addr, ok := netip.AddrFromSlice(ip); ok {
			addrs = append(addrs, addr)
		}
	}
	return addrs, nil
}
