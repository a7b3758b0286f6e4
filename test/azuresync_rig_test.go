package test

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	coordination "k8s.io/api/coordination/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

const (
	ourFinalizer      = "fleetdns.io/azuresync"
	operatorFinalizer = "dns-operator-azure.giantswarm.io/azurecluster"
	zoneReady         = "GSDNSZoneReady"
	wildcardTarget    = "network.giantswarm.io/wildcard-cname-target"

	// Without this option a resync takes five minutes, so whatever else a test awaits must come from a watch.
	quickResync = "resync 1s"
)

var installCRDs = sync.OnceValue(func() error { return fleet.Install(cluster, "v1beta2") })

// site is a fleet with an Azure of its own, and the binary that keeps it.
type site struct {
	*fleet.Fleet
	t    *testing.T
	user *kubeapi.User
	env  []string
	// dns is the process started last.
	dns *coredns.Process
}

func newSite(t *testing.T, options azure.Options) *site {
	t.Helper()
	t.Parallel()
	if err := installCRDs(); err != nil {
		t.Fatal(err)
	}
	return siteOf(t, fleet.New(t, cluster, "v1beta2", options))
}

func siteOf(t *testing.T, f *fleet.Fleet) *site {
	t.Helper()
	s := &site{Fleet: f, t: t, user: f.API.NewUser(t, fleet.WriterRole...), env: f.Env()}
	// This holds in every test.
	t.Cleanup(func() {
		for _, r := range s.writes(0) {
			if strings.Contains(strings.ToLower(r.Path), "dnszones/") && (r.IfMatch == "" || r.IfMatch == "*") && r.IfNoneMatch != "*" {
				t.Errorf("%s %s was not conditional on an ETag", r.Method, r.Path)
			}
		}
	})
	return s
}

func ownAPIServer(t *testing.T, flags ...string) *kubeapi.Cluster {
	t.Helper()
	api, err := kubeapi.Start(filepath.Join(projectRoot, ".cache"), flags...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = api.Stop() })
	return api
}

func (s *site) corefile(options ...string) string {
	return serverBlock(s.Stanza(s.user.Kubeconfig, options...))
}

func (s *site) start(options ...string) *coredns.Process {
	s.t.Helper()
	return s.startOn(s.corefile(options...))
}

func (s *site) startOn(corefile string) *coredns.Process {
	s.t.Helper()
	dns := coredns.New(s.t)
	dns.Env, s.dns = s.env, dns
	s.t.Cleanup(func() {
		if strings.Contains(dns.Log()+s.events(), "s3cret") {
			s.t.Error("a secret is in the log or in an Event")
		}
	})
	return dns.Start(binary, corefile)
}

// crash kills the process, and removes its Lease so that the next need not wait for that to expire.
func (s *site) crash() {
	s.t.Helper()
	s.dns.Kill()
	if err := client.IgnoreNotFound(s.API.Delete(s.t.Context(), s.leaseID())); err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) leaseID() *coordination.Lease {
	return &coordination.Lease{ObjectMeta: meta.ObjectMeta{Namespace: s.Label, Name: "azuresync"}}
}

// vsphere creates a cluster whose workload cluster has no Service that asks for a record.
func (s *site) vsphere(name, host string, patches ...string) fleet.Cluster {
	s.t.Helper()
	return s.VSphere(name, host, cluster.AdminKubeconfig(), patches...)
}

// contents returns a zone's records and links as lines such as "api A 192.0.2.1" and "link NAME", or nil if there is no zone.
func (s *site) contents(id azure.ZoneID) []string {
	zone, exists := s.Azure.Zone(id)
	if !exists {
		return nil
	}
	lines := []string{}
	for _, r := range zone.Records {
		if r.Name != "@" {
			lines = append(lines, fmt.Sprint(r.Name, " ", r.Type, " ", strings.TrimSuffix(strings.Join(r.Values, " "), "."+id.Name)))
		}
	}
	for _, link := range zone.Links {
		lines = append(lines, "link "+link.Name)
	}
	slices.Sort(lines)
	return lines
}

func (s *site) checkZone(id azure.ZoneID, want []string) error {
	if got := s.contents(id); got == nil || !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		return fmt.Errorf("%s (exists: %v):\n got %q\nwant %q", id, got != nil, got, want)
	}
	return nil
}

func (s *site) awaitZone(id azure.ZoneID, want ...string) {
	s.t.Helper()
	coredns.Eventually(s.t, func() error { return s.checkZone(id, want) })
}

func (s *site) expectZone(id azure.ZoneID, want ...string) {
	s.t.Helper()
	if err := s.checkZone(id, want); err != nil {
		s.t.Error(err)
	}
}

const star = "* CNAME ingress"

// apiRecords are those of a cluster with nothing else, and then more.
func apiRecords(data string, more ...string) []string {
	return append([]string{"api " + data, "apiserver " + data, star}, more...)
}

func (s *site) await(what string, condition func() bool) {
	s.t.Helper()
	coredns.Eventually(s.t, func() error {
		if !condition() {
			return fmt.Errorf("still waiting for %s", what)
		}
		return nil
	})
}

func (s *site) expect(what string, holds bool) {
	s.t.Helper()
	if !holds {
		s.t.Errorf("expected %s", what)
	}
}

func (s *site) exists(id azure.ZoneID) bool { return s.contents(id) != nil }

func (s *site) delegation(c fleet.Cluster) (azure.Record, bool) {
	return s.Azure.Record(fleet.BaseZone, c.Name, "NS")
}

