package seqforward

import (
	"context"
	"fmt"
	"math"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
)

const (
	staleDB     = private + " ttl=5 ede=3"
	staleDenial = "NXDOMAIN ttl=5 ede=19"
)

func TestTheStoreFitsTheMemoryLimit(t *testing.T) {
	for limit, want := range map[int64]int{1 << 20: 2 << 20, 120 << 20: 10 << 20, 1 << 40: 256 << 20, math.MaxInt64: 32 << 20} {
		if got := storeSizeFor(limit); got != want {
			t.Errorf("%d bytes: got %d, want %d", limit, got, want)
		}
	}
}

func TestHowLongAReplyIsFresh(t *testing.T) {
	for _, c := range []struct {
		options, says string
		seconds       int
	}{
		{"cache", public + " 300", 300}, {"cache", public + " 9999", 3600}, {"cache", "NXDOMAIN 9999", 1800}, {"cache", "NODATA 7", 7},
		{"cache 30", public + " 300", 30}, {"cache 30", "NXDOMAIN 300", 30}, {"cache 30 4", "NODATA", 4}, {"cache 30 4", public, 30},
		{"cache", public + " 1", 1}, {"cache", "bare", 5}, {"cache", "SERVFAIL", 1}, {"cache", "blocked", 1},
		{"cache", public + " 0", 0}, {"cache 30 0", "NXDOMAIN", 0}, {"", public, 0}, {"", "SERVFAIL", 0},
	} {
		inSite(t, c.options, func(s *site) {
			s.first.set("a", c.says, "", public)
			s.lookUp(s.Context(), "a")
			if c.seconds > 0 {
				time.Sleep(time.Duration(c.seconds)*time.Second - ms)
				if got, _ := s.lookUp(s.Context(), "A"); s.first.questions() != 1 || strings.Contains(got, "ttl") && !strings.HasSuffix(got, "ttl=1") {
					s.Errorf("%q, %s: just before its end the reply is %s, after %d questions", c.options, c.says, got, s.first.questions())
				}
				time.Sleep(ms)
			}
			if s.lookUp(s.Context(), "a"); s.first.questions() != 2 {
				s.Errorf("%q, %s: it is still fresh after %d s", c.options, c.says, c.seconds)
			}
		})
	}
}

func TestWhoSharesAReply(t *testing.T) {
	subnet := func(ip string) func(*dns.Msg) {
		return func(r *dns.Msg) {
			r.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: 24, Address: net.ParseIP(ip)}}
		}
	}
	inSite(t, "cache", func(s *site) {
		for i, edit := range []func(*dns.Msg){
			func(*dns.Msg) {}, subnet("10.1.1.0"), subnet("10.2.2.0"),
			func(r *dns.Msg) { r.CheckingDisabled = true }, func(r *dns.Msg) { r.IsEdns0().SetDo() },
		} {
			s.want("db", private+" ttl=60", ms, edit)
			if s.want("db", private+" ttl=60", 0, edit); s.first.questions() != i+1 {
				s.Errorf("%d kinds of question made %d exchanges", i+1, s.first.questions())
			}
		}
		s.want("db", private+" ttl=60", 0, func(r *dns.Msg) { r.Extra = nil })
	})
}

func TestHitsAndStaleRepliesNeedNoPlace(t *testing.T) {
	inSite(t, "cache; max_concurrent 1", func(s *site) {
		s.want("db", private+" ttl=60", ms)
		time.Sleep(time.Minute)
		s.want("www", public+" ttl=60", ms)
		s.first.set("", "silent", "probes", public)
		var stuck sync.WaitGroup
		stuck.Go(func() { s.lookUp(s.Context(), "slow") })
		time.Sleep(ms)
		s.want("www", public+" ttl=60", 0)
		s.want("db", staleDB, 0)
		s.want("new", "REFUSED", 0)
		stuck.Wait()
	})
}

func TestAStallGivesNoWrongDenial(t *testing.T) {
	for _, options := range []string{"", "cache 30", "serve_stale off"} {
		for stall := 400 * ms; stall < 3*time.Second; stall += 600 * ms {
			inSite(t, options, func(s *site) {
				s.first.set("", "silent")
				time.AfterFunc(stall, s.mend)
				var asking sync.WaitGroup
				asking.Go(func() { s.want("www", "198.51.100.2 ttl=5", 260*ms) })
				asking.Go(func() {
					if got, took := s.lookUp(s.Context(), "db"); !strings.HasPrefix(got, private) || took > stall+300*ms {
						s.Errorf("got %s after %s", got, took)
					}
				})
				asking.Wait()
			})
		}
	}
}

func TestADeadUpstreamCostsANewNameAQuarterSecond(t *testing.T) {
	inSite(t, "cache", func(s *site) {
		s.first.set("", "silent")
		var asking sync.WaitGroup
		asking.Go(func() { s.want("www AAAA", "NODATA ttl=5", 260*ms) })
		asking.Go(func() { s.want("www", "198.51.100.2 ttl=5", 260*ms) })
		asking.Go(func() { s.want("absent", "NXDOMAIN ttl=5", 3*time.Second) })
		asking.Wait()
		s.want("db", "NXDOMAIN ttl=5", ms)
	})
}

