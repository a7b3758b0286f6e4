// Package site runs the binary as the writer of a fleet of Clusters, against an emulated Azure.
package site

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	coordination "k8s.io/api/coordination/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

// The names that azuresync shares with other programs, and an option that many tests give.
const (
	OurFinalizer      = "fleetdns.io/azuresync"
	OperatorFinalizer = "dns-operator-azure.giantswarm.io/azurecluster"
	ZoneReady         = "GSDNSZoneReady"
	WildcardTarget    = "network.giantswarm.io/wildcard-cname-target"

	// Without this option a resync takes five minutes, so whatever else a test awaits must come from a watch.
	QuickResync = "resync 1s"
)

var installCRDs = sync.OnceValue(func() error { return fleet.Install(e2e.API, "v1beta2") })

// Site is a fleet with an Azure of its own, and the binary that keeps it.
type Site struct {
	*fleet.Fleet
	T           *testing.T
	User        *kubeapi.User
	Environment []string
	// DNS is the process started last.
	DNS *coredns.Process
}

// New makes the test parallel, and gives it a Site on the shared API server.
func New(t *testing.T, options azure.Options) *Site {
	t.Helper()
	t.Parallel()
	if err := installCRDs(); err != nil {
		t.Fatal(err)
	}
	return Of(t, fleet.New(t, e2e.API, "v1beta2", options))
}

// Alone is New with an API server of its own, for a test that goes by all that is there.
func Alone(t *testing.T) *Site {
	t.Helper()
	t.Parallel()
	api := e2e.OwnAPIServer(t)
	if err := fleet.Install(api, "v1beta2"); err != nil {
		t.Fatal(err)
	}
	return Of(t, fleet.New(t, api, "v1beta2", azure.Options{}))
}

// Of returns a Site for a fleet on any API server.
func Of(t *testing.T, f *fleet.Fleet) *Site {
	t.Helper()
	s := &Site{Fleet: f, T: t, User: f.API.NewUser(t, fleet.WriterRole...), Environment: f.Env()}
	// This holds in every test.
	t.Cleanup(func() {
		for _, r := range s.Writes(0) {
			if strings.Contains(strings.ToLower(r.Path), "dnszones/") && (r.IfMatch == "" || r.IfMatch == "*") && r.IfNoneMatch != "*" {
				t.Errorf("%s %s was not conditional on an ETag", r.Method, r.Path)
			}
		}
	})
	return s
}

// Corefile has one azuresync stanza, with the options.
func (s *Site) Corefile(options ...string) string {
	return e2e.ServerBlock(s.Stanza(s.User.Kubeconfig, options...))
}

// Start runs the binary on Corefile.
func (s *Site) Start(options ...string) *coredns.Process {
	s.T.Helper()
	return s.StartOn(s.Corefile(options...))
}

// StartOn runs the binary with the fleet's credential.
func (s *Site) StartOn(corefile string) *coredns.Process {
	s.T.Helper()
	dns := coredns.New(s.T)
	dns.Env, s.DNS = s.Environment, dns
	s.T.Cleanup(func() {
		if strings.Contains(dns.Log()+s.Events(), "s3cret") {
			s.T.Error("a secret is in the log or in an Event")
		}
	})
	return dns.Start(e2e.Binary, corefile)
}

// Plan runs -plan on a Corefile, with the fleet's credential.
func (s *Site) Plan(corefile string, flags ...string) e2e.ToolRun {
	s.T.Helper()
	return e2e.RunToolWith(s.T, s.Environment, s.T.TempDir(), corefile, append([]string{"-plan", "-conf", "stdin"}, flags...)...)
}

// Crash kills the process, and removes its Lease so that the next need not wait for that to expire.
func (s *Site) Crash() {
	s.T.Helper()
	s.DNS.Kill()
	if err := client.IgnoreNotFound(s.API.Delete(s.T.Context(), s.LeaseID())); err != nil {
		s.T.Fatal(err)
	}
}

// LeaseID names the Lease of the writer.
func (s *Site) LeaseID() *coordination.Lease {
	return &coordination.Lease{ObjectMeta: meta.ObjectMeta{Namespace: s.Label, Name: "azuresync"}}
}

// PlainVSphere creates a cluster whose workload cluster has no Service that asks for a record.
func (s *Site) PlainVSphere(name, host string, patches ...string) fleet.Cluster {
	s.T.Helper()
	return s.VSphere(name, host, e2e.API.AdminKubeconfig(), patches...)
}

// Await waits for the condition.
func (s *Site) Await(what string, condition func() bool) {
	s.T.Helper()
	coredns.Eventually(s.T, func() error {
		if !condition() {
			return fmt.Errorf("still waiting for %s", what)
		}
		return nil
	})
}

// Expect fails the test unless the condition holds.
func (s *Site) Expect(what string, holds bool) {
	s.T.Helper()
	if !holds {
		s.T.Errorf("expected %s", what)
	}
}

// Remove deletes both objects, as Cluster API would in time, and waits until they have gone.
func (s *Site) Remove(clusters ...fleet.Cluster) {
	s.T.Helper()
	for _, c := range clusters {
		c.Delete()
		c.Infra.Delete()
	}
	for _, c := range clusters {
		s.Await(c.Name+" to be gone", func() bool { return c.Get() == nil && c.Infra.Get() == nil })
	}
}