func (s *site) isDelegated(c fleet.Cluster) bool {
	delegation, found := s.delegation(c)
	zone, exists := s.Azure.Zone(c.Zone)
	return found && exists && slices.Equal(delegation.Values, zone.NameServers)
}

// mark is the stored format, spelt out so that no change to the plugin can change it unnoticed.
func mark(c fleet.Cluster) map[string]string {
	return map[string]string{"fleetdns_format": "1", "fleetdns_owner": "mc", "fleetdns_cluster": c.Namespace + "/" + c.Name}
}

// awaitReady waits until each Cluster's metric says so, which an AKS cluster has too.
func (s *site) awaitReady(clusters ...fleet.Cluster) {
	s.t.Helper()
	for _, c := range clusters {
		s.dns.AwaitMetric(positive, "coredns_azuresync_cluster_ready", labelsOf(c)...)
	}
}

func labelsOf(c fleet.Cluster) []string {
	return []string{fmt.Sprintf("cluster_namespace=%q", c.Namespace), fmt.Sprintf("cluster_name=%q", c.Name)}
}

// awaitCondition waits for a reason, with a message that holds the texts.
func (s *site) awaitCondition(c fleet.Cluster, reason string, texts ...string) {
	s.t.Helper()
	status := map[bool]string{true: "True", false: "False"}[reason == "GSDNSZonesCreated"]
	coredns.Eventually(s.t, func() error {
		condition := c.Infra.Condition(zoneReady)
		if condition["status"] != status || condition["reason"] != reason || !containsAll(fmt.Sprint(condition["message"]), texts) {
			return fmt.Errorf("%s has the condition %v, want %s with %q", c.Name, condition, reason, texts)
		}
		return nil
	})
}

func containsAll(text string, parts []string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

func (s *site) events() string {
	var list core.EventList
	if err := s.API.List(context.Background(), &list, client.InNamespace(s.Label)); err != nil {
		s.t.Error(err)
	}
	var text strings.Builder
	for _, e := range list.Items {
		fmt.Fprintln(&text, e.InvolvedObject.Name, e.Type, e.Reason, e.Message)
	}
	return text.String()
}

// awaitEvent waits for one whose line, "OBJECT TYPE REASON MESSAGE", holds the texts.
func (s *site) awaitEvent(texts ...string) {
	s.t.Helper()
	coredns.Eventually(s.t, func() error {
		events := s.events()
		if !slices.ContainsFunc(strings.Split(events, "\n"), func(line string) bool { return containsAll(line, texts) }) {
			return fmt.Errorf("no Event has %q:\n%s", texts, events)
		}
		return nil
	})
}

// remove deletes both objects, as Cluster API would in time, and waits until they have gone.
func (s *site) remove(clusters ...fleet.Cluster) {
	s.t.Helper()
	for _, c := range clusters {
		c.Delete()
		c.Infra.Delete()
	}
	for _, c := range clusters {
		s.await(c.Name+" to be gone", func() bool { return c.Get() == nil && c.Infra.Get() == nil })
	}
}

func finalizers(c fleet.Cluster) []string {
	return append(c.Get().GetFinalizers(), c.Infra.Get().GetFinalizers()...)
}

// now marks a moment for writes and reads.
func (s *site) now() int { return len(s.Azure.Requests()) }

func (s *site) writes(since int) []azure.Request {
	return slices.DeleteFunc(s.Azure.Requests()[since:], func(r azure.Request) bool { return !r.IsWrite() })
}

func (s *site) expectNoWrites(since int, about string) {
	s.t.Helper()
	for _, r := range s.writes(since) {
		if strings.Contains(r.Path, about) {
			s.t.Errorf("unexpected %s %s", r.Method, r.Path)
		}
	}
}

func isListing(r azure.Request, zone azure.ZoneID) bool {
	return r.Method == http.MethodGet && strings.EqualFold(r.Path, zone.String()+"/recordsets") && !r.Query.Has("$skipToken")
}

// awaitResyncs needs quickResync. After it, every Cluster has had at least n-1 whole passes since the call.
func (s *site) awaitResyncs(n int) {
	s.t.Helper()
	since := s.now()
	s.await("resyncs", func() bool {
		return len(slices.DeleteFunc(s.Azure.Requests()[since:], func(r azure.Request) bool { return !isListing(r, fleet.BaseZone) })) > n
	})
}

// fail makes the requests with the method, whose path holds the text, fail until restore is called.
func (s *site) fail(method, path string, fault azure.Fault) (restore func()) {
	return s.Azure.Intercept(func(r azure.Request) *azure.Fault {
		if r.Method == method && strings.Contains(r.Path, path) {
			return &fault
		}
		return nil
	})
}

// hold makes such requests wait until release is called. arrived is closed by the first.
func (s *site) hold(method, path string) (arrived <-chan struct{}, release func()) {
	first, gate := make(chan struct{}), make(chan struct{})
	announce := sync.OnceFunc(func() { close(first) })
	s.Azure.Intercept(func(r azure.Request) *azure.Fault {
		if r.Method == method && strings.Contains(r.Path, path) {
			announce()
			<-gate
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(gate) })
	s.t.Cleanup(release)
	return first, release
}

func (s *site) awaitClosed(what string, channel <-chan struct{}) {
	s.t.Helper()
	s.await(what, func() bool {
		select {
		case <-channel:
			return true
		default:
			return false
		}
	})
}

// snapshot describes all that is in Azure.
func (s *site) snapshot() string {
	var text strings.Builder
	s.Azure.Print(&text)
	return text.String()
}

var denied = azure.Fault{Status: http.StatusForbidden, Code: "AuthorizationFailed", Message: "no rights"}
