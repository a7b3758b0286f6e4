package conf

import (
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/coredns/caddy/caddyfile"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// A fixed seed, unless -rapid.seed gives another.
	if flag.Set("rapid.seed", "1") != nil || flag.Set("rapid.checks", "3000") != nil {
		os.Exit(1)
	}
	log.SetOutput(io.Discard)
	os.Exit(m.Run())
}

func write(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestWordsAreThoseOfCoreDNS(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SampledFrom([]string{"a", "é", " ", "\t", "\u00a0", "\n", "\r", "\r\n", "#", `"`, `\`, "{", "}"})
		text := strings.Join(rapid.SliceOfN(pieces, 0, 12).Draw(t, "text"), "")
		if strings.HasSuffix(strings.TrimSuffix(text, `\`), `"`) {
			text += "a" // CoreDNS drops a last word that is empty and not closed
		}
		var got, want []string
		for _, w := range scan(NewSource("f", text)) {
			// What stands at the word's offsets must be that word, and no more.
			for d := caddyfile.NewDispenser("f", strings.NewReader(w.Raw)); d.Next(); {
				got = append(got, fmt.Sprint(1+strings.Count(text[:w.start], "\n"), ":", d.Val()))
			}
		}
		for d := caddyfile.NewDispenser("f", strings.NewReader(text)); d.Next(); {
			want = append(want, fmt.Sprint(d.Line(), ":", d.Val()))
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("%q: got %q, want %q", text, got, want)
		}
	})
}

func TestBlocksAreThoseOfCoreDNS(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, map[string]string{"stanzas": "\ufefflog\r\ncache {\r\n a b\r\n}\r\n", "one.server": "b.test {\nimport stanzas\n}\n"})
	t.Setenv("ZONE", "env.test")
	name := filepath.Join(dir, "Corefile")

	stanza := rapid.SampledFrom([]string{
		"errors", "log . # note", `template "a b" "c` + "\n" + `d" e`, "hosts {$ZONE} {%ZONE%}", "forward . a { b c }", "forward . a {\nb\nimport options\nc {\nd\n}\n}",
		"cache\n{\n}", "import snippet", "import stanzas", "import *.none", "", "health { # note\n}",
	})
	body := rapid.Map(rapid.SliceOfN(stanza, 0, 4), func(lines []string) string { return strings.Join(lines, "\n") })
	block := rapid.Custom(func(t *rapid.T) string {
		opening := rapid.SampledFrom([]string{". {\n", "a.test b.test:54 {\n", "a.test,\nb.test {\n", "{$ZONE}\n{\n", ". { log\n", "import *.server\n. {\n"})
		return opening.Draw(t, "opening") + body.Draw(t, "body") + "\n}\n"
	})
	rapid.Check(t, func(t *rapid.T) {
		text := "(options) {\nx 1\ny\n}\n(snippet) {\nready\nloop {\n}\n}\n" + strings.Join(rapid.SliceOfN(block, 0, 3).Draw(t, "blocks"), "")
		if rapid.Bool().Draw(t, "ends without braces") {
			text += "last.test\nwhoami\n" + body.Draw(t, "body")
		}
		want, err := caddyfile.Parse(name, strings.NewReader(text), nil)
		f, notes := new(Reader).Parse(NewSource(name, text))
		if (f == nil) != (err != nil) {
			t.Fatalf("%s\ngot %v, want %v", text, notes, err)
		}
		if f == nil {
			return
		}
		var got []caddyfile.ServerBlock
		for _, b := range f.Blocks {
			server := caddyfile.ServerBlock{Keys: Texts(b.Keys), Tokens: map[string][]caddyfile.Token{}}
			for _, s := range b.Stanzas {
				for _, token := range s.Tokens() {
					token.File = strings.TrimPrefix(token.File, name)
					server.Tokens[s.Name()] = append(server.Tokens[s.Name()], token)
				}
			}
			got = append(got, server)
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("%s\n got %v\nwant %v", text, got, want)
		}
	})
}

func TestNotesOnSyntaxAndImports(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, ".", map[string]string{"circle": "import circle\n", "nested": "log\nimport gone.conf\n", "wide": "\xff\xfel\x00o\x00g\x00"})
	for text, want := range map[string]string{
		". {\nlog\n":                               "Corefile:2: error: Syntax error: Unexpected token 'log', expecting '}'; a brace or a quote",
		". {\ncache {\nlog":                        "Corefile:3: error: Unexpected EOF",
		". { log }":                                "Corefile:1: error: Unexpected '}'",
		". {\nimport a b\n}":                       "Corefile:2: error: Import takes only one argument",
		". {\nimport circle\n}":                    "circle:1: error: import circle: the imports go round in a circle",
		". {\nimport wide\n}":                      "Corefile:2: error: import: wide is not UTF-8",
		"(common) {\nlog\n}\n. {\nimport comon\n}": "Corefile:5: error: import: comon is neither a snippet",
		". {\nimport /etc/none/extra\n}":           "Corefile:2: warning: import: /etc/none/extra is not here",
		". {\nimport /etc/none/extra\nlog\n":       "Corefile:3: error: Syntax error",
		". {\nimport nested\n}":                    "nested:2: warning: import: gone.conf is not here",
		". {\nimport {$NOT_SET}\n}":                "Corefile:2: warning: import: $NOT_SET is not set",
		"{\nlog\n}":                                "Corefile:2: warning: this block names no zone",
	} {
		f, notes := new(Reader).Parse(NewSource("Corefile", text))
		if len(notes) == 0 || !strings.HasPrefix(notes[len(notes)-1].String(), want) || (f == nil) != strings.Contains(want, "error") {
			t.Errorf("%q\n got %v\nwant %s", text, notes, want)
		}
	}
}
