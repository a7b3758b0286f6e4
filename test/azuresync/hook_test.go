package azuresync

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

const (
	capiFinalizer = "cluster.cluster.x-k8s.io"
	cleanUpBegan  = "fleetdns.io/clean-up-began"
	okToDelete    = `metadata: {annotations: {runtime.cluster.x-k8s.io/ok-to-delete: ""}}`
)

// hookable creates a Cluster with a managed topology, as it is once Cluster API has seen it.
func hookable(s *site.Site, version, name string) fleet.Cluster {
	class := map[string]string{"v1beta1": "class: class", "v1beta2": "classRef: {name: class}"}[version]
	c := s.PrivateCAPZ(name, "10.0.0.1", fleet.OnCluster("metadata: {finalizers: ["+capiFinalizer+"]}\nspec: {topology: {"+class+", version: v1.34.0}}"))
	setDeleting(c, version, "False", "NotDeleting")
	return c
}

func setDeleting(c fleet.Cluster, version, status, reason string) {
	patch := fmt.Sprintf(`{conditions: [{type: Deleting, status: %q, reason: %s, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}]}`, status, reason)
	if version == "v1beta1" {
		patch = "{v1beta2: " + patch + "}"
	}
	c.PatchStatus(patch)
}

func awaitCleanUp(s *site.Site, c fleet.Cluster) {
	s.T.Helper()
	s.Await("the clean-up of "+c.Name, func() bool { return slices.Equal(c.Get().GetFinalizers(), []string{capiFinalizer}) })
}

func TestAzuresyncKeepsTheRecordsForABeforeDeleteHook(t *testing.T) {
	t.Parallel()
	t.Run("v1beta2", func(t *testing.T) { checkHooks(site.New(t, azure.Options{}), "v1beta2") })
	t.Run("v1beta1", func(t *testing.T) {
		t.Parallel()
		api := e2e.OwnAPIServer(t)
		if err := fleet.Install(api, "v1beta1", e2e.SharedData(t, "crds/capi-v1.10.*.yaml")...); err != nil {
			t.Fatal(err)
		}
		checkHooks(site.Of(t, fleet.New(t, api, "v1beta1", azure.Options{})), "v1beta1")
	})
}

func checkHooks(s *site.Site, version string) {
	hooked, sdkOff, forced := hookable(s, version, "hooked"), hookable(s, version, "sdk-off"), hookable(s, version, "forced")
	plain := s.PrivateCAPZ("plain", "10.0.0.1", fleet.OnCluster("metadata: {finalizers: ["+capiFinalizer+"]}"))
	s.Start()
	s.AwaitReady(hooked, sdkOff, forced, plain, s.Management)

	// The deletion comes before Cluster API says whether it waits.
	since := s.Now()
	for _, c := range []fleet.Cluster{hooked, sdkOff, forced, plain} {
		c.Delete()
	}
	awaitCleanUp(s, plain)
	for _, c := range []fleet.Cluster{hooked, sdkOff, forced} {
		s.ExpectNoWrites(since, c.Name)
	}
	setDeleting(sdkOff, version, "True", "WaitingForWorkersDeletion")
	awaitCleanUp(s, sdkOff)

	for _, c := range []fleet.Cluster{hooked, forced} {
		c.PatchStatus("{phase: Deleting}")
		setDeleting(c, version, "True", "WaitingForBeforeDeleteHook")
		s.AwaitEvent(c.Name + " Normal WaitingForHook")
	}
	forced.Infra.Delete()
	awaitCleanUp(s, forced)

	// The records are not only left, but kept.
	s.Crash()
	s.Azure.DeleteRecord(hooked.Zone, "api", "A")
	s.Start()
	s.AwaitZone(hooked.Zone, site.APIRecords("A 10.0.0.1")...)
	s.Expect("the delegation to stay", s.IsDelegated(hooked))

	hooked.Patch(okToDelete)
	awaitCleanUp(s, hooked)
	s.Expect("only the management cluster's zone and delegation", len(s.Azure.Zones()) == 2 && len(s.Contents(fleet.BaseZone)) == 1)
}

// The timing itself is tested in virtual time, in package reconcile.
func TestAzuresyncStoresWhenACleanUpBeganAfterAHook(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := hookable(s, "v1beta2", "prod")
	s.Start()
	s.AwaitReady(c)
	s.Fail(http.MethodDelete, "/dnsZones/prod.", site.Denied)
	c.Delete()
	setDeleting(c, "v1beta2", "True", "WaitingForBeforeDeleteHook")
	s.AwaitEvent("prod Normal WaitingForHook")

	passed := time.Now()
	c.Patch(okToDelete)
	s.Await("the annotation", func() bool { return c.Get().GetAnnotations()[cleanUpBegan] != "" })
	began, err := time.Parse(time.RFC3339, c.Get().GetAnnotations()[cleanUpBegan])
	s.Expect("a time after the hook's end", err == nil && began.After(passed))
	s.Expect("no leak yet", !strings.Contains(s.Events(), "Leaked"))
}
