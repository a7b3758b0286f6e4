package azuresync

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

func TestAzuresyncIsFrugalAtRest(t *testing.T) {
	s := site.New(t, azure.Options{})
	clusters := []fleet.Cluster{
		s.Management, s.PublicCAPZ("public", "192.0.2.10"), s.PrivateCAPZ("private", "10.0.0.1"),
		s.PlainVSphere("vsphere", "192.0.2.30", fleet.Annotation("azure-resourcegroup-tag.team", "blue")), s.AKS("aks"),
	}
	taken := s.AKS("www")
	s.Azure.PutRecord(fleet.BaseZone, address("www", "192.0.2.66"))
	dns := s.Start(site.QuickResync)
	s.AwaitReady(clusters...)
	// The start is over once each Cluster has its Event, which is its last, and its condition.
	s.AwaitEvent("www Warning NameTaken")
	for _, c := range clusters {
		s.AwaitEvent(c.Name + " Normal GSDNSZonesCreated")
	}
	for _, c := range clusters[:4] {
		s.AwaitCondition(c, "GSDNSZonesCreated")
	}
	// Each CAPZ cluster also looks once for private zones that it may have had.
	for _, zone := range []azure.ZoneID{s.APIZone(clusters[1]), s.IngressZone(clusters[1]), s.APIZone(clusters[2]), s.IngressZone(clusters[2])} {
		s.Await("a look at "+zone.String(), func() bool {
			return slices.ContainsFunc(s.Azure.Requests(), func(r azure.Request) bool { return strings.EqualFold(r.Path, zone.String()) })
		})
	}
	all := slices.Concat(clusters, []fleet.Cluster{taken})
	s.AwaitResyncs(1, all...)
	versions := func() (text string) {
		for _, c := range clusters {
			text += c.Infra.Get().GetResourceVersion() + " "
		}
		return text + s.Events()
	}
	before, began, since := versions(), time.Now(), s.Now()

	// Neither does a change that means nothing for DNS cost a request.
	for i := range 20 {
		clusters[1].PatchStatus(fmt.Sprintf("{observedGeneration: %d}", i))
		clusters[1].Patch(fleet.Annotation("note", fmt.Sprint(i)))
	}
	s.AwaitResyncs(3, all...)
	requests := s.Azure.Requests()[since:]
	periods := int(time.Since(began)/time.Second) + 1
	expectReads := func(zone azure.ZoneID, perResync int) {
		t.Helper()
		inGroup := slices.DeleteFunc(slices.Clone(requests), func(r azure.Request) bool {
			return !strings.Contains(strings.ToLower(r.Path)+"/", "/resourcegroups/"+zone.Group.Name+"/")
		})
		// A stall can carry one sync over from an earlier period, so the count starts with the second.
		isListing := func(r azure.Request) bool { return site.IsListing(r, zone) }
		inGroup = inGroup[slices.IndexFunc(inGroup, isListing)+1:]
		inGroup = inGroup[slices.IndexFunc(inGroup, isListing):]
		reads, syncs := len(inGroup), len(slices.DeleteFunc(inGroup, func(r azure.Request) bool { return !isListing(r) }))
		if syncs > periods || reads > perResync*syncs {
			t.Errorf("%s took %d reads in %d syncs, in %d periods", zone.Name, reads, syncs, periods)
		}
	}
	s.ExpectNoWrites(since, "")
	expectReads(fleet.BaseZone, 1)
	for _, c := range all {
		expectReads(c.Zone, 2)
	}
	s.Expect("no write to an object, and no new Event", versions() == before)
	for _, principal := range []string{fleet.BaseSubscription, fleet.ManagementSubscription, fleet.WorkloadSubscription} {
		s.Expect("one token for "+principal, s.Azure.TokensIssued(principal) == 1)
	}

	controller := `controller="dns-operator-azure"`
	dns.AwaitMetric(e2e.Positive, "dns_operator_azure_zone_info", controller, `zone="k8s.example.com"`, `resource_group="dns"`, `subscription_id="dns"`, `tenant_id="tenant"`)
	dns.AwaitMetric(e2e.Positive, "dns_operator_azure_zone_info", controller, `zone="public.k8s.example.com"`, `type="public"`, fmt.Sprintf("subscription_id=%q", s.CAPZSubscription))
	dns.AwaitMetric(func(n float64) bool { return n == 5 }, "dns_operator_azure_zone_records_sum", controller, `zone="public.k8s.example.com"`)
	dns.AwaitMetric(e2e.Zero, "dns_operator_azure_api_request_errors_total")
	s.Await("every request to be counted", func() bool {
		counted, _ := dns.Metric("dns_operator_azure_api_request_total", controller)
		return int(counted) == s.Now()
	})

	// A restart finds nothing to write either.
	s.Crash()
	s.Start()
	s.AwaitReady(clusters...)
	s.ExpectNoWrites(since, "")
	s.Expect("no condition to be rewritten", strings.HasPrefix(versions(), strings.Join(strings.Fields(before)[:len(clusters)], " ")))
}

