package main

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

const (
	fullFleet      = 200
	changes        = 40
	clusterVersion = "v1beta2"
	limitsName     = "the limits allow"
)

// azure has one round, since the limits and not the machine set its pace.
func (b *bench) azure(t *scope) []result {
	api, count := b.managementCluster(t), b.scaled(fullFleet)
	r := result{title: fmt.Sprintf("%d new clusters in Azure", count), unit: "s"}
	change := result{title: "From a Cluster's change to Azure, the slowest", unit: "ms"}
	for _, x := range b.ours {
		t.within(func(t *scope) {
			took, slowest, requests := b.syncFleet(t, x, api, count)
			r.add(x.name, took.Seconds())
			change.add(x.name, float64(slowest.Milliseconds()))
			if x.name != oursName {
				return
			}
			needed, least := azure.LeastTime(requests)
			r.note = describeRequests(requests, needed)
			if least == 0 {
				r.note += " So few writes are within the limits' first burst, so there is no ratio."
				return
			}
			r.add(limitsName, least.Seconds())
		})
	}
	return []result{r.comparing(within(limitsName, 1.25)), change.comparing(atMost(2000))}
}

func (b *bench) managementCluster(t *scope) *kubeapi.Cluster {
	api, err := kubeapi.Start(b.cache)
	t.must(err)
	t.Cleanup(func() { _ = api.Stop() })
	t.must(fleet.Install(api, clusterVersion))
	return api
}

func (b *bench) launchWriter(t *scope, x build, f *fleet.Fleet, options ...string) *server {
	x.env = slices.Concat(x.env, f.Env())
	s := b.launchCoreDNS(t, x, "prometheus 127.0.0.1:{metrics}", f.Stanza(f.API.NewUser(t, fleet.WriterRole...).Kubeconfig, options...))
	s.AwaitStart()
	return s
}

func (s *server) awaitReady(t *scope, interval time.Duration, want int) {
	t.await(interval, patience+time.Duration(want)*time.Second, func() error {
		if ready, _ := s.Metric("coredns_azuresync_cluster_ready"); int(ready) != want {
			return fmt.Errorf("%.0f of %d Clusters are ready", ready, want)
		}
		return nil
	})
}

// syncFleet times a running leader, from the first new Cluster until all are ready, and returns the requests of that time.
// Then it times single changes in that fleet.
func (b *bench) syncFleet(t *scope, x build, api *kubeapi.Cluster, count int) (took, slowestChange time.Duration, requests []azure.Request) {
	f := fleet.New(t, api, clusterVersion, azure.Options{RateLimits: true})
	s := b.launchWriter(t, x, f)
	s.awaitReady(t, 250*time.Millisecond, 1)

	earlier, started := len(f.Azure.Requests()), time.Now()
	var clusters []newCluster
	for i := range count {
		t.must(t.ctx.Err())
		clusters = append(clusters, createCluster(f, i, fleet.ManagementSubscription))
	}
	s.awaitReady(t, 250*time.Millisecond, 1+count)
	took, requests = time.Since(started), f.Azure.Requests()[earlier:]
	for _, c := range clusters {
		t.must(c.verify(f))
	}
	for _, c := range clusters[:min(changes, count)] {
		slowestChange = max(slowestChange, c.timeChange(t, f))
	}
	return took, slowestChange, requests
}

func (c newCluster) timeChange(t *scope, f *fleet.Fleet) time.Duration {
	started := time.Now()
	c.Patch(fleet.Annotation("network.giantswarm.io/wildcard-cname-target", "gateway"))
	t.await(time.Millisecond, patience, func() error {
		if got, _ := f.Azure.Record(c.Zone, "*", "CNAME"); !slices.Equal(got.Values, []string{"gateway." + c.Zone.Name}) {
			return fmt.Errorf("the wildcard of %s is still %q", c.Name, got.Values)
		}
		return nil
	})
	return time.Since(started)
}

// newCluster is a Cluster with the addresses that its name "api" should get, if any.
type newCluster struct {
	fleet.Cluster
	publicAddr, linkAddr string
}

// createCluster makes, of every ten: four public CAPZ clusters, two private ones with a private link, two on vSphere
// and two on AKS. The last four have their zones in the management cluster's subscription, whose identity the others use too.
func createCluster(f *fleet.Fleet, i int, capzSubscription string) newCluster {
	name, addr := fmt.Sprint("cluster-", i), addrAfter(10, 1, i+1)
	group := azure.GroupID{Subscription: capzSubscription, Name: name + "-rg"}
	inGroup := fmt.Sprintf("spec: {subscriptionID: %s, identityRef: {name: %s}, networkSpec: {vnet: {id: %s}}}",
		group.Subscription, fleet.ManagementSubscription, fleet.VNet(group))
	c := newCluster{publicAddr: addr}
	switch i % 5 {
	case 0, 1:
		f.Azure.PutGroup(group, "westeurope", nil)
		f.Azure.PutPublicIP(group, "pip-"+name, addr)
		c.Cluster = f.PublicCAPZ(name, addr, inGroup)
		c.Zone.Group = group
	case 2:
		f.Azure.PutGroup(group, "westeurope", nil)
		c.linkAddr = addrAfter(10, 2, i+1)
		c.Cluster = f.PrivateCAPZ(name, addr, inGroup, fleet.Annotation(fleet.APILink, c.linkAddr))
		c.Zone.Group = group
	case 3:
		c.Cluster = f.VSphere(name, addr, f.API.AdminKubeconfig())
	default:
		c = newCluster{Cluster: f.AKS(name)}
	}
	return c
}

// verify looks in Azure itself, since readiness is only the plugin's word.
func (c newCluster) verify(f *fleet.Fleet) error {
	zone, exists := f.Azure.Zone(c.Zone)
	if !exists {
		return fmt.Errorf("%s is ready, and has no zone", c.Name)
	}
	type record struct {
		zone       azure.ZoneID
		name, kind string
		values     []string
	}
	wanted := []record{{fleet.BaseZone, c.Name, "NS", zone.NameServers}, {c.Zone, "*", "CNAME", []string{"ingress." + c.Zone.Name}}}
	for id, addr := range map[azure.ZoneID]string{c.Zone: c.publicAddr, f.APIZone(c.Cluster): c.linkAddr} {
		if addr != "" {
			wanted = append(wanted, record{id, "api", "A", []string{addr}}, record{id, "apiserver", "A", []string{addr}})
		}
	}
	for _, want := range wanted {
		if got, _ := f.Azure.Record(want.zone, want.name, want.kind); !slices.Equal(got.Values, want.values) {
			return fmt.Errorf("%s %s in %s: got %q, want %q", want.name, want.kind, want.zone, got.Values, want.values)
		}
	}
	return nil
}

func describeRequests(requests []azure.Request, needed int) string {
	var writes, throttled int
	for _, r := range requests {
		if r.IsWrite() {
			writes++
		}
		if r.Status == http.StatusTooManyRequests {
			throttled++
		}
	}
	return fmt.Sprintf("Azure got %d reads and %d writes, of which %d were needed, and refused %d requests with 429.",
		len(requests)-writes, writes, needed, throttled)
}
