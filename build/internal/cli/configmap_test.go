package cli

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/fleetdns/fleetdns/build/internal/convert"
)

var toOurs, toStock = rewriteWith(new(convert.Options).ToOurs), rewriteWith(convert.ToStock)

type result struct {
	out, report string
	status      int
}

func runOn(do command, text string) result {
	var out, report strings.Builder
	status := run(do, "stdin", strings.NewReader(text), &out, &report)
	return result{out.String(), report.String(), status}
}

func (r result) expect(t *testing.T, status int, reports ...string) result {
	t.Helper()
	if r.status != status {
		t.Errorf("got status %d, want %d:\n%s", r.status, status, r.report)
	}
	for _, report := range reports {
		if !strings.Contains(r.report, report) {
			t.Errorf("%q is not in\n%s", report, r.report)
		}
	}
	return r
}

// configMap returns a manifest whose first key is on line 6, and has its first line on 7.
func configMap(name string, keysAndTexts ...string) string {
	manifest := "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: " + name + "\ndata:\n"
	for i := 0; i < len(keysAndTexts); i += 2 {
		manifest += "  " + keysAndTexts[i] + ": |\n    " + strings.ReplaceAll(keysAndTexts[i+1], "|", "\n    ") + "\n"
	}
	return manifest
}

func TestOnlyTheCorefileChangesInAManifest(t *testing.T) {
	const head = "# kubernetes é\napiVersion: v1\nkind: ConfigMap\n"
	// In each manifest, RECORDS is the one word that must change.
	for name, manifest := range map[string]string{
		"block":              head + "data:\n  Corefile: | # why\n    . {\n\n    \n    \tRECORDS\n    }\n\n  # after\n  other: kubernetes\n",
		"no last newline":    head + "data:\n  Corefile: |-\n    . {\n      RECORDS\n    }",
		"kept newlines":      head + "data:\n  Corefile: |+\n\n    . {\n      RECORDS\n    }\n\n\nimmutable: false\n",
		"stated indent":      head + "data:\n  Corefile: |2\n      . {\n    RECORDS\n    }\n",
		"anchor and alias":   head + "data:\n  Corefile: &c !!str |\n    . {\n      RECORDS\n    }\n---\n" + head + "x: &d {Corefile: \"a. {\\nRECORDS\\n}\"}\ndata:\n  <<: *d\n",
		"quoted":             head + "data:\n  Corefile: \"\\ufeff. { # <\\\"é\\\">\\r\\n\\tRECORDS \\r\\n}\" # after\n",
		"JSON":               `{"é": "é", "data": {"a": "kubernetes", "Corefile": ". {\nRECORDS\n}\n"}, "kind": "ConfigMap", "apiVersion": "v1"}`,
		"JSON with tabs":     "{\n\t\"apiVersion\": \"v1\",\n\t\"kind\": \"ConfigMap\",\n\t\"a\": \"\\/\\u00e9\",\n\t\"data\": {\"Corefile\": \". {\\nRECORDS\\n}\"}\n}\n",
		"JSON with an emoji": `{"apiVersion": "v1", "kind": "ConfigMap", "a": "\ud83d\uDE00 \\ud83d ` + "\u0085\u2028\x7f" + `", "data": {"b": "\ud83d\ude00", "Corefile": ". {\nRECORDS # 😀\n}"}}`,
		"typed list":         `{"apiVersion":"v1","kind":"ConfigMapList","items":[{"data":{"Corefile":". {\nRECORDS\n}"}},{"data":{"Corefile":"a. {\nRECORDS\n}"}}]}`,
		"list":               "apiVersion: v1\nitems:\n- kind: Secret\n  data:\n    Corefile: kubernetes\n- kind: ConfigMap\n  data:\n    Corefile: |\n      . {\n        RECORDS\n      }\nkind: List\n",
		"several documents":  "---\n# none\n---\napiVersion: v1\nkind: Service\n...\n---\n" + configMap("coredns", "Corefile", ". {|RECORDS|}") + "---\n" + configMap("mail", "smtp.server", "kubernetes {"),
		"parts":              configMap("coredns-custom", "a.server", "a.test {|RECORDS|}", "b.override", "RECORDS b.test", "c.txt", "kubernetes"),
		"imported keys":      configMap("coredns", "Corefile", ". {|import /etc/coredns/records|}|import *.conf", "records", "RECORDS", "a.conf", "a.test {|RECORDS|}"),
	} {
		for _, newline := range []string{"\n", "\r\n"} {
			t.Run(name, func(t *testing.T) {
				stock := strings.NewReplacer("RECORDS", "kubernetes", "\n", newline).Replace(manifest)
				ours := strings.NewReplacer("RECORDS", "clusterrecords", "\n", newline).Replace(manifest)
				runOn(check, stock).expect(t, 0)
				if got := runOn(toOurs, stock).expect(t, 0); got.out != ours {
					t.Errorf("-convert gives %q, want %q", got.out, ours)
				}
				if got := runOn(toStock, ours).expect(t, 0); got.out != stock {
					t.Errorf("-revert gives %q, want %q", got.out, stock)
				}
			})
		}
	}
}

