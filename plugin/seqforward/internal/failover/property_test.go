package failover

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"pgregory.net/rapid"
)

// faults returns a behaviour that changes every second, at random.
func faults(t *rapid.T) behaviour {
	random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	sometimes := func(percent int, r reaction) behaviour {
		return func(p packet) reaction {
			if random.IntN(100) >= percent || p.Probe && !r.drop {
				return reaction{}
			}
			return r
		}
	}
	kinds := map[string]behaviour{
		"healthy": healthy, "silent": silent, "closed": closed,
		"lossy": sometimes(40, reaction{drop: true}), "far": always(reaction{delay: 330 * ms}),
		"slow": sometimes(50, reaction{delay: 1700 * ms}), "very slow": sometimes(80, reaction{delay: 4 * time.Second}),
		"failing": sometimes(95, reaction{rcode: dns.RcodeServerFailure}), "refusing": always(reaction{rcode: dns.RcodeRefused}),
		"denying": sometimes(50, reaction{rcode: dns.RcodeNameError}), "truncating": sometimes(60, reaction{truncated: true}),
		"junk": sometimes(60, reaction{junk: true}), "short": always(reaction{short: true}), "resetting": sometimes(50, reaction{reset: true}),
		"no EDNS": sometimes(60, reaction{rcode: dns.RcodeFormatError}),
	}
	names := slices.Sorted(maps.Keys(kinds))
	spells, start := rapid.SliceOfN(rapid.SampledFrom(names), 1, 8).Draw(t, "spells"), time.Now()
	return func(p packet) reaction { return kinds[spells[min(int(p.at.Sub(start)/time.Second), len(spells)-1)]](p) }
}

func (r reaction) isReply() bool { return !r.refuse && !r.reset && !r.short && !r.junk }

// outOfUse reports whether the upstream was down at a moment.
func (f *fake) outOfUse(at time.Time) (out bool) {
	for _, c := range f.changes {
		if c.at.Before(at) || c.at.Equal(at) && c.state == Down {
			out = c.state == Down
		}
		if c.at.Equal(at) && out {
			return true
		}
	}
	return out
}

// isResolverAt reports whether the upstream had resolved the probe in the 3 s before a moment.
func (f *fake) isResolverAt(at time.Time) bool {
	return slices.ContainsFunc(f.replies, func(d delivery) bool {
		return d.name == "." && d.isReply() && d.rcode == dns.RcodeSuccess && d.arrivedAt.Before(at) && at.Sub(d.arrivedAt) < OutageAfter
	})
}

// excuses reports whether the upstream gave cause, by a moment, to ask a later one for the name.
func (f *fake) excuses(policy Policy, name string, at time.Time) bool {
	return f.outOfUse(at) ||
		slices.ContainsFunc(f.sent(false), func(p packet) bool { return p.name == name && at.Sub(p.at) >= policy.Patience }) ||
		slices.ContainsFunc(f.replies, func(d delivery) bool {
			return d.name == name && !d.Probe && !d.arrivedAt.After(at) && (d.junk || !f.isResolverAt(d.arrivedAt) && isFailure(&dns.Msg{MsgHdr: dns.MsgHdr{Rcode: d.rcode}}))
		})
}

func TestRandomFaults(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			r := newRig()
			defer r.close()
			r.policy.Patience = rapid.SampledFrom([]time.Duration{700 * ms, 3500 * ms}).Draw(t, "patience")
			for range rapid.IntRange(1, 4).Draw(t, "upstreams") {
				r.add(faults(t), nil).streams = rapid.Bool().Draw(t, "streams")
			}
			Survey(r.upstreams)

			answers := make([]answer, rapid.IntRange(1, 80).Draw(t, "questions"))
			var asking sync.WaitGroup
			for i := range answers {
				asking.Go(func() {
					answers[i] = r.ask(fmt.Sprintf("n%d.test.", i), func(q *request) {
						if q.TCP = i%5 == 4; i%7 == 6 {
							pinned(q)
						}
					})
				})
				time.Sleep(rapid.SampledFrom([]time.Duration{0, 7 * ms, 60 * ms, 400 * ms}).Draw(t, "gap"))
			}
			asking.Wait()
			for _, f := range r.fakes {
				f.history() // waits for the monitors
			}

			for i, a := range answers {
				checkAnswer(t, r, a, i%7 == 6)
			}
			for position, f := range r.fakes {
				checkDownStates(t, position, f)
			}
		})
	})
}

func checkAnswer(t *rapid.T, r *rig, a answer, pinned bool) {
	if a.took > Deadline {
		t.Fatalf("%s took %s", a.name, a.took)
	}
	end := a.askedAt.Add(a.took)
	for position, f := range r.fakes {
		sends := slices.DeleteFunc(f.sent(false), func(p packet) bool { return p.name != a.name })
		if len(sends) == 0 {
			continue
		}
		if pinned && position > 0 {
			t.Fatalf("%s is pinned, and went to upstream %d", a.name, position)
		}
		for earlier := range position {
			if !r.fakes[earlier].excuses(r.policy, a.name, sends[0].at) {
				t.Fatalf("%s went to upstream %d after %s, while %d was in use and had given no cause", a.name, position, sends[0].at.Sub(a.askedAt), earlier)
			}
		}

		perForm := map[[2]bool]int{}
		for _, p := range sends {
			if slices.ContainsFunc(f.replies, func(d delivery) bool { return d.short && d.Receiver == p.Receiver }) {
				continue // it never left
			}
			form := [2]bool{p.TCP, p.Query.HasEDNS()}
			if perForm[form]++; perForm[form] > maxSends {
				t.Fatalf("%s was sent to upstream %d more than %d times", a.name, position, maxSends)
			}
		}

		usable := slices.ContainsFunc(f.replies, func(d delivery) bool {
			return d.name == a.name && !d.Probe && d.arrivedAt.Before(end) && d.isReply() && !d.truncated &&
				(d.rcode == dns.RcodeSuccess || d.rcode == dns.RcodeNameError)
		})
		if usable {
			t.Fatalf("%s went on waiting after a usable answer from upstream %d, and ended as %s", a.name, position, a)
		}
	}
}

// checkDownStates makes sure that "down" itself is no empty excuse.
func checkDownStates(t *rapid.T, position int, f *fake) {
	for _, c := range f.changes {
		heard, refused := false, false
		for _, d := range f.replies {
			heard = heard || d.isReply() && d.arrivedAt.Before(c.at) && c.at.Sub(d.arrivedAt) < 250*ms
			refused = refused || d.refuse && d.arrivedAt.Equal(c.at)
		}
		if c.state == Down && heard && !refused {
			t.Fatalf("upstream %d was marked down within 250 ms of a reply", position)
		}
	}
}
