package seqforward

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

const privateAddr = "10.0.0.7"

// knowing answers the names below corp.test with the text, which is an address or NXDOMAIN. All TTLs are 1 s.
func knowing(corp string) upstream.Behaviour {
	return func(query *dns.Msg) *dns.Msg {
		name, reply := query.Question[0].Name, new(dns.Msg).SetReply(query)
		says := e2e.OutsideAddr
		if strings.HasSuffix(name, ".corp.test.") {
			says = corp
		}
		if says == "NXDOMAIN" || strings.HasSuffix(name, ".search.test.") {
			reply.Rcode = dns.RcodeNameError
		} else if query.Question[0].Qtype == dns.TypeA {
			reply.Answer = []dns.RR{test.A(name + " 1 IN A " + says)}
			return reply
		}
		reply.Ns = []dns.RR{test.SOA("test. 1 IN SOA ns. admin. 1 1 1 1 1")}
		return reply
	}
}

// awaitExtendedError waits until the question gets an answer with the code, and fails on any other answer.
func awaitExtendedError(t *testing.T, server *coredns.Process, question, want string, code uint16) {
	t.Helper()
	coredns.Eventually(t, func() error {
		reply := server.Exchange(coredns.Query(question).SetEdns0(1232, false))
		if got := coredns.Short(reply); !slices.Equal(got, []string{want}) {
			t.Fatalf("%s: got %s, want %s", question, got, want)
		}
		if !strings.Contains(reply.String(), fmt.Sprintf("; EDE: %d (", code)) {
			return fmt.Errorf("no extended error %d in\n%s", code, reply)
		}
		return nil
	})
}

func TestUsedNamesSurviveAnOutageAndAReload(t *testing.T) {
	t.Parallel()
	first, second := upstream.Start(t, knowing(privateAddr)), upstream.Start(t, knowing("NXDOMAIN"))
	corefile := func(cache string) string {
		return e2e.ServerBlock("express", "seqforward . "+first.Addr+" "+second.Addr+" {\n"+cache+"\n}")
	}
	server := e2e.Start(t, corefile("cache 30"))
	server.Expect("db.corp.test.search.test A", "NXDOMAIN")
	server.Expect("db.corp.test A", privateAddr)

	first.Set(upstream.Silent)
	awaitExtendedError(t, server, "db.corp.test A", privateAddr, dns.ExtendedErrorCodeStaleAnswer)
	second.Set(upstream.Silent)
	server.Reload(corefile("cache 20"))
	awaitExtendedError(t, server, "db.corp.test.search.test A", "NXDOMAIN", dns.ExtendedErrorCodeStaleNXDOMAINAnswer)
	awaitExtendedError(t, server, "db.corp.test A", privateAddr, dns.ExtendedErrorCodeStaleAnswer)
	awaitExtendedError(t, server, "new.test A", "SERVFAIL", dns.ExtendedErrorCodeNoReachableAuthority)
	server.AwaitLog("[ERROR] plugin/errors: 2 new.test. A: no reply from ", 1)
	for _, name := range []string{"served_stale_total", "requests_total", "misses_total", "entries"} {
		server.AwaitMetric(e2e.Positive, "coredns_cache_"+name, `zones="."`, `server="dns://`+server.Addr+`"`)
	}

	first.Set(knowing("10.0.0.8"))
	server.Await("db.corp.test A", "10.0.0.8")
}

func TestAPrivateNameIsNeverDeniedByThePublicServer(t *testing.T) {
	t.Parallel()
	for name, lines := range map[string][2]string{"own cache": {"cache 30", ""}, "stock cache": {"", "cache 30 {\nservfail 0\n}"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first, second := upstream.Start(t, knowing(privateAddr)), upstream.Start(t, knowing("NXDOMAIN"))
			server := e2e.Start(t, e2e.ServerBlock("seqforward . "+first.Addr+" "+second.Addr+" {\n"+lines[0]+"\n}", lines[1]))

			// The first stalls until the second has denied the name.
			first.Set(upstream.Silent)
			second.SetFault(func(_ dns.ResponseWriter, query *dns.Msg, reply func()) {
				if reply(); query.Question[0].Name == "db.corp.test." {
					first.Set(knowing(privateAddr))
				}
			})
			server.Expect("db.corp.test A", privateAddr)

			for _, rcode := range []int{dns.RcodeRefused, dns.RcodeServerFailure} {
				first.Set(func(query *dns.Msg) *dns.Msg {
					if upstream.IsProbe(query) {
						return knowing(privateAddr)(query)
					}
					return upstream.Failing(rcode)(query)
				})
				for i := range 20 {
					server.Expect(fmt.Sprintf("n%d-%d.corp.test A", rcode, i), dns.RcodeToString[rcode])
				}
				server.Expect("db.corp.test A", privateAddr)
			}
		})
	}
}

func TestLargeRepliesWithoutEndStayWithinTheStore(t *testing.T) {
	t.Parallel()
	only := upstream.Start(t, func(query *dns.Msg) *dns.Msg {
		reply := knowing(privateAddr)(query)
		if name := query.Question[0].Name; strings.HasPrefix(name, "big") {
			text := &dns.TXT{Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeTXT, Class: dns.ClassINET, Ttl: 300}}
			text.Txt, reply.Answer = slices.Repeat([]string{strings.Repeat("x", 255)}, 250), []dns.RR{text}
		}
		return reply
	})
	server := e2e.Start(t, e2e.ServerBlock(e2e.SeqForward(only.Addr, "cache", "force_tcp")))
	server.Expect("db.corp.test A", privateAddr)
	server.Expect("db.corp.test A", privateAddr)

	var asking sync.WaitGroup
	for client := range 4 {
		asking.Go(func() {
			for i := range 200 {
				server.Ask(fmt.Sprintf("big%d-%d.test TXT", client, i))
			}
		})
	}
	asking.Wait()
	if size, _ := server.Metric("coredns_seqforward_store_bytes"); size > 32<<20 {
		t.Errorf("after 50 MiB of replies the store has %v bytes", size)
	}
	server.AwaitMetric(e2e.Positive, "coredns_cache_evictions_total")
	only.Set(upstream.Failing(dns.RcodeServerFailure))
	awaitExtendedError(t, server, "db.corp.test A", privateAddr, dns.ExtendedErrorCodeStaleAnswer)
}

func TestPinnedNamesGoToEveryAddressOfTheFirstHostName(t *testing.T) {
	t.Parallel()
	port := coredns.FreePort(t)
	dead, living := upstream.StartAt(t, "127.0.0.1:"+port, upstream.Silent), upstream.StartAt(t, "127.0.0.2:"+port, upstream.Answering(e2e.FirstSays))
	resolver := upstream.Start(t, func(query *dns.Msg) *dns.Msg {
		reply := upstream.Answering("127.0.0.1")(query)
		reply.Answer = append(reply.Answer, upstream.Answering("127.0.0.2")(query).Answer...)
		return reply
	})
	_, public := e2e.StartPair(t)
	server := e2e.Start(t, e2e.ServerBlock("seqforward . ns.test:"+port+" "+public.Addr+" {\npin corp.test\nresolver "+resolver.Addr+"\n}"))
	server.Await("db.corp.test A", e2e.FirstSays)
	if ttl := server.Ask("www.corp.test A").Answer[0].Header().Ttl; ttl != 300 || dead.Queries() == 0 || living.Questions() == 0 || public.Questions() > 0 {
		t.Errorf("the TTL is %d, and the public server got %d questions", ttl, public.Questions())
	}
}