func TestAWorkingResolversFailureIsFinal(t *testing.T) {
	for _, rcode := range []string{"SERVFAIL", "REFUSED"} {
		inSite(t, "", func(s *site) {
			s.want("db", private+" ttl=60", ms)
			s.first.set("", rcode, "probes", public)
			for i := range 100 {
				s.want(fmt.Sprint("www.domain", i), rcode, ms)
				s.want("db", staleDB, ms)
				time.Sleep(100 * ms)
			}
			if s.second.questions() > 0 {
				s.Error("names went to the second upstream")
			}
		})
	}
}

func TestAWorkingResolversSilenceBeatsALaterDenial(t *testing.T) {
	inSite(t, "", func(s *site) {
		s.first.set("", "silent", "probes", public)
		s.want("db", "SERVFAIL ede=22", 4400*ms)
		s.want("www", "198.51.100.2 ttl=5", 3501*ms)
		s.want("www", "198.51.100.2 ttl=5 ede=3", 0)
	})
}

func TestKeptNamesSurviveAnOutageAndAReload(t *testing.T) {
	for _, options := range []string{"", "cache 30"} {
		for _, fault := range []string{"silent", "closed", "SERVFAIL", "REFUSED"} {
			inSite(t, options, func(s *site) {
				wanted := map[string]string{"db": staleDB, "db AAAA": "NODATA ttl=5 ede=3", "absent": staleDenial}
				for question := range wanted {
					s.lookUp(s.Context(), question)
				}
				time.Sleep(time.Minute)
				s.first.set("", fault)
				s.second.set("", fault)
				s.want("db", staleDB, staleAfter)
				for round := range 60 {
					for question, want := range wanted {
						s.want(question, want, 5*ms)
					}
					if time.Sleep(10 * time.Second); round == 30 {
						s.load(firstAddr+" "+secondAddr, options+"; patience 3s")
					}
				}
				s.want("new", map[string]string{"silent": "SERVFAIL ede=22", "closed": "SERVFAIL ede=23", "SERVFAIL": fault, "REFUSED": fault}[fault], 750*ms)

				s.first.set("", "10.0.0.2")
				time.Sleep(11 * time.Second)
				s.want("db", "10.0.0.2 ttl="+map[string]string{"": "60", "cache 30": "30"}[options], ms)
			})
		}
	}
}

func TestTheExchangeGoesOnAfterAStaleReply(t *testing.T) {
	inSite(t, "cache", func(s *site) {
		s.want("db", private+" ttl=60", ms)
		time.Sleep(time.Minute)
		s.first.delay = 2 * time.Second
		s.first.set("", "10.0.0.2")
		s.want("db", staleDB, staleAfter)
		s.want("db", staleDB, 0)
		time.Sleep(502 * ms)
		s.want("db", "10.0.0.2 ttl=60", 0)
	})
}

func TestOneSilentNameSparesItsLaterClientsTheWait(t *testing.T) {
	inSite(t, "", func(s *site) {
		s.want("db", private+" ttl=60", ms)
		s.first.set("db", "silent", "", public)
		s.want("db", staleDB, staleAfter)
		for range 10 {
			time.Sleep(7 * time.Second)
			s.want("db", staleDB, 0)
		}
	})
}

func TestUpstreamsThatLiveAndResolveNothingKeepOneClientWaiting(t *testing.T) {
	inSite(t, "cache", func(s *site) {
		for i := range 100 {
			s.want(fmt.Sprint("n", i), public+" ttl=60", ms)
		}
		time.Sleep(time.Minute)
		s.first.set("", "silent", "probes", public)
		s.second.set("", "silent", "probes", public)
		s.want("n0", public+" ttl=5 ede=3", staleAfter)
		for i := range 100 {
			s.want(fmt.Sprint("n", i), public+" ttl=5 ede=3", slowFailure)
			time.Sleep(time.Second)
		}

		s.mend()
		s.want("db", private+" ttl=60", ms)
		s.first.delay = time.Second
		s.want("n1", public+" ttl=60", 1001*ms)
	})
}

func TestANameThatAFallbackRefreshedSurvivesTheNextFailure(t *testing.T) {
	inSite(t, "", func(s *site) {
		s.want("www", public+" ttl=60", ms)
		s.first.set("", "silent")
		s.want("absent", "NXDOMAIN ttl=5", 3*time.Second)
		for _, name := range []string{"www", "www", "bogus"} {
			s.want(name, "198.51.100.2 ttl=5", ms)
		}
		s.first.set("", "SERVFAIL", "probes", public)
		time.Sleep(time.Second)
		s.want("www", "198.51.100.2 ttl=5 ede=3", ms)
		s.want("bogus", "SERVFAIL", ms)
	})
}

