package convert

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/plugin"
	"pgregory.net/rapid"
)

// setUp is CoreDNS's own way through a Corefile, up to the start. The generated ones have no host name to look up.
func setUp(text string) error {
	return caddy.ValidateAndExecuteDirectives(caddy.CaddyfileInput{Contents: []byte(text), Filepath: "C", ServerTypeName: "dns"}, nil, true)
}

// The options of each plugin, with those that only it or only its counterpart takes.
var options = map[string][]string{
	stockRecords: {
		"pods insecure", "ttl 30", "ttl 5 10", "ttl +5", "ignore", "ignore empty_service x", "startup_timeout 2s x", "fallthrough", "fallthrough a,b",
		`fallthrough ""`, "fallthrough *.a", "namespaces a b", "namespaces A_", "labels a=b", "labels a in (b, c)", "namespace_labels x", "multicluster",
		"multicluster cluster.local a..b", "apiserver_qps NaN", "apiserver_qps 5", "apiserver_burst 9999999999", "noendpoints", "zonal", "endpoint ftp://127.0.0.1",
	},
	ourRecords: {
		"pods verified", "ttl 0", "upstream", "resyncperiod 5m", "startup_timeout 0", "fallthrough", "labels a!=b", `labels "a != b, c"`, "labels a!=",
		"namespace_labels n>1", "namespace_labels !x", "apiserver_burst 5", "ignore", "multicluster cluster.local", "noendpoints",
		"search_shortcut", "search_shortcut a.test b.test",
	},
	stockForward: {
		"policy sequential", "policy sequential", "policy sequential", "policy random", "policy sequential force_tcp", "max_fails 1 prefer_udp", "max_fails 4294967295",
		"except a.test", "except b.a.test c.test", "except a,b", "read_timeout 1ns", "read_timeout 1s", "read_timeout 5s", "read_timeout 1s force_tcp",
		"failover servfail", "next NXDOMAIN", "next_on_nodata", "max_connect_attempts 1", "failfast_all_unhealthy_upstreams", "health_check 0",
		"health_check 1s no_rec no_rec no_rec no_rec", "expire 1s", "max_age 20s", "max_concurrent 9999999999", "tls", "tls_servername n", "resolver 127.0.0.1:x",
	},
	ourForward: {
		"policy sequential", "patience 1s", "read_timeout 2s", "silence 1s", "pin a.test", "fallback_ttl 5s", "failover none", "failover REFUSED",
		"cache", "cache 30", "cache 1m 0", "serve_stale 1h", "serve_stale off", "policy random", "pin b.a.test 10.0.0.0/15",
		"except a.test", "except b.a.test", "force_tcp", "max_concurrent 0", "health_check 1s domain a.test", "tls", "source_address 127.0.0.1",
	},
}

func stanzaOf(t *rapid.T, name, args string, lines ...string) string {
	lines = append(lines, rapid.SliceOfN(rapid.SampledFrom(options[name]), 0, 3).Draw(t, "options")...)
	if len(lines) == 0 {
		return name + " " + args
	}
	opening := rapid.SampledFrom([]string{" {\n    ", " {\n    ", " { # note\n", " { "}).Draw(t, "opening")
	closing := rapid.SampledFrom([]string{"\n}", "\n}", " # note\n  } # note", " }"}).Draw(t, "closing")
	return name + " " + args + opening + strings.Join(lines, "\n    ") + closing
}

// corefileOf draws one block. The port of each forwarder's first upstream tells which it is.
func corefileOf(t *rapid.T, records string, forwarders ...string) string {
	var stanzas []string
	if rapid.Bool().Draw(t, "has records") {
		zones := rapid.SampledFrom([]string{"", "cluster.local ip6.arpa", "cluster.local", "cluster.local a..b", "cluster.local, a", "cluster.local *.a"})
		stanzas = append(stanzas, stanzaOf(t, records, zones.Draw(t, "zones"), "endpoint http://127.0.0.1:1"))
	}
	for _, other := range [][]string{{"", "cache", "cache 30 a.test", "cache 9 {\ndenial 9999 5\nserve_stale 1h\n}", "cache {\nkeepttl\n}"}, {"", "health", "health { lameduck 1s\n}"}} {
		stanzas = append(stanzas, rapid.SampledFrom(other).Draw(t, "other"))
	}
	for i := range rapid.IntRange(0, 3).Draw(t, "forwarders") {
		from := rapid.SampledFrom([]string{".", "a.test", "b.a.test", "c.test", "10.0.0.0/15", "10.0.0.0/8", "*.test"}).Draw(t, "from")
		more := rapid.SampledFrom([]string{"", "", " 127.0.0.2", " 127.0.0.2:0", " 127.0.0.2:x", " tls://127.0.0.2%n", " tls://127.0.0.2:54%n", " https://[::1]"}).Draw(t, "to")
		stanzas = append(stanzas, stanzaOf(t, rapid.SampledFrom(forwarders).Draw(t, "plugin"), fmt.Sprintf("%s 127.0.0.1:%d%s", from, 100+i, more)))
	}
	return strings.ReplaceAll(". {\n"+strings.Join(stanzas, "\n")+"\n}\n", "\n", rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "newline"))
}

