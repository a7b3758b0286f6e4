package cli

import (
	"context"
	"errors"
	"flag"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coredns/coredns/core/dnsserver"
	_ "github.com/coredns/coredns/core/plugin"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	_ "github.com/fleetdns/fleetdns/plugin/azuresync"
	_ "github.com/fleetdns/fleetdns/plugin/clusterrecords"
	_ "github.com/fleetdns/fleetdns/plugin/seqforward"
)

func TestMain(m *testing.M) {
	// A fixed seed, unless -rapid.seed gives another.
	if flag.Set("rapid.seed", "1") != nil || flag.Set("rapid.checks", "500") != nil {
		os.Exit(1)
	}
	dnsserver.Directives = append(dnsserver.Directives, "clusterrecords", "seqforward")
	os.Exit(m.Run())
}

func TestStatusOutputAndReport(t *testing.T) {
	const stock, ours = ". { # é\r\n  kubernetes\r\n}\r\n", ". { # é\r\n  clusterrecords\r\n}\r\n"
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) string {
		text, err := unicode.UTF16(order, mark).NewEncoder().String(stock)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}

	for name, c := range map[string]struct {
		do              command
		in, out, report string
		status          int
	}{
		"valid":           {check, ". {\nwhoami\n}", "", "stdin: ok\n", 0},
		"invalid":         {check, ". {\r\na\r\nb\r\n}", "", "stdin: failed, 2 errors\n", 1},
		"empty":           {check, "", "", "there is no server block", 1},
		"ConfigMap":       {check, "apiVersion: v1\ndata:\n", "", "has no ConfigMap with a key Corefile", 1},
		"ConfigMap, JSON": {check, "{\n    \"apiVersion\": \"v1\"\n}", "", "has no ConfigMap with a key Corefile", 1},
		"CR":              {check, ". {\rlog\r}\r", "", "CR alone", 1},
		"coloured":        {check, "\x1b[32m. {\x1b[0m\nlog\n}", "", "colour codes", 1},
		"bare UTF-16":     {check, utf16(unicode.LittleEndian, unicode.IgnoreBOM), "", "save it as UTF-8", 1},

		"UTF-8 with a mark": {toOurs, "\ufeff" + stock, ours, "stdin:2: changed", 0},
		"UTF-16LE":          {toOurs, utf16(unicode.LittleEndian, unicode.UseBOM), ours, "this is UTF-16", 0},
		"UTF-16BE":          {toOurs, utf16(unicode.BigEndian, unicode.UseBOM), ours, "this is UTF-16", 0},
		"Windows-1252":      {toOurs, ". { # \xe9\nkubernetes\n}", ". { # \xe9\nclusterrecords\n}", "ok, 1 changed", 0},
		"back":              {toStock, ours, stock, "ok, 1 changed", 0},

		"broken comes out unchanged": {toOurs, ". {\nkubernetes\n", ". {\nkubernetes\n", "stdin:2: error", 1},
		"an error in the result":     {toStock, ". {\nazuresync a\ncache 0\n}", ". {\nazuresync a\ncache 0\n}", "stdin (output):2: error: cache", 1},
		"part of a block":            {toStock, "log\nseqforward a. ::1\n", "log\nforward a. ::1\n", "ok, 1 changed", 0},
		"part, with braces":          {toStock, "seqforward a. ::1 {\ntls\n}\n", "forward a. ::1 {\ntls\n}\n", "ok, 1 changed", 0},
		"part, of unknown routing":   {toOurs, "forward a. ::1\n", "forward a. ::1\n", "the rest of its server block is not here", 0},
		"a zone like a directive":    {toOurs, "local {\nkubernetes\n}", "local {\nclusterrecords\n}", "ok, 1 changed", 0},
	} {
		var out, report strings.Builder
		status := run(c.do, "stdin", strings.NewReader(c.in), &out, &report)
		if status != c.status || out.String() != c.out || !strings.Contains(report.String(), c.report) {
			t.Errorf("%s: got status %d, %q and\n%swant %d, %q and %q", name, status, &out, &report, c.status, c.out, c.report)
		}
	}
}

func TestMangledCorefilesCauseNoCrashAndNoLookUp(t *testing.T) {
	var lookUps atomic.Int64
	system := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = system })
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		lookUps.Add(1)
		return nil, errors.New("this test has no network")
	}}
	if _, err := net.LookupHost("a.test."); err == nil || lookUps.Swap(0) == 0 {
		t.Fatal("look-ups are not counted")
	}
	t.Chdir(t.TempDir())
	if err := os.WriteFile("part", []byte(strings.Repeat("#\n", 200)+"pin a.test\n}"), 0o600); err != nil {
		t.Fatal(err)
	}

	word := rapid.SampledFrom([]string{
		"forward", "seqforward", "kubernetes", "clusterrecords", "cache", "import", "s", "part", "{", "}", "\n", "\n", "#", `""`, "{$NO}",
		".", "a.test", "::1", "10.0.0.0/15", "except", "failover", "none", "ttl", "labels", "read_timeout", "policy", "success",
	})
	sound := strings.Split("(s) { \n forward a.test b.test \n } \n . { \n import s \n seqforward 10.0.0.0/15 ::1 { \n failover none \n } \n "+
		"forward . c.test { \n policy sequential \n } \n kubernetes { \n ttl 5 \n } \n cache \n } \n a.test { \n clusterrecords \n }", " ")
	rapid.Check(t, func(t *rapid.T) {
		words := slices.Clone(sound)
		for range rapid.IntRange(1, 3).Draw(t, "edits") {
			at := rapid.IntRange(0, len(words)-3).Draw(t, "at")
			words = slices.Replace(words, at, at+rapid.IntRange(0, 3).Draw(t, "cut"), rapid.SliceOfN(word, 0, 4).Draw(t, "put")...)
		}
		text := strings.Join(words, " ")
		for _, do := range []command{check, toOurs, toStock} {
			run(do, "stdin", strings.NewReader(text), io.Discard, io.Discard)
		}
		if lookUps.Swap(0) > 0 {
			t.Fatalf("%s\nleads to a look-up", text)
		}
	})
}
