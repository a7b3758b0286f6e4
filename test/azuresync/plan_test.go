package azuresync

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

var planSeeds = flag.Uint64("seeds", 3, "how many fleets the property test of -plan makes up")

var changeLine = regexp.MustCompile(`(?m)^  [-+~]`)

// ownLines returns the part of a plan that is of the Site's first namespace, which it calls org. The API server has other tests' Clusters too.
func ownLines(s *site.Site, plan string) (own string) {
	keep := false
	for line := range strings.Lines(plan) {
		if !strings.HasPrefix(line, " ") {
			keep = strings.HasPrefix(line, s.Namespace+"/")
		}
		if keep {
			own += strings.ReplaceAll(line, s.Namespace, "org")
		}
	}
	return own
}

func TestPlanShowsEachClusterAndWritesNothing(t *testing.T) {
	s := site.Alone(t)
	changed, deleted, kept := s.PrivateCAPZ("changed", "10.0.0.1"), s.AKS("deleted"), s.PrivateCAPZ("kept", "10.0.0.2")
	orphan, paused := s.AKS("orphan"), s.AKS("paused")
	s.Start()
	s.AwaitReady(changed, deleted, kept, orphan, paused, s.Management)
	s.Expect("no changes", strings.Contains(s.Plan(s.Corefile()).Expect(t, 0).Stdout, "\nNo changes in "))
	s.Crash()

	changed.Infra.Patch("spec: {networkSpec: {apiServerLB: {frontendIPs: [{privateIP: 10.0.0.9}]}}}")
	s.Azure.PutRecord(changed.Zone, address("apiserver", "192.0.2.66"))
	s.Azure.PutRecord(deleted.Zone, address("app", "192.0.2.67"))
	s.Azure.PutRecord(deleted.Zone, externalDNSClaim("a-app"))
	s.Azure.PutRecord(kept.Zone, azure.Record{Name: "note", Type: "TXT", Values: []string{"\x1b[2J"}})
	deleted.Delete()
	kept.Delete()
	orphan.Vanish()
	paused.Patch("spec: {paused: true}")
	s.AKS("new")
	s.AKS("other", unselected)
	asOperator(s, s.PrivateCAPZ("p-adopted", "10.0.0.3"), "10.0.0.3")
	since, version := s.Now(), changed.Get().GetResourceVersion()+deleted.Get().GetResourceVersion()

	plan := s.Plan(s.Corefile("adopt")).Expect(t, 2).Stdout
	const want = `org/changed
  ~ api.changed.k8s.example.com 300 A 10.0.0.9, was 300 10.0.0.1
  ! Conflict: apiserver.changed.k8s.example.com 300 A 192.0.2.66 is someone else's: it has no mark
org/deleted: is being deleted
  - deleted.k8s.example.com 3600 NS ...
  - zone deleted.k8s.example.com in deleted
  - a-app.deleted.k8s.example.com 300 TXT "heritage=external-dns,external-dns/owner=prod" (external-dns's; goes with the zone)
  - app.deleted.k8s.example.com 300 A 192.0.2.67 (external-dns's; goes with the zone)
  ~ tags fleetdns_retired="(the time)" on resource group deleted
  ~ marking: 2 finalizers removed
org/kept: is being deleted
  - kept.k8s.example.com 3600 NS ...
  - *.kept.k8s.example.com 300 CNAME ingress.kept.k8s.example.com
  - api.kept.k8s.example.com 300 A 10.0.0.2
  - apiserver.kept.k8s.example.com 300 A 10.0.0.2
  ~ marking: 2 finalizers removed
  # Kept: zone kept.k8s.example.com in kept-rg is kept for someone else's records: note.kept.k8s.example.com 300 TXT "\x1b[2J"
org/mc: in sync
org/new
  + resource group /subscriptions/management/resourceGroups/new in westeurope
  + zone new.k8s.example.com in new
  + new.k8s.example.com 3600 NS (the new zone's name servers)
  + *.new.k8s.example.com 300 CNAME ingress.new.k8s.example.com
  ~ marking: 2 finalizers added
org/orphan: no longer exists
  # Orphan: the delegation of orphan.k8s.example.com is an orphan: Cluster org/orphan no longer exists. It stays until its zone is known to be gone
org/other: skipped, since no selector takes it
org/p-adopted
  ~ marking: 5 marks set, 2 finalizers added, 1 finalizer removed
org/paused: skipped, since it is paused
`
	if got := regexp.MustCompile(`NS ns1.*`).ReplaceAllString(ownLines(s, plan), "NS ..."); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	s.Expect("the total", strings.Contains(plan, "\nPlan: 4 to create, 2 to change, 6 to delete and 14 to mark, in 5 of 9 Clusters. 1 Cluster would still have problems.\n"))

	dns := s.Start("adopt", "dry_run")
	dns.AwaitLog("dry_run: the plan for k8s.example.com:\n", 1)
	s.Expect("dry_run to log the same", ownLines(s, dns.Log()) == ownLines(s, plan))
	s.ExpectNoWrites(since, "")
	s.Expect("no write to the objects, and no Lease", version == changed.Get().GetResourceVersion()+deleted.Get().GetResourceVersion() && leaseHolder(s) == "")
}