func TestStylesThatBecomeAnother(t *testing.T) {
	const head, tail = "apiVersion: v1\nkind: ConfigMap\ndata:\n  a.override: ", "\n  # after\n  z: z\n"
	for before, after := range map[string]string{
		"kubernetes\n    a.test # why":             `"clusterrecords a.test" # why`,
		"'kubernetes # it''s\n\n    log'":          `"clusterrecords # it's\nlog"`,
		">\n    kubernetes\n    a.test\n\n    log": "|\n    clusterrecords a.test\n    log",
	} {
		if got := runOn(toOurs, head+before+tail).expect(t, 0); got.out != head+after+tail {
			t.Errorf("%q becomes %q, want %q", before, got.out, head+after+tail)
		}
	}
}

func TestEscapedEmojiInACorefile(t *testing.T) {
	const manifest = `{"apiVersion": "v1", "kind": "ConfigMap", "data": {"Corefile": ". {\n%s # %s\n}"}}`
	want := fmt.Sprintf(manifest, "clusterrecords", "😀")
	if got := runOn(toOurs, fmt.Sprintf(manifest, "kubernetes", `\ud83d\ude00`)).expect(t, 0); got.out != want {
		t.Errorf("got %s, want %s", got.out, want)
	}
}

func TestRevertMayEmptyAKey(t *testing.T) {
	before := configMap("coredns-custom", "a.server", "a.test {|  azuresync a.test|}", "b.override", "azuresync b.test|  log")
	want := strings.Replace(configMap("coredns-custom", "a.server", "", "b.override", "log"), "    \n", "", 1)
	if got := runOn(toStock, before).expect(t, 0, "stdin:7: dropped: this server block"); got.out != want {
		t.Errorf("got\n%s\nwant\n%s", got.out, want)
	}
}

// The printers are kubectl's, which choose the style of a scalar from its text.
func TestAManifestConvertsAsItsCorefileDoes(t *testing.T) {
	line := rapid.SampledFrom([]string{
		"", "  ", "\tlog ", "# é <&> \"q\" 'a' \\", "# " + strings.Repeat("long ", 30), "forward a.test ::1", "    forward b.test ::1 {\n  read_timeout 1s\n}", "whoami",
	})
	rapid.Check(t, func(t *rapid.T) {
		lines := rapid.SliceOfNDistinct(line, 0, 4, rapid.ID).Draw(t, "lines")
		corefile := rapid.SampledFrom([]string{"", "\n", "  "}).Draw(t, "start") + ". {\n" + strings.Join(append(lines, "MISTAKE"), "\n") +
			"\n}" + rapid.SampledFrom([]string{"", "\n", "\n\n"}).Draw(t, "end")
		corefile = strings.ReplaceAll(corefile, "\n", rapid.SampledFrom([]string{"\n", "\n", "\r\n"}).Draw(t, "newline"))

		type object struct {
			APIVersion string            `json:"apiVersion"`
			Data       map[string]string `json:"data"`
			Kind       string            `json:"kind"`
		}
		printed, err := json.MarshalIndent(object{"v1", map[string]string{"Corefile": corefile}, "ConfigMap"}, "", "    ")
		if err == nil && rapid.Bool().Draw(t, "YAML") {
			printed, err = yaml.JSONToYAML(printed)
		}
		if err != nil {
			t.Fatal(err)
		}

		var output object
		got := runOn(toOurs, string(printed))
		if err := yaml.Unmarshal([]byte(got.out), &output); err != nil || output.Data["Corefile"] != runOn(toOurs, corefile).out {
			t.Fatalf("%s\nbecomes\n%s\n%s%v", printed, got.out, got.report, err)
		}
		above, _, _ := strings.Cut(string(printed), "MISTAKE")
		want := fmt.Sprintf("stdin:%d: error: unknown directive", 1+strings.Count(above, "\n"))
		if report := runOn(check, string(printed)).report; !strings.Contains(report, want) {
			t.Fatalf("%s\ngot %swant %s", printed, report, want)
		}
	})
}

