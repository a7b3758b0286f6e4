// Package basezone keeps one copy of the base zone for the whole fleet, since Azure allows few listings of a zone.
package basezone

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	"k8s.io/client-go/util/workqueue"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// listTimeout leaves room for many pages, at the pace that Azure allows.
const listTimeout = 10 * time.Minute

var log = clog.NewWithPlugin("azuresync")

// listing is one attempt to list the zone. err is set before done is closed.
type listing struct {
	done chan struct{}
	err  error
}

func newListing() *listing { return &listing{done: make(chan struct{})} }

// Cache is the latest listing of the base zone, kept current with our own writes.
type Cache struct {
	ID plan.ZoneID

	connect func() (azure.Client, error)
	// wanted asks Run for a listing now.
	wanted chan struct{}
	first  *listing

	mu sync.Mutex // guards the fields below
	// byLabel has the records by the last label of their names, which all that concern one name have in common.
	byLabel map[string][]plan.Record
	// known says that a listing has succeeded.
	known bool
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

// Records returns all records.
func (c *Cache) Records() []plan.Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Concat(slices.Collect(maps.Values(c.byLabel))...)
}

// State returns whether any listing has succeeded, and why the last one failed, if it did.
func (c *Cache) State() (known bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.known, c.last.err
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
	err := c.await(ctx, c.first)
	known, last := c.State()
	if known {
		return c.Cached(name), nil
	}
	return c.Cached(name), cmp.Or(last, err)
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
	return c.Cached(name), err
}

// Reread reads only the delegation at a name, which costs no listing.
func (c *Cache) Reread(ctx context.Context, name string) (plan.Parent, error) {
	parent := plan.Parent{Zone: c.ID, Name: name}
	client, err := c.connect()
	if err == nil {
		parent.Records, err = client.Delegation(ctx, c.ID, name)
	}
	if len(parent.Records) > 0 {
		c.note(plan.RecordChange{New: &parent.Records[0]})
	} else if err == nil {
		c.note(plan.RecordChange{Old: &plan.Record{Name: name, Type: plan.NS}})
	}
	return parent, asProblem(err)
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
	c.byLabel[label], c.noted = change.After(c.byLabel[label]), append(c.noted, change)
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

func (c *Cache) await(ctx context.Context, l *listing) error {
	select {
	case <-ctx.Done():
		return plan.BaseZoneUnavailable.With("listing the base zone %s timed out", c.ID.Name)
	case <-l.done:
		return l.err
	}
}

// Run lists the zone once in each period, sooner after a failure, and on demand, until ctx ends.
// It tells listed of each success, with the records that someone else has changed since the last.
func (c *Cache) Run(ctx context.Context, period time.Duration, backoff workqueue.TypedRateLimiter[plan.ZoneID], listed func(changed []plan.Record)) {
	for {
		due := time.Now().Add(period)
		_, before := c.State()
		changed, err := c.list(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil && fmt.Sprint(err) != fmt.Sprint(before):
			log.Warningf("Will keep trying: %v", err)
		case err == nil && before != nil:
			log.Infof("The base zone %s can be read again", c.ID.Name)
		}
		if err == nil {
			backoff.Forget(c.ID)
			listed(changed)
		} else {
			due = time.Now().Add(backoff.When(c.ID))
		}

		select {
		case <-ctx.Done():
			return
		case <-c.wanted:
		case <-time.After(time.Until(due)):
		}
	}
}

func (c *Cache) list(ctx context.Context) (changed []plan.Record, err error) {
	c.mu.Lock()
	select {
	case <-c.wanted: // this listing will do for whoever asked
	default:
	}
	current := c.next
	c.next, c.noted = newListing(), nil
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	var records []plan.Record
	client, err := c.connect()
	if err == nil {
		records, err = client.Records(ctx, c.ID)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	defer close(current.done)
	if c.last, current.err = current, asProblem(err); err != nil {
		return nil, current.err
	}
	for _, change := range c.noted {
		records = change.After(records)
	}
	// Whoever needs the first listing is waiting for it.
	if current != c.first {
		changed = difference(slices.Concat(slices.Collect(maps.Values(c.byLabel))...), records)
	}
	c.known, c.byLabel = true, map[string][]plan.Record{}
	for _, record := range records {
		c.byLabel[lastLabel(record.Name)] = append(c.byLabel[lastLabel(record.Name)], record)
	}
	return changed, nil
}

// difference returns the records that only one side has, in that version.
func difference(before, after []plan.Record) (changed []plan.Record) {
	type version struct {
		name, etag string
		kind       plan.Type
	}
	both := slices.Concat(before, after)
	count := map[version]int{}
	for _, r := range both {
		count[version{r.Name, r.ETag, r.Type}]++
	}
	return slices.DeleteFunc(both, func(r plan.Record) bool { return count[version{r.Name, r.ETag, r.Type}] > 1 })
}