func TestPlanSaysWhenItCannotTell(t *testing.T) {
	s := site.New(t, azure.Options{})
	s.Plan(".:53 {\nwhoami\n}\n").Expect(t, 1, "no azuresync stanza")
	s.Plan(s.Corefile("resync never")).Expect(t, 1, "resync", "is not a duration")
	s.Plan(s.Corefile(), "-jsno").Expect(t, 1, "-jsno")
	expect := func(corefile, want string) {
		t.Helper()
		if got := s.Plan(corefile).Expect(t, 1).Stdout; !strings.Contains(got, want) {
			t.Errorf("%q is not in\n%s", want, got)
		}
	}
	expect(s.Corefile("resource_group mistyped"), "Error: the base zone: listing zone k8s.example.com in mistyped")
	expect(s.Corefile("kubeconfig "+e2e.StockUser(t).Kubeconfig), "Clusters cannot be listed")
	s.VSphere("closed", "192.0.2.30", nil)
	expect(s.Corefile(), "! WorkloadUnreachable")
	s.Fail(http.MethodGet, "dnsZones/mc.", site.Denied)
	expect(s.Corefile("ingress_namespaces none"), "! AzureDenied")
	s.ExpectNoWrites(0, "")
}

// TestTheRealRunDoesWhatThePlanShowed makes up fleets in which Azure and the objects have drifted apart in many ways.
func TestTheRealRunDoesWhatThePlanShowed(t *testing.T) {
	t.Parallel()
	for seed := range *planSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s, random := site.New(t, azure.Options{PageSize: 3}), rand.New(rand.NewPCG(seed, 2))
			options := driftApart(s, random)
			run := s.Plan(s.Corefile(options...), "-json")
			var plan struct {
				Clusters []struct {
					Namespace, Name string
					Changes         []struct{ Text string }
				}
			}
			if err := json.Unmarshal([]byte(run.Expect(t, 2).Stdout), &plan); err != nil {
				t.Fatal(err)
			}
			var planned []string
			for _, c := range plan.Clusters {
				for _, change := range c.Changes {
					if !strings.Contains(change.Text, " finalizer ") {
						planned = append(planned, c.Namespace+"/"+c.Name+": "+change.Text)
					}
				}
			}

			since, dns := s.Now(), s.Start(options...)
			coredns.Eventually(t, func() error {
				if plan := s.Plan(s.Corefile(options...)).Stdout; changeLine.MatchString(ownLines(s, plan)) {
					return fmt.Errorf("the plan is still\n%s", ownLines(s, plan))
				}
				return nil
			})
			coredns.Eventually(t, func() error {
				var made []string
				for _, match := range regexp.MustCompile(`azuresync: (\S+: [-+~] .*)`).FindAllStringSubmatch(dns.Log(), -1) {
					made = append(made, match[1])
				}
				writes := slices.DeleteFunc(s.Writes(since), func(r azure.Request) bool { return r.Status >= http.StatusBadRequest })
				if got, want := canonical(made), canonical(planned); got != want || len(writes) != len(planned) {
					return fmt.Errorf("with %q, it made %d writes:\n%s\nThe plan had:\n%s", options, len(writes), got, want)
				}
				return nil
			})
		})
	}
}

