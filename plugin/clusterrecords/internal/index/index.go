// Package index holds the few facts about a cluster that DNS answers need.
//
// Writers change a private draft and publish it as an immutable Snapshot. A reader
// therefore takes no lock, and sees an update, even a whole relist, entirely or not at all.
package index

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Index is the current Snapshot and the means to make the next.
type Index struct {
	published atomic.Pointer[Snapshot]

	mu          sync.Mutex // guards the fields below; lookups never take it
	draft       Draft
	syncChanged chan struct{} // closed and replaced when the set of confirmed kinds changes
}

// New returns an empty Index with no kind synced.
func New() *Index {
	x := &Index{draft: newDraft(), syncChanged: make(chan struct{})}
	x.publish()
	return x
}

// Snapshot returns the latest published state.
func (x *Index) Snapshot() *Snapshot { return x.published.Load() }

// Update publishes, as one step, all that edit does to the draft.
func (x *Index) Update(edit func(*Draft)) {
	x.mu.Lock()
	defer x.mu.Unlock()

	edit(&x.draft)
	if !x.draft.changed || x.draft.unconfirmed != 0 {
		return
	}
	x.draft.changed = false
	if previous := x.publish(); previous.synced != x.draft.next.synced || previous.Restored() {
		close(x.syncChanged)
		x.syncChanged = make(chan struct{})
	}
}

// publish makes the draft the latest Snapshot, and returns the one before.
func (x *Index) publish() (previous *Snapshot) {
	previous = x.published.Swap(x.draft.next.clone())
	x.draft.next.Generation++
	return previous
}

// Reuse returns the index's own object if that is equal to the one given, and else the one given.
// A relist that keeps only what it returns holds no second copy of what has not changed.
func (x *Index) Reuse(kind Kind, object Object) Object {
	x.mu.Lock()
	defer x.mu.Unlock()
	if own, exists := x.draft.objects[kind][object.ObjectKey()]; exists && object.equal(own.object) {
		return own.object
	}
	return object
}

// WaitSynced blocks until the kinds are Confirmed, and reports false if ctx ends first.
func (x *Index) WaitSynced(ctx context.Context, kinds Kinds) bool {
	for {
		x.mu.Lock()
		synced, changed := x.Snapshot().Confirmed(kinds), x.syncChanged
		x.mu.Unlock()
		if synced {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// Restore fills a new Index with data that was saved earlier, and was current at asOf. If load fails, it changes nothing.
//
// That data stays published until each of the kinds has been replaced or forgotten, and then all updates show at once.
// The draft shares with it whatever has not changed, so the Index is not held twice meanwhile.
func (x *Index) Restore(kinds Kinds, asOf time.Time, load func(put func(Kind, Object)) error) error {
	draft := newDraft()
	for kind := range kinds.All() {
		draft.Replace(kind, nil)
	}
	draft.next.Local.loading, draft.next.Imported.loading = true, true
	if err := load(draft.Put); err != nil {
		return err
	}
	draft.next.Local.finishLoading()
	draft.next.Imported.finishLoading()
	draft.unconfirmed = kinds

	x.mu.Lock()
	defer x.mu.Unlock()
	draft.next.Generation = x.draft.next.Generation
	x.draft = draft
	x.draft.next.AsOf = asOf
	x.publish()
	x.draft.next.AsOf = time.Time{}
	return nil
}

// Unconfirmed returns the kinds that have not been replaced since Restore.
func (x *Index) Unconfirmed() Kinds {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.draft.unconfirmed
}

// DropRestored forgets the kinds that have not been replaced since Restore, and reports whether there were any.
func (x *Index) DropRestored() (dropped bool) {
	x.Update(func(d *Draft) {
		for kind := range d.unconfirmed.All() {
			d.Forget(kind)
			dropped = true
		}
	})
	return dropped
}
