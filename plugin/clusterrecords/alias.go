package clusterrecords

import (
	"context"
	"sync/atomic"

	"github.com/coredns/coredns/plugin/pkg/upstream"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

// maxHops is how many ExternalName targets one client query may have looked up.
const maxHops = 10

// trail is the ExternalNames that led to the present lookup. It travels in the context,
// so it covers every server block and plugin that the chain passes through.
type trail struct {
	name   string
	before *trail
	// hops is shared by the whole query, since plugins such as dns64 and autopath can make a chain branch.
	hops *atomic.Int32
}

type trailKey struct{}

func (t *trail) includes(name string) bool {
	return t != nil && (t.name == name || t.before.includes(name))
}

// follow adds to m, which holds the CNAME at name, what the whole server answers for its target.
// Whatever goes wrong there, the CNAME stands: it is true, and the client can ask for the target itself.
func (h *handler) follow(ctx context.Context, state request.Request, m *dns.Msg, name, target string) {
	here := &trail{name: name}
	if here.before, _ = ctx.Value(trailKey{}).(*trail); here.before != nil {
		here.hops = here.before.hops
	} else {
		here.hops = new(atomic.Int32)
	}
	if here.includes(target) || here.hops.Add(1) > maxHops {
		return
	}

	found, err := upstream.New().Lookup(context.WithValue(ctx, trailKey{}, here), state, target, state.QType())
	if err != nil || found == nil {
		return
	}
	m.Truncated = found.Truncated
	m.Answer = append(m.Answer, h.copyOf(found.Answer)...)
}

// copyOf returns the records that a lookup found, for use in another reply.
func (h *handler) copyOf(found []dns.RR) []dns.RR {
	records := make([]dns.RR, 0, len(found))
	for _, rr := range found {
		// If the dnssec plugin signed a cluster name on that way out, it will again on this one.
		if rr.Header().Rrtype == dns.TypeRRSIG && h.forwardZones().Contains(zones.Lower(rr.Header().Name)) {
			continue
		}
		// Plugins such as file hand out the records that they store.
		records = append(records, dns.Copy(rr))
	}
	return records
}
