package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
)

const (
	largeFleet = 1000
	// defaultResync shrinks with the fleet, which keeps the rate of checks the same.
	defaultResync  = 5 * time.Minute
	scrapeInterval = 30 * time.Second
)

// azureFleet has a writer start for the first time over Clusters that have their DNS, and then rest for one resync.
func (b *bench) azureFleet(t *scope) []result {
	count := b.scaled(largeFleet)
	resync := max(time.Second, time.Duration(b.scale*float64(defaultResync)))
	memory := result{title: fmt.Sprintf("Peak memory of azuresync with %d Clusters", count), unit: "MiB"}
	cpu := result{title: "Its share of a core at rest", unit: "%"}
	for _, x := range b.ours {
		t.within(func(t *scope) {
			f, _ := b.existingFleet(t, count, 8)
			s := b.launchWriter(t, x, f, "resync "+resync.String())
			s.awaitReady(t, 2*time.Second, 1+count)
			began, used := time.Now(), s.cpuTime(t)
			for left := resync; left > 0 && t.ctx.Err() == nil; left -= scrapeInterval {
				time.Sleep(min(left, scrapeInterval))
				s.awaitReady(t, time.Second, 1+count)
			}
			cpu.add(x.name, 100*float64(s.cpuTime(t)-used)/float64(time.Since(began)))
			memory.add(x.name, s.peakRSS(t))
		})
	}
	return []result{memory.comparing(atMost(200)), cpu.comparing(atMost(5))}
}

// azureStart changes API addresses while a writer that has just started reads a fleet, all of which shares one limit.
func (b *bench) azureStart(t *scope) []result {
	count := b.scaled(largeFleet)
	r := result{title: fmt.Sprintf("A new API address just after a start with %d Clusters, the slowest", count), unit: "ms"}
	for _, x := range b.ours {
		t.within(func(t *scope) {
			f, clusters := b.existingFleet(t, count, 0)
			b.launchWriter(t, x, f)
			// The first requests use up what the limits allow at once.
			t.await(10*time.Millisecond, patience, func() error {
				if sent := len(f.Azure.Requests()); sent < count/2 {
					return fmt.Errorf("the emulator has had only %d requests", sent)
				}
				return nil
			})
			var slowest time.Duration
			// These are the vSphere clusters, from all over the fleet.
			for i := 3; i < count; i += 5 * max(1, count/50) {
				slowest = max(slowest, clusters[i].timeNewAddress(t, f))
			}
			r.add(x.name, float64(slowest.Milliseconds()))
		})
	}
	return []result{r.comparing(atMost(5000))}
}

func (c newCluster) timeNewAddress(t *scope, f *fleet.Fleet) time.Duration {
	const addr = "192.0.2.77"
	started := time.Now()
	c.Patch("spec: {controlPlaneEndpoint: {host: " + addr + "}}")
	t.await(time.Millisecond, 2*patience, func() error {
		if got, _ := f.Azure.Record(c.Zone, "api", "A"); !slices.Equal(got.Values, []string{addr}) {
			return fmt.Errorf("the api of %s is still %q", c.Name, got.Values)
		}
		return nil
	})
	return time.Since(started)
}

// existingFleet returns Clusters that have no finalizer yet, and all in Azure that they should have.
// The CAPZ ones are spread over so many further subscriptions.
func (b *bench) existingFleet(t *scope, count, further int) (f *fleet.Fleet, clusters []newCluster) {
	f = fleet.New(t, b.managementCluster(t), clusterVersion, azure.Options{RateLimits: true, ZonesPerSubscription: 2 * count})
	subscriptions := []string{fleet.ManagementSubscription}
	for i := range further {
		subscriptions = append(subscriptions, fmt.Sprint("further-", i))
	}
	const principal = fleet.ManagementSubscription
	f.Azure.SetPrincipal(azure.Principal{Tenant: fleet.Tenant, ClientID: principal, Secret: fleet.SecretOf(principal), Subscriptions: subscriptions})
	for i := range count {
		t.must(t.ctx.Err())
		c := createCluster(f, i, subscriptions[i%len(subscriptions)])
		c.fillAzure(f)
		clusters = append(clusters, c)
	}
	return f, clusters
}

func (c newCluster) fillAzure(f *fleet.Fleet) {
	mark := map[string]string{"fleetdns_format": "1", "fleetdns_owner": "mc", "fleetdns_cluster": c.Namespace + "/" + c.Name}
	put := func(zone azure.ZoneID, kind, value string, names ...string) {
		for _, name := range names {
			f.Azure.PutRecord(zone, azure.Record{Name: name, Type: kind, Values: []string{value}, Metadata: mark})
		}
	}
	f.Azure.PutGroup(c.Zone.Group, "westeurope", nil)
	f.Azure.PutZone(c.Zone, mark)
	put(c.Zone, "CNAME", "ingress."+c.Zone.Name, "*")
	if c.publicAddr != "" {
		put(c.Zone, "A", c.publicAddr, "api", "apiserver")
	}
	if private := f.APIZone(c.Cluster); c.linkAddr != "" {
		f.Azure.PutZone(private, mark)
		f.Azure.PutLink(private, azure.Link{Name: "link", VNet: fleet.VNet(private.Group), Tags: mark})
		put(private, "A", c.linkAddr, "api", "apiserver")
	}
	zone, _ := f.Azure.Zone(c.Zone)
	mark["fleetdns_zone"] = c.Zone.String()
	f.Azure.PutRecord(fleet.BaseZone, azure.Record{Name: c.Name, Type: "NS", TTL: 3600, Values: zone.NameServers, Metadata: mark})
}
