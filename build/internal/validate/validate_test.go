package validate

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	_ "github.com/coredns/coredns/core/plugin"
	"github.com/coredns/coredns/plugin"

	"github.com/fleetdns/fleetdns/build/internal/conf"
	_ "github.com/fleetdns/fleetdns/plugin/azuresync"
	_ "github.com/fleetdns/fleetdns/plugin/clusterrecords"
	_ "github.com/fleetdns/fleetdns/plugin/seqforward"
)

func TestMain(m *testing.M) {
	plugin.Register("stranger", func(*caddy.Controller) error { panic("an unknown plugin was set up") })
	dnsserver.Directives = append(dnsserver.Directives, "clusterrecords", "azuresync", "seqforward", "stranger")
	os.Exit(m.Run())
}

// expect compares all notes with the beginnings in want. In a Corefile, | is a line break.
func expect(t *testing.T, cases map[string][]string) {
	t.Helper()
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for text, want := range cases {
		f, notes := new(conf.Reader).Parse(conf.NewSource("C", strings.ReplaceAll(text, "|", "\n")))
		if f != nil {
			notes = append(notes, slices.DeleteFunc(File(f), func(n conf.Note) bool { return n.Kind == conf.Speed })...)
		}
		if notes = notes.Sorted(); !slices.EqualFunc(notes, want, func(n conf.Note, want string) bool { return strings.HasPrefix(n.String(), want) }) {
			t.Errorf("%s\n got %q\nwant %q", text, notes, want)
		}
	}
}

func TestErrorsHaveFileLineAndCause(t *testing.T) {
	expect(t, map[string][]string{
		". {|errors|cache 30|forward . 127.0.0.1|forward a.test 127.0.0.2|}": nil,

		"# nothing":                        {"C: error: there is no server block"},
		". {|cahce|log|lop|}":              {`C:2: error: unknown directive "cahce"`, `C:4: error: unknown directive "lop"`},
		". {|log|cache 0|}":                {"C:3: error: cache: cache TTL can not be zero"},
		". {|health {|lameduck 5|}|}":      {`C:2: error: health: unable to parse lameduck duration value: '5' : time: missing unit in duration "5" (at C:3)`},
		". {|forward . ::1 {|a|b|}|}":      {"C:3: error: forward: unknown property 'a'", "C:4: error: forward: unknown property 'b'"},
		". {|seqforward . ::1 {|a|b|}|}":   {`C:3: error: seqforward: unknown option "a"`, `C:4: error: seqforward: unknown option "b"`},
		". {|cache|log|cache|}":            {"C:4: error: cache: this plugin can only be used once per Server Block (the first is at C:2)"},
		". {|rewrite a|rewrite b|}":        {"C:2: error: rewrite: ", "C:3: error: rewrite: "},
		". {|forward . 10.0.0.256|}":       {`C:2: error: forward: "10.0.0.256" is not an IP address`},
		". {|forward . 10.0.0.1, ::1|}":    {`C:2: error: forward: "10.0.0.1," is not an IP address`},
		". {|forward . 10.0.0.0/8|}":       {`C:2: error: forward: "10.0.0.0/8" is not an IP address`},
		". {|bind localhost|}":             {"C:2: error: bind: not a valid IP address"},
		". {|k8s_external a.test|}":        {"C:2: error: k8s_external: it needs clusterrecords or kubernetes"},
		`. {|cache {|prefetch 1 1s ""|}|}`: {"C:2: error: cache: CoreDNS would crash"},
		`. {|seqforward . ""|}`:            {"C:2: error: seqforward: an argument is empty"},
		".:70000 {|}|a..b {|cache 0|}":     {`C:1: error: ".:70000" has no port`, "C:3: error: zone is not a valid", "C:4: error: cache"},
		"https3://.:443 {|}":               {"C:1: error: DoH3 requires TLS"},
		". {|log|}|cache 30":               {`C:4: warning: "cache" is outside any server block`},

		"(s) {|cache 0|}|a. {|import s|}|b. {|import s|}":                {"C:2: error: cache"},
		". {|tsig {|secret k. c2VjcmV0|secret k. c2VjcmV0|}|}":           {"C:4: error: tsig: Wrong argument count or unexpected line ending after the secret"},
		". {|kubernetes a. {|endpoint 127.0.0.1:1|startup_timeout 0|}|}": {"C:4: error: kubernetes: startup_timeout must be above 0"},
	})
}

