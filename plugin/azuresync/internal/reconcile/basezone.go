package reconcile

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// baseZone is one listing of the base zone for the whole fleet, kept current with our own writes.
type baseZone struct {
	id   plan.ZoneID
	list func(context.Context) ([]plan.Record, error)
	// listed hears of each listing, and of the records that someone else has changed since the last.
	listed func(records, changed []plan.Record)
	wanted chan struct{}

	mu sync.Mutex // guards the fields below
	// records is replaced, and never changed in place.
	records []plan.Record
	known   bool
	// began is when the latest listing began, attempted is that for the latest to have ended, and err is how that one failed.
	began, attempted time.Time
	err              error
	// finished is closed when the next listing ends.
	finished chan struct{}
	// noted are our writes since the present listing began, which it may have missed.
	noted []plan.RecordChange
}

func newBaseZone(id plan.ZoneID, list func(context.Context) ([]plan.Record, error), listed func(records, changed []plan.Record)) *baseZone {
	return &baseZone{id: id, list: list, listed: listed, wanted: make(chan struct{}, 1), finished: make(chan struct{})}
}

// run lists once in each resync, sooner after a failure, and on demand.
func (b *baseZone) run(ctx context.Context, resync, lastRetry time.Duration) {
	for retry := firstRetry; ; {
		began := time.Now()
		next := began.Add(resync)
		if b.refresh(ctx) == nil {
			retry = firstRetry
		} else {
			next, retry = time.Now().Add(retry), min(2*retry, lastRetry)
		}
		select {
		case <-ctx.Done():
			return
		case <-b.wanted:
		case <-time.After(time.Until(next)):
		}
	}
}

func (b *baseZone) refresh(ctx context.Context) error {
	b.mu.Lock()
	select {
	case <-b.wanted: // this listing will do for whoever asked
	default:
	}
	began := time.Now()
	b.began, b.noted = began, nil
	b.mu.Unlock()

	records, err := b.list(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}

	b.mu.Lock()
	var changed []plan.Record
	if err == nil {
		for _, change := range b.noted {
			records = change.After(records)
		}
		// Whoever needs the first listing is waiting for it.
		if !b.attempted.IsZero() {
			changed = difference(b.records, records)
		}
		b.records, b.known = records, true
	}
	before := b.err
	b.attempted, b.err = began, err
	close(b.finished)
	b.finished = make(chan struct{})
	b.mu.Unlock()

	switch {
	case err != nil && (before == nil || before.Error() != err.Error()):
		log.Warningf("Will keep trying: %v", err)
	case err == nil && before != nil:
		log.Infof("The base zone %s can be read again", b.id.Name)
	}
	if err == nil {
		b.listed(records, changed)
	}
	return err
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

// parent returns what is at a name, from a listing that began after since. All who ask at one time share
// a listing. With a zero since, any will do. Beside an error it returns what was last known.
func (b *baseZone) parent(ctx context.Context, name string, since time.Time) (plan.Parent, error) {
	for {
		b.mu.Lock()
		ready, finished, err := b.attempted.After(since), b.finished, b.err
		if since.IsZero() && b.known {
			err = nil
		}
		if !b.began.After(since) && !since.IsZero() {
			select {
			case b.wanted <- struct{}{}:
			default:
			}
		}
		b.mu.Unlock()
		if ready {
			return b.cached(name), err
		}
		select {
		case <-ctx.Done():
			return b.cached(name), plan.BaseZoneUnavailable.With("listing the base zone %s timed out", b.id.Name)
		case <-finished:
		}
	}
}

func (b *baseZone) cached(name string) plan.Parent {
	records, _ := b.state()
	parent := plan.Parent{Zone: b.id, Name: name}
	for _, record := range records {
		if record.Concerns(name) {
			parent.Records = append(parent.Records, record)
		}
	}
	slices.SortFunc(parent.Records, func(a, b plan.Record) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Type, b.Type)) })
	return parent
}

// state returns all records, and whether the last listing succeeded.
func (b *baseZone) state() (records []plan.Record, up bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.records, b.known && b.err == nil
}

// note takes in what has just been written or read.
func (b *baseZone) note(change plan.RecordChange) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.records, b.noted = change.After(b.records), append(b.noted, change)
}
