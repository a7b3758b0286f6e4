package index

import (
	"hash/maphash"
	"net/netip"
	"slices"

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
	// Serial is the Unix second of the last change.
	Serial uint32

	entries  *btree.BTreeG[keyed[*Entry]]
	postings *btree.BTreeG[posting]
	slices   *btree.BTreeG[numberedSlice]
}

// posting says that a slice may hold an endpoint with some address or name. It has only
// hashes and a number, so it needs no pointer and outlasts updates of the slice that keep
// the endpoint. Readers check the slice, which makes a hash collision harmless.
type posting struct {
	term    uint64
	service uint32
	slice   sliceID
}

// sliceID stands for a slice's name, through all its updates.
type sliceID uint32

type numberedSlice struct {
	id    sliceID
	slice *Slice
}

func addrTerm(addr netip.Addr) uint64 { return maphash.Comparable(seed, addr.As16()) }
func nameTerm(name string) uint64     { return maphash.String(seed, name) }

func newTable() Table {
	return Table{
		entries: newKeyedTree[*Entry](),
		slices:  newTree(func(a, b numberedSlice) bool { return a.id < b.id }),
		postings: newTree(func(a, b posting) bool {
			if a.term != b.term {
				return a.term < b.term
			}
			if a.service != b.service {
				return a.service < b.service
			}
			return a.slice < b.slice
		}),
	}
}

func (t *Table) clone() Table {
	return Table{Serial: t.Serial, entries: t.entries.Copy(), postings: t.postings.Copy(), slices: t.slices.Copy()}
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
	return t.search(dst, nameTerm(name), service, func(s *Slice) Run { return s.named(name) })
}

// AppendAt appends to dst a Service's endpoints that have the address.
// The zero Key stands for any Service, whether it exists or not.
func (t *Table) AppendAt(dst []Run, service Key, addr netip.Addr) []Run {
	return t.search(dst, addrTerm(addr), service, func(s *Slice) Run { return s.at(addr) })
}

func (t *Table) search(dst []Run, term uint64, service Key, find func(*Slice) Run) []Run {
	anyService := service == Key{}
	first := posting{term: term}
	if !anyService {
		first.service = uint32(hashKey(service))
	}
	had := len(dst)
	t.postings.Ascend(first, func(p posting) bool {
		if p.term != term || !anyService && p.service != first.service {
			return false
		}
		item, _ := t.slices.Get(numberedSlice{id: p.slice})
		if run := find(item.slice); run.Len() > 0 && (anyService || item.slice.ServiceKey() == service) {
			dst = append(dst, run)
		}
		return true
	})
	// Postings are in order of hashes and arrival; answers should be alike on every replica.
	slices.SortFunc(dst[had:], func(a, b Run) int { return a.Slice.compare(b.Slice.Key) })
	return dst
}
