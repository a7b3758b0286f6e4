package capi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/fleetdns/fleetdns/test/apitest"
)

// decode returns the object that a YAML document describes, in the namespace org unless it names another.
func decode(t *testing.T, document string) *unstructured.Unstructured {
	t.Helper()
	u := new(unstructured.Unstructured)
	if err := yaml.Unmarshal([]byte(document), u); err != nil {
		t.Fatal(err)
	}
	u.SetNamespace(cmp.Or(u.GetNamespace(), "org"))
	return u
}

func clusterYAML(name, infraKind, infraName string) string {
	return fmt.Sprintf(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: %s},
		spec: {infrastructureRef: {apiGroup: %s, kind: %s, name: %s}}}`, name, infrastructureGroup, infraKind, infraName)
}

func infraYAML(kind, metadata string) string {
	return fmt.Sprintf(`{apiVersion: %s/v1beta1, kind: %s, metadata: {%s}}`, infrastructureGroup, kind, metadata)
}

// management stands in for a management cluster. Each change makes its watches expire, so that the Fleet lists again.
type management struct {
	t *testing.T

	mu sync.Mutex // guards the fields below
	// versions holds the version at which each installed kind is served.
	versions map[string]string
	objects  map[string]*unstructured.Unstructured
	revision int
	changed  chan struct{}
	// lists holds the resource version that each kind's last list asked for.
	lists     map[string]string
	patches   []string
	conflicts int
}

func startFleet(t *testing.T, scope Scope, documents ...string) (*management, *Fleet) {
	clog.Discard()
	m := &management{
		t: t, objects: map[string]*unstructured.Unstructured{}, changed: make(chan struct{}), lists: map[string]string{},
		versions: map[string]string{"Cluster": "v1beta2", "AzureCluster": "v1beta1", "AzureClusterIdentity": "v1beta1"},
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /apis/{group}", m.locked(m.serveGroup))
	routes.HandleFunc("GET /apis/{group}/{version}", m.locked(m.serveKinds))
	routes.HandleFunc("GET /apis/{group}/{version}/{kind}", m.serveListOrWatch)
	routes.HandleFunc("/apis/{group}/{version}/namespaces/org/{kind}/{name}", m.locked(m.serveObject))
	client, err := NewClient(apitest.Serve(t, routes).Config)
	if err != nil {
		t.Fatal(err)
	}
	fleet := NewFleet(client, scope)
	m.put(documents...)
	apitest.Go(t, fleet.Run)
	time.Sleep(time.Second)
	return m, fleet
}

// change gives a Fleet the time to follow.
func (m *management) change(edit func()) {
	m.mu.Lock()
	edit()
	m.revision++
	close(m.changed)
	m.changed = make(chan struct{})
	m.mu.Unlock()
	time.Sleep(time.Minute)
}

func (m *management) put(documents ...string) {
	m.change(func() {
		for _, document := range documents {
			u := decode(m.t, document)
			m.objects[u.GetKind()+"/"+u.GetName()] = u
		}
	})
}

// locked writes what the handler returns as JSON. A Status gives the response its code.
func (m *management) locked(handle func(*http.Request) any) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		m.mu.Lock()
		response := handle(r)
		body, _ := json.Marshal(response) // it holds only plain values
		m.mu.Unlock()
		if status, failed := response.(meta.Status); failed {
			w.WriteHeader(int(status.Code))
		}
		_, _ = w.Write(body)
	}
}

func failure(code int32, reason meta.StatusReason, name string) meta.Status {
	return meta.Status{
		TypeMeta: meta.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   meta.StatusFailure, Code: code, Reason: reason, Details: &meta.StatusDetails{Name: name},
	}
}

func (*management) serveGroup(r *http.Request) any {
	var group meta.APIGroup
	for _, version := range []string{"v1beta2", "v1beta1"} {
		group.Versions = append(group.Versions, meta.GroupVersionForDiscovery{GroupVersion: r.PathValue("group") + "/" + version, Version: version})
	}
	return group
}

func (m *management) serveKinds(r *http.Request) any {
	var list meta.APIResourceList
	for kind, version := range m.versions {
		if inGroup := (kind == "Cluster") == (r.PathValue("group") == ClusterKind.Group); inGroup && version == r.PathValue("version") {
			list.APIResources = append(list.APIResources, meta.APIResource{Name: strings.ToLower(kind), Kind: kind, Namespaced: true})
		}
	}
	return list
}

// kindOf returns the kind that a request is for, or "" if that is not served at its version.
func (m *management) kindOf(r *http.Request) string {
	for kind, version := range m.versions {
		if strings.ToLower(kind) == r.PathValue("kind") && version == r.PathValue("version") {
			return kind
		}
	}
	return ""
}

func (m *management) serveListOrWatch(w http.ResponseWriter, r *http.Request) {
	if !r.URL.Query().Has("watch") {
		m.locked(m.serveList)(w, r)
		return
	}
	m.mu.Lock()
	changed := m.changed
	m.mu.Unlock()
	w.(http.Flusher).Flush()
	seconds, _ := strconv.Atoi(r.URL.Query().Get("timeoutSeconds")) // without it the watch ends at once
	select {
	case <-changed:
		_, _ = fmt.Fprintf(w, `{"type": "ERROR", "object": %s}`, apitest.HistoryGone)
	case <-time.After(time.Duration(seconds) * time.Second):
	case <-r.Context().Done():
	}
}

func (m *management) serveList(r *http.Request) any {
	kind := m.kindOf(r)
	if kind == "" {
		return failure(http.StatusNotFound, meta.StatusReasonNotFound, "")
	}
	m.lists[kind] = r.URL.Query().Get("resourceVersion")
	list := &unstructured.UnstructuredList{}
	list.SetKind(kind + "List")
	list.SetResourceVersion(strconv.Itoa(m.revision))
	for _, u := range m.objects {
		if u.GetKind() == kind {
			list.Items = append(list.Items, *u)
		}
	}
	return list
}

// serveObject records patches, and does not apply them.
func (m *management) serveObject(r *http.Request) any {
	kind := m.kindOf(r)
	u := m.objects[kind+"/"+r.PathValue("name")]
	switch {
	case kind == "":
		return failure(http.StatusNotFound, meta.StatusReasonNotFound, "")
	case u == nil:
		return failure(http.StatusNotFound, meta.StatusReasonNotFound, r.PathValue("name"))
	case r.Method == http.MethodPatch && m.conflicts > 0:
		m.conflicts--
		u.SetResourceVersion(u.GetResourceVersion() + "1")
		u.SetFinalizers(append(u.GetFinalizers(), "example.com/meanwhile"))
		return failure(http.StatusConflict, meta.StatusReasonConflict, u.GetName())
	case r.Method == http.MethodPatch:
		patch, _ := io.ReadAll(r.Body) // a part would not be the patch that a test expects
		m.patches = append(m.patches, string(patch))
	}
	return u
}