// failTimes is fail for the first so many such requests.
func failTimes(s *site.Site, times int32, method, path string, fault azure.Fault) (attempts *atomic.Int32) {
	attempts = new(atomic.Int32)
	s.Azure.Intercept(func(r azure.Request) *azure.Fault {
		if r.Method == method && strings.HasSuffix(r.Path, path) && attempts.Add(1) <= times {
			return &fault
		}
		return nil
	})
	return attempts
}

func TestAzuresyncTellsTransientFaultsFromLastingOnes(t *testing.T) {
	s := site.New(t, azure.Options{})
	notYet := fleet.OnCluster("status: {phase: Provisioning}")
	pending, lasting := s.PrivateCAPZ("pending", "10.0.0.1", notYet), s.PrivateCAPZ("lasting", "10.0.0.1", notYet)
	flaky := s.PrivateCAPZ("flaky", "10.0.0.1", wantsAPIZone, notYet)
	failTimes(s, 2, http.MethodPut, pending.Zone.Name+"/A/api", azure.PendingOperation)
	refusals := failTimes(s, 1000, http.MethodPut, lasting.Zone.Name+"/A/api", azure.Fault{Status: http.StatusBadRequest, Code: "BadRequest", Message: "never"})
	failTimes(s, 1, http.MethodPut, "dnsZones/"+flaky.Zone.Name, azure.Fault{LoseReply: true})
	failTimes(s, 1, http.MethodPut, "/NS/flaky", azure.Fault{LoseReply: true})
	failTimes(s, 1, http.MethodPut, "dnsZones/"+flaky.Zone.Name+"/A/api", azure.Fault{Status: http.StatusBadGateway})
	failTimes(s, 1, http.MethodPut, "mc-rg-vnet-link", azure.Fault{FailOperation: true, Code: "InternalServerError", Message: "oops"})
	dns := s.Start()

	// This one goes alone. Another's listing of the base zone could show its delegation early, which costs a second sync.
	s.AwaitReady(s.Management)
	lasting.PatchStatus("{phase: Provisioned}")
	s.AwaitCondition(lasting, "AzureError", "400 BadRequest never")
	pending.PatchStatus("{phase: Provisioned}")
	flaky.PatchStatus("{phase: Provisioned}")
	s.AwaitReady(pending, flaky)
	s.ExpectZone(lasting.Zone, "apiserver A 10.0.0.1", site.Star)
	s.ExpectZone(s.APIZone(flaky), apiZoneContents...)
	s.Expect("one attempt at what will not pass", refusals.Load() == 1)
	s.Expect("no warning of what did", !strings.Contains(s.Events(), "pending Warning"))
	dns.AwaitMetric(e2e.Positive, "dns_operator_azure_api_request_errors_total", `method="recordSets.CreateOrUpdate"`)
	dns.AwaitMetric(e2e.Positive, "dns_operator_azure_api_request_errors_total", `method="poller.PollUntilDone"`)
}

func TestAzuresyncKeepsTheOldAddressUntilTheNewOneIsWritten(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PlainVSphere("edge", "192.0.2.30")
	s.Start()
	s.AwaitReady(c)
	s.Fail(http.MethodPut, "/AAAA/", azure.Fault{Status: http.StatusBadRequest, Code: "BadRequest"})
	c.Patch(`spec: {controlPlaneEndpoint: {host: "2001:db8::1"}}`)
	s.AwaitCondition(c, "AzureError", "BadRequest")
	s.ExpectZone(c.Zone, site.APIRecords("A 192.0.2.30")...)
}

func TestAzuresyncRetriesAConflictAndLeavesNoHole(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PlainVSphere("edge", "192.0.2.30")
	s.Start()
	s.AwaitReady(c)
	restore := s.Fail(http.MethodPut, "/A/api", azure.Fault{Status: http.StatusConflict, Code: "Conflict", Message: "Words that nobody has seen."})
	c.Patch("spec: {controlPlaneEndpoint: {host: 192.0.2.31}}")
	s.AwaitCondition(c, "AzureError", "nobody has seen")
	restore()
	s.AwaitZone(c.Zone, site.APIRecords("A 192.0.2.31")...)

	s.Fail(http.MethodPut, "/CNAME/api", azure.Fault{Status: http.StatusBadRequest, Code: "BadRequest"})
	c.Patch("spec: {controlPlaneEndpoint: {host: lb.example.net}}")
	s.AwaitCondition(c, "AzureError", "BadRequest")
	s.ExpectZone(c.Zone, site.APIRecords("A 192.0.2.31")...)
}

func TestAzuresyncReportsAQuota(t *testing.T) {
	s := site.New(t, azure.Options{ZonesPerSubscription: 1})
	dns := s.Start()
	s.AwaitReady(s.Management)
	c := s.PlainVSphere("edge", "192.0.2.30")
	s.AwaitCondition(c, "QuotaExceeded", "+ zone edge.k8s.example.com", "400", "default quota is 250 public zones")

	// Further attempts cost none of the base zone's few listings.
	since := s.Now()
	c.Patch("spec: {controlPlaneEndpoint: {host: 192.0.2.31}}")
	dns.AwaitMetric(func(n float64) bool { return n >= 2 }, "dns_operator_azure_api_request_errors_total", `method="zones.CreateOrUpdate"`)
	s.Expect("no listing", !slices.ContainsFunc(s.Azure.Requests()[since:], func(r azure.Request) bool { return site.IsListing(r, fleet.BaseZone) }))
	s.Remove(c)
	dropRetired(s, c)
}