func TestWhatFailsOnlyAtTheStart(t *testing.T) {
	expect(t, map[string][]string{
		". {|health :80800|ready :818l|}":     {`C:2: error: health: ":80800" has no port`, `C:3: error: ready: ":818l" has no port`},
		". {|pprof :-1|prometheus :99999|}":   {"C:2: error: pprof: ", "C:3: error: prometheus: "},
		". {|health :8080|ready|prometheus|}": nil,
		". {|loadbalance weighted w|}":        {"C:2: not checked: loadbalance: its file of weights"},
	})
}

func TestCommonMistakesAreNamed(t *testing.T) {
	const placeholder = " looks like a placeholder for an upstream"
	t.Setenv("UPSTREAM", "127.0.0.1")
	expect(t, map[string][]string{
		". {|hosts a.test{|ttl 5|}|log|}": {`C:2: error: the brace in "a.test{" is glued`},
		".:53{|log|}":                     {`C:1: error: the brace in ".:53{" is glued`},
		". {|log|}more":                   {`C:3: error: the brace in "}more" is glued`},
		". {|cache {|serve_stale}|}":      {`C:3: warning: the brace in "serve_stale}" is glued`, "C:3: error: cache"},
		". {|log . {remote}|rewrite name regex (a{2}) {1}.b|}": nil,

		". {|proxy . ::1|}":             {`C:2: error: unknown directive "proxy"; CoreDNS has removed this plugin; use forward`},
		". {|a.test:53 {|log|}|}":       {`C:2: error: unknown directive "a.test:53"; it looks like a server block`},
		". {|<your stanzas>|}":          {`C:2: error: unknown directive "<your"; it looks like a placeholder`},
		". {|kubernetes {|upstream|}|}": {"C:3: error: kubernetes: unknown property 'upstream'; CoreDNS has removed this option"},

		". {|forward . __PILLAR__DNS__|}": {"C:2: warning: forward: __PILLAR__DNS__" + placeholder},
		". {|seqforward . ::1 10.0.x.x|}": {"C:2: warning: seqforward: 10.0.x.x" + placeholder},
		". {|forward . tls://UPSTREAM|}":  {"C:2: warning: forward: tls://UPSTREAM" + placeholder},
		". {|forward . <DNS_IP>:53|}":     {"C:2: error: forward: <DNS_IP>:53" + placeholder},
		". {|seqforward . ${UPSTREAM}|}":  {"C:2: error: seqforward: ${UPSTREAM}" + placeholder + "; write an address, or {$NAME}"},
		". {|forward . {$UPSTREAM} ::1|}": nil,
	})
}

func TestAzuresync(t *testing.T) {
	const required = "resource_group dns|management_cluster org/mc"
	expect(t, map[string][]string{
		". {|azuresync a.test {|" + required + "|}|}":                                   {"C:2: warning: azuresync: there is no service account"},
		". {|azuresync a.test {|" + required + "|resync 5|}|}":                          {`C:5: error: azuresync: resync: "5" is not a duration`},
		". {|azuresync a.test {|resource_group dns|}|}":                                 {"C:2: error: azuresync: management_cluster is required"},
		". {|azuresync a.test {|" + required + "|cloud https://a https://b /none|}|}":   {"C:5: warning: azuresync: cloud: open /none"},
		". {|azuresync {$NO} {|resource_group {$NO}|management_cluster {$NO}|ttl 0|}|}": {"C:2: warning", "C:3: warning", "C:4: warning", "C:5: error: azuresync: ttl"},
	})
}

func TestPluginsSeeTheirNeighbours(t *testing.T) {
	expect(t, map[string][]string{
		"(s) {|kubernetes|}|a. b. {|import s|clusterrecords|}": {
			"C:2: warning: kubernetes: there is no service account",
			`C:6: error: clusterrecords: clusterrecords takes the place of "kubernetes" (C:2)`,
		},
		"a. {|kubernetes|}|b. {|clusterrecords|}":   {"C:2: warning", "C:5: warning"},
		". {|seqforward . ::1|forward a. ::1|}":     {"C:2: warning: seqforward: forward (C:3) shares this server block"},
		". {|root /none|hosts extra|}":              {"C:2: warning: root: ", "C:3: warning: hosts: File does not exist: /none/extra"},
		"10.0.0.0/8 {|clusterrecords|}":             {"C:2: error: clusterrecords: the zones"},
		". {|clusterrecords|log|clusterrecords a|}": {"C:2: warning", "C:4: warning", "C:4: error: clusterrecords: clusterrecords: this plugin can only be used once"},
	})
}

