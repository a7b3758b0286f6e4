// Package basezone keeps one copy of the base zone for the whole fleet, since Azure allows few listings of a zone.
package basezone

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// Cache is the latest listing of the base zone, kept current with our own writes.
type Cache struct {
	ID plan.ZoneID

	connect func() (azure.Client, error)
	// wanted asks Run for a listing now.
	wanted chan struct{}
	first  *listing

	mu sync.Mutex // guards the fields below
	// records is replaced, and never changed in place. known says that a listing has succeeded.
	records []plan.Record
	known   bool
	// byLabel has the records by the last label of their names, which all that concern one name have in common.
	byLabel map[string][]plan.Record
	// last is the latest listing to have ended, and next is the first that has yet to begin.
	last, next *listing
	// noted are our writes since the latest listing began, which it may have missed.
	noted []plan.RecordChange
}

// New returns a Cache that is empty until it runs.
func New(id plan.ZoneID, connect func() (azure.Client, error)) *Cache {
	first := newListing()
	return &Cache{ID: id, connect: connect, wanted: make(chan struct{}, 1), last: first, next: first, first: first, byLabel: map[string][]plan.Record{}}
}

// Records returns all records, and whether the last listing succeeded.
func (c *Cache) Records() (records []plan.Record, up bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.records, c.known && c.last.err == nil
}

// Err returns why the last listing failed, if it did.
func (c *Cache) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.last.err
}

func lastLabel(name string) string { return name[strings.LastIndex(name, ".")+1:] }

// Cached returns what is known now of a name.
func (c *Cache) Cached(name string) plan.Parent {
	c.mu.Lock()
	records := c.byLabel[lastLabel(name)]
	c.mu.Unlock()
	parent := plan.Parent{Zone: c.ID, Name: name}
	for _, record := range records {
		if record.Concerns(name) {
			parent.Records = append(parent.Records, record)
		}
	}
	slices.SortFunc(parent.Records, func(a, b plan.Record) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Type, b.Type)) })
	return parent
}

// Parent is Cached, but it waits for the first listing, and fails until one has succeeded.
func (c *Cache) Parent(ctx context.Context, name string) (plan.Parent, error) {
	if err := c.await(ctx, c.first); err != nil {
		return c.Cached(name), err
	}
	var err error
	c.mu.Lock()
	if !c.known {
		err = c.last.err
	}
	c.mu.Unlock()
	return c.Cached(name), err
}

// Relist is Cached after a listing that begins after the call. All who ask at one time share a listing.
func (c *Cache) Relist(ctx context.Context, name string) (plan.Parent, error) {
	c.mu.Lock()
	next := c.next
	select {
	case c.wanted <- struct{}{}:
	default:
	}
	c.mu.Unlock()

	err := c.await(ctx, next)
	if err == nil {
		err = next.err
	}
	return c.Cached(name), err
}

// Reread reads only the delegation at a name, which costs no listing.
func (c *Cache) Reread(ctx context.Context, name string) (plan.Parent, error) {
	parent := plan.Parent{Zone: c.ID, Name: name}
	client, err := c.connect()
	if err != nil {
		return parent, asProblem(err)
	}
	record, err := client.Delegation(ctx, c.ID, name)
	switch {
	case azure.KindOf(err) == azure.Missing:
		c.note(plan.RecordChange{Old: &plan.Record{Name: name, Type: plan.NS}})
	case err != nil:
		return parent, asProblem(err)
	default:
		parent.Records = []plan.Record{record}
		c.note(plan.RecordChange{New: &record})
	}
	return parent, nil
}

// Apply changes a delegation, in Azure and in the copy.
func (c *Cache) Apply(ctx context.Context, change plan.RecordChange) error {
	client, err := c.connect()
	if err == nil {
		err = client.Apply(ctx, change)
	}
	if err == nil {
		c.note(change)
	} else if azure.KindOf(err) == azure.Stale {
		_, _ = c.Reread(ctx, cmp.Or(change.New, change.Old).Name) // if that fails too, the next attempt comes here again
	}
	return asProblem(err)
}

// note takes in what has just been written or read.
func (c *Cache) note(change plan.RecordChange) {
	c.mu.Lock()
	defer c.mu.Unlock()
	label := lastLabel(cmp.Or(change.New, change.Old).Name)
	c.records, c.byLabel[label], c.noted = change.After(c.records), change.After(c.byLabel[label]), append(c.noted, change)
}

// asProblem keeps a failure of the base zone, or of its credential, from reading as one of the Cluster's.
func asProblem(err error) error {
	switch azure.KindOf(err) {
	case 0, azure.Stale, azure.Withheld, azure.Lasting, azure.Locked, azure.Disallowed, azure.Quota:
		return err
	default:
		return plan.Problem{Reason: plan.BaseZoneUnavailable, Message: "the base zone: " + err.Error(), Cause: err}
	}
}
