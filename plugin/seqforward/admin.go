package seqforward

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coredns/coredns/plugin/pkg/rcode"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
	"github.com/fleetdns/fleetdns/plugin/internal/oncall"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/store"
)

func init() { oncall.Plugins = append(oncall.Plugins, forAdmin{}) }

type forAdmin struct{}

// Report implements oncall.Plugin.
func (forAdmin) Report(s *api.Status) {
	for _, f := range forwarders.All() {
		list := f.list.Load()
		for i, o := range list.observers {
			state := list.upstreams[i].State()
			s.Upstreams = append(s.Upstreams, api.Upstream{
				Zone: f.namesZone(), Address: o.name, State: state.String(), RoundTripMillis: api.Millis(time.Duration(o.roundTrip.Load())),
			})
			if state != failover.Up {
				s.Problemf("The upstream %s for %s is %s.", o.name, f.purpose(), list.describe(i))
			}
		}
	}
}

// namesZone tells the stanzas of stub zones apart, which are all written "seqforward .".
func (f *forwarder) namesZone() string {
	if zones.Contains(f.zone(), f.server.Zone) {
		return f.server.Zone
	}
	return f.zone()
}

func (f *forwarder) purpose() string {
	if zone := f.namesZone(); zone != "." {
		return strings.TrimSuffix(zone, ".")
	}
	return "all other names"
}

// describe returns an upstream's state, with the cause of a bad one.
func (l *upstreamList) describe(position int) string {
	state := l.upstreams[position].State()
	if cause := l.observers[position].cause.Load(); cause != nil && state != failover.Up {
		return fmt.Sprintf("%s (%s)", state, *cause)
	}
	return state.String()
}

// Flush implements oncall.Plugin. A reply that leads to the name by a CNAME has its records too.
func (forAdmin) Flush(covers func(name string) bool) int {
	return sharedStore().Flush(func(key string, e *store.Entry) bool {
		if isCovered := covers(exchange.NameInKey(key)); isCovered || !e.IsAlias {
			return isCovered
		}
		reply, err := e.Reply()
		return err != nil || slices.ContainsFunc(reply.Answer, func(rr dns.RR) bool {
			alias, isAlias := rr.(*dns.CNAME)
			return isAlias && covers(zones.Lower(alias.Target))
		})
	})
}

// explainTurns tells of the upstreams whose reply the client does not get.
func (l *lookup) explainTurns(say oncall.Explainer, got result) {
	for _, turn := range l.situation.Turns {
		switch o := l.list.observers[turn.Position]; {
		case turn.Reply == nil:
			say.Sayf("The upstream %s gave no usable reply; its state is %s.", o.name, l.list.describe(turn.Position))
		case o != got.from:
			say.Sayf("The upstream %s replied %s, which is not the last word.", o.name, rcode.ToString(turn.Reply.Rcode))
		}
	}
}

// explain says where a result comes from.
func (q *question) explain(say oncall.Explainer, got result) {
	asked := fmt.Sprintf("%s %s", q.query.Question.Name, dns.Type(q.query.Question.Qtype))
	if len(q.upstreams) < len(q.list.upstreams) {
		say.Sayf("The option pin keeps %s with the first upstream.", q.query.Question.Name)
	}
	if got.err != nil {
		say.Sayf("%s is forwarded by the stanza for %s, which has no answer and no earlier one to fall back on: %v.", asked, q.purpose(), got.err)
		return
	}

	var origins []string
	for _, o := range q.list.observers {
		if o == got.from || got.from == nil && o.origin == got.Origin {
			origins = append(origins, o.name)
		}
	}
	upstream, said := "the upstream "+strings.Join(origins, " or "), outcomeOf(got.Entry)
	if got.rank > 0 {
		upstream += ", a fallback,"
	}
	switch age := time.Duration(got.Age(q.began)) * time.Second; {
	case got.isStale:
		say.Sayf("The answer for %s is stale: %s replied %s %s ago, and no upstream that counts as much has answered since.", asked, upstream, said, age)
	case got.from == nil:
		left := time.Duration(q.cfg.lifetime(got.kept))*time.Second - age
		say.Sayf("%s comes from the cache: %s replied %s %s ago, and that holds for %s more, or until it is flushed.", asked, upstream, said, age, left)
	default:
		say.Sayf("%s is forwarded by the stanza for %s, and %s replied %s after %.1f ms.", asked, q.purpose(), upstream, said, api.Millis(time.Since(q.began)))
		if !q.cfg.cache.on {
			say.Sayf("The stanza lacks the option cache, so it forwards each such question.")
		}
		if got.Kind != exchange.Positive && got.Kind != exchange.NoData && got.rank < q.list.ranks[len(q.upstreams)-1] {
			say.Sayf("That counts, whatever a later upstream would reply; the option failover can change this.")
		}
	}
}

func outcomeOf(e *store.Entry) string {
	reply, _ := e.Reply() // it has been unpacked before
	if e.Kind == exchange.NoData {
		return "with no record of that type"
	}
	return rcode.ToString(reply.Rcode)
}
