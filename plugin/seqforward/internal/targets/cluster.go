package targets

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/pkg/dnsutil"
	"github.com/coredns/coredns/plugin/pkg/nonwriter"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

// maxAliases is how many ExternalNames may lead to one another.
const maxAliases = 10

// Cluster looks up the names of Services and pods in this process. It asks the plugin that has them directly,
// so it needs no listener, and no cache, view or acl stands in the way.
type Cluster struct {
	// Blocks are those with clusterrecords or kubernetes, in the Corefile's order.
	Blocks []ClusterBlock
	// Outside is for all other names.
	Outside LookUp
	// SystemSearch is the system's search list. If that has a cluster's Services,
	// the system's resolver is that cluster's DNS, and may know names that this server does not.
	SystemSearch []string
}

// ClusterBlock is a server block that has the records of a cluster.
type ClusterBlock struct {
	Zones  []string
	Config *dnsserver.Config
}

func (b ClusterBlock) has(name string) bool {
	return slices.ContainsFunc(b.Zones, func(zone string) bool {
		return zones.Contains(dnsutil.Join("svc", zone), name) || zones.Contains(dnsutil.Join("pod", zone), name)
	})
}

// Has reports whether a name is that of a Service or pod in one of the blocks' zones.
func (c *Cluster) Has(name string) bool {
	return slices.ContainsFunc(c.Blocks, func(b ClusterBlock) bool { return b.has(name) })
}

// LookUp is a LookUp for any name.
func (c *Cluster) LookUp(ctx context.Context, name string) (Answer, error) {
	ttl := time.Duration(math.MaxInt64)
	for range maxAliases + 1 {
		if !c.Has(name) {
			answer, err := c.Outside(ctx, name)
			answer.TTL = min(answer.TTL, ttl)
			return answer, err
		}
		answer, alias, err := c.find(ctx, name)
		if alias != nil {
			name, ttl = dns.CanonicalName(alias.Target), min(ttl, ttlOf(alias))
			continue
		}
		if err != nil && c.systemMayKnow(name) {
			deniedHere := answer.Denied
			answer, err = c.Outside(ctx, name)
			answer.Denied = answer.Denied || err != nil && deniedHere
		}
		answer.TTL = min(answer.TTL, ttl)
		return answer, err
	}
	return Answer{}, fmt.Errorf("more than %d ExternalNames lead to one another", maxAliases)
}

func (c *Cluster) systemMayKnow(name string) bool {
	return slices.ContainsFunc(c.SystemSearch, func(domain string) bool {
		domain = dns.CanonicalName(domain)
		return strings.HasPrefix(domain, "svc.") && zones.Contains(domain, name)
	})
}

// find returns the addresses or the ExternalName's CNAME from the first block that has either.
func (c *Cluster) find(ctx context.Context, name string) (Answer, *dns.CNAME, error) {
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, ownLookupKey{}, true), resolverTimeout)
	defer cancel()
	failure, denied := errNoAddress, true
	for _, block := range c.Blocks {
		if !block.has(name) {
			continue
		}
		answer, err := addresses(ctx, name, block.ask)
		if err == nil {
			return answer, nil, nil
		}
		failure, denied = err, denied && answer.Denied
		if reply, err := block.ask(ctx, name, dns.TypeCNAME); err == nil && len(reply.Answer) > 0 {
			if alias, isAlias := reply.Answer[0].(*dns.CNAME); isAlias {
				return Answer{}, alias, nil
			}
		}
	}
	return Answer{Denied: denied}, nil, fmt.Errorf("in this server: %w", failure)
}

func (b ClusterBlock) ask(ctx context.Context, name string, qtype uint16) (reply *dns.Msg, err error) {
	// The server does this for a client's question, and one may fall through to any plugin.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a plugin crashed: %v", cause)
		}
	}()
	handler := b.Config.Handler("kubernetes") // clusterrecords goes by that name too
	if handler == nil {
		return nil, errors.New("the server block is not running")
	}
	query, w := new(dns.Msg).SetQuestion(name, qtype), nonwriter.New(localClient{})
	rcode, err := handler.ServeDNS(ctx, w, query)
	if w.Msg != nil {
		return w.Msg, nil
	}
	return new(dns.Msg).SetRcode(query, rcode), err
}

type ownLookupKey struct{}

// IsOwnLookup reports whether a question is the lookup of an upstream's name, which has fallen through the cluster's plugin.
func IsOwnLookup(ctx context.Context) bool { return ctx.Value(ownLookupKey{}) != nil }

// localClient poses as one on TCP, so that no reply is truncated. Behind a nonwriter, only its addresses are used.
type localClient struct{ dns.ResponseWriter }

func (localClient) LocalAddr() net.Addr    { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }
func (c localClient) RemoteAddr() net.Addr { return c.LocalAddr() }
