package index

import (
	"hash/maphash"
	"iter"
	"net/netip"
	"time"

	"github.com/tidwall/btree"
)

// Snapshot is the cluster at one moment. It never changes, so it is read without locks.
type Snapshot struct {
	Local, Imported Table
	// ExternalChanged is the last change to what k8s_external serves.
	ExternalChanged Time
	// Generation counts the Snapshots of an Index.
	Generation uint64
	Stamps     *Stamps
	// AsOf is when restored data was last known to be current. It is zero for data that a source has listed.
	AsOf time.Time

	synced      Kinds
	counts      [kindCount]int
	namespaces  *btree.BTreeG[keyed[struct{}]]
	clusterIPs  holders[*Service]
	externalIPs holders[*Service]
	pods        holders[*Pod]
}

func newSnapshot() *Snapshot {
	return &Snapshot{
		Stamps:      new(Stamps),
		Local:       newTable(),
		Imported:    newTable(),
		namespaces:  newKeyedTree[struct{}](),
		clusterIPs:  newHolders[*Service](),
		externalIPs: newHolders[*Service](),
		pods:        newHolders[*Pod](),
	}
}

// clone takes constant time: the trees share their nodes until one side changes them.
func (s *Snapshot) clone() *Snapshot {
	c := *s
	c.Local, c.Imported = s.Local.clone(), s.Imported.clone()
	c.namespaces = s.namespaces.Copy()
	c.clusterIPs, c.externalIPs, c.pods = s.clusterIPs.clone(), s.externalIPs.clone(), s.pods.clone()
	return &c
}

// Synced reports whether each of the kinds has been listed in full, or restored.
func (s *Snapshot) Synced(kinds Kinds) bool { return s.synced&kinds == kinds }

// SyncedKinds returns all the kinds that are Synced.
func (s *Snapshot) SyncedKinds() Kinds { return s.synced }

// Table returns the table that a kind belongs to.
func (s *Snapshot) Table(kind Kind) *Table {
	if kind == Imports || kind == ImportSlices {
		return &s.Imported
	}
	return &s.Local
}

// Count returns the number of objects of a kind.
func (s *Snapshot) Count(kind Kind) int { return s.counts[kind] }

// HasNamespace reports whether the namespace exists.
func (s *Snapshot) HasNamespace(name string) bool {
	_, found := s.namespaces.Get(keyedBy(Key{Name: name}, struct{}{}))
	return found
}

// PodsIn yields the pod of each address in a masked prefix, in order of address and then of key.
func (s *Snapshot) PodsIn(prefix netip.Prefix) iter.Seq[*Pod] { return s.pods.in(prefix) }

// ByClusterIPIn yields the Service of each cluster IP in a masked prefix, in order of address and then of key.
func (s *Snapshot) ByClusterIPIn(prefix netip.Prefix) iter.Seq[*Service] {
	return s.clusterIPs.in(prefix)
}

// ByExternalIPIn yields the Service of each external address in a masked prefix.
func (s *Snapshot) ByExternalIPIn(prefix netip.Prefix) iter.Seq[*Service] {
	return s.externalIPs.in(prefix)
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

func (h holders[T]) in(prefix netip.Prefix) iter.Seq[T] {
	return func(yield func(T) bool) {
		h.tree.Ascend(holder[T]{addr: prefix.Addr(), start: true}, func(item holder[T]) bool {
			return prefix.Contains(item.addr) && yield(item.object)
		})
	}
}