// routes returns the first upstream of each of some names.
func routes(text string) (upstreams []string) {
	type route struct {
		from, except plugin.Zones
		to           string
	}
	var chain []route
	blocks, _ := caddyfile.Parse("C", strings.NewReader(text), nil)
	for _, directive := range []string{stockForward, ourForward} {
		for d := caddyfile.NewDispenserTokens("C", blocks[0].Tokens[directive]); d.Next(); {
			switch d.Val() {
			case directive:
				args := d.RemainingArgs()
				from := plugin.Host(args[0]).NormalizeExact()
				if directive == stockForward {
					from = from[:1]
				}
				chain = append(chain, route{from: from, to: args[1]})
			case "except":
				chain[len(chain)-1].except = append(chain[len(chain)-1].except, plugin.OriginsFromArgsOrServerBlock(d.RemainingArgs(), nil)...)
			}
		}
	}
	for _, name := range []string{"x.", "a.test.", "x.a.test.", "b.a.test.", "x.b.a.test.", "x.c.test.", "1.0.10.in-addr.arpa.", "1.1.10.in-addr.arpa.", "2.10.in-addr.arpa."} {
		to := "none"
		for _, r := range slices.Backward(chain) {
			if r.from.Contains(name) && (!r.except.Contains(name) || slices.Contains(r.from, name)) {
				to = r.to
			}
		}
		upstreams = append(upstreams, name+" to "+to)
	}
	return upstreams
}

// holdsFor checks that a Corefile which starts still does, sends each name where it did, and is done in one run.
func (rewrite direction) holdsFor(t *testing.T, draw func(*rapid.T) string, also func(t *rapid.T, before, after string)) {
	changed := 0
	rapid.Check(t, func(t *rapid.T) {
		before := draw(t)
		if setUp(before) != nil {
			return
		}
		after, notes := rewrite.of(t, before)
		if err := setUp(after); err != nil {
			t.Fatalf("%s\nbecomes\n%s\n%v", before, after, err)
		}
		if !slices.Equal(routes(before), routes(after)) {
			t.Fatalf("%s\nbecomes\n%s\n%q\n%q", before, after, routes(before), routes(after))
		}
		if again, _ := rewrite.of(t, after); again != after {
			t.Fatalf("%s\nbecomes\n%s\nand then\n%s", before, after, again)
		}
		if after != before {
			if changed++; len(notes) == 0 {
				t.Fatalf("%s\nchanges without a note", before)
			}
		}
		also(t, before, after)
	})
	if changed < 100 {
		t.Errorf("only %d Corefiles changed", changed)
	}
}

func TestWhatStockStartsWeStartAfterConvert(t *testing.T) {
	toOurs.holdsFor(t,
		func(t *rapid.T) string {
			return corefileOf(t, stockRecords, stockForward, stockForward, stockForward, ourForward)
		},
		func(t *rapid.T, before, after string) {
			if strings.Count(before, "# note") != strings.Count(after, "# note") {
				t.Fatalf("%s\nloses a comment in\n%s", before, after)
			}
		})
}

func TestWhatWeStartStockStartsAfterRevert(t *testing.T) {
	direction(ToStock).holdsFor(t,
		func(t *rapid.T) string {
			return corefileOf(t, ourRecords, ourForward, ourForward, stockForward)
		},
		func(t *rapid.T, before, after string) {
			if strings.Contains(after, ourRecords) || strings.Contains(after, ourForward) {
				t.Fatalf("%s\nbecomes\n%s", before, after)
			}
		})
}
