package index

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/btree"
)

// editEntry replaces the entry under key by a changed copy.
func (t *Table) editEntry(key Key, change func(*Entry)) {
	entry := new(Entry)
	item := keyedBy(key, entry)
	if old, found := t.entries.Get(item); found {
		*entry = *old.value
	}
	change(entry)
	if entry.Service == nil && len(entry.Slices) == 0 {
		t.entries.Delete(item)
	} else {
		t.entries.Set(item)
	}
}

func (t *Table) setService(key Key, service *Service) {
	t.editEntry(key, func(entry *Entry) { entry.Service = service })
}

// swapSlice replaces before by after. Either may be nil.
func (t *Table) swapSlice(id sliceID, before, after *Slice) {
	if before != nil {
		t.editEntry(before.ServiceKey(), func(entry *Entry) {
			at := entry.slicePosition(before.Name)
			entry.Slices = slices.Concat(entry.Slices[:at], entry.Slices[at+1:])
			entry.Ready -= len(before.endpoints)
		})
	}
	if after != nil {
		t.editEntry(after.ServiceKey(), func(entry *Entry) {
			at := entry.slicePosition(after.Name)
			entry.Slices = slices.Concat(entry.Slices[:at], []*Slice{after}, entry.Slices[at:])
			entry.Ready += len(after.endpoints)
		})
		t.slices.Set(numberedSlice{id, after})
	} else {
		t.slices.Delete(numberedSlice{id: id})
	}

	if t.postings == nil {
		return // they are deferred
	}
	// Touch only the postings that differ: each costs a copy of a path through the tree.
	stale, fresh := postingsOf(id, before), postingsOf(id, after)
	for len(stale)+len(fresh) > 0 {
		switch {
		case len(fresh) == 0 || len(stale) > 0 && t.postings.Less(stale[0], fresh[0]):
			t.postings.Delete(stale[0])
			stale = stale[1:]
		case len(stale) == 0 || stale[0] != fresh[0]:
			t.postings.Set(fresh[0])
			fresh = fresh[1:]
		default:
			stale, fresh = stale[1:], fresh[1:]
		}
	}
}

// deferPostings has an empty table keep no postings until finish makes them all.
// In the tree's order that takes a fraction of the time.
func (t *Table) deferPostings() (finish func()) {
	tree := t.postings
	t.postings = nil
	return func() {
		most := 0
		t.slices.Scan(func(item numberedSlice) bool {
			most += len(item.slice.endpoints) + len(item.slice.byName)
			return true
		})
		all := make([]posting, 0, most)
		t.slices.Scan(func(item numberedSlice) bool {
			all = append(all, postingsOf(item.id, item.slice)...)
			return true
		})
		// The order only saves time: Load also takes a posting that is out of it.
		slices.SortFunc(all, func(a, b posting) int { return cmp.Compare(a.term, b.term) })
		// Load leaves nodes half empty, so every third posting comes afterwards, and fills them as far as is usual.
		for i, p := range all {
			if i%3 != 0 {
				tree.Load(p)
			}
		}
		var hint btree.PathHint
		for i := 0; i < len(all); i += 3 {
			tree.SetHint(all[i], &hint)
		}
		t.postings = tree
	}
}

func (e *Entry) slicePosition(name string) int {
	at, _ := slices.BinarySearchFunc(e.Slices, name, func(s *Slice, name string) int {
		return strings.Compare(s.Name, name)
	})
	return at
}

// postingsOf returns the distinct postings of a slice, in the tree's order.
func postingsOf(id sliceID, s *Slice) []posting {
	if s == nil {
		return nil
	}
	terms := make([]uint64, 0, len(s.endpoints)+len(s.byName))
	for i := range uint32(len(s.endpoints)) {
		terms = append(terms, addrTerm(s.addr(i)))
	}
	for _, i := range s.byName {
		terms = append(terms, nameTerm(s.name(i)))
	}
	slices.Sort(terms)
	terms = slices.Compact(terms)

	service := uint32(hashKey(s.ServiceKey()))
	postings := make([]posting, len(terms))
	for i, term := range terms {
		postings[i] = posting{term: term, service: service, slice: id}
	}
	return postings
}
