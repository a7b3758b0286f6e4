package index

import (
	"cmp"
	"encoding/binary"
	"hash/maphash"
	"math"
	"net/netip"
	"slices"

	"github.com/tidwall/btree"
)

// posting says that a slice may hold an endpoint with some address or name. It has only numbers, so it
// needs no pointer and outlasts updates of the slice that keep the endpoint. Readers check the slice,
// which makes a hash collision harmless.
type posting[T comparable] struct {
	term  T
	slice sliceID
}

// addrTerm sorts as addresses do within a family, so that those of a prefix lie together.
type addrTerm struct {
	bytes   [16]byte
	service uint32 // a hash, or 0 to find the first of any
}

// ipv4Mark replaces the leading zeros of an IPv4-mapped address, which would sort it among the IPv6 ones.
const ipv4Mark = math.MaxUint64

func termOfAddr(service Key, addr netip.Addr) addrTerm {
	term := addrTerm{bytes: addr.As16()}
	if addr.Is4() {
		binary.BigEndian.PutUint64(term.bytes[:], ipv4Mark)
	}
	if service != (Key{}) {
		term.service = uint32(hashKey(service))
	}
	return term
}

func (t addrTerm) compare(other addrTerm) int {
	for at := 0; at < len(t.bytes); at += 8 {
		if a, b := binary.BigEndian.Uint64(t.bytes[at:]), binary.BigEndian.Uint64(other.bytes[at:]); a != b {
			return cmp.Compare(a, b)
		}
	}
	return cmp.Compare(t.service, other.service)
}

func (t addrTerm) addr() netip.Addr {
	if binary.BigEndian.Uint64(t.bytes[:]) == ipv4Mark {
		return netip.AddrFrom4([4]byte(t.bytes[12:]))
	}
	return netip.AddrFrom16(t.bytes)
}

func termOfName(service Key, name string) uint32 {
	return uint32(hashKey(service) ^ maphash.String(seed, name))
}

// postings finds slices by one kind of term.
type postings[T comparable] struct {
	tree    *btree.BTreeG[posting[T]]
	compare func(a, b T) int
	terms   func(*Slice) []T
}

func newAddrPostings() postings[addrTerm] {
	return newPostings(addrTerm.compare, func(s *Slice) []addrTerm {
		terms := make([]addrTerm, len(s.endpoints))
		for i := range terms {
			terms[i] = termOfAddr(s.ServiceKey(), s.addr(uint32(i)))
		}
		return terms
	})
}

func newNamePostings() postings[uint32] {
	return newPostings(cmp.Compare[uint32], func(s *Slice) []uint32 {
		terms := make([]uint32, len(s.byName))
		for i, at := range s.byName {
			terms[i] = termOfName(s.ServiceKey(), s.name(at))
		}
		return terms
	})
}

func newPostings[T comparable](compare func(a, b T) int, terms func(*Slice) []T) postings[T] {
	return postings[T]{compare: compare, terms: terms, tree: newTree(func(a, b posting[T]) bool {
		order := compare(a.term, b.term)
		return order < 0 || order == 0 && a.slice < b.slice
	})}
}

func (p postings[T]) clone() postings[T] {
	p.tree = p.tree.Copy()
	return p
}

// of returns the distinct postings of a slice, in the tree's order.
func (p postings[T]) of(id sliceID, s *Slice) []posting[T] {
	if s == nil {
		return nil
	}
	terms := p.terms(s)
	slices.SortFunc(terms, p.compare)
	terms = slices.Compact(terms)

	list := make([]posting[T], len(terms))
	for i, term := range terms {
		list[i] = posting[T]{term: term, slice: id}
	}
	return list
}

// swap touches only the postings that differ: each costs a copy of a path through the tree.
func (p postings[T]) swap(id sliceID, before, after *Slice) {
	stale, fresh := p.of(id, before), p.of(id, after)
	for len(stale)+len(fresh) > 0 {
		switch {
		case len(fresh) == 0 || len(stale) > 0 && p.tree.Less(stale[0], fresh[0]):
			p.tree.Delete(stale[0])
			stale = stale[1:]
		case len(stale) == 0 || stale[0] != fresh[0]:
			p.tree.Set(fresh[0])
			fresh = fresh[1:]
		default:
			stale, fresh = stale[1:], fresh[1:]
		}
	}
}

// load fills an empty tree. In the tree's order that takes a fraction of the time.
func (p postings[T]) load(numbered []numberedSlice) {
	most := 0
	for _, item := range numbered {
		most += len(item.slice.endpoints)
	}
	all := make([]posting[T], 0, most)
	for _, item := range numbered {
		all = append(all, p.of(item.id, item.slice)...)
	}
	// The order only saves time: Load also takes a posting that is out of it.
	slices.SortFunc(all, func(a, b posting[T]) int { return p.compare(a.term, b.term) })
	// Load leaves nodes half empty, so every third posting comes afterwards, and fills them as far as is usual.
	for i, item := range all {
		if i%3 != 0 {
			p.tree.Load(item)
		}
	}
	var hint btree.PathHint
	for i := 0; i < len(all); i += 3 {
		p.tree.SetHint(all[i], &hint)
	}
}

// search appends to dst what find gives for each of a Service's slices that has a term which matches, from first on.
func (p postings[T]) search(dst []Run, t *Table, service Key, first T, matches func(T) bool, find func(*Slice) Run) []Run {
	had, anyService := len(dst), service == Key{}
	p.tree.Ascend(posting[T]{term: first}, func(item posting[T]) bool {
		if !matches(item.term) {
			return false
		}
		slice := t.slice(item.slice)
		if run := find(slice); run.Len() > 0 && (anyService || slice.ServiceKey() == service) {
			dst = append(dst, run)
		}
		return true
	})
	// Postings are in order of hashes and arrival; answers should be alike on every replica.
	slices.SortFunc(dst[had:], func(a, b Run) int { return a.Slice.compare(b.Slice.Key) })
	return dst
}
