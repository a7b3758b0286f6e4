package apiwatch

import (
	"fmt"
	"time"

	stock "github.com/coredns/coredns/plugin/kubernetes/object"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
)

// store takes a reflector's events straight into the index, with no queue or cache between.
type store struct {
	index    *index.Index
	kind     index.Kind
	stopped  <-chan struct{}
	replaced func()
}

var _ cache.TransformingStore = (*store)(nil)

// listItem carries a slim object through the reflector, which takes only runtime.Objects.
type listItem struct {
	object index.Object // nil for one that gives no records
}

func (*listItem) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (i *listItem) DeepCopyObject() runtime.Object { return i } // it never changes

func (s *store) slim(object any) (*listItem, error) {
	whole, ok := object.(meta.Object)
	if !ok {
		return nil, fmt.Errorf("a %T is not a %s", object, s.kind)
	}
	slimmed, flaws := slim.Object(s.kind, whole)
	if len(flaws) > 0 {
		log.Warningf("Ignoring %d value(s) in %s %s, the first being: %s", len(flaws), s.kind, slim.Key(whole), flaws[0])
	}
	return &listItem{slimmed}, nil
}

// listed is slim for an object that is held until its list is complete.
func (s *store) listed(object any) (*listItem, error) {
	item, err := s.slim(object)
	if err == nil && item.object != nil {
		item.object = s.index.Reuse(s.kind, item.object)
	}
	return item, err
}

// Transformer has the reflector slim each object of a streamed list as it arrives.
func (s *store) Transformer() cache.TransformFunc {
	return func(object any) (any, error) { return s.listed(object) }
}

// update checks for the feed's end under the index's lock, so that no late event
// follows the removal of its kind.
func (s *store) update(edit func(*index.Draft)) {
	s.index.Update(func(d *index.Draft) {
		select {
		case <-s.stopped:
		default:
			edit(d)
		}
	})
}

func (s *store) Add(object any) error { return s.Update(object) }

func (s *store) Update(object any) error {
	item, err := s.slim(object)
	if err != nil {
		return err
	}
	if item.object == nil {
		return s.Delete(object)
	}
	s.update(func(d *index.Draft) { d.Put(s.kind, item.object) })
	if slice, ok := item.object.(*index.Slice); ok {
		s.observeLatency(slice, object.(meta.Object).GetAnnotations()[core.EndpointsLastChangeTriggerTime])
	}
	return nil
}

// Delete is given only objects of the kind: the reflector checks their type.
func (s *store) Delete(object any) error {
	s.update(func(d *index.Draft) { d.Delete(s.kind, slim.Key(object.(meta.Object))) })
	return nil
}

func (s *store) Replace(items []any, _ string) error {
	objects := make([]index.Object, 0, len(items))
	for _, item := range items {
		if object := item.(*listItem).object; object != nil {
			objects = append(objects, object)
		}
	}
	s.update(func(d *index.Draft) { d.Replace(s.kind, objects) })
	s.replaced()
	return nil
}

func (*store) Resync() error { return nil }

// observeLatency fills the stock histogram of the time from a pod's change to its being served.
// Lists and deletions are left out: their annotation tells of an earlier change.
func (s *store) observeLatency(slice *index.Slice, triggerTime string) {
	if triggerTime == "" {
		return
	}
	triggered, err := time.Parse(time.RFC3339Nano, triggerTime)
	service := s.index.Snapshot().Table(s.kind).Service(slice.ServiceKey())
	if err != nil || service == nil {
		return
	}
	serviceKind := "cluster_ip"
	if service.Headless {
		// Only the slice controller sets the annotation, and it acts only on a selector.
		serviceKind = "headless_with_selector"
	}
	stock.DNSProgrammingLatency.WithLabelValues(serviceKind).Observe(max(0, time.Since(triggered).Seconds()))
}
