package reconcile

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// creationTime is several times what Azure takes to create a private zone, during which it may answer 404 for it.
const creationTime = 3 * time.Minute

// inventory lists what a clean-up or a successor must know, and might not find in Azure: the zones that a Cluster uses under one
// base domain, by their ARM ids in lower case, and the records that are being replaced, by their names.
// It is stored in capi.InventoryAnnotation. What is still in it when a clean-up ends is reported as leaked.
type inventory struct {
	mu    sync.Mutex // guards items
	items map[string]item
}

// item is a stored format.
type item struct {
	Kind itemKind `json:"kind"`
	// Values are a replaced record's, or the name servers of a public zone whose delegation has been removed.
	Values []string `json:"values,omitempty"`
	// Creating is when the creation of a private zone began, until the zone has been seen.
	Creating time.Time `json:"creating,omitzero"`
}

type itemKind string

const replacedRecord itemKind = "record"

var zoneKinds = [...]itemKind{publicPart: "public", apiPart: "api", ingressPart: "ingress"}

func idOf(zone plan.ZoneID) string { return strings.ToLower(zone.String()) }

func (v *inventory) put(key string, entry item) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.items[key] = entry
}

func (v *inventory) drop(key string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.items, key)
}

// of returns a copy of the items of the kinds, or of all if none is named.
func (v *inventory) of(kinds ...itemKind) map[string]item {
	v.mu.Lock()
	defer v.mu.Unlock()
	items := maps.Clone(v.items)
	maps.DeleteFunc(items, func(_ string, entry item) bool { return kinds != nil && !slices.Contains(kinds, entry.Kind) })
	return items
}

// storedInventories returns an object's, by the signatures of their domains. An annotation that someone has spoilt is written anew.
func storedInventories(o capi.Object) (stored map[string]map[string]item) {
	if json.Unmarshal([]byte(o.Annotations[capi.InventoryAnnotation]), &stored) != nil || stored == nil {
		return map[string]map[string]item{}
	}
	return stored
}

// saveInventories is the capi.Edit that stores them. It keeps those of the stanzas that do not write now.
func (s *state) saveInventories(o *capi.Object) error {
	stored := storedInventories(*o)
	for d, in := range s.in {
		stored[d.signature()] = in.inventory.of()
	}
	maps.DeleteFunc(stored, func(_ string, items map[string]item) bool { return len(items) == 0 })
	text, err := json.Marshal(stored)
	if len(stored) == 0 {
		text = nil
	}
	return cmp.Or(err, capi.Annotate(capi.InventoryAnnotation, string(text))(o))
}

// writeAhead stores an item before the write that calls for it. All other changes to the inventory are left to the objects' job.
func (r *run) writeAhead(ctx context.Context, key string, entry item) error {
	r.inventory.put(key, entry)
	if err := r.ensureFinalizers(ctx); err != nil {
		return err
	}
	return r.c.edit(ctx, r.cluster.Object, r.saveInventories)
}

// keep makes the zone that was found the one that the run reports on.
func (r *run) keep() {
	r.zone = r.found
	r.inventory.put(idOf(r.zone.ID), item{Kind: zoneKinds[r.part]})
}

// createZone creates the task's zone, and has it found.
func (r *run) createZone(ctx context.Context) error {
	id, entry := r.task.zone.ID, item{Kind: zoneKinds[r.part]}
	records := []plan.Record{{Name: plan.Apex, Type: plan.SOA}, {Name: plan.Apex, Type: plan.NS}}
	if id.Private {
		// Whole minutes keep quick retries from each rewriting the Cluster.
		entry.Creating, records = time.Now().UTC().Truncate(time.Minute), records[:1]
	}
	creation := r.planner.NewZone(id)
	err := r.writeAhead(ctx, idOf(id), entry)
	if err == nil {
		err = r.apply(ctx, creation)
	}
	if err == nil {
		r.setFound(plan.Actual{Zone: *creation.New, Records: records})
	} else if azure.IsRefusal(err) {
		// After any other failure, even a 403 for the poll, the zone may yet come to exist.
		r.inventory.drop(idOf(id))
	}
	return err
}
