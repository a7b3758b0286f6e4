package reconcile

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

var seeds = flag.Uint64("seeds", 25, "how many histories the property test makes up")

// TestNoLivingClusterLosesItsAPI mixes faults, crashes, options and changes to the objects and to Azure.
// Every write is audited against what is really so, of which the controller knows only a part.
func TestNoLivingClusterLosesItsAPI(t *testing.T) {
	deletions := 0
	for seed := range *seeds {
		withRig(t, func(r *rig) {
			h := &history{rig: r, seed: seed, random: rand.New(rand.NewPCG(seed, 1)), machines: map[string]*machine{}}
			r.cfg.Selector, _ = labels.Parse("!unselected")
			r.azure.audit, r.azure.intercept = h.audit, h.misbehave
			// These run from before, under dns-operator-azure, and stay out of the controller's hands for a while.
			for i, name := range h.names()[:2] {
				h.createUnderOperator("org/"+name, i == 0)
			}
			h.stop = r.start()
			for range 80 {
				h.step()
				time.Sleep(pick(h, 0, 0, 100*time.Millisecond, 3*time.Second, 40*time.Second, 4*time.Minute))
			}
			h.settle()
			deletions += len(r.azure.times("- zone"))
		})
	}
	if deletions < int(*seeds)/2 {
		t.Errorf("only %d zones were deleted, so the histories prove little", deletions)
	}
}

// machine is a real cluster, whatever has become of its objects.
type machine struct {
	key capi.Key
	// addresses are all that it has had. No two machines share one.
	addresses []string
	living    bool
}

type history struct {
	*rig
	seed   uint64
	random *rand.Rand
	stop   func()

	mu       sync.Mutex // guards the fields below
	machines map[string]*machine
	serial   int
	meddled  time.Time
	steps    []string
	fault    func(text string) error
}

func (*history) names() []string { return []string{"a", "b", "c"} }

func pick[T any](h *history, options ...T) T { return options[h.random.IntN(len(options))] }

func (h *history) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

func (h *history) newAddress(m *machine) (address string) {
	h.locked(func() {
		h.serial++
		if address = fmt.Sprint("10.0.0.", h.serial); m.key.Name == "b" && h.serial%3 == 0 {
			address = fmt.Sprint("lb", h.serial, ".example")
		}
		m.addresses, h.machines[address] = append(m.addresses, address), m
	})
	return address
}

// machineOf returns the one that a Cluster stands for.
func (h *history) machineOf(name string) (m *machine) {
	if cluster := h.cluster(name); cluster != nil {
		h.locked(func() { m = h.machines[cluster.Host] })
	}
	return m
}

// create makes b a cluster outside Azure, whose API can be a host name.
func (h *history) create(name, address string, more ...func(*capi.Cluster, *capi.Infra)) {
	more = append(more, func(cluster *capi.Cluster, _ *capi.Infra) { cluster.Host = address })
	if keyOf(name).Name == "b" {
		more = append(more, outsideAzure(address))
	}
	h.fleet.create(name, address, types.UID(fmt.Sprint(name, len(h.steps))), more...)
}

func (h *history) createUnderOperator(name string, paused bool) {
	key := keyOf(name)
	address, zone := h.newAddress(&machine{key: key, living: true}), &plan.Zone{ID: zoneOf(key.Name)}
	h.azure.groups[zone.ID.Group] = plan.Labels{"team": "blue"}
	h.azure.make(plan.ZoneChange{New: zone})
	h.azure.make(plan.RecordChange{Zone: base, New: &plan.Record{Name: key.Name, Type: plan.NS, TTL: 3600, Values: zone.NameServers}})
	for _, record := range []string{plan.API, plan.APIServer} {
		h.azure.make(plan.RecordChange{Zone: zone.ID, New: &plan.Record{Name: record, Type: plan.A, TTL: 300, Values: []string{address}}})
	}
	h.create(name, address, func(cluster *capi.Cluster, _ *capi.Infra) {
		if cluster.Paused = paused; !paused {
			cluster.Labels = labels.Set{"unselected": ""}
		}
	})
}

