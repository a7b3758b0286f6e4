package index

import (
	"hash/maphash"
	"iter"
	"net/netip"

	"github.com/tidwall/btree"
)

// seed differs in each process, so nobody can choose names that collide.
var seed = maphash.MakeSeed()

// newTree returns a copy-on-write tree without locks: a writer has its own copy, and
// the copies that readers see never change. An update copies one node a level, so nodes
// are about half the default size. A split leaves a node 17 items, and append then makes room for
// just the 35 that it can reach. With a power of two it would be one short, and double again.
func newTree[T any](less func(a, b T) bool) *btree.BTreeG[T] {
	return btree.NewBTreeGOptions(less, btree.Options{NoLocks: true, Degree: 18})
}

// keyed is a tree item that is found by Key. Sorting by hash first lets a search pass
// other items without following a pointer to their names.
type keyed[V any] struct {
	hash  uint64
	key   Key
	value V
}

func keyedBy[V any](key Key, value V) keyed[V] { return keyed[V]{hashKey(key), key, value} }

func hashKey(key Key) uint64 { return maphash.Comparable(seed, key) }

func newKeyedTree[V any]() *btree.BTreeG[keyed[V]] {
	return newTree(func(a, b keyed[V]) bool {
		if a.hash != b.hash {
			return a.hash < b.hash
		}
		return a.key.compare(b.key) < 0
	})
}

// holders finds the objects that hold an address.
type holders[T Object] struct {
	tree *btree.BTreeG[holder[T]]
}

type holder[T Object] struct {
	addr   netip.Addr
	object T
	// start marks the pivot of a search, which has no object and sorts before all that do.
	start bool
}

func newHolders[T Object]() holders[T] {
	return holders[T]{newTree(func(a, b holder[T]) bool {
		if c := a.addr.Compare(b.addr); c != 0 {
			return c < 0
		}
		if a.start || b.start {
			return !b.start
		}
		return a.object.ObjectKey().compare(b.object.ObjectKey()) < 0
	})}
}

func (h holders[T]) clone() holders[T] { return holders[T]{h.tree.Copy()} }

func (h holders[T]) add(object T, addrs []netip.Addr) {
	for _, addr := range addrs {
		h.tree.Set(holder[T]{addr: addr, object: object})
	}
}

func (h holders[T]) remove(object T, addrs []netip.Addr) {
	for _, addr := range addrs {
		h.tree.Delete(holder[T]{addr: addr, object: object})
	}
}

// append adds the holders of addr to dst, in order of their keys.
func (h holders[T]) append(dst []T, addr netip.Addr) []T {
	h.tree.Ascend(holder[T]{addr: addr, start: true}, func(item holder[T]) bool {
		if item.addr != addr {
			return false
		}
		dst = append(dst, item.object)
		return true
	})
	return dst
}

func (h holders[T]) in(prefix netip.Prefix) iter.Seq[T] {
	return func(yield func(T) bool) {
		h.tree.Ascend(holder[T]{addr: prefix.Addr(), start: true}, func(item holder[T]) bool {
			return prefix.Contains(item.addr) && yield(item.object)
		})
	}
}
