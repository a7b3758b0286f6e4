package basezone

import (
	"context"
	"slices"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	"k8s.io/client-go/util/workqueue"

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

// await fails only if ctx ends before the listing does.
func (c *Cache) await(ctx context.Context, l *listing) error {
	select {
	case <-ctx.Done():
		return plan.BaseZoneUnavailable.With("listing the base zone %s timed out", c.ID.Name)
	case <-l.done:
		return nil
	}
}

// Run lists the zone once in each period, sooner after a failure, and on demand, until ctx ends.
// It tells listed of each success, and of the records that someone else has changed since the last.
func (c *Cache) Run(ctx context.Context, period time.Duration, backoff workqueue.TypedRateLimiter[plan.ZoneID], listed func(records, changed []plan.Record)) {
	var lastErr error
	for {
		due := time.Now().Add(period)
		current := c.begin()
		records, err := c.list(ctx)
		if ctx.Err() != nil {
			return
		}
		records, changed := c.finish(current, records, err)
		c.logChange(lastErr, err)
		if lastErr = err; err == nil {
			backoff.Forget(c.ID)
			listed(records, changed)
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

func (c *Cache) begin() (current *listing) {
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case <-c.wanted: // this listing will do for whoever asked
	default:
	}
	current, c.next, c.noted = c.next, newListing(), nil
	return current
}

func (c *Cache) list(ctx context.Context) (records []plan.Record, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	client, err := c.connect()
	if err == nil {
		records, err = client.Records(ctx, c.ID)
	}
	return records, asProblem(err)
}

func (c *Cache) finish(current *listing, listed []plan.Record, err error) (records, changed []plan.Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer close(current.done)
	if c.last, current.err = current, err; err != nil {
		return nil, nil
	}
	for _, change := range c.noted {
		listed = change.After(listed)
	}
	// Whoever needs the first listing is waiting for it.
	if current != c.first {
		changed = difference(c.records, listed)
	}
	c.records, c.known, c.byLabel = listed, true, map[string][]plan.Record{}
	for _, record := range listed {
		c.byLabel[lastLabel(record.Name)] = append(c.byLabel[lastLabel(record.Name)], record)
	}
	return listed, changed
}

func (c *Cache) logChange(before, now error) {
	switch {
	case now != nil && (before == nil || before.Error() != now.Error()):
		log.Warningf("Will keep trying: %v", now)
	case now == nil && before != nil:
		log.Infof("The base zone %s can be read again", c.ID.Name)
	}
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
