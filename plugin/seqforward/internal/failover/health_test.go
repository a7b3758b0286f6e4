package failover

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

func TestNoProbesWhileAllIsWell(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.load(100, 10, "n%d.test.")
		time.Sleep(time.Hour)
		if probes := len(r.fakes[0].sent(true)); probes != 1 {
			t.Errorf("%d probes, want only the one at the start", probes)
		}
		expectUnasked(t, r.fakes[1])
	})
}

func TestProbesAreShared(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig) {
		r.fakes[0].set(onQuestions(reaction{delay: 3 * time.Second}))
		r.load(1000, 1000, "n%d.test.")
		if probes := len(r.fakes[0].sent(true)); probes > 45 {
			t.Errorf("%d probes in four seconds", probes)
		}
	})
}

// fail takes the first upstream down for a time, and returns how long it is out of use after that.
func (r *rig) fail(t *testing.T, b behaviour, outage time.Duration) time.Duration {
	t.Helper()
	r.fakes[0].set(b)
	expect(t, "NOERROR from 1", 0, 260*ms, r.ask("a.test."))
	time.Sleep(outage)
	r.fakes[0].set(healthy)
	return r.fakes[0].await(t, Up)
}

func TestReturnAfterAShortOutage(t *testing.T) {
	for outage := 100 * ms; outage < time.Minute; outage = outage*3/2 + 37*ms {
		for _, b := range []behaviour{silent, closed} {
			scenario(t, 2, func(t *testing.T, r *rig) {
				if took := r.fail(t, b, outage); took > 2200*ms {
					t.Errorf("back %s after an outage of %s", took, outage)
				}
				expect(t, "NOERROR from 0", ms, ms, r.ask("b.test."))
				expectHistory(t, r.fakes[0], "down up")
			})
		}
	}
}

func TestProbesBackOff(t *testing.T) {
	for interval, wantLast := range map[time.Duration]time.Duration{500 * ms: 10 * time.Second, 20 * time.Second: 20 * time.Second} {
		scenario(t, 2, func(t *testing.T, r *rig) {
			r.fakes[0].set(silent)
			r.ask("a.test.")
			before := len(r.fakes[0].sent(true))
			time.Sleep(time.Hour)

			probes := r.fakes[0].sent(true)[before:]
			first, last := probes[1].at.Sub(probes[0].at), probes[len(probes)-1].at.Sub(probes[len(probes)-2].at)
			if first != interval || last != wantLast {
				t.Errorf("probes were at first %s apart and at last %s, want %s and %s", first, last, interval, wantLast)
			}
		}, func(r *rig) { r.settings.ProbeInterval = interval })
	}
}

func TestAnUpstreamThatRepliesIsUsedAtOnce(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		for range 10 {
			if wait := r.fail(t, silent, time.Second); wait > 510*ms {
				t.Fatalf("it stayed out of use for %s", wait)
			}
			expect(t, "NOERROR from 0", ms, ms, r.ask("b.test."))
			time.Sleep(time.Second)
		}
	})
}

func TestUpstreamThatIgnoresTheProbe(t *testing.T) {
	for name, answersLocalhost := range map[string]bool{"answers localhost": true, "answers only its own names": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				picky := func(p packet) reaction {
					r := onQuestions(reaction{delay: 2 * time.Second})(p)
					r.drop = p.name == "." || p.name == "localhost." && !answersLocalhost
					return r
				}
				r := newRig()
				defer r.close()
				first := r.add(picky, nil)
				r.add(healthy, nil)
				Survey(r.upstreams)
				if !answersLocalhost {
					expect(t, "NOERROR from 0", ms, ms, r.ask("ok.test."))
				}
				expect(t, "NOERROR from 0", 2*time.Second, 2001*ms, r.ask("slow.test."))

				time.Sleep(time.Second) // for the replies to the resends
				first.set(silent)
				expect(t, "NOERROR from 1", 0, 260*ms, r.ask("a.test."))
				first.set(picky)
				if took := first.await(t, Up); took > 3*time.Second {
					t.Errorf("back after %s", took)
				}
			})
		})
	}
}

func TestUpstreamThatStartsLateAndAnswersOnlyItsOwnNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		defer r.close()
		first := r.add(closed, nil)
		r.add(healthy, nil)
		r.ask("ok.test.")
		first.set(func(p packet) reaction { return reaction{drop: !strings.HasPrefix(p.name, "ok")} })
		answers := r.load(30, 10, "ok%d.test.")
		expect(t, "NOERROR from 0", ms, ms, answers[29])
	})
}

func TestUpstreamThatIsSlowForAllButItsOwnNames(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].set(func(p packet) reaction {
			if strings.HasPrefix(p.name, "ok") {
				return reaction{}
			}
			return reaction{delay: 600 * ms}
		})
		for range 10 {
			expect(t, "NOERROR from 0", ms, 601*ms, r.ask("ok.test."), r.ask("far.test."))
			time.Sleep(time.Second)
		}
		expectUnasked(t, r.fakes[1])
	})
}

