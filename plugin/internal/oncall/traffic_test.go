package oncall

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
)

func ask(name string, rcode, times int) {
	for range times {
		Count(Question{Rcode: rcode}, func() string { return name })
	}
}

func weights() map[string]float64 {
	byName := map[string]float64{}
	for _, s := range LastMinute().Samples {
		byName[s.Name] += float64(s.Weight)
	}
	return byName
}

func TestASampleIsFairAtAnyLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		go Watch(t.Context())
		synctest.Wait()
		for range periodsKept {
			ask("early", dns.RcodeSuccess, 60_000)
			ask("rare", dns.RcodeServerFailure, 1)
			ask("late", dns.RcodeSuccess, 40_000)
			time.Sleep(periodLength - time.Millisecond)
		}

		got := weights()
		// Each has about 1,000 samples, so a fifth is six standard deviations.
		if math.Abs(got["early"]/360_000-1) > 0.2 || math.Abs(got["late"]/240_000-1) > 0.2 || got["rare"] != periodsKept {
			t.Errorf("the counts are %v", got)
		}
		if kept := len(LastMinute().Samples); kept > periodsKept*(reservoirSize+1) {
			t.Errorf("%d samples are kept", kept)
		}

		time.Sleep(time.Minute)
		ask("quiet", dns.RcodeSuccess, 3)
		if got, span := weights(), LastMinute().Span; len(got) != 1 || got["quiet"] != 3 || span < 50*time.Second || span > time.Minute {
			t.Errorf("a minute later the counts are %v, over %s", got, span)
		}
	})
	if ask("unwatched", dns.RcodeSuccess, 1); len(weights()) > 0 {
		t.Error("questions are counted without Watch")
	}
}
