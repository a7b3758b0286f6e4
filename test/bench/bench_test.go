package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
)

func TestStatistics(t *testing.T) {
	if got := summarize([]float64{9, 1, 4, 2}); got != (summary{3, 1, 9}) {
		t.Errorf("got %+v", got)
	}
	var falling []float64
	for i := range 200 {
		falling = append(falling, float64(200-i))
	}
	if got, only := percentile(falling, 99), percentile([]float64{7}, 50); got != 198 || only != 7 {
		t.Errorf("got %v and %v, want 198 and 7", got, only)
	}
}

// In these rounds the ratio of the medians is 1.5, and the median of the ratios 2.
var sample = result{title: "A & B", unit: "µs", series: []series{{oursName, []float64{10, 20, 40}}, {stockName, []float64{30, 20, 80}}}}

func TestTargetsAreMetOrMissed(t *testing.T) {
	const stock = "stock: 30.0 µs (20.0 to 80.0)"
	for c, want := range map[comparison]string{
		better(stockName, 2):        stock + " | 2.00 times ours (1.00 to 3.00) | at least 2x | met",
		better(stockName, 2.1):      stock + " | 2.00 times ours (1.00 to 3.00) | at least 2.1x | **missed**",
		better(stockName, noTarget): stock + " | 2.00 times ours (1.00 to 3.00) |  | ",
		within(stockName, 0.5):      stock + " | ours is 0.50 times that (0.33 to 1.00) | at most 0.5x | met",
		within(stockName, 0.4):      stock + " | ours is 0.50 times that (0.33 to 1.00) | at most 0.4x | **missed**",
		beside(stockName):           stock + " |  |  | ",
		atMost(20):                  " |  | at most 20 µs | met",
		atMost(19):                  " |  | at most 19 µs | **missed**",
		better("absent", 2):         " |  |  | ",
	} {
		want = "| A & B | 20.0 µs (10.0 to 40.0) | " + want + " |\n"
		if got := tableLines([]result{sample.comparing(c)}); got != want {
			t.Errorf("%+v:\n got %swant %s", c, got, want)
		}
	}
}

func TestChartIsWellFormed(t *testing.T) {
	var chart struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(drawChart([]result{sample}, []string{"<cpu>"})), &chart); err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(chart.Texts, "|"); !strings.HasPrefix(got, "A & B|ours|20.0 µs|stock|30.0 µs|") || !strings.HasSuffix(got, "|<cpu>") {
		t.Errorf("got %s", got)
	}
}

func TestDnsperfReportMustBeClean(t *testing.T) {
	const clean = `Statistics:

  Queries sent:         90000
  Queries completed:    90000 (100.00%)
  Queries lost:         0 (0.00%)

  Response codes:       NOERROR 90000 (100.00%)
`
	if answers, err := parseDnsperf(clean, 0); answers != 90000 || err != nil {
		t.Errorf("got %d, %v", answers, err)
	}
	for name, report := range map[string]string{
		"one lost":      strings.Replace(clean, "completed:    90000", "completed:    89999", 1),
		"one failed":    strings.Replace(clean, "NOERROR 90000 (100.00%)", "NOERROR 89999 (100.00%), SERVFAIL 1 (0.00%)", 1),
		"another rcode": strings.Replace(clean, "NOERROR", "REFUSED", 1),
		"none sent":     strings.ReplaceAll(clean, "90000", "0"),
		"one denied":    strings.Replace(clean, "NOERROR 90000 (100.00%)", "NOERROR 89999 (100.00%), NXDOMAIN 1 (0.00%)", 1),
		"no report":     "Error: no such file",
	} {
		if _, err := parseDnsperf(report, 0); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

func TestRepliesAreJudgedByContent(t *testing.T) {
	q := addressQuestion("a.test.", "10.0.0.1", "10.0.0.2")
	for name, spoil := range map[string]func(*dns.Msg){
		"":              func(*dns.Msg) {},
		"wrong address": func(m *dns.Msg) { m.Answer[0] = test.A("a.test. 5 A 10.0.0.3") },
		"wrong owner":   func(m *dns.Msg) { m.Answer[0].Header().Name = "b.test." },
		"wrong section": func(m *dns.Msg) { m.Answer, m.Extra = nil, m.Answer },
		"one missing":   func(m *dns.Msg) { m.Answer = m.Answer[1:] },
		"truncated":     func(m *dns.Msg) { m.Truncated = true },
		"wrong rcode":   func(m *dns.Msg) { m.Rcode = dns.RcodeNameError },
	} {
		reply := &dns.Msg{Answer: []dns.RR{test.A("a.test. 5 A 10.0.0.2"), test.A("a.test. 5 A 10.0.0.1")}}
		spoil(reply)
		if err := q.judge(reply); (err == nil) != (name == "") {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func TestProcFiles(t *testing.T) {
	if group, got, err := parseStat("7 (a) b) S 1 7 7 0 -1 4194560 900 0 0 0 120 35 8 9 20 0 5"); group != 7 || got != 1550*time.Millisecond || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	if got, err := fieldMiB("VmPeak:\t 9 kB\nVmHWM:\t  131072 kB\n", "VmHWM"); got != 128 || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	for list, want := range map[string][2]int{"0-1": {0, 1}, "2,5-7": {2, 5}, "4-7,9": {4, 5}, "3": {}} {
		if server, load, err := chooseCores(list); [2]int{server, load} != want || (err != nil) != (list == "3") {
			t.Errorf("%s: got %d, %d, %v", list, server, load, err)
		}
	}
}

func TestMemoryLimitIsTheLeastOnThePath(t *testing.T) {
	root := t.TempDir()
	for name, text := range map[string]string{
		"pod/memory.max": "178257920\n", "pod/dns/memory.max": "max\n", "memory/memory.limit_in_bytes": "1048576\n",
	} {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for cgroups, want := range map[string]float64{"0::/pod/dns\n": 170, "0::/other\n": 0, "4:memory:/hidden\n1:cpu:/pod\n": 1} {
		if got := memoryLimitMiB(root, cgroups); got != want {
			t.Errorf("%q: got %v, want %v", cgroups, got, want)
		}
	}
}
