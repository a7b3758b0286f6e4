package intent

import (
	"fmt"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
)

func TestPrivateZones(t *testing.T) {
	const inMC, inOwn = `mc for "" in mc-sub/mc-rg: a.test, `, `a for "org" in a-sub/a-rg: mc.test, `
	for _, test := range []struct {
		role       Role
		annotation string
		endpoint   []string
		want       string
	}{
		{APIZone, "10.0.0.9", nil, inMC + "mc-vnet, apiserver=10.0.0.9 api=10.0.0.9 *=ingress.a.test"},
		{APIZone, "10.0.0.9,10.0.0", nil, inMC + "mc-vnet, apiserver=? api=? *=ingress.a.test InvalidAnnotation"},
		{APIZone, "", nil, inMC + ", "},
		{IngressZone, "10.0.0.9", nil, inOwn + "a-vnet, ingress=10.0.0.9 *=ingress.mc.test"},
		{IngressZone, "10.0.0.9", []string{"10.0.0.7"}, inOwn + "a-vnet, ingress=10.0.0.9 apiserver=10.0.0.7 *=ingress.mc.test"},
	} {
		c := newCluster("a", capi.AzureClusterKind)
		c.Infra.Annotations[string(test.role)] = test.annotation
		if test.endpoint != nil {
			c.Infra.Azure.PrivateEndpoints = map[string][]string{"mc-api-privatelink-privateendpoint": test.endpoint}
		}
		p, err := settings.Private(fleetOf(c), c, test.role)
		got := fmt.Sprintf("%s: %s, %s, %s", describeAccess(p.Access, p.ID, err), p.ID.Name, p.VNet, describe(p.Desired, p.Problems))
		if got != test.want {
			t.Errorf(" got %s\nwant %s", got, test.want)
		}
	}
}

func TestOnlyCAPZWorkloadClustersHavePrivateZones(t *testing.T) {
	for _, c := range []*capi.Cluster{newCluster("mc", capi.AzureClusterKind), newCluster("a", vsphereKind)} {
		if c.Infra.Annotations[string(APIZone)] = "10.0.0.9"; settings.WantsPrivate(c, APIZone) {
			t.Errorf("%s wants one", c.Name)
		}
	}
}

func TestPeersAreThoseThatWillCleanUpWhatTheyAreHanded(t *testing.T) {
	var clusters []*capi.Cluster
	for name, edit := range map[string]func(*capi.Cluster){
		"self":        func(*capi.Cluster) {},
		"peer":        func(c *capi.Cluster) { c.Infra.Azure.Group = "SHARED" },
		"paused":      func(c *capi.Cluster) { c.Deleted, c.Paused = time.Now(), true },
		"leaving":     func(c *capi.Cluster) { c.Deleted = time.Now() },
		"unfinalized": func(c *capi.Cluster) { c.Finalizers = nil },
		"unwilling":   func(c *capi.Cluster) { c.Infra.Annotations = nil },
		"elsewhere":   func(c *capi.Cluster) { c.Infra.Azure.Group = "other" },
	} {
		c := newCluster(name, capi.AzureClusterKind)
		c.Infra.Azure.Subscription, c.Infra.Azure.Group, c.Infra.Azure.Identity = "sub", "shared", key("a")
		c.Finalizers, c.Infra.Annotations[string(IngressZone)] = []string{capi.Finalizer}, "10.0.0.9"
		edit(c)
		clusters = append(clusters, c)
	}
	fleet := fleetOf(clusters...)
	self, err := settings.Private(fleet, fleet.Clusters[key("self")], IngressZone)
	if err != nil {
		t.Fatal(err)
	}
	var peers []string
	for _, peer := range settings.Peers(fleet, key("self"), self.ID) {
		peers = append(peers, peer.Desired.VNet)
	}
	if sharers := settings.Sharers(fleet, key("self"), self.ID); len(sharers) != 5 || fmt.Sprint(peers) != "[paused-vnet peer-vnet]" {
		t.Errorf("got %d sharers, and the peers %v", len(sharers), peers)
	}
}
