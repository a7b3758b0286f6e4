package azuresync

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

// TestAzuresyncKeepsEachKind goes through the README's table, on each set of CRDs.
func TestAzuresyncKeepsEachKind(t *testing.T) {
	t.Parallel()
	t.Run("small v1beta2", func(t *testing.T) { checkEachKind(site.New(t, azure.Options{PageSize: 2})) })

	t.Run("small v1beta1, installed after the start", func(t *testing.T) {
		t.Parallel()
		s := site.Of(t, fleet.NewBare(t, e2e.OwnAPIServer(t), "v1beta1", azure.Options{}))
		dns := s.StartOn(e2e.ServerBlock(s.Stanza(s.User.Kubeconfig, "serve"), "seqforward . "+e2e.StartUpstream(t)))
		dns.AwaitLog("Cannot follow Cluster.cluster.x-k8s.io, will keep trying: its CRD is not installed", 1)
		s.Expect("CoreDNS to be ready", dns.Ready())
		dns.Expect("example.org A", e2e.OutsideAddr)
		dns.AwaitMetric(e2e.Zero, "coredns_azuresync_watch_up", `kind="Cluster.cluster.x-k8s.io"`)

		if err := fleet.Install(s.API, "v1beta1"); err != nil {
			t.Fatal(err)
		}
		// The plugin is running, and what it writes must not be in the snapshot.
		_, release := s.Hold(http.MethodPut, "")
		s.AddManagement()
		before := s.Snapshot()
		release()
		checkEachKindFrom(s, before)
	})

	if e2e.SharedData(t, "crds/*.yaml") == nil {
		return
	}
	for version, release := range map[string]string{"v1beta1": "v1.10.*", "v1beta2": "v1.14.*"} {
		t.Run("real "+version, func(t *testing.T) {
			t.Parallel()
			api := e2e.OwnAPIServer(t)
			files := slices.Concat(e2e.SharedData(t, "crds/capi-"+release+".yaml"), e2e.SharedData(t, "crds/cap[vz]-*.yaml"))
			if err := fleet.Install(api, version, files...); err != nil {
				t.Fatal(err)
			}
			checkEachKind(site.Of(t, fleet.New(t, api, version, azure.Options{})))
		})
	}
}

func checkEachKind(s *site.Site) { checkEachKindFrom(s, s.Snapshot()) }