func TestFallbackOnASlowLink(t *testing.T) {
	scenario(t, 3, func(t *testing.T, r *rig) {
		r.fakes[0].set(silent)
		r.fakes[1].set(always(reaction{delay: 600 * ms}))
		expect(t, "NOERROR from 1", 600*ms, 860*ms, r.load(20, 5, "n%d.test.")...)
		expectUnasked(t, r.fakes[2])
	})
}

func TestSilenceIsJudgedAfterItsQuestionsHaveLeft(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].set(silent)
		expect(t, "NOERROR from 1", ms, ms, r.load(5, 1, "n%d.test.")[1:]...)
	}, func(r *rig) { r.policy.Patience = 100 * ms })
}

func TestChosenProbeIsTheOnlyOne(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.ask("ok.test.")
		r.fail(t, silent, 10*time.Second)
		for _, probe := range r.fakes[0].sent(true) {
			if probe.name != "health.test." {
				t.Fatalf("a probe for %s", probe.name)
			}
		}
	}, func(r *rig) {
		r.settings.Probe, r.settings.OnlyProbe = exchange.MustQuery("health.test.", dns.TypeNS, true), true
	})
}

func TestMaxFails(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].set(silent)
		expect(t, "NOERROR from 1", 600*ms, 601*ms, r.ask("a.test."))
	}, func(r *rig) { r.settings.MaxFails = 10 })

	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].set(silent)
		expect(t, "NOERROR from 1", 3500*ms, 3501*ms, r.ask("a.test."), r.ask("b.test."))
		r.fakes[0].set(closed)
		expect(t, "NOERROR from 1", 2*ms, 2*ms, r.ask("c.test."), r.ask("d.test."))
		r.fakes[0].set(healthy)
		expect(t, "NOERROR from 0", ms, ms, r.ask("e.test."))
		expectHistory(t, r.fakes[0], "")
	}, func(r *rig) { r.settings.MaxFails = 0 })
}

func TestSlowLink(t *testing.T) {
	for _, rtt := range []time.Duration{100 * ms, 300 * ms, 800 * ms} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig()
			defer r.close()
			first := r.add(always(reaction{delay: rtt}), nil)
			r.add(healthy, nil)
			Survey(r.upstreams)
			time.Sleep(time.Second)

			expect(t, "NOERROR from 0", rtt, rtt+ms, append(r.load(5, 1, "a%d.test."), r.load(100, 20, "b%d.test.")...)...)
			if sends := len(first.sent(false)); sends != 105 {
				t.Errorf("over a link of %s, 105 questions were sent %d times", rtt, sends)
			}
			first.set(silent)
			expect(t, "NOERROR from 1", 2*rtt, 3300*ms, r.ask("c.test."))
		})
	}
}

func TestBusyLinkThatBecomesSlowIsMeasuredAgain(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].set(always(reaction{delay: 150 * ms}))
		r.load(500, 100, "a%d.test.")
		before := len(r.fakes[0].sent(false))
		r.load(500, 100, "b%d.test.")
		if sends := len(r.fakes[0].sent(false)) - before; sends != 500 {
			t.Errorf("500 questions were sent %d times", sends)
		}
	})
}

func TestSurvey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newRig(), time.Now()
		defer r.close()
		for _, b := range []behaviour{silent, closed, healthy, healthy} {
			r.add(b, nil)
		}
		if Survey(r.upstreams); time.Since(start) != time.Second {
			t.Errorf("it took %s", time.Since(start))
		}
		expectHistory(t, r.fakes[0], "")
		expectHistory(t, r.fakes[1], "")
		expectUnasked(t, r.fakes[3])
		expect(t, "NOERROR from 2", 252*ms, 252*ms, r.ask("a.test."))
	})
}

func TestSuccessorKeepsHealth(t *testing.T) {
	scenario(t, 2, func(t *testing.T, old *rig) {
		old.fakes[0].set(silent)
		old.ask("a.test.")

		r, start := newRig(), time.Now()
		defer r.close()
		first := r.add(silent, old.upstreams[0])
		r.add(healthy, old.upstreams[1])
		if Survey(r.upstreams); time.Since(start) > 0 {
			t.Errorf("the survey of known upstreams took %s", time.Since(start))
		}
		expect(t, "NOERROR from 1", ms, ms, r.ask("b.test."))
		first.set(healthy)
		first.await(t, Up)
		expectHistory(t, first, "up")
	})
}

func TestOneLostProbeIsNoDeath(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		probes := 0
		r.fakes[0].set(func(p packet) reaction {
			if p.name != "." {
				return reaction{delay: time.Second}
			}
			probes++
			return reaction{drop: probes == 1}
		})
		expect(t, "NOERROR from 0", time.Second, 1001*ms, r.ask("a.test."))
		expectUnasked(t, r.fakes[1])
	})
}

func TestOldSilenceIsNoOutageWithoutMaxFails(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig) {
		r.fakes[0].set(silent)
		r.ask("a.test.")
		time.Sleep(time.Hour)
		r.fakes[0].set(always(reaction{delay: time.Second}))
		expect(t, "NOERROR from 0", time.Second, 1001*ms, r.ask("b.test."))
	}, func(r *rig) { r.settings.MaxFails = 0 })
}
