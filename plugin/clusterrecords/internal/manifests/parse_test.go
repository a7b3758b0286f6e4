package manifests

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
)

const (
	webYAML = `apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  clusterIP: 10.96.0.20
  ports:
  - port: 80
    targetPort: http
`
	webJSON = `{
	"apiVersion": "v1", "kind": "Service",
	"metadata": {"name": "web", "annotations": {"note": "\ud83d\ude00 a\/b"}},
	"spec": {"clusterIP": "10.96.0.20", "ports": [{"port": 80}]}
}`
)

func parseText(text string) ([]entry, []string, error) {
	return parse("f", toUTF8([]byte(text)), slim.Selectors{}, 0)
}

func indent(text string) string { return strings.ReplaceAll(text, "\n", "\n  ") }

func utf16(text string, order unicode.Endianness) string {
	encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

// spellings are all the same one Service.
var spellings = map[string]string{
	"plain":                  webYAML,
	"CRLF and BOM":           "\ufeff" + strings.ReplaceAll(webYAML, "\n", "\r\n"),
	"CR":                     strings.ReplaceAll("kind: Secret\n---\n"+webYAML, "\n", "\r"),
	"PowerShell":             utf16(webYAML, unicode.LittleEndian),
	"UTF-16 JSON":            utf16(webJSON, unicode.BigEndian),
	"separators":             "# top\n---\n---\n# nothing\n--- # web\n" + webYAML + "...\n---\n",
	"kubectl list":           "apiVersion: v1\nitems:\n- " + indent(webYAML) + "\nkind: List\n",
	"bare sequence":          "- " + indent(webYAML),
	"empty lists":            "kind: List\nitems: []\n---\nkind: List\nitems:\n---\n" + webYAML,
	"typed list":             `{"kind": "ServiceList", "items": [` + strings.Replace(webJSON, `"apiVersion": "v1", "kind": "Service",`, "", 1) + "]}",
	"Latin-1":                "# caf\xe9\n" + webYAML,
	"Latin-1 after a BOM":    "\ufeff# caf\xe9\n" + webYAML,
	"boolean words":          strings.Replace(webYAML, "name: web", "name: web\n  labels: {ready: \"no\"}", 1) + "  publishNotReadyAddresses: Yes\n",
	"JSON":                   webJSON,
	"JSON list":              `{"items": [` + webJSON + `], "kind": "List"}`,
	"JSON array":             "[" + webJSON + "]",
	"JSON stream":            `{"kind": "ConfigMap"}` + "\n" + webJSON,
	"flow style":             "{kind: Service, metadata: {name: web}, spec: {clusterIP: 10.96.0.20, ports: [{port: 80}]}}",
	"leading zeros":          strings.Replace(webYAML, "10.96.0.20", "10.096.0.020", 1),
	"numeric key":            strings.Replace(webYAML, "name: web", "name: web\n  annotations: {80: http}", 1),
	"unknown fields":         webYAML + "  fromTheFuture: {a: 1}\n",
	"anchors":                "x: &base {kind: Service, spec: {clusterIP: 10.96.0.20, ports: [{port: 80}]}}\n<<: *base\nmetadata: {name: web}\n",
	"merge order":            "x: [&a {kind: Service}, &b {kind: Pod, metadata: {name: other}}]\n<<: [*a, *b]\n" + strings.Replace(webYAML, "kind: Service\n", "", 1),
	"merge with an override": "x: &base {kind: Service, metadata: {name: other}}\n<<: *base\n" + strings.Replace(webYAML, "kind: Service\n", "", 1),
	"JSON, then YAML":        `{"kind": "ConfigMap"}` + "\n---\n" + webYAML,
	"aliased item":           "x: &web\n  " + indent(webYAML) + "\nkind: List\nitems: [*web]\n",
	"faults in other kinds":  "kind: Deployment\na: .nan\na: 2\nimage: {{ .Values.image }}\nb: !Ref c\n---\n" + webYAML,
	"other kinds": webYAML + "---\nkind: Deployment\nspec: {replicas: many}\n---\nkind: AllowList\n" +
		"---\napiVersion: serving.knative.dev/v1\nkind: Service\nmetadata: {name: fn}\n",
}

func TestSpellings(t *testing.T) {
	for name, text := range spellings {
		entries, _, err := parseText(text)
		if err != nil || len(entries) != 1 {
			t.Errorf("%s: got %v, %v", name, entries, err)
			continue
		}
		service := entries[0].object.(*index.Service)
		if got, want := fmt.Sprint(service.Key, service.ClusterIPs, service.Ports), "default/web [10.96.0.20] [{ tcp 80}]"; got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestFaultsAreLocated(t *testing.T) {
	const slice = "kind: EndpointSlice\nmetadata:\n  name: s\n  labels: {kubernetes.io/service-name: web}\nendpoints:\n- addresses: [10.0.0.1]\n"
	edit := func(text, from, to string) string { return strings.Replace(text, from, to, 1) }
	for text, want := range map[string]string{
		edit(webYAML, "  name", "\tname"):                                "f:4: invalid YAML: found character that cannot start any token",
		webYAML + "---\n" + edit(webYAML, "0.20", "0"):                   `f:11: Service default/web: spec.clusterIP "10.96.0" is not an IP address`,
		webYAML + "metadata: {name: two}\n":                              `f:1: invalid YAML: key "metadata" already set`,
		edit(webYAML, "port: 80", `port: "80"`):                          "f:1: Service: spec.ports.port must be a whole number, not string",
		webYAML + "  - port: eighty\n":                                   "f:1: Service: spec.ports.port must be a whole number, not string",
		edit(webYAML, "name: web", "name: 7"):                            "f:1: Service: metadata.name must be a string, not number",
		edit(webYAML, "name: web", "name: Web"):                          `f:1: Service default/Web: metadata.name "Web" must be`,
		edit(webYAML, "name: web", "nome: web"):                          "f:1: Service has no metadata.name",
		edit(webYAML, "name: web", "name: w\n  namespace: a.b"):          `f:1: Service: metadata.namespace "a.b" is not a valid name`,
		webYAML + "  type: clusterip\n":                                  `f:1: Service default/web: spec.type "clusterip" must be ClusterIP, `,
		webYAML + "  type: ExternalName\n":                               `f:1: Service default/web: spec.externalName "" must be set`,
		webYAML + "    protocol: tcp\n":                                  `f:1: Service default/web: spec.ports.0.protocol "tcp" must be TCP, UDP or SCTP`,
		slice + "- addresses:\n  - 10.0.0.2\n  - db\n":                   `f:1: EndpointSlice default/s: endpoints.1.addresses.1 "db" is not an IP address`,
		slice + "  hostname: db.0\n":                                     `f:1: EndpointSlice default/s: endpoints.0.hostname "db.0" must be`,
		"apiVersion: v1\nitems:\n- " + indent(webYAML):                   "f:1: this is not a Kubernetes object, or is cut short",
		"NAME   TYPE        CLUSTER-IP\nweb    ClusterIP   None":         "f:1: the file holds no Kubernetes object",
		webYAML + "---\n" + webYAML + " type: x\n":                       "f:20: invalid YAML: did not find expected key",
		webYAML + "  type: *none\n":                                      "f:10: invalid YAML: unknown anchor",
		"\n```yaml\n" + webYAML:                                          "f:2: invalid YAML: ",
		edit(webYAML, "Service", "service"):                              `f:1: kind "service" must be written "Service"`,
		edit(webYAML, "v1", "core/v1"):                                   `f:1: Service: apiVersion "core/v1" has the wrong group`,
		edit(webYAML, "port: 80", "name: http"):                          `f:1: Service default/web: spec.ports.0.port "" must be set`,
		webYAML + "  clusterIPs: [10.96.0.21]\n":                         `f:1: Service default/web: spec.clusterIP "10.96.0.20" must equal the first`,
		webYAML + "  a: .inf\n":                                          "f:1: invalid YAML: json: unsupported value: +Inf",
		webYAML + "  <<: 1\n":                                            "f:1: invalid YAML: map merge requires map",
		edit(webYAML, "web", "{{ .Release.Name }}"):                      "f:1: invalid YAML: invalid map key",
		webYAML + "---\nreplicas: 1\n":                                   "f:11: this is not a Kubernetes object",
		edit(webYAML, "name: web", "name: no"):                           "f:1: Service: metadata.name must be a string, not bool",
		"kind: Deployment\n" + webYAML:                                   `f:1: invalid YAML: key "kind" already set`,
		"  kind: Secret\n" + webYAML:                                     "f:2: invalid YAML: ",
		webYAML + "...\n" + webYAML:                                      "f:1: invalid YAML: documents must be separated",
		"{kind: List, items: [\n{kind: Secret},\n{kind: Service}]}":      "f:3: Service has no metadata.name",
		"kind: List\nitems: none\n":                                      "f:1: List has no list of items",
		"\n" + edit(webJSON, "0.20", "0"):                                `f:2: Service default/web: spec.clusterIP "10.96.0" is not`,
		"[\n{\"kind\": \"Secret\"},\n" + edit(webJSON, "80", "[]") + "]": "f:3: Service: spec.ports.port must be a whole number, not array",
		edit(webJSON, `"spec":`, `"spec"`):                               "f:4: invalid JSON: invalid character '{' after object key",
		webJSON + "\n" + edit(webJSON, `"spec":`, `"spec"`):              "f:9: invalid JSON: invalid character '{' after object key",
		strings.TrimSuffix(webJSON, "}"):                                 "f:4: invalid JSON: the file ends inside a value",
	} {
		if _, _, err := parseText(text); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestLikelyMistakesAreWarnedOf(t *testing.T) {
	const slice = "kind: EndpointSlice\nmetadata:\n  name: s\n  labels: {kubernetes.io/service-name: web}\nendpoints:\n- addresses: [10.0.0.1]\n"
	for text, want := range map[string]string{
		slice + "  conditions: {ready: no}\n":                                "",
		"kind: Pod\nmetadata: {name: p}\nspec: {containers: [{stdin: yes}]}": "",
		slice + "  ready: false\n":                                           `f:1: EndpointSlice s: ignoring unknown field "endpoints[0].ready"`,
		strings.Replace(slice, "kubernetes.io/", "", 1):                      "f:1: EndpointSlice default/s belongs to no Service: it lacks the label kubernetes.io/service-name",
		"apiVersion: v1\nkind: ConfigMap\n":                                  "",
		"apiVersion: v1\nkind: Servcie\n":                                    `f:1: ignoring kind "Servcie", which v1 does not have`,
		"kind: Endpoints\n":                                                  "f:1: Endpoints are not read; write an EndpointSlice",
		"kind: Service\nmetadata: {name: web}\n":                             "",
	} {
		if _, warnings, err := parseText(text); err != nil || strings.Join(warnings, "\n") != want {
			t.Errorf("%s\n got %q, %v\nwant %s", text, warnings, err, want)
		}
	}
}

func TestWarningsAreCounted(t *testing.T) {
	for count, want := range map[int]string{10: "f:19: Endpoints are not read; write an EndpointSlice", 25: "f: and 15 more warnings"} {
		_, warnings, err := parseText(strings.Repeat("kind: Endpoints\n---\n", count))
		if err != nil || len(warnings) != min(count, 11) || warnings[len(warnings)-1] != want {
			t.Errorf("got %q, %v, want the last to be %s", warnings, err, want)
		}
	}
}

func TestMessagesStayOneShortLine(t *testing.T) {
	_, _, err := parseText(service(`"a\n[INFO] `+strings.Repeat("x", 1e5)+`"`, "10.0.0.1"))
	if err == nil || len(err.Error()) > 1000 || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %.2000v", err)
	}
}

func TestWhatAnAPIServerMayHoldIsNoFault(t *testing.T) {
	for _, spec := range []string{
		"{type: ExternalName, externalName: 192.0.2.1}",
		"{type: ExternalName, externalName: " + strings.Repeat("x", 64) + ".example.org}",
	} {
		entries, _, err := parseText("kind: Service\nmetadata: {name: odd}\nspec: " + spec + "\n---\n" + webYAML)
		if err != nil || len(entries) != 2 || entries[0].object.(*index.Service).Alias != "" || entries[1].object == nil {
			t.Errorf("%s: want no target, and the next Service read, got %v, %v", spec, entries, err)
		}
	}
}

// FuzzParse checks that any file gives either an error that names it, or objects that the index takes.
func FuzzParse(f *testing.F) {
	for _, text := range spellings {
		f.Add([]byte(text))
	}
	f.Add([]byte("&a {kind: List, items: [*a]}"))
	f.Fuzz(func(t *testing.T, text []byte) {
		entries, _, err := parse("f.yaml", toUTF8(text), slim.Selectors{}, 0)
		if err != nil && (!strings.HasPrefix(err.Error(), "f.yaml:") || strings.Contains(err.Error(), "which is a bug")) {
			t.Fatalf("the error does not name the file, or comes from a panic: %v", err)
		}
		index.New().Update(func(d *index.Draft) {
			for _, e := range entries {
				if e.object != nil {
					d.Put(e.kind, e.object)
				}
			}
		})
	})
}
