package failover

import (
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

func byTransport(udp, tcp reaction) behaviour {
	return func(p packet) reaction {
		if p.TCP {
			return tcp
		}
		return onQuestions(udp)(p)
	}
}

func TestUnusableReply(t *testing.T) {
	junk := reaction{junk: true}
	scenario(t, 2, func(t *testing.T, r *rig) {
		first := r.fakes[0]
		first.set(byTransport(junk, reaction{}))
		expect(t, "NOERROR from 0", 2*ms, 2*ms, r.ask("a.test."))
		for _, tcp := range []reaction{junk, {refuse: true}} {
			first.set(byTransport(junk, tcp))
			expect(t, "NOERROR from 1", 3*ms, 3*ms, r.ask("a.test."), r.ask("a.test.", overTCP))
			expect(t, "nothing", 2*ms, 2*ms, r.ask("a.test.", pinned))
		}
		first.set(byTransport(junk, reaction{drop: true}))
		expect(t, "NOERROR from 1", 250*ms, 255*ms, r.ask("a.test."))
		first.set(onQuestions(reaction{rcode: dns.RcodeFormatError, bare: true}))
		expect(t, "NOERROR from 1", 3*ms, 3*ms, r.ask("a.test."))
		expectHistory(t, first, "")
		if got := first.reasons; len(got) != 1 || got[ReasonError] != 6 {
			t.Errorf("the failovers were counted as %v", got)
		}

		first.set(always(junk))
		r.ask("a.test.")
		first.await(t, Down)
	})
}

func TestTCPClientGoesPastAnUpstreamThatGarblesTheWholeReply(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].set(byTransport(reaction{truncated: true}, reaction{junk: true}))
		expect(t, "TC from 0", 2*ms, 2*ms, r.ask("a.test."), r.ask("a.test.", overTCP, pinned))
		expect(t, "NOERROR from 1", 3*ms, 3*ms, r.ask("a.test.", overTCP))
	})
}

func TestHungRefetchGetsAnotherConnection(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig) {
		for first, most := range map[reaction]time.Duration{{drop: true}: 253 * ms, {reset: true}: 3 * ms} {
			r.fakes[0].set(func(p packet) reaction {
				if p.TCP && !p.Fresh {
					return first
				}
				return reaction{truncated: !p.TCP}
			})
			expect(t, "NOERROR from 0", 0, most, r.ask("a.test.", overTCP), r.ask("a.test.", overTCP, func(q *request) { q.PreferUDP = true }))
		}
	})
}

func TestShortageCountsAgainstNoUpstream(t *testing.T) {
	for _, streams := range []bool{false, true} {
		scenario(t, 2, func(t *testing.T, r *rig) {
			first := r.fakes[0]
			first.streams = streams
			// One question gets out before the shortage, and has the upstream probed.
			first.set(func(p packet) reaction { return reaction{short: p.Probe || p.Fresh, drop: !p.Probe && !p.Fresh} })
			expect(t, "nothing", Deadline, Deadline, r.ask("a.test.", pinned))

			first.set(always(reaction{short: true}))
			time.AfterFunc(8*time.Second, func() { first.set(healthy) })
			for _, a := range r.load(100, 10, "n%d.test.") {
				if a.From != 0 || a.Reply == nil && a.asked[0].Err == nil {
					t.Fatalf("%s: %s, with no error", a.name, a)
				}
			}
			expect(t, "NOERROR from 0", ms, ms, r.ask("b.test."))
			expectHistory(t, first, "")
			expectUnasked(t, r.fakes[1])
			if probes := len(first.sent(true)); probes > 300 {
				t.Errorf("%d probes", probes)
			}
		})
	}
}

func TestOurOverloadIsNoSilence(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		// All is late by 200 ms, and replies queue for 1.2 s.
		r.fakes[0].set(always(reaction{lag: 200 * ms, delay: 1200 * ms}))
		expect(t, "NOERROR from 0", 0, Deadline, r.ask("a.test."))
		expectUnasked(t, r.fakes[1])
	})
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].set(always(reaction{lag: 200 * ms, drop: true}))
		expect(t, "NOERROR from 1", 0, 2*time.Second, r.ask("a-dead-one-is-still-found.test."))
	})
}

func TestOurPauseUsesUpNoPatience(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].set(func(p packet) reaction {
			if p.Probe || p.Fresh {
				return reaction{drop: !p.Probe}
			}
			return reaction{lag: 300 * ms, delay: 400 * ms}
		})
		expect(t, "NOERROR from 0", 401*ms, 401*ms, r.ask("a.test."))
		expectUnasked(t, r.fakes[1])
	}, func(r *rig) { r.policy.Patience = 200 * ms })
}

func TestCancel(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig) {
		r.fakes[0].set(onQuestions(reaction{delay: time.Second}))
		cancel, start := make(chan struct{}), time.Now()
		time.AfterFunc(10*ms, func() { close(cancel) })
		q := r.policy.Start(r.upstreams, Question{Query: exchange.MustQuery("a.test.", dns.TypeA, true)}, start)
		defer q.End()
		if q.Wait(time.Time{}, cancel) || time.Since(start) != 10*ms {
			t.Errorf("the wait ended after %s", time.Since(start))
		}
	})
}

func TestOneRefusedConnectionMarksNobodyDown(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		first := r.fakes[0]
		first.streams = true
		first.set(func(p packet) reaction { return reaction{refuse: p.name == "n7.test." && !p.Fresh, delay: 20 * ms} })
		expect(t, "NOERROR from 0", 0, 100*ms, r.load(20, 1000, "n%d.test.")...)
		expectHistory(t, first, "")

		first.set(closed)
		expect(t, "NOERROR from 1", 3*ms, 3*ms, r.ask("a.test."))
	})
}

func TestAGuessedAtQuestionGoesOverTCP(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].set(byTransport(reaction{forged: true}, reaction{delay: time.Second}))
		expect(t, "NOERROR from 0", 1002*ms, 1002*ms, r.ask("a.test."))
		expectUnasked(t, r.fakes[1])
	})
}

func TestBurstThatMeetsDroppedPortsIsResentInTime(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		count := 0
		r.fakes[0].set(func(p packet) reaction {
			count++
			return reaction{drop: !p.Probe && !p.Fresh && count%2 == 0}
		})
		expect(t, "NOERROR from 0", 0, time.Second, r.load(100, 100_000, "n%d.test.")...)
	})
}
