package failover

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

func TestFirstGoesSilent(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].set(silent)
		answers := r.load(160, 20, "n%d.test.")
		expect(t, "NOERROR from 1", 0, 260*ms, answers...)

		waited := slices.DeleteFunc(answers, func(a answer) bool { return a.took < 10*ms })
		if len(waited) > 6 {
			t.Errorf("%d questions waited", len(waited))
		}
		for _, a := range waited {
			if end, first := a.askedAt.Add(a.took), waited[0].askedAt.Add(waited[0].took); !end.Equal(first) {
				t.Errorf("%s moved on %s after the first", a.name, end.Sub(first))
			}
		}
		expectHistory(t, r.fakes[0], "down")
		if got := r.fakes[0].reasons; len(got) != 1 || got["down"] != 160 {
			t.Errorf("the failovers were counted as %v", got)
		}
	})
}

func TestSlowNamesStayWithTheFirst(t *testing.T) {
	for _, delay := range []time.Duration{time.Second, 3 * time.Second} {
		scenario(t, 2, func(t *testing.T, r *rig) {
			r.fakes[0].set(onQuestions(reaction{delay: delay}))
			expect(t, "NOERROR from 0", delay, delay+ms, r.ask("alone.test."))
			if sends := len(r.fakes[0].sent(false)); sends != 3 {
				t.Errorf("one question was sent %d times", sends)
			}
			expect(t, "NOERROR from 0", delay, delay+ms, r.load(160, 20, "n%d.test.")...)
			expectUnasked(t, r.fakes[1])
			expectHistory(t, r.fakes[0], "")
		})
	}
}

func TestLostPacketsAreSentAgain(t *testing.T) {
	for _, perSecond := range []int{1, 20, 1000} {
		scenario(t, 2, func(t *testing.T, r *rig) {
			random, lost := rand.New(rand.NewPCG(1, 0)), map[string]int{}
			r.fakes[0].set(func(p packet) reaction {
				// One question in a thousand would lose all three sends, and wait out its patience.
				drop := random.IntN(10) == 0 && (p.Probe || lost[p.name] < 1 || perSecond == 20 && lost[p.name] < 2)
				if drop {
					lost[p.name]++
				}
				return reaction{drop: drop}
			})
			expect(t, "NOERROR from 0", 0, 200*ms, r.load(1000, perSecond, "n%d.test.")...)
			expectUnasked(t, r.fakes[1])
		})
	}
}

func TestSlowQuestionsLeaveResendsForLostOnes(t *testing.T) {
	for _, delay := range []time.Duration{150 * ms, 700 * ms} {
		scenario(t, 2, func(t *testing.T, r *rig) {
			seen := map[string]bool{}
			r.fakes[0].set(func(p packet) reaction {
				lost := strings.HasSuffix(p.name, "0.test.") && !seen[p.name]
				seen[p.name] = true
				return onQuestions(reaction{delay: delay, drop: lost})(p)
			})
			expect(t, "NOERROR from 0", delay, 4*delay, r.load(2000, 100, "n%d.test.")...)
			expectUnasked(t, r.fakes[1])
		})
	}
}

var servfail, refused = reaction{rcode: dns.RcodeServerFailure}, reaction{rcode: dns.RcodeRefused}

func TestNoRcodeOfAWorkingResolverSendsANameOn(t *testing.T) {
	for _, rcode := range []int{dns.RcodeServerFailure, dns.RcodeRefused, dns.RcodeNotImplemented, dns.RcodeNameError} {
		scenario(t, 2, func(t *testing.T, r *rig) {
			r.fakes[0].set(onQuestions(reaction{rcode: rcode}))
			expect(t, dns.RcodeToString[rcode]+" from 0", 0, 2*ms, r.load(1000, 20, "www.domain%d.test.")...)
			expectUnasked(t, r.fakes[1])
			expectHistory(t, r.fakes[0], "")
			if probes := len(r.fakes[0].sent(true)); probes > 101 {
				t.Errorf("%d probes in 50 s", probes)
			}
		})
	}
}

func TestListedRcodes(t *testing.T) {
	for first, want := range map[reaction]string{
		servfail: "NOERROR from 1", {rcode: dns.RcodeNameError}: "NOERROR from 1", refused: "REFUSED from 0",
		{rcode: dns.RcodeServerFailure, extended: dns.ExtendedErrorCodeNoReachableAuthority}: "NOERROR from 1",
		{rcode: dns.RcodeServerFailure, extended: dns.ExtendedErrorCodeDNSBogus}:             "SERVFAIL from 0",
		{rcode: dns.RcodeNameError, extended: dns.ExtendedErrorCodeBlocked}:                  "NXDOMAIN from 0",
	} {
		scenario(t, 2, func(t *testing.T, r *rig) {
			r.fakes[0].set(onQuestions(first))
			expect(t, want, 0, 2*ms, r.ask("a.test."))
		}, func(r *rig) { r.policy.Failover = []int{dns.RcodeServerFailure, dns.RcodeNameError} })
	}
}

