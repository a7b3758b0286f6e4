package kubewatch

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"path"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/metrics"
)

const (
	// pageSize bounds what the API server reads from etcd at once.
	pageSize = 250
	// defaultListTimeout is a little over the API server's own limit for a request.
	defaultListTimeout = 70 * time.Second
	// versionTimeout is short, since a request for the version hangs while etcd is down, and takes up a slot.
	versionTimeout = 5 * time.Second
)

// Resource is a list of objects in the API.
type Resource struct {
	schema.GroupVersionResource
	// Item and List are empty objects of the types to decode into.
	Item, List    runtime.Object
	ClusterScoped bool
	// Namespace, Labels and Fields narrow the list, unless they are empty.
	Namespace, Labels, Fields string
}

// String returns the resource as RBAC messages and kubectl spell it.
func (r Resource) String() string { return r.GroupResource().String() }

// Client is a connection to an API server, with limits that its Reflectors share.
type Client struct {
	rest    *rest.RESTClient
	limiter *limiter
}

// NewClient contacts nothing. The config's NegotiatedSerializer must know the resources' types.
func NewClient(config *rest.Config, httpClient *http.Client, limits Limits) (*Client, error) {
	limiter := newLimiter(limits)
	config = rest.CopyConfig(config)
	config.RateLimiter = limiter.rate
	wrapped := *httpClient
	wrapped.Transport = retryAfterReader{cmp.Or(httpClient.Transport, http.DefaultTransport)}
	restClient, err := rest.UnversionedRESTClientForConfigAndClient(config, &wrapped)
	return &Client{rest: restClient, limiter: limiter}, err
}

func (c *Client) request(r *Resource, options meta.ListOptions) *rest.Request {
	options.LabelSelector, options.FieldSelector = r.Labels, r.Fields
	root := "/apis"
	if r.Group == "" {
		root = "/api"
	}
	accept := runtime.ContentTypeJSON
	if _, isBuiltIn := r.Item.(protobufObject); isBuiltIn {
		accept = runtime.ContentTypeProtobuf + "," + accept
	}
	return c.rest.Get().AbsPath(path.Join(root, r.Group, r.Version)).
		NamespaceIfScoped(r.Namespace, r.Namespace != "").Resource(r.Resource).
		SpecificallyVersionedParams(&options, meta.ParameterCodec, meta.SchemeGroupVersion).SetHeader("Accept", accept)
}

type listRequest struct {
	resource *Resource
	// version is empty for the current state.
	version string
	timeout time.Duration
}

// list visits each object, page by page, and returns the version of the whole.
func (c *Client) list(ctx context.Context, list listRequest, visit visitor) (resourceVersion string, err error) {
	options := meta.ListOptions{Limit: pageSize, ResourceVersion: list.version}
	for {
		page, err := c.page(ctx, list, c.request(list.resource, options), visit)
		if err != nil || page.Continue == "" {
			return page.ResourceVersion, err
		}
		options = meta.ListOptions{Limit: pageSize, Continue: page.Continue}
	}
}

func (c *Client) page(ctx context.Context, list listRequest, request *rest.Request, visit visitor) (page meta.ListMeta, err error) {
	timeout := cmp.Or(list.timeout, defaultListTimeout)
	err = c.limiter.inFlight(ctx, func() error {
		// This ends a slow list before the watchdog would, which spares the watches on its connection.
		ctx, cancel := context.WithTimeoutCause(ctx, timeout, errNoResponse)
		defer cancel()
		watchdog := newWatchdog(ctx, timeout+time.Second)
		defer watchdog.release()
		defer observeLatency(ctx, request, time.Now())

		body, err := request.Timeout(timeout).Stream(watchdog.ctx)
		if err == nil {
			defer body.Close()
			page, err = decodeList(body, list.resource, visit)
		}
		return watchdog.explain(err)
	})
	return page, err
}

// currentVersion returns the resource's version in etcd. It is a consistent read, so an API server whose
// cache lags gives no older one. It asks for one name, which need not exist, so that etcd reads one key.
func (c *Client) currentVersion(ctx context.Context, resource *Resource) (uint64, error) {
	one := *resource
	one.Fields = "metadata.name=fleetdns-version-check"
	if !one.ClusterScoped {
		one.Namespace = cmp.Or(one.Namespace, meta.NamespaceDefault)
	}
	request := c.request(&one, meta.ListOptions{Limit: 1}).MaxRetries(0)
	page, err := c.page(ctx, listRequest{resource: &one, timeout: versionTimeout}, request, func(runtime.Object) error { return nil })
	return parseVersion(page.ResourceVersion), err
}

var errWatchDropped = errors.New("the connection closed or timed out")

// watch opens a watch. client-go does not limit those, and where the API server
// streams its lists they are nearly the only requests made, so that is done here.
func (c *Client) watch(watchdog *watchdog, resource *Resource, options meta.ListOptions) (w watch.Interface, err error) {
	defer watchdog.responded()
	ctx := watchdog.ctx
	options.Watch = true
	request := c.request(resource, options).MaxRetries(0)
	err = c.limiter.inFlight(ctx, func() error {
		start := time.Now()
		if err := c.limiter.rate.Wait(ctx); err != nil {
			return err
		}
		metrics.RateLimiterLatency.Observe(ctx, http.MethodGet, *request.URL(), time.Since(start))
		defer observeLatency(ctx, request, start)
		w, err = request.Watch(ctx)
		return err
	})
	if _, streaming := w.(*watch.StreamWatcher); err == nil && !streaming {
		// client-go turns these failures into a watch that is already over.
		w, err = nil, errWatchDropped
	}
	return w, watchdog.explain(err)
}

// observeLatency fills client-go's histogram, which leaves out requests whose response is read as a stream.
func observeLatency(ctx context.Context, request *rest.Request, start time.Time) {
	metrics.RequestLatency.Observe(ctx, http.MethodGet, *request.URL(), time.Since(start))
}
