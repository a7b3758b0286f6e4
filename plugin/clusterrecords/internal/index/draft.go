package index

import "time"

// Draft is the next Snapshot in the making. It is valid only inside Index.Update.
type Draft struct {
	next    *Snapshot
	changed bool
	objects [kindCount]map[Key]stored
	lastID  sliceID
	// unconfirmed are the kinds that were restored and not listed since. While there are any, nothing is published.
	unconfirmed Kinds
}

type stored struct {
	object Object
	id     sliceID // for slices only
}

func newDraft() Draft {
	d := Draft{next: newSnapshot()}
	for kind := range d.objects {
		d.objects[kind] = map[Key]stored{}
	}
	return d
}

// Put adds an object or replaces the one with its key. One that differs in nothing changes nothing.
func (d *Draft) Put(kind Kind, object Object) {
	key := object.ObjectKey()
	old, exists := d.objects[kind][key]
	if exists && object.equal(old.object) {
		return
	}
	id := old.id
	if !exists && (kind == Slices || kind == ImportSlices) {
		id = d.unusedID(d.next.Table(kind))
	}
	d.objects[kind][key] = stored{object, id}
	d.swap(kind, key, id, old.object, object)
}

// Delete removes an object, if it is there.
func (d *Draft) Delete(kind Kind, key Key) {
	if old, exists := d.objects[kind][key]; exists {
		delete(d.objects[kind], key)
		d.swap(kind, key, old.id, old.object, nil)
	}
}

// Replace makes objects the whole content of a kind, and marks the kind as synced.
// Objects that have not changed stay as they are, so a relist holds no second index.
func (d *Draft) Replace(kind Kind, objects []Object) {
	listed := make(map[Key]struct{}, len(objects))
	for _, object := range objects {
		listed[object.ObjectKey()] = struct{}{}
		d.Put(kind, object)
	}
	for key := range d.objects[kind] {
		if _, keep := listed[key]; !keep {
			d.Delete(kind, key)
		}
	}
	if d.unconfirmed&KindsOf(kind) != 0 {
		d.unconfirmed &^= KindsOf(kind)
		d.changed = true
	}
	if !d.next.Synced(KindsOf(kind)) {
		d.next.synced |= KindsOf(kind)
		d.changed = true
		touch(&d.next.Table(kind).Changed, &d.next.ExternalChanged)
	}
}

// Forget empties a kind that is no longer watched, and marks it as not synced.
func (d *Draft) Forget(kind Kind) {
	d.Replace(kind, nil)
	d.objects[kind] = map[Key]stored{} // a map does not shrink by itself
	d.next.synced &^= KindsOf(kind)
	d.stampAll()
	d.changed = true
}

// unusedID skips numbers still in use, since a busy cluster can wrap the counter.
func (d *Draft) unusedID(t *Table) sliceID {
	for {
		d.lastID++
		if _, used := t.slices.Get(numberedSlice{id: d.lastID}); !used {
			return d.lastID
		}
	}
}

// swap replaces before by after in the trees. Either may be nil.
func (d *Draft) swap(kind Kind, key Key, id sliceID, before, after Object) {
	d.stampChange(before)
	d.stampChange(after)
	s, table := d.next, d.next.Table(kind)
	switch kind {
	case Namespaces:
		if after != nil {
			s.namespaces.Set(keyedBy(key, struct{}{}))
		} else {
			s.namespaces.Delete(keyedBy(key, struct{}{}))
		}
		touch(&s.Imported.Changed, &s.ExternalChanged)
	case Services:
		d.swapService(key, as[*Service](before), as[*Service](after))
	case Imports:
		table.editEntry(key, func(entry *Entry) { entry.Service = as[*Service](after) })
	case Slices, ImportSlices:
		table.swapSlice(id, as[*Slice](before), as[*Slice](after))
		if kind == Slices && (d.ofHeadless(as[*Slice](before)) || d.ofHeadless(as[*Slice](after))) {
			touch(&s.ExternalChanged)
		}
	case Pods:
		if pod := as[*Pod](before); pod != nil {
			s.pods.remove(pod, pod.Addrs)
		}
		if pod := as[*Pod](after); pod != nil {
			s.pods.add(pod, pod.Addrs)
		}
	}
	// Pod names are in no zone transfer, so their churn need not wake a secondary.
	if kind != Pods {
		touch(&table.Changed)
	}
	s.counts[kind] = len(d.objects[kind])
	d.changed = true
}

func (d *Draft) swapService(key Key, before, after *Service) {
	s := d.next
	s.Local.editEntry(key, func(entry *Entry) { entry.Service = after })
	if before != nil {
		s.clusterIPs.remove(before, before.ClusterIPs)
		s.externalIPs.remove(before, before.ExternalAddrs())
	}
	if after != nil {
		s.clusterIPs.add(after, after.ClusterIPs)
		s.externalIPs.add(after, after.ExternalAddrs())
	}
	for _, service := range []*Service{before, after} {
		if service != nil && (service.Headless || len(service.External) > 0) {
			touch(&s.ExternalChanged)
		}
	}
}

func (d *Draft) ofHeadless(slice *Slice) bool {
	if slice == nil {
		return false
	}
	entry := d.next.Local.Service(slice.ServiceKey())
	return entry != nil && entry.Headless
}

// Time is when something last changed, in Unix nanoseconds. No two changes to one thing have the same.
type Time int64

// Second returns the Unix second.
func (t Time) Second() uint32 { return uint32(t / Time(time.Second)) }

// touch sets times to the present. They never go back, even if the clock does.
func touch(times ...*Time) {
	now := Time(time.Now().UnixNano())
	for _, t := range times {
		*t = max(*t+1, now)
	}
}

// as converts an Object that may be nil.
func as[T Object](object Object) T {
	typed, _ := object.(T)
	return typed
}
