package mirror

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/coredns/coredns/plugin"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
	"github.com/fleetdns/fleetdns/plugin/internal/kubewatch"
)

// RequestTimeout is for any request but a watch.
const RequestTimeout = 20 * time.Second

var (
	log = clog.NewWithPlugin("azuresync")

	rollbackCount = promauto.NewCounterVec(prometheus.CounterOpts{
		Namespace: plugin.Namespace, Subsystem: "azuresync", Name: "apiserver_rollbacks_total",
		Help: "Times that a kind was listed again because its version went backwards, as after a restore of etcd.",
	}, []string{"kind"})

	errStalled = errors.New("the watch has stalled")
)

// NewClient returns a client for Follow. It contacts nothing.
func NewClient(config *rest.Config, httpClient *http.Client) (*kubewatch.Client, error) {
	return kubewatch.NewClient(dynamic.ConfigFor(config), httpClient, kubewatch.Limits{QPS: config.QPS, Burst: config.Burst})
}

// Source is a list that a Mirror can follow.
type Source struct {
	Client *kubewatch.Client
	// Options need no types in their Resource, and no timeout.
	kubewatch.Options
	// Kind and Cluster name the list in the log, and Kind also in a metric.
	Kind, Cluster string
}

// Follow lists and watches until ctx ends.
func (m *Mirror[T]) Follow(ctx context.Context, source Source) {
	options := source.Options
	options.Resource.Item, options.Resource.List = &unstructured.Unstructured{}, &unstructured.UnstructuredList{}
	options.ListTimeout = RequestTimeout
	observer := observer{source: source, fail: m.Fail, rollbacks: rollbackCount.WithLabelValues(source.Kind)}
	kubewatch.New(source.Client, options, store[T]{m}, observer).Run(kubeclient.Quiet(ctx, log))
}

// observer is the kubewatch.Observer that keeps a Mirror's Err.
type observer struct {
	source    Source
	fail      func(error)
	rollbacks prometheus.Counter
}

func (o observer) Failed(_ string, err error) {
	// History expires in the normal course of things, and a list follows at once.
	if !apierrors.IsResourceExpired(err) {
		o.fail(err)
	}
}

func (o observer) Stalled(time.Duration)  { o.fail(errStalled) }
func (o observer) Watching(time.Duration) { o.fail(nil) }

func (o observer) RolledBack(rollback kubewatch.Rollback) {
	o.rollbacks.Inc()
	log.Warningf("Listing %s in %s again: %s", o.source.Kind, o.source.Cluster, rollback)
}

const (
	firstRetry = 200 * time.Millisecond
	// lastRetry bounds how late a server or a Secret that has come is noticed.
	lastRetry = 5 * time.Second
	// forbiddenRetry is longer, since each refusal lands in an audit log.
	forbiddenRetry = 30 * time.Second
)

// Retry repeats an attempt, with a growing pause, until ctx ends. It is for what must be read before a list can be followed.
func Retry(ctx context.Context, attempt func() error) {
	for delay := firstRetry; ; {
		started := time.Now()
		switch err := attempt(); {
		case time.Since(started) > forbiddenRetry:
			delay = firstRetry
		case apierrors.IsForbidden(err):
			delay = min(2*delay, forbiddenRetry)
		default:
			delay = min(2*delay, lastRetry)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait.Jitter(delay, 0.2)):
		}
	}
}
