//go:build linux

package faults

import (
	"testing"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

func TestFaultOddUpstream(t *testing.T) {
	t.Parallel()
	d := newDrill(t, e2e.API)
	r := d.addReplica()
	d.start()
	d.endure(func() { d.misbehaveUpstream(r) })
}

// misbehaveUpstream has the first upstream of odd.test fail in each odd way, and then recover.
func (d *drill) misbehaveUpstream(r *replica) {
	ask := func(want string) error { return r.Check(d.unique("n")+".odd.test A", want) }
	sound := upstream.Answering(e2e.FirstSays)
	for _, odd := range []struct {
		what      string
		behaviour upstream.Behaviour
		fault     upstream.Fault
		want      string
	}{
		{"replies that parse only over TCP", sound, upstream.OverUDP(upstream.Unparsable), e2e.FirstSays},
		{"dropped source ports", sound, upstream.DropsPorts(4), e2e.FirstSays},
		{"a blocked name", upstream.Blocking(dns.ExtendedErrorCodeBlocked), nil, "REFUSED"},
		{"replies that never parse", sound, upstream.Unparsable, e2e.SecondSays},
		{"a bare FORMERR", sound, upstream.BareFormErr, e2e.SecondSays},
	} {
		d.odd.Set(odd.behaviour)
		d.odd.SetFault(odd.fault)
		for range 10 {
			if err := ask(odd.want); err != nil {
				d.t.Errorf("with %s: %v", odd.what, err)
			}
		}

		d.odd.Set(sound)
		d.odd.SetFault(nil)
		coredns.EventuallyAfter(d.t, longestBackOff, func() error { return ask(e2e.FirstSays) })
		r.awaitMetric(e2e.Positive, e2e.StateMetric, e2e.ToLabel(d.odd), `state="up"`)
	}
}
