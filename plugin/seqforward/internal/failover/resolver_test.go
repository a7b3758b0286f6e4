package failover

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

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

// ownZoneOnly treats all but corp.test alike, probes too.
func ownZoneOnly(outside reaction) behaviour {
	return func(p packet) reaction {
		switch {
		case strings.HasPrefix(p.name, "slow."):
			return reaction{delay: 200 * ms}
		case strings.HasSuffix(p.name, ".corp.test."):
			return reaction{delay: 10 * ms}
		}
		return outside
	}
}

func TestUpstreamKeepsItsOwnZone(t *testing.T) {
	for outside, most := range map[reaction]time.Duration{{drop: true}: 51 * ms, servfail: 3 * ms, refused: 3 * ms} {
		startedAs(t, ownZoneOnly(outside), func(t *testing.T, r *rig) {
			expect(t, "NOERROR from 1", 0, 260*ms, r.ask("www.outside.test."))
			expect(t, "NOERROR from 0", 11*ms, 11*ms, r.load(10, 1000, "n%d.corp.test.")...)
			expect(t, "NOERROR from 1", 0, 310*ms, r.ask("www.elsewhere.test."))

			expect(t, "NOERROR from 1", 0, most, r.load(2*maxParents, 20, "www.domain%d.test.")...)
			expect(t, "NOERROR from 0", 11*ms, 201*ms, r.ask("a.corp.test."), r.ask("a.new.corp.test."), r.ask("slow.corp.test."))
			expect(t, "NOERROR from 1", 0, 260*ms, r.ask("a-denial-waits-little.test.", patient))
		})
	}
}

func TestTrialsOfADeadUpstreamAreBounded(t *testing.T) {
	startedAs(t, silent, func(t *testing.T, r *rig) {
		r.ask("a.test.")
		answers := r.load(1000, 10, "www.domain%d.test.")
		expect(t, "NOERROR from 1", ms, 51*ms, answers...)
		expect(t, "NOERROR from 1", ms, ms, answers[maxParents:]...)
	})
}

func TestAResolverThatFailsEveryProbeLetsItsFailuresGoOn(t *testing.T) {
	for _, outside := range []reaction{servfail, refused, {drop: true}} {
		scenario(t, 2, func(t *testing.T, r *rig) {
			first := r.fakes[0]
			first.set(ownZoneOnly(outside))
			private := make(chan []answer)
			go func() { private <- r.load(200, 20, "n%d.corp.test.") }()
			answers := r.load(200, 20, "www.domain%d.test.")
			expect(t, "NOERROR from 0", 11*ms, 11*ms, <-private...)
			most := map[bool]time.Duration{false: 3 * ms, true: 3501 * ms}[outside.drop]
			expect(t, "NOERROR from 1", 0, most, answers[70:]...)
			expect(t, "NOERROR from 0", 201*ms, 201*ms, r.ask("slow.far.corp.test."))
			if !outside.drop && slices.ContainsFunc(answers[:59], func(a answer) bool { return a.From != 0 }) {
				t.Error("a name went on within 3 s")
			}
			expectHistory(t, first, "failing")

			first.set(onQuestions(servfail))
			time.Sleep(time.Hour)
			expect(t, "SERVFAIL from 0", 0, 2*ms, r.ask("bogus.test."))
			expectHistory(t, first, "failing up")
		})
	}
}

func TestTheFirstFailureOfAnUnprobedUpstreamWaitsForTheProbe(t *testing.T) {
	for want, first := range map[string]behaviour{"SERVFAIL from 0": onQuestions(servfail), "NOERROR from 1": always(refused)} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig()
			defer r.close()
			r.add(first, nil)
			r.add(healthy, nil)
			expect(t, want, 0, 3*ms, r.ask("a.test."))
		})
	}
}

func TestARateLimitIsNoFailingResolver(t *testing.T) {
	for _, excess := range []reaction{refused, {drop: true}} {
		scenario(t, 2, func(t *testing.T, r *rig) {
			random := rand.New(rand.NewPCG(1, 0))
			r.fakes[0].set(func(packet) reaction {
				if random.IntN(30) == 0 {
					return reaction{}
				}
				return excess
			})
			r.load(30_000, 1000, "n%d.test.")
			if history := r.fakes[0].history(); strings.Contains(history, "failing") {
				t.Errorf("it was %s", history)
			}
		})
	}
}

func TestFailoverNoneKeepsEveryRcode(t *testing.T) {
	startedAs(t, always(refused), func(t *testing.T, r *rig) {
		r.policy.NoFailover = true
		expect(t, "REFUSED from 0", ms, ms, r.ask("a.test."))
	})
}
