package failover

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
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
			expect(t, "NOERROR from 0", 0, most, r.ask("a.test.", overTCP), r.ask("a.test.", overTCP, func(q *Question) { q.PreferUDP = true }))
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
				if a.From != 0 || a.Reply == nil && a.Asked()[0].Err == nil {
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

// startedAs runs a test on two upstreams, of which the first has behaved so from the start.
func startedAs(t *testing.T, first behaviour, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		defer r.close()
		r.add(first, nil)
		r.add(healthy, nil)
		Survey(r.upstreams)
		test(t, r)
	})
}

func TestUpstreamKeepsItsOwnZone(t *testing.T) {
	for _, outside := range []reaction{{drop: true}, {rcode: dns.RcodeServerFailure}} {
		ownOnly := func(p packet) reaction {
			if strings.HasSuffix(p.name, ".corp.test.") && !strings.Contains(p.name, ".public.") {
				return reaction{delay: 10 * ms}
			}
			return outside
		}
		startedAs(t, ownOnly, func(t *testing.T, r *rig) {
			expect(t, "NOERROR from 1", 0, 260*ms, r.ask("www.outside.test."))
			expect(t, "NOERROR from 0", 11*ms, 11*ms, r.load(10, 1000, "n%d.corp.test.")...)

			r.load(20, 20, "www.domain%d.test.")
			if state := r.fakes[0].State(); state != Demoted {
				t.Fatalf("it is %s", state)
			}
			expect(t, "NOERROR from 0", 11*ms, 11*ms, r.ask("a.corp.test."), r.ask("a.new.corp.test."))
			expect(t, "NOERROR from 1", ms, 51*ms, r.ask("a.new.test."))
			expect(t, "NOERROR from 1", ms, ms, r.ask("b.new.test."))

			r.load(maxTrials, 20, "www.other%d.test.")
			expect(t, "NOERROR from 0", 11*ms, 11*ms, r.ask("a.after-the-trials.corp.test."))
			expect(t, "NOERROR from 1", ms, 51*ms, r.ask("a.public.corp.test."))
			expect(t, "NOERROR from 1", ms, ms, r.ask("b.public.corp.test."))
		})
	}
}

func TestTrialsOfADeadUpstreamAreBounded(t *testing.T) {
	startedAs(t, silent, func(t *testing.T, r *rig) {
		r.ask("a.test.")
		answers := r.load(1000, 10, "www.domain%d.test.")
		expect(t, "NOERROR from 1", ms, 51*ms, answers...)
		expect(t, "NOERROR from 1", ms, ms, answers[maxTrials:]...)
	})
}

func fromClient(n int) func(*Question) {
	return func(q *Question) { q.Source = netip.MustParseAddr(fmt.Sprint("10.0.0.", n)) }
}

func TestOneClientsFloodDemotesOnlyForThatClient(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].set(onQuestions(reaction{drop: true}))
		quiet := make(chan []answer)
		go func() { quiet <- r.load(20, 2, "ok%d.test.", fromClient(2)) }()
		flood := r.load(2500, 500, "www.domain%d.test.", fromClient(1))
		expect(t, "NOERROR from 0", ms, ms, <-quiet...)
		expect(t, "NOERROR from 1", ms, ms, flood[2499])
		if slices.ContainsFunc(r.fakes[1].sent(false), func(p packet) bool { return strings.HasPrefix(p.name, "ok") }) {
			t.Error("the quiet client's names went to the second upstream")
		}

		// If it fails the others too, it is broken for all.
		r.load(8, 20, "www.other%d.test.", fromClient(2))
		expect(t, "NOERROR from 1", ms, ms, r.ask("a.test.", fromClient(3)))
		expectHistory(t, r.fakes[0], "demoted demoted")
	})
}

func TestCancel(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].set(silent)
		cancel := make(chan struct{})
		time.AfterFunc(100*ms, func() { close(cancel) })
		expect(t, "nothing", 100*ms, 100*ms, r.ask("a.test.", func(q *Question) { q.Cancel = cancel }))
		expectUnasked(t, r.fakes[1])
		r.fakes[0].await(t, Down)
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
