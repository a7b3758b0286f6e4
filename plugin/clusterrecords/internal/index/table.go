package index

import (
	"iter"
	"net/netip"
	"slices"
	"strings"

	"github.com/tidwall/btree"
)

// Entry is a Service together with its slices.
type Entry struct {
	// Service is nil while only slices have arrived. Lookups skip such an entry.
	*Service
	// Slices are in order of name.
	Slices []*Slice
	// Ready counts the endpoints in all slices, duplicates included.
	Ready int
}

// Table holds the Services and slices of this cluster, or the imported ones.
type Table struct {
	Changed Time

	entries *btree.BTreeG[keyed[*Entry]]
	slices  *btree.BTreeG[numberedSlice]
	addrs   postings[addrTerm]
	names   postings[uint32]
	// loading is set while the postings are left to finishLoading.
	loading bool
}

// sliceID stands for a slice's name, through all its updates.
type sliceID uint32

type numberedSlice struct {
	id    sliceID
	slice *Slice
}

func newTable() Table {
	return Table{
		entries: newKeyedTree[*Entry](),
		slices:  newTree(func(a, b numberedSlice) bool { return a.id < b.id }),
		addrs:   newAddrPostings(),
		names:   newNamePostings(),
	}
}

func (t *Table) clone() Table {
	return Table{Changed: t.Changed, entries: t.entries.Copy(), slices: t.slices.Copy(), addrs: t.addrs.clone(), names: t.names.clone()}
}

// Service returns the named Service, or nil.
func (t *Table) Service(key Key) *Entry {
	if item, found := t.entries.Get(keyedBy[*Entry](key, nil)); found && item.value.Service != nil {
		return item.value
	}
	return nil
}

// Services returns all Services, in order of namespace and name.
func (t *Table) Services() []*Entry {
	entries := make([]*Entry, 0, t.entries.Len())
	t.entries.Scan(func(item keyed[*Entry]) bool {
		if item.value.Service != nil {
			entries = append(entries, item.value)
		}
		return true
	})
	slices.SortFunc(entries, func(a, b *Entry) int { return a.compare(b.Key) })
	return entries
}

// AppendNamed appends to dst a Service's endpoints that have the name.
func (t *Table) AppendNamed(dst []Run, service Key, name string) []Run {
	first := termOfName(service, name)
	return t.names.search(dst, t, service, first, func(term uint32) bool { return term == first }, func(s *Slice) Run { return s.named(name) })
}

// AppendAt appends to dst a Service's endpoints that have the address.
// The zero Key stands for any Service, whether it exists or not.
func (t *Table) AppendAt(dst []Run, service Key, addr netip.Addr) []Run {
	first := termOfAddr(service, addr)
	matches := func(term addrTerm) bool { return term == first || first.service == 0 && term.bytes == first.bytes }
	return t.addrs.search(dst, t, service, first, matches, func(s *Slice) Run { return s.at(addr) })
}

// SlicesIn yields the slice of each endpoint whose address is in a masked prefix.
func (t *Table) SlicesIn(prefix netip.Prefix) iter.Seq[*Slice] {
	return func(yield func(*Slice) bool) {
		t.addrs.tree.Ascend(posting[addrTerm]{term: termOfAddr(Key{}, prefix.Addr())}, func(item posting[addrTerm]) bool {
			return prefix.Contains(item.term.addr()) && yield(t.slice(item.slice))
		})
	}
}

func (t *Table) slice(id sliceID) *Slice {
	item, _ := t.slices.Get(numberedSlice{id: id})
	return item.slice
}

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

	if !t.loading {
		t.addrs.swap(id, before, after)
		t.names.swap(id, before, after)
	}
}

func (t *Table) finishLoading() {
	all := t.slices.Items()
	t.addrs.load(all)
	t.names.load(all)
	t.loading = false
}

func (e *Entry) slicePosition(name string) int {
	at, _ := slices.BinarySearchFunc(e.Slices, name, func(s *Slice, name string) int {
		return strings.Compare(s.Name, name)
	})
	return at
}
