package deploy

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/deploy"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

func toJSON(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestChartServesStubDomainsAndExtraStanzas(t *testing.T) {
	t.Parallel()
	stub := func(addr string) string {
		return e2e.Start(t, fmt.Sprintf(".:{dns} {\nbind 127.0.0.1\ntemplate IN A {\nanswer \"{{ .Name }} 60 IN A %s\"\n}\n}\n", addr)).Addr
	}
	corp, lab := stub("192.0.2.31"), stub("192.0.2.32")
	const stanzas = "template IN A made.test {\n  match ^(x)\\.made\\.test\\.$ # a brace: }\n  answer \"{{ .Name }} 60 IN A 192.0.2.33\"\n  authority \"made.test 60 IN TXT $1\"\n}"
	m := chartOf(t, "kubeadm", fmt.Sprintf(`{extraStanzas: %s, stubDomains: {corp.test: ["%s"], Lab.corp.test.: ["dns://%s", "%[2]s"], local: ["%[2]s"], gone.test: null}}`,
		toJSON(t, stanzas), corp, lab))
	if !strings.Contains(m.Corefile(), stanzas) {
		t.Errorf("the stanzas are changed:\n%s", m.Corefile())
	}
	if m.Config.Name == chartOf(t, "kubeadm", "").Config.Name {
		t.Error("the values are no rollout")
	}

	n := e2e.NewNamespace(t, nil)
	web := n.Service("web")
	// OnLoopback would replace the stubs' servers too.
	corefile := regexp.MustCompile(`seqforward (\w)`).ReplaceAllString(m.Corefile(), "STUB $1")
	dns := e2e.Start(t, strings.ReplaceAll(e2e.OnLoopback(corefile, adminKubeconfig(t), e2e.StartUpstream(t)), "STUB", "seqforward"))
	dns.Await(n.FQDN("web")+" A", web.Spec.ClusterIP)
	for name, want := range map[string]string{
		"git.corp.test": "192.0.2.31", "git.lab.corp.test": "192.0.2.32", "printer.local": "192.0.2.31", "x.made.test": "192.0.2.33", "example.org": e2e.OutsideAddr,
	} {
		dns.Expect(name+" A", want)
	}
}

func TestChartFindsTheMainBlock(t *testing.T) {
	t.Parallel()
	const stanza = "    seqforward corp.test 10.0.0.1 [fd00::1]:53 tls://10.0.0.2%dns.corp.test {\n        cache 30\n    }\n"
	for opening, rest := range map[string]string{
		"\ufeff.:53 {\r\n": "\tseqforward . 9.9.9.9\r\n}\r\n",
		"# .:53 {\nconsul:53 {\n  forward . 10.0.0.9\n}\n. { # $1\n": "  whoami\n}\nother.test {\n  forward . 10.0.0.9\n}",
	} {
		m := chartOf(t, "kubeadm", `{stubDomains: {corp.test: [10.0.0.1, "[fd00::1]:53", "tls://10.0.0.2%dns.corp.test"]}, corefile: `+strings.Replace(toJSON(t, opening+rest), "\ufeff", `\ufeff`, 1)+"}")
		expectEqual(t, "the Corefile", opening+stanza+rest, m.Corefile())
	}
}

func TestChartKeepsValuesFromBecomingSyntax(t *testing.T) {
	t.Parallel()
	// Helm lists every fault that the schema finds, so one run does for all.
	bad := []string{"a {", "a}", "a\nimport b", "a\n", "a b", `"a`, "a#", "{$VAR}", "{%VAR%}", "{{ .Release.Name }}", "/etc/passwd", "a,b", ""}
	stubs := map[string][]string{"corp.test": bad, ".": {"10.0.0.1"}}
	for _, text := range bad {
		stubs[text] = []string{"10.0.0.1"}
	}
	refusal := refusedValues(t, "stubDomains: "+toJSON(t, stubs))
	expectEqual(t, "the zones that are refused", len(bad)+1, strings.Count(refusal, "invalid propertyName"))
	expectEqual(t, "the servers that are refused", len(bad), strings.Count(refusal, "at '/stubDomains/corp.test/"))

	for values, cause := range map[string]string{
		`stubDomains: {a.test: []}`:                                                      "/stubDomains/a.test",
		`stubDomains: {a.test: [10.0.0.1], A.test.: [10.0.0.2]}`:                         "has the zone a.test twice",
		`{stubDomains: {a.test: [10.0.0.1]}, corefile: ".:53 {\n forward . 9.9.9.9\n}"}`: "would have no effect",
		`{extraStanzas: log, corefile: "a.test {\n}\n"}`:                                 "exactly one main block",
		`extraStanzas: "}\na.test {"`:                                                    "would end the main block",
		`extraStanzas: "hosts { # }"`:                                                    "a { that is not closed",
		`extraStanzas: 'log . "{remote}'`:                                                "a quote that is not closed",
	} {
		if refusal := refusedValues(t, values); !strings.Contains(refusal, cause) {
			t.Errorf("%s: want %q, got\n%s", values, cause, refusal)
		}
	}
}

func refusedValues(t *testing.T, values string) string {
	t.Helper()
	output, err := deploy.HelmCommand(t, values, "template", deploy.ChartDir(), setRepository, "--values=-").CombinedOutput()
	if err == nil {
		t.Fatalf("the chart takes %s", values)
	}
	return string(output)
}
