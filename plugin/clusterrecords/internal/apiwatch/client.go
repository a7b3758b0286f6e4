package apiwatch

import (
	"context"
	"errors"
	"net/http"
	"time"

	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/metrics"
	mcs "sigs.k8s.io/mcs-api/pkg/apis/v1alpha1"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

const (
	// pageSize bounds how many whole objects a list holds at once.
	pageSize = 250
	// pageTimeout is a little over the API server's own limit for a request.
	pageTimeout = 70 * time.Second
)

// resource says where the API keeps a kind.
type resource struct {
	version schema.GroupVersion
	plural  string
	example runtime.Object
	fields  string
	custom  bool
}

var resources = map[index.Kind]resource{
	index.Namespaces: {version: core.SchemeGroupVersion, plural: "namespaces", example: &core.Namespace{}},
	index.Services:   {version: core.SchemeGroupVersion, plural: "services", example: &core.Service{}},
	index.Pods: {
		version: core.SchemeGroupVersion, plural: "pods", example: &core.Pod{},
		fields: "status.phase!=Succeeded,status.phase!=Failed,status.phase!=Unknown",
	},
	index.Slices:       {version: discovery.SchemeGroupVersion, plural: "endpointslices", example: &discovery.EndpointSlice{}},
	index.ImportSlices: {version: discovery.SchemeGroupVersion, plural: "endpointslices", example: &discovery.EndpointSlice{}},
	index.Imports:      {version: schema.GroupVersion(mcs.GroupVersion), plural: "serviceimports", example: &mcs.ServiceImport{}, custom: true},
}

// String returns the resource as RBAC messages and kubectl spell it.
func (r resource) String() string { return r.version.WithResource(r.plural).GroupResource().String() }

var codecs = func() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	utilruntime.Must(errors.Join(core.AddToScheme(scheme), discovery.AddToScheme(scheme), mcs.Install(scheme)))
	return serializer.NewCodecFactory(scheme).WithoutConversion()
}()

// client lists and watches one kind.
type client struct {
	resource
	kind   index.Kind
	labels string
	rest   *rest.RESTClient
	gate   *gate
	timing timing
}

func newClient(config *rest.Config, httpClient *http.Client, gate *gate, kind index.Kind, selector labels.Selector) (*client, error) {
	c := &client{resource: resources[kind], kind: kind, labels: selector.String(), gate: gate, timing: usualTiming}

	config = rest.CopyConfig(config)
	config.GroupVersion, config.NegotiatedSerializer, config.RateLimiter = &c.version, codecs, gate.rate
	config.APIPath = "/apis"
	if c.version.Group == "" {
		config.APIPath = "/api"
	}
	if !c.custom {
		config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	}

	var err error
	c.rest, err = rest.RESTClientForConfigAndClient(config, httpClient)
	return c, err
}

func (c *client) request(options meta.ListOptions) *rest.Request {
	options.LabelSelector, options.FieldSelector = c.labels, c.fields
	return c.rest.Get().Resource(c.plural).SpecificallyVersionedParams(&options, meta.ParameterCodec, meta.SchemeGroupVersion)
}

// list visits each object, page by page, and returns the version of the whole.
// It names no resource version, since the API server ignores the page size for "0".
func (c *client) list(ctx context.Context, visit func(runtime.Object) error) (resourceVersion string, err error) {
	options := meta.ListOptions{Limit: pageSize}
	for {
		var page runtime.Object
		err := c.gate.inFlight(ctx, func() (err error) {
			dog := newWatchdog(ctx, c.timing.connect, pageTimeout)
			defer dog.release()
			page, err = c.request(options).Timeout(pageTimeout).Do(dog.ctx).Get()
			return dog.explain(err)
		})
		if err != nil {
			return "", err
		}
		list, err := apimeta.ListAccessor(page)
		if err != nil {
			return "", err
		}
		if err := apimeta.EachListItem(page, visit); err != nil {
			return "", err
		}
		if options.Continue = list.GetContinue(); options.Continue == "" {
			return list.GetResourceVersion(), nil
		}
	}
}

var errWatchDropped = errors.New("the connection closed or timed out")

// watch opens a watch. client-go neither limits nor times those, and where the API server
// streams its lists they are the only requests made, so both are done here.
func (c *client) watch(dog *watchdog, options meta.ListOptions) (w watch.Interface, err error) {
	defer dog.responded()
	ctx := dog.ctx
	options.Watch = true
	request := c.request(options).MaxRetries(0)
	err = c.gate.inFlight(ctx, func() error {
		start := time.Now()
		if err := c.gate.rate.Wait(ctx); err != nil {
			return err
		}
		metrics.RateLimiterLatency.Observe(ctx, http.MethodGet, *request.URL(), time.Since(start))
		w, err = request.Watch(ctx)
		metrics.RequestLatency.Observe(ctx, http.MethodGet, *request.URL(), time.Since(start))
		return err
	})
	if _, streaming := w.(*watch.StreamWatcher); err == nil && !streaming {
		// client-go turns these failures into a watch that is already over.
		w, err = nil, errWatchDropped
	}
	return w, dog.explain(err)
}