func TestAzuresyncHonoursRetryAfter(t *testing.T) {
	s := site.New(t, azure.Options{})
	const pause = 2 * time.Second
	failTimes(s, 1, http.MethodPut, "/NS/mc", azure.Fault{Status: http.StatusTooManyRequests, Code: "Throttled", RetryAfter: pause})
	s.Start()
	isRefusal := func(r azure.Request) bool { return r.Status == http.StatusTooManyRequests }
	s.Await("the refusal", func() bool { return slices.ContainsFunc(s.Writes(0), isRefusal) })
	// The pause is for the base zone, and so for this Cluster too.
	s.DNS.AwaitMetric(e2e.Positive, "dns_operator_azure_api_request_errors_total")
	s.AwaitReady(s.AKS("aks"), s.Management)

	writes := s.Writes(0)
	refused := slices.IndexFunc(writes, isRefusal)
	for _, r := range writes[refused+1:] {
		if early := pause - r.At.Sub(writes[refused].At); strings.Contains(r.Path, "/NS/") && early > 0 {
			t.Errorf("%s came %s early", r.Path, early)
		}
	}
}

func TestAzuresyncKeepsUnderTheRateLimits(t *testing.T) {
	s := site.New(t, azure.Options{RateLimits: true})
	// These need 320 writes in one subscription. ARM's bucket holds 200, and takes 12 seconds to let the others through.
	var clusters []fleet.Cluster
	for i := range 80 {
		clusters = append(clusters, s.PrivateCAPZ(fmt.Sprint("c", i), "10.0.0.1"))
	}
	s.Start()
	s.DNS.AwaitMetric(func(n float64) bool { return int(n) == len(clusters)+1 }, "coredns_azuresync_cluster_ready")
	for _, r := range s.Azure.Requests() {
		if r.Status == http.StatusTooManyRequests {
			t.Errorf("%s %s was throttled", r.Method, r.Path)
		}
	}
	s.Expect("no write twice", len(s.Writes(0)) == 5*(len(clusters)+1))
}

func TestAzuresyncDeletesNothingAfterAFailedRead(t *testing.T) {
	s := site.New(t, azure.Options{PageSize: 2})
	c := s.PublicCAPZ("prod", "192.0.2.10", wantsIngressZone)
	s.Start(site.QuickResync)
	s.AwaitReady(c, s.Management)
	since := s.Now()

	restore := s.Fail(http.MethodGet, "pip-prod", site.Denied)
	s.AwaitWarning(c, "AzureDenied", "public IP")
	restore()
	s.Azure.Intercept(func(r azure.Request) *azure.Fault {
		if r.Query.Has("$skipToken") {
			return &site.Denied
		}
		return nil
	})
	s.AwaitWarning(c, "AzureDenied", "listing zone prod.k8s.example.com", "listing zone mc.k8s.example.com")
	s.DNS.AwaitMetric(e2e.Zero, "coredns_azuresync_base_zone_up")
	s.ExpectNoWrites(since, "")
}

func TestAzuresyncLetsNothingSlowHoldUpAnythingElse(t *testing.T) {
	s := site.New(t, azure.Options{})
	s.Hold(http.MethodGet, "/stuck")
	for i := range 20 {
		s.AKS(fmt.Sprint("stuck", i))
	}
	arrived, _ := s.Hold(http.MethodPut, "virtualNetworkLinks")
	c := s.PrivateCAPZ("prod", "10.0.0.1", wantsAPIZone)
	s.Start()
	s.AwaitClosed("the link", arrived)
	c.Patch(fleet.Annotation(site.WildcardTarget, "gateway"))
	s.AwaitZone(c.Zone, "api A 10.0.0.1", "apiserver A 10.0.0.1", "* CNAME gateway")
	s.AwaitReady(s.AKS("other"))
}

func TestAzuresyncKeepsItsZonesWhileTheBaseZoneIsOutOfReach(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PlainVSphere("edge", "192.0.2.30")
	s.Start()
	s.AwaitReady(c)
	s.Crash()
	restore := s.Fail(http.MethodGet, "dnsZones/"+fleet.Base, site.Denied)
	s.Start()
	c.Patch("spec: {controlPlaneEndpoint: {host: 192.0.2.31}}")
	s.AwaitZone(c.Zone, site.APIRecords("A 192.0.2.31")...)
	fresh := s.PrivateCAPZ("fresh", "10.0.0.1")
	s.AwaitCondition(fresh, "BaseZoneUnavailable")
	s.ExpectNoWrites(0, "fresh")
	restore()
	s.AwaitReady(c, fresh)
}
