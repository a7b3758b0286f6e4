package seqforward

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coredns/caddy"
)

func mustParse(t testing.TB, stanza string) *config {
	t.Helper()
	c := caddy.NewTestController("dns", stanza)
	c.Next()
	cfg, err := parse(c)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestBadConfiguration(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "resolv.conf")
	if err := os.WriteFile(empty, []byte("nameserver junk\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	in := func(options string) string { return "seqforward a.test tls://127.0.0.1%n {\n" + options + "\n}" }
	for stanza, want := range map[string]string{
		"seqforward .":                                     "Testfile:1 - a zone and an upstream are needed; write: seqforward FROM TO...",
		"seqforward . " + empty:                            "Testfile:1 - there is no upstream: " + empty + " has no usable nameserver line",
		"seqforward . /no/resolv.conf":                     "Testfile:1 - open /no/resolv.conf: no such file",
		`seqforward . ""`:                                  "Testfile:1 - an argument is empty",
		"seqforward . 127.0.0.1\nseqforward a. 127.0.0":    `Testfile:2 - "127.0.0" is not an IP address`,
		"seqforward . " + strings.Repeat("127.0.0.1 ", 16): "15 may be listed",

		in("timeout 1s"):                       `Testfile:2 - unknown option "timeout"; the options are cache, doh_method, except, expire, failover, `,
		in("policy fastest"):                   `Testfile:2 - policy: "fastest" is not one of sequential, random, round_robin`,
		in("policy random\npin a.test"):        "Testfile:3 - pin: with policy random no upstream is the first",
		in("cache example.org"):                `cache: "example.org" is not a whole number of seconds, such as 5 or 5s; write: cache [TTL [DENIAL_TTL]]`,
		in("serve_stale 60"):                   `serve_stale: "60" is not a duration of 1s or more`,
		in("next NXDOMAIN"):                    "Testfile:2 - next: not supported by seqforward: list those upstreams in this stanza",
		in("next_on_nodata"):                   "Testfile:2 - next_on_nodata: not supported by seqforward: ",
		in("max_connect_attempts 1"):           "use silence and patience",
		in("failfast_all_unhealthy_upstreams"): "remove it, since questions fail fast anyway",
		in("failover NOERROR"):                 `Testfile:2 - failover: "NOERROR" is not an error rcode`,
		in("failover none SERVFAIL"):           `failover: "none" is not an error rcode`,
		in("failover"):                         "write: failover RCODE...|none",
		in("patience 3"):                       `patience: "3" is not a duration of 1ms or more`,
		in("patience 1s\nread_timeout 2s"):     "Testfile:3 - read_timeout: patience and read_timeout are the same option",
		in("silence 0"):                        `silence: "0" is not a duration of 10ms or more`,
		in("fallback_ttl 1500ms"):              `fallback_ttl: "1500ms" is not a whole number of seconds`,
		in("fallback_ttl -1s"):                 `fallback_ttl: "-1s" is not a whole number of seconds`,
		in("pin b.test"):                       `Testfile:2 - pin: "b.test." is outside this stanza's zone a.test.`,
		in("pin x.a.test,y.a.test"):            "separate zones by spaces only",
		in("pin *.a.test"):                     "write it without the star",
		"seqforward . " + empty + " 127.0.0.1 {\npin a.test\n}": "so pinned names would go to 127.0.0.1:53",
		in("max_fails -1"):                `max_fails: "-1" is not a whole number`,
		in("health_check 1s domain"):      `health_check: unexpected "domain"; write: `,
		in("health_check 1s domain a..b"): `health_check: "a..b." is not a domain name`,
		in("max_age 1s"):                  "Testfile:2 - max_age 1s must not be less than expire 10s",
		in("tls /no/ca"):                  "Testfile:2 - tls: error reading /no/ca",
		in("tls_servername m"):            "tls://127.0.0.1:853%n has a server name already",
		in("doh_method PUT"):              `doh_method: "PUT" is not one of GET, POST`,
		in("source_address eth0"):         `source_address: "eth0" is not an IP address`,
		in("resolver dns.test"):           `resolver: "dns.test" is not IP or IP:PORT`,
	} {
		err := setup(caddy.NewTestController("dns", stanza))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "plugin/seqforward: Testfile:") {
			t.Errorf("%q\n got %v\nwant %s", stanza, err, want)
		}
	}
}

func TestOptionsReachTheirSettings(t *testing.T) {
	describe := func(options string) string {
		cfg := mustParse(t, "seqforward . 127.0.0.1 {\n"+options+"\n}")
		return fmt.Sprint(cfg.policy, cfg.health.Silence, cfg.health.MaxFails, cfg.health.ProbeInterval, " ", cfg.health.Probe.Question.Name, " ",
			cfg.health.OnlyProbe, cfg.fallbackTTL, cfg.maxConcurrent, cfg.link.Expire, cfg.link.MaxAge, cfg.link.MaxIdle, " ", cfg.link.DoHMethod)
	}
	for options, want := range map[string]string{
		"policy sequential": "{3.5s [] false} 250ms 2 500ms . false 5 4096 10s 0s 0 POST",
		"failover none\npatience 1s\nsilence 1s\nfallback_ttl 30s\nmax_concurrent 0": "{1s [] true} 1s 2 500ms . false 30 0 10s 0s 0 POST",
		"failover refused\nfailover NXDOMAIN\nread_timeout 2s\nmax_fails 0\nhealth_check 5s no_rec domain A.test\nfallback_ttl 0\n" +
			"expire 1s\nmax_age 1m\nmax_idle_conns 3\ndoh_method GET": "{2s [5 3] false} 250ms 0 5s a.test. true 0 4096 1s 1m0s 3 GET",
	} {
		if got := describe(options); got != want {
			t.Errorf("%q\n got %s\nwant %s", options, got, want)
		}
	}
}
