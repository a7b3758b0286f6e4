package index

import (
	"fmt"
	"net/netip"
	"testing"
	"time"
)

func TestRestoredDataIsReplacedWhole(t *testing.T) {
	kinds, web := KindsOf(Namespaces, Services), Key{"shop", "web"}
	restore := func() *Index {
		x := New()
		err := x.Restore(kinds, time.Now(), func(put func(Kind, Object)) error {
			put(Namespaces, &Namespace{Key{Name: "old"}})
			put(Services, &Service{Key: web})
			return nil
		})
		if data := x.Snapshot(); err != nil || !data.Synced(kinds) || data.Confirmed(kinds) {
			t.Fatalf("the data is not there as restored: %v", err)
		}
		return x
	}

	x := restore()
	restored := x.Snapshot()
	x.Update(func(d *Draft) { d.Replace(Namespaces, []Object{&Namespace{Key{Name: "new"}}}) })
	x.Update(func(d *Draft) { d.Put(Namespaces, &Namespace{Key{Name: "newer"}}) })
	if x.Snapshot() != restored {
		t.Error("one kind was published before the other had been listed")
	}
	x.Update(func(d *Draft) { d.Replace(Services, []Object{&Service{Key: web}}) })
	data := x.Snapshot()
	if !x.WaitSynced(t.Context(), kinds) || data.HasNamespace("old") || !data.HasNamespace("new") || !data.HasNamespace("newer") {
		t.Error("the lists and what followed them were not published")
	}
	if data.Local.Service(web) != restored.Local.Service(web) {
		t.Error("a Service that has not changed is held twice")
	}
	if x.DropRestored() || x.Snapshot() != data {
		t.Error("data that has been confirmed was dropped")
	}

	x = restore()
	x.Update(func(d *Draft) { d.Replace(Namespaces, nil) })
	if !x.DropRestored() || !x.Snapshot().Confirmed(KindsOf(Namespaces)) || x.Snapshot().Synced(KindsOf(Services)) || x.Snapshot().Local.Service(web) != nil {
		t.Error("DropRestored does not keep just what has been listed")
	}
}

func TestRestoredEndpointsAreFoundAndCanBeRemoved(t *testing.T) {
	x, addr := New(), netip.MustParseAddr("10.0.0.1")
	keyOf := func(i int) Key { return Key{"shop", fmt.Sprint("s", i)} }
	const count = 500
	_ = x.Restore(KindsOf(Slices), time.Now(), func(put func(Kind, Object)) error {
		for i := range count {
			put(Slices, NewSlice(Slice{Key: keyOf(i), Service: keyOf(i).Name}, []Endpoint{{Addr: addr, Name: fmt.Sprint("e", i%7)}}))
		}
		return nil
	})
	table := &x.Snapshot().Local
	for i := range count {
		if len(table.AppendNamed(nil, keyOf(i), fmt.Sprint("e", i%7))) != 1 || len(table.AppendAt(nil, keyOf(i), addr)) != 1 {
			t.Fatalf("the endpoint of %s is not found", keyOf(i))
		}
	}
	x.Update(func(d *Draft) { d.Replace(Slices, nil) })
	if left := x.Snapshot().Local.addrs.tree.Len() + x.Snapshot().Local.names.tree.Len(); left > 0 {
		t.Errorf("%d postings outlive their slices", left)
	}
}
