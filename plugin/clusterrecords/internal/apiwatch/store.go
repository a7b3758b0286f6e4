package apiwatch

import (
	"slices"
	"time"

	stock "github.com/coredns/coredns/plugin/kubernetes/object"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
)

// store is the kubewatch.Store of one kind. It slims each object, and puts it straight into the index.
type store struct {
	index   *index.Index
	kind    index.Kind
	stopped <-chan struct{}
}

// slim returns nil for an object that gives no records.
func (s *store) slim(whole meta.Object) index.Object {
	slimmed, flaws := slim.Object(s.kind, whole)
	if len(flaws) > 0 {
		log.Warningf("Ignoring %d value(s) in %s %s, the first being: %s", len(flaws), s.kind, slim.Key(whole), flaws[0])
	}
	return slimmed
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

// Parse returns the index's own object where that has not changed, so that a relist holds no second copy.
func (s *store) Parse(whole meta.Object) index.Object {
	slimmed := s.slim(whole)
	if slimmed == nil {
		return nil
	}
	return s.index.Reuse(s.kind, slimmed)
}

func (s *store) Replace(objects []index.Object) {
	objects = slices.DeleteFunc(objects, func(object index.Object) bool { return object == nil })
	s.update(func(d *index.Draft) { d.Replace(s.kind, objects) })
}

func (s *store) Put(whole meta.Object) {
	slimmed := s.slim(whole)
	if slimmed == nil {
		s.Delete(whole)
		return
	}
	s.update(func(d *index.Draft) { d.Put(s.kind, slimmed) })
	if slice, ok := slimmed.(*index.Slice); ok {
		s.observeLatency(slice, whole.GetAnnotations()[core.EndpointsLastChangeTriggerTime])
	}
}

func (s *store) Delete(whole meta.Object) {
	s.update(func(d *index.Draft) { d.Delete(s.kind, slim.Key(whole)) })
}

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