// unforeseeable are a new zone's name servers, and the time.
var unforeseeable = regexp.MustCompile(`NS (ns1-[^,:]*|\(the new[^,]*)|fleetdns_retired="[^"]*"`)

func canonical(lines []string) string {
	for i := range lines {
		lines[i] = unforeseeable.ReplaceAllString(lines[i], "...")
	}
	return strings.Join(slices.Sorted(slices.Values(lines)), "\n")
}

// driftApart returns the options for the next run.
func driftApart(s *site.Site, random *rand.Rand) (options []string) {
	serial := 0
	create := func() fleet.Cluster {
		serial++
		name, addr := fmt.Sprint(s.Namespace, "-", serial), fmt.Sprint("10.0.0.", serial)
		patches := []string{fleet.OnCluster("metadata: {finalizers: [" + capiFinalizer + "]}")}
		for _, patch := range []string{wantsAPIZone, wantsIngressZone, fleet.Annotation("azure-resourcegroup-tag.team", "blue")} {
			if random.IntN(2) == 0 {
				patches = append(patches, patch)
			}
		}
		return []func(string, string, ...string) fleet.Cluster{s.PrivateCAPZ, s.PublicCAPZ, s.PlainVSphere, func(name, _ string, patches ...string) fleet.Cluster {
			return s.AKS(name, patches...)
		}}[random.IntN(4)](name, addr, patches...)
	}
	var clusters []fleet.Cluster
	for range 10 {
		clusters = append(clusters, create())
	}
	owner := []string{"mc", "mc", "old"}[random.IntN(3)]
	s.Start("owner " + owner)
	s.AwaitReady(append(clusters, s.Management)...)
	s.Crash()

	for range 4 {
		c := create()
		if random.IntN(3) > 0 {
			asOperator(s, c, fmt.Sprint("10.0.0.", serial-random.IntN(2)*(serial-1)))
			clusters = append(clusters, c)
		}
	}
	central := azure.GroupID{Subscription: fleet.ManagementSubscription, Name: "central"}
	for _, c := range clusters {
		inAzure := []func(){
			func() {},
			func() { s.Azure.DeleteRecord(c.Zone, "api", "A") },
			func() { s.Azure.DeleteRecord(fleet.BaseZone, c.Name, "NS") },
			func() { s.Azure.PutRecord(c.Zone, address("www", "192.0.2.66")) },
			func() { s.Azure.PutRecord(c.Zone, address("apiserver", "192.0.2.66")) },
			func() { s.Azure.PutRecord(c.Zone, externalDNSClaim("a-app")) },
			func() {
				central.Subscription = c.Zone.Group.Subscription
				s.Azure.PutGroup(central, "westeurope", nil)
				s.Azure.MoveZone(c.Zone, central)
			},
		}
		inKubernetes := []func(){
			func() {}, c.Delete, c.Delete, c.Vanish,
			func() { c.Patch("spec: {paused: true}") },
			func() { c.Patch("spec: {controlPlaneEndpoint: {host: lb.example.net}}") },
			func() { c.Patch(fleet.Annotation(site.WildcardTarget, "gateway")) },
			func() { c.Infra.Patch(fleet.Annotation(fleet.APILink, "")) },
			func() { c.Infra.Patch(fleet.Annotation("azure-resourcegroup-tag.team", "")) },
		}
		inAzure[random.IntN(len(inAzure))]()
		inKubernetes[random.IntN(len(inKubernetes))]()
	}

	for _, option := range []string{"adopt", "tags cost=1", "ttl 60", "keep_groups", "link " + hubNetwork("hub")} {
		if random.IntN(2) == 0 {
			options = append(options, option)
		}
	}
	if owner != "mc" {
		options = append(options, "adopt "+owner)
	}
	return options
}