func (h *history) step() {
	short := pick(h, h.names()...)
	name := pick(h, "org/", "org/", "other/") + short
	m := h.machineOf(name)
	action := pick(h, "create", "create", "create", "delete", "delete", "delete infra", "pause", "unselect", "resume", "resume", "address", "restore",
		"foreign record", "external-dns", "move zone", "fault", "fault", "calm", "crash", "crash")
	h.locked(func() { h.steps = append(h.steps, action+" "+name) })
	switch {
	case action == "create" && m == nil && !h.hasLostMachine(short):
		h.create(name, h.newAddress(&machine{key: keyOf(name), living: true}))
	case action == "fault" || action == "calm":
		h.setFault(action == "fault")
	case action == "crash":
		h.stop()
		h.cfg.Adopt = h.random.IntN(3) > 0
		h.stop = h.start()
	case action == "foreign record" || action == "external-dns" || action == "move zone":
		h.azure.change(func() { h.meddle(action, short) })
	case m == nil:
	case action == "delete":
		h.locked(func() { m.living = false })
		h.fleet.delete(name)
	case action == "delete infra":
		h.fleet.deleteInfra(name)
	case action == "address":
		h.fleet.setAddress(name, h.newAddress(m))
	case action == "restore" && m.living && h.cluster("restored/"+short) == nil:
		address := h.cluster(name).Host
		h.fleet.vanish(name)
		time.Sleep(pick(h, 0, time.Second))
		h.create(pick(h, name, "restored/"+short), address)
	case action != "create" && action != "restore":
		h.fleet.edit(name, func(cluster *capi.Cluster, _ *capi.Infra) {
			if cluster.Paused, cluster.Labels = action == "pause", nil; action == "unselect" {
				cluster.Labels = labels.Set{"unselected": ""}
			}
		})
	}
}

// hasLostMachine reports whether a machine of the name lives on under another key than its marks have. A new Cluster
// with that key would be taken for it, as after a restore.
func (h *history) hasLostMachine(name string) bool { return h.cluster("restored/"+name) != nil }

// meddle needs Azure's lock.
func (h *history) meddle(action, name string) {
	for id, zone := range h.azure.zones {
		put := func(name string, kind plan.Type, value string) {
			h.azure.make(plan.RecordChange{Zone: id, New: &plan.Record{Name: name, Type: kind, Values: []string{value}}})
		}
		switch {
		case id.Name != base.FQDN(name):
			continue
		case action == "foreign record":
			put("www", plan.A, "192.0.2.1")
			h.locked(func() { h.meddled = time.Now() })
		case action == "external-dns":
			put("app", plan.A, "192.0.2.2")
			put("a-app", plan.TXT, "heritage=external-dns")
		default:
			delete(h.azure.zones, id)
			zone.ID.Group.Name = fmt.Sprint("moved", len(h.steps))
			h.azure.zones[zone.ID] = zone
		}
		return
	}
}

// setFault makes one kind of request fail. A 404 is as good as any, but for the base zone's, which package azure tells apart.
func (h *history) setFault(on bool) {
	prefix := pick(h, "", "get", "list", "search", "+", "-", "~", "+ zone", "get group", "+ api.b.test 300 CNAME")
	err := &azure.Error{Kind: pick(h, azure.Missing, azure.Missing, azure.Transient, azure.Unreachable, azure.Stale, azure.Lasting)}
	h.locked(func() {
		h.fault = func(text string) error {
			if on && strings.HasPrefix(text, prefix) && (err.Kind != azure.Missing || !strings.HasPrefix(text, "delegation")) {
				return err
			}
			return nil
		}
	})
}

func (h *history) misbehave(ctx context.Context, text string) (err error) {
	select {
	case <-ctx.Done():
		return &azure.Error{Kind: azure.Unreachable}
	case <-time.After(30 * time.Millisecond):
	}
	h.locked(func() {
		if h.fault != nil {
			err = h.fault(text)
		}
	})
	return err
}

