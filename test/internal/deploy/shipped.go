package deploy

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

// rendering is held since Kustomize keeps its schemas in global variables.
var rendering sync.Mutex

// Shipped renders a folder of build/deploy.
func Shipped(t *testing.T, name string) *Manifests {
	t.Helper()
	rendering.Lock()
	defer rendering.Unlock()
	return Render(t, filepath.Join(e2e.Root, "build", "deploy", name))
}

// StartTarget starts an API server with what the manifests count on, and a Service web in default at 10.96.0.20.
func StartTarget(t *testing.T) kubeapi.Audited {
	t.Helper()
	api := kubeapi.StartAudited(t, e2e.Cache)
	if err := fleet.Install(api.Cluster, "v1beta2"); err != nil {
		t.Fatal(err)
	}
	fleet.Create(t, api.Cluster, "{apiVersion: v1, kind: Namespace, metadata: {name: openshift-dns}}")
	fleet.Create(t, api.Cluster, "{apiVersion: v1, kind: Service, metadata: {namespace: default, name: web}, spec: {clusterIP: 10.96.0.20, ports: [{port: 80}]}}")
	return api
}

// OnEmulator returns the Corefile of azuresync's manifests for a Fleet and its Azure, with more options.
func OnEmulator(t *testing.T, m *Manifests, f *fleet.Fleet, options ...string) string {
	t.Helper()
	const placeholder = "management_cluster org-example/mc"
	if !strings.Contains(m.Corefile(), placeholder) {
		t.Fatalf("the Corefile lacks %q, so it would reach for the real Azure", placeholder)
	}
	options = append(options, "management_cluster "+f.Label+"/mc", fmt.Sprintf("cloud %s %s %s", f.Azure.ARMURL, f.Azure.AuthorityURL, f.CAFile))
	return strings.Replace(m.Corefile(), placeholder, strings.Join(options, "\n"), 1)
}