// checkEachKindFrom takes the snapshot that Azure must be back at in the end.
func checkEachKindFrom(s *site.Site, before string) {
	both := []string{fleet.Annotation(fleet.APILink, "10.0.0.9"), fleet.Annotation(fleet.IngressLink, "10.1.0.9")}
	tag := fleet.Annotation("azure-resourcegroup-tag.team", "blue")
	s.Management.Infra.Patch(both[0])
	s.Management.Infra.Patch(both[1])

	public := s.PublicCAPZ("public", "192.0.2.10", both...)
	private := s.PrivateCAPZ("private", "10.2.0.100", append(both, `
spec:
  networkSpec:
    subnets:
    - name: nodes
      role: node
      privateEndpoints: [{name: mc-api-privatelink-privateendpoint, privateIPAddresses: [10.2.0.7]}]`)...)
	plain := s.PublicCAPZ("plain", "2001:db8::1", fleet.OnCluster(fleet.Annotation(site.WildcardTarget, "gateway")))
	vsphere := s.PlainVSphere("vsphere", "192.0.2.30", append(both, tag)...)
	s.Secret("metal-kubeconfig", "value", string(e2e.API.AdminKubeconfig()))
	metal := s.Other("MetalCluster", "v1alpha1", "metal", "LB.example.net")
	aks := s.AKS("aks", append(both, tag)...)
	oldAKS := s.Other("AzureManagedCluster", "v1beta1", "old-aks", "old.hcp.example.net")
	all := []fleet.Cluster{s.Management, public, private, plain, vsphere, metal, aks, oldAKS}
	if s.DNS == nil {
		s.Start()
	}
	s.AwaitReady(all...)

	s.ExpectZone(s.Management.Zone, site.APIRecords("A "+fleet.ManagementAddr)...)
	s.ExpectZone(public.Zone, site.APIRecords("A 192.0.2.10")...)
	s.ExpectZone(private.Zone, site.APIRecords("A 10.2.0.100")...)
	s.ExpectZone(plain.Zone, "api AAAA 2001:db8::1", "apiserver AAAA 2001:db8::1", "* CNAME gateway")
	s.ExpectZone(vsphere.Zone, site.APIRecords("A 192.0.2.30")...)
	s.ExpectZone(metal.Zone, site.APIRecords("CNAME lb.example.net")...)
	s.ExpectZone(aks.Zone, site.Star)
	s.ExpectZone(oldAKS.Zone, site.Star)
	for _, c := range []fleet.Cluster{public, private} {
		s.ExpectZone(s.APIZone(c), "api A 10.0.0.9", "apiserver A 10.0.0.9", "link mc-rg-vnet-link")
	}
	s.ExpectZone(s.IngressZone(public), "ingress A 10.1.0.9", site.Star, "link public-rg-vnet-link")
	s.ExpectZone(s.IngressZone(private), "ingress A 10.1.0.9", site.Star, "apiserver A 10.2.0.7", "link private-rg-vnet-link")
	s.Expect("no other zone", len(s.Azure.Zones()) == 1+len(all)+4)

	for _, zone := range s.Azure.Zones() {
		if zone.ID == fleet.BaseZone {
			continue
		}
		owner := all[slices.IndexFunc(all, func(c fleet.Cluster) bool {
			return zone.ID == c.Zone || zone.ID == s.APIZone(c) || zone.ID == s.IngressZone(c)
		})]
		marks := []map[string]string{zone.Tags}
		for _, record := range zone.Records {
			if record.Name != "@" {
				marks = append(marks, record.Metadata)
				s.Expect("a TTL of 300", record.TTL == 300)
			}
		}
		for _, link := range zone.Links {
			marks = append(marks, link.Tags)
			s.Expect("a link to the network in the zone's group", link.VNet == fleet.VNet(zone.ID.Group))
		}
		for _, got := range marks {
			if !maps.Equal(got, site.Mark(owner)) {
				s.T.Errorf("%s has the mark %v, want %v", zone.ID, got, site.Mark(owner))
			}
		}
	}
	for _, c := range all {
		delegation, _ := s.Delegation(c)
		want := site.Mark(c)
		want["fleetdns_zone"] = c.Zone.Group.String() + "/providers/Microsoft.Network/dnsZones/" + c.Zone.Name
		if !s.IsDelegated(c) || delegation.TTL != 3600 || !maps.Equal(delegation.Metadata, want) {
			s.T.Errorf("%s has the delegation %+v", c.Name, delegation)
		}
		s.Expect(c.Name+" to have both finalizers", slices.Equal(site.Finalizers(c), []string{site.OurFinalizer, site.OurFinalizer}))
	}
	for _, c := range []fleet.Cluster{vsphere, aks} {
		group, _ := s.Azure.Group(c.Zone.Group)
		want := site.Mark(c)
		want["team"], want["fleetdns_tags_1"], want["fleetdns_tags_of"] = "blue", "team", "mc "+c.Namespace+"/"+c.Name
		if group.Location != "westeurope" || !maps.Equal(group.Tags, want) {
			s.T.Errorf("%s has the group %+v", c.Name, group)
		}
	}
	for _, c := range []fleet.Cluster{public, private, vsphere} {
		s.AwaitCondition(c, "GSDNSZonesCreated")
	}
	s.Expect("CAPZ's own condition to stay", public.Infra.Condition("LoadBalancersReady") != nil)
	s.AwaitEvent("aks Normal GSDNSZonesCreated")
	s.AwaitEvent("public Normal Changed", "+ api.public.k8s.example.com 300 A 192.0.2.10")

	s.Remove(all[1:]...)
	s.Remove(s.Management)
	dropRetired(s, vsphere, metal, aks, oldAKS)
	for _, c := range []fleet.Cluster{public, private, plain} {
		group, exists := s.Azure.Group(c.Zone.Group)
		s.Expect("CAPZ's group to stay, with no tag and no zone", exists && len(group.Tags) == 0 &&
			!strings.Contains(strings.ToLower(strings.Join(group.Resources, " ")), "dnszones"))
		s.Azure.DeleteGroup(c.Zone.Group)
	}
	if after := s.Snapshot(); after != before {
		s.T.Errorf("Azure was\n%s\nand is now\n%s", before, after)
	}
}