// served returns the living machine to which a zone's api leads, if the zone is delegated. It needs Azure's lock.
func (h *history) served(zone *plan.Actual) (m *machine) {
	name, _ := plan.Relative(zone.ID.Name, base.Name)
	if !(plan.Parent{Name: name, Records: h.azure.zones[base].Records}).LeadsTo(zone.Zone) {
		return nil
	}
	h.locked(func() {
		for _, r := range zone.Records {
			if found := h.machines[r.Values[0]]; r.Name == plan.API && found != nil && found.living {
				m = found
			}
		}
	})
	return m
}

func (h *history) audit(change plan.Change) {
	fail := func(why string) { h.Errorf("seed %d: %q %s, after %q", h.seed, change, why, h.steps) }
	switch change := change.(type) {
	case plan.GroupCreation:
		if h.azure.groups[change.ID] != nil {
			fail("wipes the tags of a group")
		}
	case plan.ZoneChange:
		if zone := h.azure.zones[cmp.Or(change.Old, change.New).ID]; change.New == nil {
			name, _ := plan.Relative(zone.ID.Name, base.Name)
			if (plan.Parent{Name: name, Records: h.azure.zones[base].Records}).LeadsTo(zone.Zone) {
				fail("leaves a delegation dangling")
			}
			// Azure has no condition that could stop a record from coming just before the deletion.
			if slices.ContainsFunc(zone.Records, func(r plan.Record) bool { return r.Name == "www" }) && !h.meddledJustNow() {
				fail("takes someone's record with it")
			}
		}
	case plan.RecordChange:
		switch record := cmp.Or(change.Old, change.New); {
		case change.Old == nil:
		case record.Name == "www" || strings.HasSuffix(record.Name, "app"):
			fail("touches someone's record")
		case record.Type == plan.NS:
			for _, zone := range h.azure.zones {
				keeps := change.New != nil && slices.Equal(change.New.Values, change.Old.Values)
				if zone.ID.Name == base.FQDN(record.Name) && h.served(zone) != nil && !keeps {
					fail("cuts off a living cluster")
				}
			}
		case record.Name == plan.API:
			m := h.served(h.azure.zones[change.Zone])
			if m != nil && !change.MakesRoom && (change.New == nil || !h.hasAddress(m, change.New.Values[0])) {
				fail("takes a living cluster's api")
			}
		}
	}
}

func (h *history) hasAddress(m *machine, address string) (has bool) {
	h.locked(func() { has = slices.Contains(m.addresses, address) })
	return has
}

func (h *history) meddledJustNow() (recent bool) {
	h.locked(func() { recent = time.Since(h.meddled) <= 60*time.Millisecond })
	return recent
}

// settle checks, once all is calm, that every deletion has ended and that no living cluster is left with a gap.
func (h *history) settle() {
	h.setFault(false)
	for key := range h.fleet.Snapshot().Clusters {
		h.fleet.edit(key.String(), func(cluster *capi.Cluster, _ *capi.Infra) { cluster.Paused, cluster.Labels = key.Name == "mc", nil })
	}
	time.Sleep(3 * resync)
	synctest.Wait()
	for key, cluster := range h.fleet.Snapshot().Clusters {
		if cluster.IsDeleted() || cluster.Infra != nil && cluster.Infra.IsDeleted() {
			h.Errorf("seed %d: the deletion of %s hangs, after %q", h.seed, key, h.steps)
		}
		if cluster.Infra != nil && strings.HasSuffix(cluster.Infra.Condition.Message, " is in sync") {
			if address, _, _ := strings.Cut(cluster.Host, "-"); !slices.Contains(h.azure.addresses(), "api."+base.FQDN(key.Name)+" "+address) {
				h.Errorf("seed %d: %s is said to be in sync, and Azure has %q, after %q", h.seed, key, h.azure.addresses(), h.steps)
			}
		}
	}
}