func TestAFailureDoesNotWaitForTheDead(t *testing.T) {
	for _, failing := range []int{0, 1} {
		want := fmt.Sprint("SERVFAIL from ", failing)
		listed := func(r *rig) { r.policy.Failover = []int{dns.RcodeServerFailure} }
		scenario(t, 2, func(t *testing.T, r *rig) {
			r.fakes[failing].set(onQuestions(servfail))
			r.fakes[1-failing].set(silent)
			expect(t, want, 3*time.Second, 3010*ms, r.ask("it-may-have-stalled.test."))
			expect(t, want, 0, ms, r.ask("it-has-not.test."))
		}, listed)
		scenario(t, 2, func(t *testing.T, r *rig) {
			r.fakes[failing].set(onQuestions(servfail))
			r.fakes[1-failing].set(closed)
			expect(t, want, 0, 2*ms, r.ask("a.test."))
		}, listed)
	}
}

func TestAnEarlierUpstreamIsHeardOutIfTheCallerWaits(t *testing.T) {
	for stall, want := range map[time.Duration]string{400 * ms: "NOERROR from 0", 2700 * ms: "NOERROR from 0", time.Minute: "NOERROR from 1"} {
		scenario(t, 2, func(t *testing.T, r *rig) {
			r.fakes[0].set(silent)
			defer time.AfterFunc(stall, func() { r.fakes[0].set(healthy) }).Stop()
			expect(t, want, 0, min(stall+260*ms, 3*time.Second), r.load(20, 20, "n%d.test.", patient)...)
		})
	}
}

func TestAQuestionBeginsWhereItIsTold(t *testing.T) {
	scenario(t, 3, func(t *testing.T, r *rig) {
		last := func(q *request) { q.First = 2 }
		expect(t, "NOERROR from 2", ms, ms, r.ask("a.test.", last))
		r.fakes[2].set(silent)
		expect(t, "NOERROR from 0", 250*ms, 260*ms, r.ask("b.test.", last))
	})
}

func TestARefusalWaitsForAStalledUpstream(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].set(always(reaction{delay: 500 * ms}))
		r.fakes[1].set(always(reaction{rcode: dns.RcodeRefused}))
		expect(t, "NOERROR from 0", 501*ms, 501*ms, r.ask("a.test."))
	})
}

func TestRepeatedStalls(t *testing.T) {
	for _, stall := range []time.Duration{600 * ms, 2 * time.Second} {
		scenario(t, 1, func(t *testing.T, r *rig) {
			start := time.Now()
			r.fakes[0].set(func(p packet) reaction {
				since := p.at.Sub(start)
				return reaction{drop: since < 9*time.Second && since%(3*time.Second) < stall}
			})
			expect(t, "NOERROR from 0", 0, Deadline, r.load(600, 50, "n%d.test.")...)
		})
	}
}

func TestPatience(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].set(onQuestions(reaction{drop: true}))
		expect(t, "NOERROR from 1", 3500*ms, 3501*ms, r.ask("a.test."))
		expect(t, "nothing", Deadline, Deadline, r.ask("a.test.", pinned))

		// The first is still listened to.
		r.fakes[0].set(onQuestions(reaction{delay: 4 * time.Second}))
		for _, second := range []reaction{{delay: time.Second}, {rcode: dns.RcodeRefused}, {drop: true}} {
			r.fakes[1].set(always(second))
			expect(t, "NOERROR from 0", 4*time.Second, 4001*ms, r.ask("b.test."))
		}
		expectHistory(t, r.fakes[0], "")
	})
}

func TestLateReplyFromADownUpstreamWins(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].set(always(reaction{delay: 300 * ms}))
		r.fakes[1].set(always(reaction{delay: 100 * ms}))
		expect(t, "NOERROR from 0", 301*ms, 301*ms, r.ask("a.test."))
		if len(r.fakes[1].sent(false)) == 0 {
			t.Error("the question never moved on")
		}
	})
}

func TestDeathDuringASlowQuestion(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].set(onQuestions(reaction{drop: true}))
		time.AfterFunc(time.Second, func() { r.fakes[0].set(silent) })
		expect(t, "NOERROR from 1", 1250*ms, 1360*ms, r.ask("a.test."))
	})
}

