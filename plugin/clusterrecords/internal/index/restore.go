package index

import (
	"iter"
	"time"
)

// Restore fills a new Index with data that was saved earlier, and was current at asOf. If load fails, it changes nothing.
//
// That data stays published until each of the kinds has been replaced or forgotten, and then all updates show at once.
// The draft shares with it whatever has not changed, so the Index is not held twice meanwhile.
func (x *Index) Restore(kinds Kinds, asOf time.Time, load func(put func(Kind, Object)) error) error {
	draft := newDraft()
	for kind := range kinds.All() {
		draft.Replace(kind, nil)
	}
	finishLocal, finishImported := draft.next.Local.deferPostings(), draft.next.Imported.deferPostings()
	if err := load(draft.Put); err != nil {
		return err
	}
	finishLocal()
	finishImported()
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

// Restored reports whether the data comes from Restore, and so may be out of date.
func (s *Snapshot) Restored() bool { return !s.AsOf.IsZero() }

// Confirmed reports whether each of the kinds has been listed in full by a source.
func (s *Snapshot) Confirmed(kinds Kinds) bool { return s.Synced(kinds) && !s.Restored() }

// Objects yields the objects of a kind, in no set order.
func (s *Snapshot) Objects(kind Kind) iter.Seq[Object] {
	return func(yield func(Object) bool) {
		switch kind {
		case Namespaces:
			s.namespaces.Scan(func(item keyed[struct{}]) bool { return yield(&Namespace{item.key}) })
		case Services, Imports:
			s.Table(kind).entries.Scan(func(item keyed[*Entry]) bool {
				return item.value.Service == nil || yield(item.value.Service)
			})
		case Slices, ImportSlices:
			s.Table(kind).slices.Scan(func(item numberedSlice) bool { return yield(item.slice) })
		case Pods:
			s.pods.tree.Scan(func(item holder[*Pod]) bool {
				isRepeat := item.addr != item.object.Addrs[0]
				return isRepeat || yield(item.object)
			})
		}
	}
}
