package convert

import (
	"flag"
	"io"
	"log"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/coredns/coredns/core/dnsserver"
	_ "github.com/coredns/coredns/core/plugin"

	"github.com/fleetdns/fleetdns/build/internal/conf"
	_ "github.com/fleetdns/fleetdns/plugin/azuresync"
	_ "github.com/fleetdns/fleetdns/plugin/clusterrecords"
	_ "github.com/fleetdns/fleetdns/plugin/express"
	_ "github.com/fleetdns/fleetdns/plugin/seqforward"
)

func TestMain(m *testing.M) {
	// A fixed seed, unless -rapid.seed gives another.
	if flag.Set("rapid.seed", "1") != nil || flag.Set("rapid.checks", "1500") != nil {
		os.Exit(1)
	}
	log.SetOutput(io.Discard)
	dnsserver.Directives = append(dnsserver.Directives, ourRecords, ourForward, "stranger")
	dnsserver.Directives = slices.Insert(dnsserver.Directives, 0, "express")
	os.Exit(m.Run())
}

type direction func(...*conf.File) (*conf.Editor, conf.Notes)

var toOurs = direction(new(Options).ToOurs)

func (rewrite direction) of(t interface{ Fatalf(string, ...any) }, text string) (string, conf.Notes) {
	f, notes := new(conf.Reader).Parse(conf.NewSource("C", text))
	if f == nil {
		t.Fatalf("%s\n%v", text, notes)
	}
	changes, notes := rewrite(f)
	return changes.Text(f.Source), notes
}

// example has | for a line break. An empty out is the same as in. A note that starts with ! must be absent.
// The lines of express count only if out has one.
type example struct {
	in, out string
	notes   []string
}

func (rewrite direction) expect(t *testing.T, examples []example) {
	t.Helper()
	for _, newline := range []string{"\n", "\r\n"} {
		for _, e := range examples {
			in, want := strings.ReplaceAll(e.in, "|", newline), strings.ReplaceAll(e.out, "|", newline)
			if want == "" {
				want = in
			}
			got, notes := rewrite.of(t, in)
			if shown := expressLine.ReplaceAllString(got, ""); got != want && (shown != want || strings.Contains(want, "express")) {
				t.Errorf("%s\n got %q\nwant %q\n%q", e.in, got, want, notes)
			}
			for _, note := range e.notes {
				text, absent := strings.CutPrefix(note, "!")
				if slices.ContainsFunc(notes, func(n conf.Note) bool { return strings.Contains(n.String(), text) }) == absent {
					t.Errorf("%s\n got %q\nwant %s", e.in, notes, note)
				}
			}
			if again, _ := rewrite.of(t, got); again != got {
				t.Errorf("%s: a second run gives %q", e.in, again)
			}
		}
	}
}

var expressLine = regexp.MustCompile(`\r?\n[ \t]*express`)

func says(notes ...string) []string { return notes }

func TestConvertKeepsCommentsAndLayout(t *testing.T) {
	toOurs.expect(t, []example{
		{
			"# kubernetes|.:53 {|\tkubernetes   a.test { # forward|\t\tupstream|\t\tresyncperiod 5m # old|\t\tttl 5 10|\t}||\tforward . /etc/hosts ::1 {|\t\tpolicy sequential|\t\tread_timeout 300ms|\t} # end|}",
			"# kubernetes|.:53 {|\tclusterrecords   a.test { # forward|\t\t# old|\t\tttl 5|\t}||\tseqforward . /etc/hosts ::1 {|\t\tpolicy sequential|\t} # end|}",
			says("C:3: changed: kubernetes becomes clusterrecords", "C:4: dropped: upstream", "C:6: dropped: 10",
				"C:11: dropped: read_timeout 300ms", "C:9: warning: seqforward refuses questions beyond 4096"),
		},
		{". {|  forward . ::1 ::2 # two|}|", ". {|  seqforward . ::1 ::2 { # two|    policy random|  }|  express|}|", says("policy random is added", "C:1: changed: express is added")},
		{". {|forward . ::1 ::2 {|policy round_robin|}|}", ". {|seqforward . ::1 ::2 {|policy round_robin|}|}", nil},
		{". {|forward . ::1|import custom/*.override|}", ". {|seqforward . ::1|import custom/*.override|}", says("warning: if custom/*.override has a forward")},
		{". {|  forward . ::1 ::2 { force_tcp }|}", ". {|  seqforward . ::1 ::2 {|    force_tcp|    policy random|  }|}", nil},
		{".|forward . ::1", ".|seqforward . ::1|express", nil},
		{". {|  kubernetes {|    upstream|  }|}", ". {|  clusterrecords|}", nil},
		{
			". {|forward . ::1 {|failover REFUSED|read_timeout 4s|max_concurrent 9|}|}", ". {|seqforward . ::1 {|failover REFUSED|read_timeout 4s|max_concurrent 9|}|}",
			says("read_timeout now means patience", "!4096"),
		},
		{
			". {|kubernetes {$DOMAIN} ip6.arpa|forward . {$UP} {|policy sequential|}|}", ". {|clusterrecords {$DOMAIN} ip6.arpa|seqforward . {$UP} {|policy sequential|}|}",
			nil,
		},
		{"(s) {|kubernetes|}|(spare) {|kubernetes|}|a. {|import s|}|b. {|import s|}", "(s) {|clusterrecords|}|(spare) {|clusterrecords|}|a. {|import s|}|b. {|import s|}", nil},
	})
}

