package manifests

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// listLength makes a List of several pieces.
const listLength = 600

func repeated(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

// longLists have Services s0, s1 and so on, with text that looks like a place to cut.
func longLists() map[string]string {
	padding := strings.Repeat("x", 200)
	block := repeated(listLength, `- kind: Service
# between
  metadata:
    name: s%d
    annotations:
      note: |
        - it's "`+padding+` ], {

  spec:
    clusterIP: 10.0.0.1
`)
	flow := repeated(listLength, `{kind: Service, # it's ], {
  metadata: {name: s%d, annotations: {a: "\"], `+padding+`", b: 'it''s ], {', c: it's}},
  spec: {clusterIP: 10.0.0.1}}, `)
	kubectl := "apiVersion: v1\nitems:\n" + block + "kind: List\n"
	aliased := "metadata: {labels: &top {a: b}}\nkind: List\nitems:\n- {kind: Secret, x: &kind Service}\n" +
		strings.NewReplacer("kind: Service", "kind: *kind", "# between\n  metadata:", "  metadata:\n    labels: *top").Replace(block)
	return map[string]string{
		"kubectl":         kubectl,
		"CRLF":            strings.ReplaceAll(kubectl, "\n", "\r\n"),
		"indented":        "kind: List\nitems: # all\n  " + indent(block),
		"lone dashes":     strings.ReplaceAll(kubectl, "\n- ", "\n-\n  "),
		"bare sequence":   block,
		"among documents": "kind: Secret\n---\n" + kubectl + "---\nkind: Secret\n",
		"kind comes last": "items:\n" + strings.ReplaceAll(block, "kind: Service", "apiVersion: v1") + "kind: ServiceList",
		"aliases":         aliased,
		"KYAML":           "---\n{\n  items: [" + flow + "],\n  kind: \"List\",\n}\n",
		"flow in a block": "kind: List\nitems: [" + strings.TrimSuffix(flow, ", ") + "]\n",
		"bare flow":       "[" + flow + "]",
	}
}

func TestCutListsReadAsUncutOnes(t *testing.T) {
	for name, text := range longLists() {
		cut, uncut := newConverter([]byte(text), findCuts([]byte(text)), new(memoryGuard)), newConverter([]byte(text), nil, new(memoryGuard))
		if err := cut.documents(); err != nil || cut.cutsDone != 1 || len(cut.cuts[0].bounds) < 4 {
			t.Errorf("%s: want it read in several pieces, got %v, %v", name, cut.cuts, err)
		}
		if must(t, uncut.documents()); !slices.Equal(cut.json, uncut.json) {
			t.Errorf("%s: cutting changes the values or their lines", name)
		}
		if entries, _, err := parseText(text); err != nil || len(entries) != listLength || entries[599].key.Name != "s599" {
			t.Errorf("%s: got %d objects, %v", name, len(entries), err)
		}
	}
}

func TestFaultsInLongListsAreLocated(t *testing.T) {
	lists := longLists()
	for _, name := range []string{"among documents", "KYAML"} {
		text := lists[name]
		before, _, _ := strings.Cut(text, "s555")
		line := 1 + strings.Count(before, "\n")
		for typed, reason := range map[string]string{"555": "Service: metadata.name must be a string", "@": "invalid YAML"} {
			_, _, err := parseText(strings.Replace(text, "s555", typed, 1))
			if want := fmt.Sprintf("f:%d: %s", line, reason); err == nil || !strings.HasPrefix(err.Error(), want) {
				t.Errorf("%s: got %v, want %s", name, err, want)
			}
		}
	}
}

func TestWrongCutsChangeNothing(t *testing.T) {
	lines := repeated(20_000, "  - line %d\n")
	for name, text := range map[string]string{
		"in a block scalar":  "kind: ConfigMap\nx: |\n" + lines + "---\n" + webYAML,
		"in a quoted string": "kind: ConfigMap\nx:\n  - \"\n" + lines + "  \"\n---\n" + webYAML,
		"alias after it":     "x:\n  - &name web\n" + lines + strings.Replace(webYAML, "web", "*name", 1),
	} {
		entries, _, err := parseText(text)
		if len(findCuts([]byte(text))) != 1 || err != nil || len(entries) != 1 || entries[0].key.Name != "web" {
			t.Errorf("%s: got %v, %v", name, entries, err)
		}
	}
}
