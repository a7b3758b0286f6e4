package apiwatch

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	mcs "sigs.k8s.io/mcs-api/pkg/apis/v1alpha1"

	"github.com/fleetdns/fleetdns/plugin/internal/kubewatch"
)

// repeatFailureAfter keeps a lasting failure in sight without flooding the log.
const repeatFailureAfter = time.Minute

var rollbackCount = promauto.NewCounterVec(prometheus.CounterOpts{
	Namespace: plugin.Namespace, Subsystem: "clusterrecords", Name: "apiserver_rollbacks_total",
	Help: "Times that a resource was listed again because its version went backwards, as after a restore of etcd.",
}, []string{"resource"})

// reporter is the kubewatch.Observer of one resource. It logs when changes stop arriving, and when they resume.
type reporter struct {
	resource  kubewatch.Resource
	rollbacks prometheus.Counter
	// firstFailure is shared with the Source and its other reporters.
	firstFailure *atomic.Pointer[error]
	// trouble is a clause on the last failure, until the watch works again.
	trouble atomic.Pointer[string]

	// logged is the kind of failure that was last logged. Another kind is worth a new line at once.
	logged   string
	loggedAt time.Time
}

func newReporter(resource kubewatch.Resource, firstFailure *atomic.Pointer[error]) *reporter {
	return &reporter{resource: resource, rollbacks: rollbackCount.WithLabelValues(resource.String()), firstFailure: firstFailure}
}

// isNews reports whether a failure is to be logged, and takes it that it will be.
func (r *reporter) isNews(current string) bool {
	if current == r.logged && time.Since(r.loggedAt) < repeatFailureAfter {
		return false
	}
	r.logged, r.loggedAt = current, time.Now()
	return true
}

func (r *reporter) Failed(verb string, err error) {
	r.firstFailure.CompareAndSwap(nil, &err)
	r.trouble.Store(new(fmt.Sprintf("cannot %s %s: %v", verb, r.resource, err)))
	current := "unreachable" // lists and watches fail in turn meanwhile
	if reason := apierrors.ReasonForError(err); reason != "" {
		current = verb + string(reason)
	}
	if !r.isNews(current) {
		return
	}
	switch {
	case apierrors.IsForbidden(err):
		log.Errorf("Not allowed to %s %s: grant that verb on that resource in the ClusterRole (%v)", verb, r.resource, err)
	case apierrors.IsNotFound(err) && r.resource.Group == mcs.GroupName:
		log.Errorf("Cannot %s %s: multicluster needs that CRD, in version %s (%v)", verb, r.resource, r.resource.Version, err)
	default:
		log.Warningf("Cannot %s %s, will keep trying: %v", verb, r.resource, err)
	}
}

func (r *reporter) Stalled(silence time.Duration) {
	r.trouble.Store(new(fmt.Sprintf("the watch of %s has stalled", r.resource)))
	if r.isNews("stalled") {
		log.Warningf("The watch of %s has stalled, with nothing received for %s: resuming it on a new connection",
			r.resource, silence.Round(time.Second))
	}
}

func (r *reporter) Watching(after time.Duration) {
	if r.logged != "" {
		log.Infof("Watching %s again after %s", r.resource, after.Round(time.Millisecond))
	}
	r.logged = ""
	r.trouble.Store(nil)
}

func (r *reporter) RolledBack(rollback kubewatch.Rollback) {
	r.rollbacks.Inc()
	log.Warningf("Listing %s again: %s", r.resource, rollback)
}