func TestValidateAManifest(t *testing.T) {
	const aks = ". {|cache|import custom/*.override|}|import /etc/coredns/custom/*.server"
	for name, c := range map[string]struct {
		manifest string
		status   int
		report   string
	}{
		"good override":     {configMap("c", "a.override", "log|rewrite stop {|name exact a. b.|}"), 0, "stdin: ok\n"},
		"only a comment":    {configMap("c", "a.override", "# none", "a.server", "# none"), 0, "stdin: ok\n"},
		"mistyped override": {configMap("c", "a.override", "log|rewrit name a b"), 1, `stdin:8: error: unknown directive "rewrit"`},
		"block in override": {configMap("c", "a.override", "a.test:53 {|log|}"), 1, "stdin:7: error: unknown directive \"a.test:53\"; it looks like a server block"},
		"brace in override": {configMap("c", "a.override", "log|}"), 1, "stdin:8: error: this } has no opening brace"},
		"stanza in server":  {configMap("c", "a.server", "forward . ::1"), 1, "stdin:7: error: \"forward\" is outside any server block"},
		"zone in two keys":  {configMap("c", "a.server", "a. {|}", "b.server", "a. {|}"), 1, "stdin:10: error: duplicate zone: dns://a.:53 is already defined at stdin:7"},
		"snippet in a key":  {configMap("c", "a.server", "(s) {|cache 0|}", "b.server", "a. {|import s|}"), 1, "stdin:8: error: cache"},
		"open brace":        {configMap("c", "a.server", "a. {|log", "b.server", "# b|b. {|log|}|log"), 1, "stdin:8: error: Syntax error"},

		"sibling":            {configMap("c", "Corefile", aks, "a.override", "log", "a.server", "a. {|}"), 0, "stdin: ok\n"},
		"clash in a sibling": {configMap("c", "Corefile", aks, "a.override", "cache"), 1, "stdin:13: error: cache: this plugin can only be used once per Server Block (the first is at stdin:8)"},
		"coredns-custom":     {configMap("coredns", "Corefile", aks) + "---\n" + configMap("coredns-custom", "a.server", ". {|}"), 1, "stdin:19: error: duplicate zone"},
		"another folder":     {configMap("c", "Corefile", ". {|import zones/*|}", "NodeHosts", "10.0.0.1 a"), 0, "stdin:8: warning: import: no file here matches zones/*"},
		"circle":             {configMap("c", "Corefile", "import Corefile"), 1, "stdin:7: error: import Corefile: the imports go round in a circle"},
		"another program's":  {configMap("coredns", "Corefile", ". {|}") + "---\n" + configMap("mail", "smtp.server", "{"), 0, `stdin:10: not checked: the ConfigMap "mail"`},

		"one line":       {"{\"apiVersion\": \"v1\", \"kind\": \"ConfigMap\",\n\"data\": {\"Corefile\": \". {\\nlog\\ncache 0\\n}\"}}", 1, "stdin:2: error: cache: cache TTL can not be zero or negative: 0 (line 3 of Corefile)"},
		"misindented":    {configMap("c", "Corefile", ". {|}") + "  a.test {\n    log\n  }\n", 1, "stdin:9: error: the manifest is not valid YAML or JSON"},
		"Helm template":  {configMap("c", "Corefile", ". {|}") + "{{- end }}\n", 1, "render it first with helm template"},
		"tab":            {strings.Replace(configMap("c", "Corefile", ". {|}"), "  name", "\tname", 1), 1, "there is a tab here"},
		"no-break space": {strings.Replace(configMap("c", "Corefile", ". {|}"), ": v1", ":\u00a0v1", 1), 1, "there is a no-break space"},
		"Markdown":       {"```yaml\n" + configMap("c", "Corefile", ". {|}") + "```\n", 1, "belong to Markdown"},
		"no separator":   {configMap("a", "Corefile", ". {|}") + configMap("b", "Corefile", ". {|}"), 1, `stdin:9: error: the key "apiVersion" is on line 1 too`},
		"binary":         {"apiVersion: v1\nkind: ConfigMap\nbinaryData:\n  Corefile: //4uAA==\n", 1, "stdin:4: error: the Corefile is in binaryData"},
		"no Corefile":    {configMap("c", "corefile", ". {|}"), 1, "no ConfigMap with a key Corefile"},
	} {
		t.Run(name, func(t *testing.T) {
			runOn(check, c.manifest).expect(t, c.status, c.report)
			if got := runOn(toStock, c.manifest).expect(t, c.status); got.out != c.manifest {
				t.Errorf("-revert has nothing to change, and prints\n%s", got.out)
			}
		})
	}
}

func TestValidateStanzasWithoutABlock(t *testing.T) {
	runOn(check, "log\nforward a.test ::1\n").expect(t, 0, "stdin:1: warning: there is no server block")
	runOn(check, "log\ncahce 30\n").expect(t, 1, `stdin:2: error: unknown directive "cahce"`)
	runOn(check, "rewrit name a.test b.test\n").expect(t, 1, `stdin:1: error: unknown directive "rewrit"`)
	runOn(check, "consul\nforward . ::1\n").expect(t, 0, "stdin: ok\n")

	if notes := check("custom/a.override", "lgo\nerrors\n", nil); !notes.Failed() {
		t.Errorf("a mistyped .override file gives %v", notes)
	}
	if notes := check("custom/a.override", "log\nerrors\n", nil); len(notes) > 0 {
		t.Errorf("a good .override file gives %v", notes)
	}
}

func TestKeysThatAreNotReadAreNamed(t *testing.T) {
	manifest := configMap("coredns-custom", "a.overide", "seqforward . 10.0.0.1", "b.server", "b.test {|whoami|}")
	for _, do := range []command{check, toOurs, toStock} {
		runOn(do, manifest).expect(t, 0, `stdin:6: not checked: the key "a.overide" was not read`, "1 not checked")
	}
}

func TestAPatchForAConfigMapIsRead(t *testing.T) {
	_, patch, _ := strings.Cut(configMap("coredns", "Corefile", ". {|errrors|}"), "coredns\n")
	runOn(check, patch).expect(t, 1, "stdin:4: error", "errrors")
}
