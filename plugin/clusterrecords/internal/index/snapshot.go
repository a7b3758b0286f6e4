package index

import (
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

// AppendByClusterIP appends to dst the Services with the cluster IP, in order of their keys.
func (s *Snapshot) AppendByClusterIP(dst []*Service, addr netip.Addr) []*Service {
	return s.clusterIPs.append(dst, addr)
}

// AppendPods appends to dst the pods with the address, in order of their keys.
func (s *Snapshot) AppendPods(dst []*Pod, addr netip.Addr) []*Pod { return s.pods.append(dst, addr) }

// ByClusterIPIn yields the Service of each cluster IP in a masked prefix.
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
