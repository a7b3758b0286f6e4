package manifests

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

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
		"kubectl's KYAML": "---\n{\n  apiVersion: \"v1\",\n  items: [{\n" + strings.TrimSuffix(repeated(listLength, `    kind: "Service",
    metadata: {
      name: "s%d",
      annotations: {a: "  }, {`+padding+`"},
    },
  }, {
`), ", {\n") + "],\n  kind: \"List\",\n}\n",
		"JSON":            `{"items": [` + strings.TrimSuffix(repeated(listLength, `{"metadata": {"name": "s%d", "annotations": {"a": "], {`+padding+`"}}},`+"\n"), ",\n") + `], "kind": "ServiceList"}`,
		"flow in a block": "kind: List\nitems: [" + strings.TrimSuffix(flow, ", ") + "]\n",
		"bare flow":       "[" + flow + "]",
	}
}

func TestLongListsAreReadWhole(t *testing.T) {
	for name, text := range longLists() {
		if entries, _, err := parseText(text); err != nil || len(entries) != listLength || entries[599].key.Name != "s599" {
			t.Errorf("%s: got %d objects, %v", name, len(entries), err)
		}
	}
}

func TestListsAsKubectlPrintsThemAreReadAnItemAtATime(t *testing.T) {
	lists := longLists()
	leaveMemory(t, 2*mebibyte)
	for _, name := range []string{"kubectl", "CRLF", "indented", "lone dashes", "bare sequence", "among documents", "kind comes last", "kubectl's KYAML", "JSON"} {
		if entries, _, err := parseText(lists[name]); err != nil || len(entries) != listLength {
			t.Errorf("%s: got %d objects, %v", name, len(entries), err)
		}
	}
	if _, _, err := parseText(lists["bare flow"]); !errors.Is(err, errNoMemory) {
		t.Errorf("a List that is read at once fits too, so this test shows nothing: %v", err)
	}
}

func TestFaultsInLongListsAreLocated(t *testing.T) {
	lists := longLists()
	for _, name := range []string{"among documents", "KYAML"} {
		text := lists[name]
		before, _, _ := strings.Cut(text, "s555")
		line := 1 + strings.Count(before, "\n")
		start := 1 + strings.Count(before[:strings.LastIndex(before, "kind: Service")], "\n")
		for typed, want := range map[string]string{
			"555": fmt.Sprintf("f:%d: Service: metadata.name must be a string", start), "@": fmt.Sprintf("f:%d: invalid YAML", line),
		} {
			_, _, err := parseText(strings.Replace(text, "s555", typed, 1))
			if err == nil || !strings.HasPrefix(err.Error(), want) {
				t.Errorf("%s: got %v, want %s", name, err, want)
			}
		}
	}
}

func TestWrongCutsChangeNothing(t *testing.T) {
	lines := repeated(20, "  - line %d\n")
	for name, text := range map[string]string{
		"in a block scalar":  "kind: ConfigMap\nx: |\n" + lines + "---\n" + webYAML,
		"in a quoted string": "kind: List\nitems:\n  - kind: ConfigMap\n    x: \"\n" + lines + "  \"\n---\n" + webYAML,
		"alias after it":     "items:\n  - &name web\n" + lines + strings.Replace(webYAML, "web", "*name", 1),
	} {
		entries, _, err := parseText(text)
		if err != nil || len(entries) != 1 || entries[0].key.Name != "web" {
			t.Errorf("%s: got %v, %v", name, entries, err)
		}
	}
}