func TestErrorsBetweenBlocks(t *testing.T) {
	blocks := func(first, second string) string {
		return "a. {|clusterrecords {|" + first + "|}|}|b. {|clusterrecords {|" + second + "|}|}"
	}
	const outside, taken = "endpoint 127.0.0.1:1|", "error: clusterrecords: snapshot: the stanza at C:3 writes"
	expect(t, map[string][]string{
		blocks("snapshot s|"+outside+"labels a", "snapshot s|"+outside+"labels b"): {"C:10: " + taken},
		blocks("snapshot s|"+outside+"labels a", "snapshot t|"+outside+"labels b"): nil,
		blocks("snapshot s|labels a", "snapshot s|labels b"):                       {"C:2: warning", "C:8: warning", "C:9: " + taken},
		blocks("snapshot s", "snapshot t"):                                         {"C:2: warning", "C:7: warning", "C:8: error: clusterrecords: snapshot: this stanza shares"},
		blocks("snapshot s|kubeconfig /none/a", "snapshot s|kubeconfig /none/b"):   {"C:4: warning", "C:9: " + taken, "C:10: warning"},
		blocks("snapshot s|kubeconfig /none/a", "snapshot t|kubeconfig /none/b"):   {"C:4: warning", "C:10: warning"},
		blocks("snapshot s|"+outside+"labels {$NO}", outside+"snapshot t"):         {"C:5: warning"},

		". {|autopath @forward|forward . ::1|}": {"C:2: error: autopath: forward has no search paths"},
		". {|autopath @erratic|erratic|}":       nil,
	})
}

func TestWhatOnlyThePodHasHidesNoError(t *testing.T) {
	t.Setenv("SET", "0")
	expect(t, map[string][]string{
		". {|kubernetes|loop 1|}":                            {"C:2: warning: kubernetes: there is no service account", "C:3: error: loop"},
		". {|clusterrecords|loop 1|}":                        {"C:2: warning: clusterrecords: there is no service account", "C:3: error: loop"},
		". {|clusterrecords {|kubeconfig /none|}|}":          {"C:3: warning: clusterrecords: kubeconfig: stat /none: no such file"},
		". {|clusterrecords {|manifests /none|}|}":           {"C:3: warning: clusterrecords: manifests: "},
		". {|kubernetes {|kubeconfig /none|}|}":              {"C:2: warning: kubernetes: stat /none"},
		". {|forward . /none 1.2.3 {|tls /none|a|}|}":        {"C:2: warning: forward: /none names no", `C:2: error: forward: "1.2.3"`, "C:2: warning: forward: error reading /none", "C:4: error"},
		". {|seqforward . /none 1.2.3 {|tls /none|b|}|}":     {"C:2: warning: seqforward: /none", `C:2: error: seqforward: "1.2.3"`, "C:3: warning", "C:4: error"},
		". {|seqforward . tls://::1 {|tls /a|max_age 1s|}|}": {"C:3: warning", "C:4: error: seqforward: max_age"},
		"tls://a. {|tls /a /b|}|tls://b. {|tls /a /b|}":      {"C:2: warning: tls: ", "C:5: warning: tls: "},
		". {|tsig {|secrets /none|require X|}|}":             {"C:3: warning: tsig: /none is not here", "C:4: error"},
		". {|geoip /none|file /none|autopath /none|}":        {"C:2: warning: geoip", "C:3: warning: file", "C:4: warning: autopath"},
		". {|dnssec {|key file /none|}|}":                    {"C:2: warning: dnssec"},
		". {|bind ::1 {|except nosuch0|}|}":                  {"C:3: warning: bind: there is no interface nosuch0"},
		". {|bind nosuch0|}":                                 {"C:2: warning: bind: there is no interface nosuch0"},

		". {|cache {$SET}|}":                                 {"C:2: error: cache"},
		".:{$NO} {|cache 0|}|.:{$NO} {|}":                    {"C:1: warning: $NO is not set", "C:2: error", "C:4: warning"},
		". {|{$NO}|bufsize {$NO}|prometheus {$NO}:9153|}":    {"C:2: warning: $NO", "C:3: warning: bufsize: $NO", "C:4: warning"},
		". {|clusterrecords {$NO} {|ttl {$NO}|pods all|}|}":  {"C:2: warning", "C:3: warning: clusterrecords: $NO", "C:4: error: clusterrecords: pods"},
		". {|kubernetes {|endpoint {$NO}|}|}":                {"C:3: warning: kubernetes: $NO"},
		". {|forward . {$NO} {|max_fail {$NO}|}|}":           {"C:2: warning", "C:3: warning", "C:3: error: forward: unknown property 'max_fail'"},
		". {|seqforward *.a {$NO}|}":                         {"C:2: warning", `C:2: error: seqforward: "*.a" is not a zone`},
		". {|seqforward . ::1 {|expire {$NO}|max_age 1s|}|}": {"C:3: warning"},
		". {|seqforward {$NO} ::1 {|pin a.test|}|}":          {"C:2: warning"},
		". {|transfer {|to {$NO}|}|}":                        {"C:3: warning"},
	})
}