func TestConvertLeavesWhatWouldChange(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("part", []byte("kubernetes\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	stays := func(in, reason string) example { return example{in: in, notes: says(": kept: ", reason)} }
	toOurs.expect(t, []example{
		stays(". {|forward 10.0.0.0/15 ::1|}", "takes only 0.10.in-addr.arpa."),
		stays(". {|forward . ::1 {|next NXDOMAIN|}|forward a. ::2|}", "C:5: kept: forward stays: the forward at C:2 hands"),
		stays(". {|forward . ::1 {|max_connect_attempts 1|}|}", "use silence and patience"),
		stays(". {|forward a.b. ::1|forward b. ::2|forward . ::3 {|max_connect_attempts 1|}|}", "C:2: kept: forward stays: the forward at C:"),
		stays(". {|seqforward . ::1|forward a. ::2|}", "asked before the seqforward at C:2"),
		stays("(s) {|forward a. ::1|}|.:1 {|import s|}|.:2 {|import s|forward . ::2 {|max_connect_attempts 1|}|}", "the forward at C:9 stays"),
		stays("(o) {|read_timeout 1s|}|. {|forward . ::1 {|import o|}|}", "other stanzas may import that too"),
		stays(". {|import part|}", "part:1: kept: kubernetes stays: it is in an imported file"),
		stays(". {|kubernetes a.test, b.test|}", "separate zones by spaces only"),
		stays(". {|kubernetes {|namespaces a,b|}|}", "is not a namespace's name"),
		stays(". {|kubernetes { fallthrough }|}", "nothing falls through"),
		stays(". {|kubernetes a.test {$MORE}|}", "if the pod does not set $MORE"),
		stays(". {|forward *.a {$UP} {|policy sequential|}|}", "without the star"),
		{in: ". {|forward . ::1 {|max_connect_attempts 1|}|forward a. ::3|}", out: ". {|forward . ::1 {|max_connect_attempts 1|}|seqforward a. ::3|}"},
		{
			in:  ". {|forward a. ::3|forward . ::1 {|except a.|max_connect_attempts 1|}|}",
			out: ". {|seqforward a. ::3|forward . ::1 {|except a.|max_connect_attempts 1|}|}",
		},
	})
}

func TestConvertWarns(t *testing.T) {
	for in, want := range map[string]string{
		"kubernetes a. {|ttl 60|}|cache 30":                     "C:3: warning: ttl 60 is above the limit of cache (C:5), which no longer applies: clients will keep answers for 60 s instead of 30 s",
		"kubernetes a. {|ttl 60|}|cache 900 {|denial 9984 30|}": "keep denials for 60 s instead of 30 s",
		"kubernetes a. {|ttl 60|}|cache 30 {|disable success|}": "ttl 60 is above",
		"kubernetes a. {|ttl 3600|}|cache":                      "instead of 1800 s",
		"kubernetes a.|cache 2":                                 "C:2: warning: ttl 5 is above",
		"kubernetes a. {|ttl 0|}|cache":                         "ttl 0 is below the minimum",
		"kubernetes a. {|ttl {$TTL}|}|cache":                    "if ttl is above",
		"kubernetes a. {|apiserver_qps 1|}":                     "does limit clusterrecords",
		"forward . tls://a.test {|policy sequential|}":          "checks the certificate of tls://a.test for its name",
		"kubernetes a. {|ttl 30|}|cache 30":                     "!warning",
		"kubernetes a. {|ttl 60|}|cache 30 b.":                  "!warning",
		"kubernetes a. {|ttl 60|}":                              "!warning",
	} {
		_, notes := toOurs.of(t, strings.ReplaceAll(". {|"+in+"|}", "|", "\n"))
		text, absent := strings.CutPrefix(want, "!")
		if slices.ContainsFunc(notes, func(n conf.Note) bool { return strings.Contains(n.String(), text) }) == absent {
			t.Errorf("%s\n got %q\nwant %s", in, notes, want)
		}
	}
}

func TestRevert(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("part", []byte("clusterrecords\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	direction(ToStock).expect(t, []example{
		{
			". {|  seqforward . ::1 ::2 { # why|    pin a.|    patience 3s|    silence 1s|    fallback_ttl 9|  }|}",
			". {|  forward a ::1 {|    read_timeout 3s|  }|  forward . ::1 ::2 { # why|    read_timeout 3s|    policy sequential|  }|}",
			says("C:3: dropped: pin a.: each of these zones gets a forward", "C:5: dropped: silence 1s", "C:6: dropped: fallback_ttl 9", "patience becomes read_timeout"),
		},
		{
			". {|seqforward . /etc/resolv.conf {|pin a. b.a. c.|except b.a.|failover REFUSED|}|}",
			". {|forward a /etc/resolv.conf {|except b.a.|policy sequential|max_fails 0|max_connect_attempts 1|}|forward c /etc/resolv.conf {|except b.a.|policy sequential|max_fails 0|max_connect_attempts 1|}|" +
				"forward . /etc/resolv.conf {|except b.a.|failover REFUSED|policy sequential|}|}", nil,
		},
		{". {|  seqforward . ::1 ::2 {|    policy random|  }|}", ". {|  forward . ::1 ::2|}", nil},
		{". {|  seqforward . ::1 { # one|    failover none|  }|}", ". {|  forward . ::1 # one|}", nil},
		{". {|  seqforward . ::1 {|    # why|    silence 1s|  }|}", ". {|  forward . ::1|    # why|}", nil},
		{". {|  whoami|}|a. {|  errors|  azuresync a.|}|b. {|  log|}", ". {|  whoami|}|b. {|  log|}", says("C:4: dropped: this server block")},
		{". {|  whoami|}|a. {|  health|  azuresync a.|}", ". {|  whoami|}|a. {|  health|}", says("C:4: warning: this server block is left")},
		{"a. {|  azuresync a.|}|b. {|  log|  azuresync b.|}", "b. {|  log|}", says("C:1: dropped: this server block", "C:4: warning")},
		{". {|  seqforward . ::1 {|    failover REFUSED|    failover NONE|  }|}", ". {|  forward . ::1|}", says("cancels it")},
		{". {|  seqforward . ::1 { force_tcp }|}", ". {|  forward . ::1 {|    force_tcp|  }|}", nil},
		{". {|  seqforward 10.0.0.0/15 ::1|  log|}", ". {|  forward 0.10.in-addr.arpa ::1|  forward 1.10.in-addr.arpa ::1|  log|}", says("becomes 2 stanzas")},
		{". {|  seqforward . ::1 # rest|  forward a. ::2|}", ". {|  forward a. ::2|  forward . ::1 # rest|}", says("moves below the forward at C:3")},
		{"(s) {|seqforward . ::1|}|. {|import s|forward a. ::2|}", "(s) {|forward . ::1|}|. {|import s|forward a. ::2|}", says("warning: this now takes names")},
		{"(o) {|silence 1s|force_tcp|}|. {|seqforward . ::1 {|import o|}|}", "(o) {|force_tcp|}|. {|forward . ::1 {|import o|}|}", nil},
		{
			". {|clusterrecords {|upstream|startup_timeout 0|labels a != b,c|namespace_labels n>1|}|}", ". {|kubernetes {|startup_timeout 1ms|labels a notin (b),c|}|}",
			says("dropped: namespace_labels n>1", "crashes on 0"),
		},
		{
			". {|clusterrecords a. {|search_shortcut|ttl 9|search_shortcut b.test c.test|}|}", ". {|kubernetes a. {|ttl 9|}|}",
			says("C:3: dropped: search_shortcut", "C:5: dropped: search_shortcut b.test c.test", "whole search path"),
		},
		{". {|clusterrecords {|manifests x|}|k8s_external a.|whoami|}", ". {|whoami|}", says("cannot serve manifests", "dropped: k8s_external", "!nothing to answer")},
		{
			". {|  errors|  azuresync k8s.test {|    resource_group dns|  }|}", ". {|  errors|}",
			says("C:3: dropped: azuresync", "with release", "C:1: warning: this server block is left with nothing"),
		},
		{". {|stranger|cahce|}", ". {|cahce|}", says("dropped: stranger")},
		{". {|import part|}", "", says("part:1: error: clusterrecords is in an imported file")},
	})
}
