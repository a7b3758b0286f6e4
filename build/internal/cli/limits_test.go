package cli

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
)

func repeat(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i, i+1)
	}
	return text.String()
}

func TestInputPastALimitIsRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	comment := strings.Repeat("#", 1<<20)
	for name, text := range map[string]string{"large": strings.Repeat(comment, 5), "a.big": comment + comment + comment, "b.big": comment + comment} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	const object = "apiVersion: v1\nkind: ConfigMap\n"
	doubling := "(s0) {\nlog\n}\n" + repeat(40, "(s%[2]d) {\nimport s%[1]d\nimport s%[1]d\n}\n")
	for name, c := range map[string]struct{ text, report string }{
		"14 MiB":                {strings.Repeat(comment, 14), "stdin: error: it has more than 4 MiB"},
		"many blocks":           {repeat(10001, "z%d.test:%d {\n}\n"), "stdin:20001: error: there are more than 10000 server blocks"},
		"a device":              {". {\nimport /dev/zero\n}", "stdin:2: error: import: /dev/zero is a folder, a device or a pipe"},
		"a large import":        {"import large", "stdin:1: error: import: large cannot be read: it has more than 4 MiB"},
		"a large pattern":       {"import *.big", "stdin:1: error: import: the files that match *.big have more than 4 MiB"},
		"imports that multiply": {doubling + ". {\nimport s40\n}", "more than 10000 imports"},
		"and are not used":      {doubling + ". {\n}", "more than 10000 imports"},
		"a large snippet":       {"(s) {\nlog " + strings.Repeat("a", 1<<16) + "\n}\n. {\n" + strings.Repeat("import s\n", 100) + "}", "the Corefile has more than 4 MiB"},
		"aliases that multiply": {object + "a0: &a0 x\n" + repeat(60, "a%[2]d: &a%[2]d [*a%[1]d, *a%[1]d]\n"), "with its YAML aliases in place"},
		"an aliased string":     {object + "a: &a " + strings.Repeat("a", 1<<16) + "\nb: [" + strings.Repeat("*a,", 2000) + "]", "with its YAML aliases in place"},
		"an alias in itself":    {"apiVersion: v1\nkind: List\nitems: &a [*a]", "error: "},
		"deep YAML":             {object + "a: " + strings.Repeat("[", 1<<15), "not valid YAML or JSON"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, do := range []command{check, toOurs, toStock} {
				runOn(do, c.text).expect(t, 1, c.report)
			}
		})
	}

	runOn(check, ". {\ntls /dev/zero /dev/zero\n}").expect(t, 0, "stdin:2: not checked: tls: /dev/zero is a device or a pipe")
	runOn(check, ". {\nforward . ::1 {\n"+strings.Repeat("a\n", 500)+"}\n}").expect(t, 1, "20 errors", "not checked: forward: the rest of this stanza")
	runOn(toOurs, ". {\n"+repeat(1001, "forward z%d.test 127.0.0.1:%d\n")+"}").expect(t, 1, "stdin:1002: error: this server block has more than 1000")
}

// Memory stands in for time here, since it does not depend on what else the machine is doing.
func TestWorkGrowsNoFasterThanTheCorefile(t *testing.T) {
	allocated := func(text string) uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		ours := runOn(toOurs, text).expect(t, 0).out
		runOn(toStock, ours).expect(t, 0)
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	for name, corefile := range manyOf {
		if small, large := allocated(corefile(100)), allocated(corefile(400)); large > 5*small {
			t.Errorf("four times the %s take %d bytes instead of %d", name, large, small)
		}
	}
}

var manyOf = map[string]func(count int) string{
	"blocks": func(count int) string {
		return "(s) {\nerrors\nlog\n}\n" + repeat(count, "z%d.test {\nimport s\nforward . 127.0.0.1:%d\n}\n")
	},
	"stanzas": func(count int) string { return ". {\n" + repeat(count, "rewrite name a%d.test b%d.test\n") + "}" },
	"keys": func(count int) string {
		return configMap("coredns", "Corefile", "import *.server") + repeat(count, "  z%d.server: |\n    z%[1]d.test {\n    forward . 127.0.0.1:%d\n    }\n")
	},
}

func BenchmarkConvert(b *testing.B) {
	for name, corefile := range manyOf {
		for _, count := range []int{1000, 4000} {
			b.Run(fmt.Sprint(count, " ", name), func(b *testing.B) {
				text := corefile(count)
				for b.Loop() {
					if got := runOn(toOurs, text); got.status != 0 {
						b.Fatal(got.report)
					}
				}
			})
		}
	}
}
