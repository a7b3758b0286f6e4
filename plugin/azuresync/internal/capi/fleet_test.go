package capi

import (
	"errors"
	"slices"
	"testing"

	"github.com/fleetdns/fleetdns/test/apitest"
)

func key(name string) Key { return Key{Namespace: "org", Name: name} }

func TestFleetFollowsKindsAsTheyComeAndChange(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		m, fleet := startFleet(t, Everything,
			clusterYAML("a", "AzureCluster", "a"), infraYAML("AzureCluster", "name: a"), clusterYAML("b", "VSphereCluster", "b"))
		first := fleet.Snapshot()
		if a, b := first.Clusters[key("a")], first.Clusters[key("b")]; !first.Synced || a.Infra == nil || !errors.Is(b.InfraErr, errNoCRD) {
			t.Fatalf("at first the Clusters are %+v and %+v", a, b)
		}

		m.change(func() { m.versions["VSphereCluster"] = "v1beta1" })
		m.put(infraYAML("VSphereCluster", "name: b"))
		<-first.Outdated
		installed := fleet.Snapshot()
		if changed := installed.Changed(first); !slices.Equal(changed, []Key{key("b")}) || installed.Clusters[key("b")].Infra == nil {
			t.Errorf("after the provider's installation %v have changed, and b is %+v", changed, installed.Clusters[key("b")])
		}
		if installed.SameDefaults(first, key("a")) {
			t.Error("a kind that can now be read is no change")
		}

		// An upgrade ends the version that was being followed.
		m.change(func() { m.versions["VSphereCluster"] = "v1beta2" })
		m.put(infraYAML("VSphereCluster", "name: stray, finalizers: ["+Finalizer+"]"))
		upgraded := fleet.Snapshot()
		if len(upgraded.Strays) != 1 || len(upgraded.Changed(installed)) > 0 || !upgraded.SameDefaults(installed, key("a")) {
			t.Errorf("after the upgrade the strays are %v, the watches %v, and %v have changed", upgraded.Strays, upgraded.Watches, upgraded.Changed(installed))
		}

		for _, document := range []string{
			infraYAML("AzureClusterIdentity", "name: new"),
			infraYAML("AzureCluster", "name: a, annotations: {edited: 'yes'}"),
			clusterYAML("a, labels: {edited: 'yes'}", "AzureCluster", "a"),
		} {
			before := fleet.Snapshot()
			if m.put(document); fleet.Snapshot().SameDefaults(before, key("a")) {
				t.Errorf("%s concerns no other Cluster", document)
			}
		}
	})
}

func TestOnlyAFleetThatWritesNothingStartsFromACache(t *testing.T) {
	for scope, want := range map[Scope]string{Addresses: "0", Everything: ""} {
		apitest.Run(t, func(t *testing.T) {
			m, _ := startFleet(t, scope)
			m.change(func() {
				_, listsIdentities := m.lists[IdentityKind.Kind]
				if got, listed := m.lists["Cluster"]; !listed || got != want || listsIdentities != (scope == Everything) {
					t.Errorf("scope %d asked for the versions %q", scope, m.lists)
				}
			})
		})
	}
}

func TestEditsKeepOthersChanges(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		m, fleet := startFleet(t, Addresses, infraYAML("AzureCluster", "name: a, uid: one, resourceVersion: '7', finalizers: [example.com/theirs]"))
		infra, err := fleet.Snapshot().Infra(Ref{AzureClusterKind, key("a")})
		if err != nil {
			t.Fatal(err)
		}
		m.change(func() { m.conflicts = 1 })
		err = errors.Join(
			fleet.Edit(t.Context(), infra.Object, AddFinalizer),
			fleet.Edit(t.Context(), infra.Object, RemoveFinalizers(OperatorFinalizer)),
			fleet.Edit(t.Context(), infra.Object, Annotate(ZoneAnnotation, "")))
		want := []string{`{"metadata":{"finalizers":["example.com/theirs","example.com/meanwhile","fleetdns.io/azuresync"],"resourceVersion":"71"}}`}
		m.change(func() {
			if err != nil || !slices.Equal(m.patches, want) {
				t.Errorf("got %v and %v, want %v", m.patches, err, want)
			}
		})

		for _, metadata := range []string{
			"uid: another",
			"uid: one, annotations: {cluster.x-k8s.io/paused: ''}",
			"uid: one, deletionTimestamp: '2026-01-01T00:00:00Z'",
		} {
			m.put(infraYAML("AzureCluster", "name: a, "+metadata))
			if err := fleet.Edit(t.Context(), infra.Object, AddFinalizer); !errors.Is(err, ErrOvertaken) {
				t.Errorf("with %s: got %v", metadata, err)
			}
		}
	})
}

func TestOnlyTheObjectsOwn404MeansThatItIsGone(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		m, fleet := startFleet(t, Addresses, clusterYAML("a", "AzureCluster", "a"))
		if _, err := fleet.Reread(t.Context(), key("gone"), nil); !errors.Is(err, ErrAbsent) {
			t.Errorf("for a Cluster that is gone: got %v", err)
		}
		m.change(func() { delete(m.versions, "Cluster") })
		if _, err := fleet.Reread(t.Context(), key("a"), nil); err == nil || errors.Is(err, ErrAbsent) {
			t.Errorf("for a version that is gone: got %v", err)
		}
		if s := fleet.Snapshot(); s.Clusters[key("a")] == nil || s.Watches[ClusterKind] == nil {
			t.Errorf("without the CRD the Clusters are %v, and the watches %v", s.Clusters, s.Watches)
		}
	})
}