func TestWhatWouldUseTheNetworkIsNotChecked(t *testing.T) {
	const resolver = "{|resolver 127.0.0.1:1|"
	expect(t, map[string][]string{
		". {|stranger|loop 1|}":                                  {"C:2: not checked: stranger: it is not known", "C:3: error"},
		". {|etcd {|endpoint 127.0.0.1:1|}|}":                    {"C:2: not checked: etcd"},
		". {|forward . tls://a.test:54 " + resolver + "}|}":      {"C:2: not checked: forward: whether a.test resolves"},
		". {|forward . a.test " + resolver + "b|}|}":             {"C:2: not checked", "C:4: error"},
		". {|seqforward . a.test " + resolver + "}|}":            {"C:2: not checked: seqforward: whether a.test resolves"},
		". {|seqforward . a.test " + resolver + "max_age 1s|}|}": {"C:2: not checked", "C:4: error"},

		". {|forward . ::1 {|} forward . a.test " + resolver + "}|}": {"C:2: error: forward: write FROM TO"},
		"(s) {|forward . ::1 {|}|}|. {|import s|import s|}":          nil,
	})
}

// CoreDNS itself, which names no line, is asked too.
func TestDuplicateZones(t *testing.T) {
	const view = "view v {|expr true|}|"
	cases := map[string][]string{
		". {|}|.:53 {|}":                          {"C:3: error: duplicate zone: dns://.:53 is already defined at C:1"},
		"a.test b.test {|}|c.test,|B.test. {|}":   {"C:4: error: duplicate zone: dns://b.test.:53 is already defined at C:1"},
		"a. a. {|}|b. {|}|b. {|}":                 {"C:1: error: duplicate", "C:5: error: duplicate"},
		"10.0.0.0/15 {|}|1.10.in-addr.arpa {|}":   {"C:3: error: duplicate zone: dns://1.10.in-addr.arpa.:53"},
		". {|bind 127.0.0.1|}|. {|}":              {"C:4: error: duplicate zone: dns://.:53 is also defined at C:1"},
		". {|bind ::1|}|. {|bind 127.0.0.1 ::1|}": {"C:4: error: duplicate"},

		". {|}|.:54 {|}|tls://. {|}":          nil,
		". {|bind ::1|}|. {|bind 127.0.0.1|}": nil,
		". {|" + view + "}|. {|}":             nil,
		". {|}|. {|" + view + "}":             nil,
	}
	expect(t, cases)
	for text, want := range cases {
		f, _ := new(conf.Reader).Parse(conf.NewSource("C", strings.ReplaceAll(text, "|", "\n")))
		blocks, _ := newBlocks(new(conf.Notes), f.Blocks...)
		for _, b := range blocks {
			b.checkDirective("bind")
			b.checkDirective("view")
		}
		if _, err := blocks[0].controller.Context().MakeServers(); (err == nil) != (want == nil) {
			t.Errorf("%s: CoreDNS says %v", text, err)
		}
	}
	expect(t, map[string][]string{
		". {|bind nosuch0|}|. {|bind nosuch1|}|. {|bind nosuch0|}": {"C:2: warning", "C:5: warning", "C:7: error: duplicate", "C:8: warning"},
	})
}

func TestEveryPluginOfStockAndOursIsInAList(t *testing.T) {
	config, err := os.ReadFile("../../../plugin.cfg")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(config)) {
		name, from, found := strings.Cut(line, ":")
		foreign := strings.Contains(from, "/") && !strings.HasPrefix(from, "github.com/fleetdns/") && !strings.HasPrefix(from, "github.com/coredns/")
		if found && !strings.HasPrefix(name, "#") && !foreign && slices.Contains(harmless, name) == (online[name] != "") {
			t.Errorf("read the set-up of %s, and put it in one of harmless and online", name)
		}
	}
}
