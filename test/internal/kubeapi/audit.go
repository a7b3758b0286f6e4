package kubeapi

import (
	"bytes"
	"encoding/json"
	"os"
	"path"
	"path/filepath"
	"testing"
)

const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, userGroups: ["system:serviceaccounts"]}]`

// Audited is a Cluster that records what service accounts ask of it.
type Audited struct {
	*Cluster
	log string
}

// StartAudited starts a Cluster, which ends with the test.
func StartAudited(t testing.TB, cache string) Audited {
	t.Helper()
	dir := t.TempDir()
	policy, log := filepath.Join(dir, "policy.yaml"), filepath.Join(dir, "audit.log")
	if err := os.WriteFile(policy, []byte(auditPolicy), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := Start(cache, "audit-policy-file="+policy, "audit-log-path="+log,
		// A streamed list is a watch, and would leave the verb list unused on some versions of etcd.
		"feature-gates=WatchList=false")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Stop() })
	return Audited{c, log}
}

// Permission is a verb on a resource, such as "pods" or "pods/status".
type Permission struct{ Verb, Group, Resource string }

// Decisions returns the permissions that a user's requests have needed, and whether all that needed each were allowed.
func (a Audited) Decisions(t testing.TB, user string) map[Permission]bool {
	t.Helper()
	text, err := os.ReadFile(a.log)
	if err != nil {
		t.Fatal(err)
	}
	decisions := map[Permission]bool{}
	// The last line may be half written.
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		var event struct {
			Verb        string
			User        struct{ Username string }
			ObjectRef   *struct{ APIGroup, Resource, Subresource string }
			Annotations map[string]string
		}
		if err := json.Unmarshal(line, &event); err != nil {
			t.Fatal(err)
		}
		// Discovery names no object, and is open to all.
		if object := event.ObjectRef; object != nil && event.User.Username == user {
			p := Permission{event.Verb, object.APIGroup, path.Join(object.Resource, object.Subresource)}
			allowed, seen := decisions[p]
			decisions[p] = (allowed || !seen) && event.Annotations["authorization.k8s.io/decision"] == "allow"
		}
	}
	return decisions
}