func TestAKeptAddressGuardsTheNamesOtherQuestions(t *testing.T) {
	withAD := func(r *dns.Msg) { r.AuthenticatedData = true }
	for _, says := range []string{"NXDOMAIN", "2001:db8::1", "198.51.100.2"} {
		inSite(t, "", func(s *site) {
			s.want("db", private+" ttl=60", ms)
			s.first.set("", "closed")
			s.second.set("", says)
			s.want("db", "SERVFAIL ede=23", 2*ms, withAD)
			s.want("db AAAA", map[bool]string{true: "NODATA ttl=5", false: "SERVFAIL ede=22"}[says == "198.51.100.2"], ms)
		})
	}
}

func TestAnOldAddressCannotComeBack(t *testing.T) {
	for newer, want := range map[string]string{
		"NXDOMAIN": staleDenial, "bare": "NXDOMAIN ede=19", "NODATA": "NODATA ttl=5 ede=3", "blocked": "REFUSED ede=15 ede=3", "10.0.0.2 0": "SERVFAIL",
	} {
		inSite(t, "", func(s *site) {
			s.want("db", private+" ttl=60", ms)
			s.first.set("db", newer, "", public)
			s.lookUp(s.Context(), "db")
			s.first.set("db", "SERVFAIL", "", public)
			s.want("db", want, ms)
		})
	}
	inSite(t, "", func(s *site) {
		s.first.set("", "fd00::1")
		s.want("db AAAA", "fd00::1 ttl=60", ms)
		time.Sleep(time.Hour)
		s.first.set("", "NXDOMAIN")
		s.want("db", "NXDOMAIN ttl=3600", ms)
		s.first.set("db", "SERVFAIL", "", public)
		s.want("db AAAA", "SERVFAIL", ms)
	})
}

func TestWhatIsNotServedStale(t *testing.T) {
	noRecursion := func(r *dns.Msg) { r.RecursionDesired = false }
	for options, edit := range map[string]func(*dns.Msg){"serve_stale off; cache": func(*dns.Msg) {}, "serve_stale 1h": func(*dns.Msg) {}, "": noRecursion} {
		inSite(t, options, func(s *site) {
			s.want("db", private+" ttl=60", ms, edit)
			time.Sleep(61*time.Minute + time.Second)
			s.first.set("db", "SERVFAIL", "", public)
			s.want("db", "SERVFAIL", ms, edit)
		})
	}
}

func TestALongOutageOfTheFirst(t *testing.T) {
	inSite(t, "", func(s *site) {
		for _, question := range []string{"db", "db AAAA", "www"} {
			s.lookUp(s.Context(), question)
		}
		s.first.set("", "silent")
		s.want("www", public+" ttl=5 ede=3", 260*ms)
		time.Sleep(3 * time.Second)
		s.want("www", "198.51.100.2 ttl=5", ms)
		s.want("db", staleDB, ms)
		s.second.set("", "198.51.100.2")
		s.want("db", staleDB, ms)
		s.second.set("", "2001:db8::1")
		s.want("db AAAA", "NODATA ttl=5 ede=3", ms)
	})
}

func TestAReloadDropsTheRepliesOfAnUpstreamThatIsGone(t *testing.T) {
	inSite(t, "cache", func(s *site) {
		s.want("db", private+" ttl=60", ms)
		s.load(firstAddr, "cache 20")
		s.want("db", private+" ttl=20", 0)
		s.load(secondAddr+" "+firstAddr, "cache")
		s.want("db", private+" ttl=5", 0)
		s.load(secondAddr+" "+firstAddr, "cache; pin db.test")
		s.want("db", "NXDOMAIN ttl=60", ms)
		s.load(firstAddr, "cache")
		s.want("db", private+" ttl=60", ms)
	})
}

func TestOneRankSharesTheLoadAndFailsOverAsQuickly(t *testing.T) {
	for _, policy := range []string{"random", "round_robin"} {
		inSite(t, "policy "+policy, func(s *site) {
			for i := range 400 {
				s.lookUp(s.Context(), fmt.Sprint("n", i))
			}
			if count := s.first.questions(); count < 100 || count > 300 || policy == "round_robin" && count != 200 {
				s.Errorf("with %s the first got %d of 400 questions", policy, count)
			}
			s.first.set("", "silent")
			for range 20 {
				s.want("absent", "NXDOMAIN ttl=3600", 260*ms)
				s.want("n1", "198.51.100.2 ttl=60", 260*ms)
			}
		})
	}
}

func TestExpressIsToldHowLongAHitHolds(t *testing.T) {
	inSite(t, "cache", func(s *site) {
		s.want("db", private+" ttl=60", ms)
		came := time.Now()
		time.Sleep(2500 * ms)
		asked := new(inquiry.Inquiry)
		asked.AskForBasis(&dns.Question{Name: "db.test.", Qtype: dns.TypeA, Qclass: dns.ClassINET})
		got, _ := s.lookUp(context.WithValue(s.Context(), inquiry.Key{}, asked), "db")
		basis, _ := asked.Stated()
		if got != private+" ttl=58" || basis.Since.Sub(came) != 2*time.Second || basis.Until.Sub(came) != time.Minute || !basis.Holds() {
			s.Errorf("got %s, on %+v", got, basis)
		}
		time.Sleep(time.Minute)
		if s.want("db", private+" ttl=60", ms); basis.Holds() {
			s.Error("the basis outlives its entry")
		}
	})
}