func TestSeveralDead(t *testing.T) {
	scenario(t, 4, func(t *testing.T, r *rig) {
		r.fakes[0].set(silent)
		r.fakes[1].set(closed)
		r.fakes[2].set(silent)
		// The third has never been measured, and gets a second.
		expect(t, "NOERROR from 3", 1250*ms, 1310*ms, r.ask("a.test."))
		expect(t, "NOERROR from 3", 0, ms, r.ask("b.test."))
	})
}

func TestStallCostsTimeAndNoAnswers(t *testing.T) {
	for name, during := range map[string]func(end time.Time) behaviour{
		"dropping": func(time.Time) behaviour { return silent },
		"closed":   func(time.Time) behaviour { return closed },
		"paused": func(end time.Time) behaviour {
			return func(p packet) reaction { return reaction{delay: end.Sub(p.at)} }
		},
	} {
		t.Run(name, func(t *testing.T) {
			const stall = 2500 * ms
			for upstreams, edit := range map[int]func(*request){1: func(*request) {}, 2: pinned} {
				scenario(t, upstreams, func(t *testing.T, r *rig) {
					r.fakes[0].set(during(time.Now().Add(stall)))
					time.AfterFunc(stall, func() { r.fakes[0].set(healthy) })
					answers := r.load(600, 200, "n%d.test.", edit)
					expect(t, "NOERROR from 0", 0, stall+300*ms, answers...)
					if !answers[100].allDown {
						t.Error("a question that had only a down upstream was not marked so")
					}
					if sends := len(r.fakes[0].sent(false)); name == "paused" && sends > 650 {
						t.Errorf("600 questions that were only delayed were sent %d times", sends)
					}
				})
			}
		})
	}
}

func TestOutageFailsFast(t *testing.T) {
	for _, maxFails := range []int{2, 0} {
		scenario(t, 1+maxFails/2, func(t *testing.T, r *rig) {
			for _, f := range r.fakes {
				f.set(silent)
			}
			answers := r.load(100, 10, "n%d.test.")
			expect(t, "nothing", Deadline, Deadline, answers[:30]...)
			expect(t, "nothing", 750*ms, 750*ms, answers[34:]...)
			for _, f := range r.fakes {
				if !slices.ContainsFunc(f.sent(false), func(p packet) bool { return p.name == "n99.test." }) {
					t.Error("a question that failed fast was not sent")
				}
			}

			// Any reply ends the state, also for a question that began in it.
			r.fakes[len(r.fakes)-1].set(onQuestions(reaction{delay: 2 * time.Second}))
			if a := r.ask("slow.test."); a.Reply == nil {
				t.Errorf("%s after %s", a, a.took)
			}
		}, func(r *rig) { r.settings.MaxFails = maxFails })
	}
}

func TestResendsStayWithinTheBudget(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig) {
		// A resolver that answers the first 300 packets of each second, and so is silent for the rest.
		second, answered := int64(0), 0
		r.fakes[0].set(func(p packet) reaction {
			if p.at.Unix() != second {
				second, answered = p.at.Unix(), 0
			}
			answered++
			return reaction{drop: answered > 300}
		})
		r.load(10000, 500, "n%d.test.")
		if packets := len(r.fakes[0].sent(false)) + len(r.fakes[0].sent(true)); packets > 14000 {
			t.Errorf("10,000 questions became %d packets", packets)
		}
	})
}

func TestTruncation(t *testing.T) {
	with := func(tcp reaction) behaviour {
		return func(p packet) reaction {
			if p.TCP {
				return tcp
			}
			return reaction{truncated: !p.Probe}
		}
	}
	scenario(t, 2, func(t *testing.T, r *rig) {
		first := r.fakes[0]
		first.set(with(reaction{}))
		expect(t, "NOERROR from 0", 2*ms, 2*ms, r.ask("a.test."))
		expect(t, "NOERROR from 0", ms, ms, r.ask("a.test.", overTCP))
		first.set(with(reaction{refuse: true}))
		expect(t, "TC from 0", 2*ms, 2*ms, r.ask("a.test."), r.ask("a.test.", overTCP))
		first.set(with(reaction{drop: true}))
		expect(t, "TC from 0", 2001*ms, 2001*ms, r.ask("a.test."))
		expect(t, "TC from 0", Deadline, Deadline, r.ask("a.test.", overTCP))
		first.set(with(reaction{delay: 3 * time.Second}))
		expect(t, "NOERROR from 0", 3001*ms, 3001*ms, r.ask("a.test.", overTCP))
		expectHistory(t, first, "")
		expectUnasked(t, r.fakes[1])

		first.set(with(reaction{rcode: dns.RcodeServerFailure}))
		expect(t, "SERVFAIL from 0", 2*ms, 2*ms, r.ask("a.test."))
	})
}

func TestTCPClientOfAnUpstreamWithoutTCP(t *testing.T) {
	for tcp, took := range map[reaction]time.Duration{{refuse: true}: 2 * ms, {drop: true}: 51 * ms} {
		scenario(t, 2, func(t *testing.T, r *rig) {
			r.fakes[0].set(func(p packet) reaction {
				if p.TCP {
					return tcp
				}
				return reaction{}
			})
			expect(t, "NOERROR from 0", took, took, r.ask("a.test.", overTCP))
			expectHistory(t, r.fakes[0], "")
		})
	}
}

func TestBlockedConnection(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].streams = true
		r.fakes[0].set(func(p packet) reaction { return reaction{drop: !p.Fresh} })
		expect(t, "NOERROR from 0", 251*ms, 251*ms, r.ask("a.test."))
		expectHistory(t, r.fakes[0], "")
	})
}

func TestFormerrIsRetriedWithoutEDNS(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].set(func(p packet) reaction {
			if p.Query.HasEDNS() || p.name == "bad.test." {
				return reaction{rcode: dns.RcodeFormatError}
			}
			return reaction{}
		})
		expect(t, "NOERROR from 0", 2*ms, 2*ms, r.ask("a.test."))
		expect(t, "FORMERR from 0", 2*ms, 2*ms, r.ask("bad.test."))
	})
}

func TestUpstreamThatTakesNoEDNS(t *testing.T) {
	for _, withEDNS := range []reaction{{drop: true}, {rcode: dns.RcodeNotImplemented}, {rcode: dns.RcodeFormatError}} {
		plainOnly := func(p packet) reaction {
			if p.Query.HasEDNS() {
				return withEDNS
			}
			return reaction{}
		}
		test := func(t *testing.T, r *rig) {
			r.fakes[0].set(plainOnly)
			expect(t, "NOERROR from 0", ms, 160*ms, r.load(3000, 10, "n%d.test.")...)
			expectHistory(t, r.fakes[0], "")

			r.fakes[0].set(healthy)
			r.load(61, 1, "n%d.test.")
			if got := r.ask("a.test."); !r.fakes[0].sent(false)[len(r.fakes[0].sent(false))-1].Query.HasEDNS() {
				t.Errorf("it is still asked without EDNS: %s", got)
			}
		}
		startedAs(t, plainOnly, test)
		scenario(t, 2, test)
	}
}

func TestAStallDoesNotTurnEDNSOff(t *testing.T) {
	for stall := 10 * ms; stall < time.Second; stall += 10 * ms {
		scenario(t, 1, func(t *testing.T, r *rig) {
			r.fakes[0].set(silent)
			time.AfterFunc(stall, func() { r.fakes[0].set(healthy) })
			r.ask("a.test.")
			time.Sleep(10 * ms)
			r.ask("b.test.")
			if sent := r.fakes[0].sent(false); !sent[len(sent)-1].Query.HasEDNS() {
				t.Errorf("after a stall of %s it is asked without EDNS", stall)
			}
		})
	}
}

func TestUpdateIsSentOnce(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig) {
		update, err := exchange.NewQuery(new(dns.Msg).SetUpdate("zone.test."))
		if err != nil {
			t.Fatal(err)
		}
		r.fakes[0].set(onQuestions(reaction{delay: time.Second}))
		expect(t, "NOERROR from 0", time.Second, 1001*ms, r.ask(".", func(q *request) { q.Query = update }))
		if sends := len(r.fakes[0].sent(false)); sends != 1 {
			t.Errorf("it was sent %d times", sends)
		}
	})
}

func TestSkipNoneReachesADownUpstream(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].set(closed)
		r.ask("a.test.")
		expect(t, "NOERROR from 1", ms, ms, r.ask("loop.test.", func(q *request) { q.SkipNone = true }))
		if sent := r.fakes[0].sent(false); sent[len(sent)-1].name != "loop.test." {
			t.Error("the down upstream got no copy")
		}
	})
}

func TestSlowQuestionOnAStreamIsResentOnce(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig) {
		r.fakes[0].streams = true
		r.fakes[0].set(onQuestions(reaction{delay: time.Second}))
		r.ask("a.test.")
		if sends := len(r.fakes[0].sent(false)); sends != 2 {
			t.Errorf("it was sent %d times", sends)
		}
	})
}

func TestBrokenConnectionIsReplacedAtOnce(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig) {
		r.fakes[0].streams = true
		r.fakes[0].set(func(p packet) reaction { return reaction{reset: !p.Fresh} })
		expect(t, "NOERROR from 0", 2*ms, 2*ms, r.ask("a.test."))
	})
}
