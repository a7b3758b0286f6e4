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
	"k8s.io/client-go/util/flowcontrol"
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

func (c *Client) request(r Resource, options meta.ListOptions) *rest.Request {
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

// list visits each object, page by page, and returns the version of the whole. oldest is empty for the current state.
func (c *Client) list(ctx context.Context, resource Resource, oldest string, timeout time.Duration, visit visitor) (version string, err error) {
	options := meta.ListOptions{Limit: pageSize, ResourceVersion: oldest}
	for {
		page, err := c.page(ctx, resource, c.request(resource, options), cmp.Or(timeout, defaultListTimeout), visit)
		if err != nil || page.Continue == "" {
			return page.ResourceVersion, err
		}
		options = meta.ListOptions{Limit: pageSize, Continue: page.Continue}
	}
}

// HasAny reports whether the list has an object now.
func (c *Client) HasAny(ctx context.Context, resource Resource) (found bool, err error) {
	_, err = c.list(ctx, resource, "", versionTimeout, func(runtime.Object) error {
		found = true
		return nil
	})
	return found, err
}

func (c *Client) page(ctx context.Context, resource Resource, request *rest.Request, timeout time.Duration, visit visitor) (page meta.ListMeta, err error) {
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
			page, err = decodeList(watchedBody{body, watchdog}, &resource, visit)
		}
		return watchdog.explain(err)
	})
	return page, err
}

// currentVersion returns the resource's version in etcd, or 0. It is a consistent read, so an API server whose
// cache lags gives no older one. It asks for one name, which need not exist, so that etcd reads one key.
func (c *Client) currentVersion(ctx context.Context, resource Resource) uint64 {
	resource.Fields = "metadata.name=fleetdns-version-check"
	if !resource.ClusterScoped {
		resource.Namespace = cmp.Or(resource.Namespace, meta.NamespaceDefault)
	}
	request := c.request(resource, meta.ListOptions{Limit: 1}).MaxRetries(0)
	// This fails while etcd is down, which keeps no change from us.
	page, _ := c.page(ctx, resource, request, versionTimeout, func(runtime.Object) error { return nil })
	return parseVersion(page.ResourceVersion)
}

var errWatchDropped = errors.New("the connection closed or timed out")

// watch opens a watch. client-go does not limit those, and where the API server
// streams its lists they are nearly the only requests made, so that is done here.
func (c *Client) watch(watchdog *watchdog, resource Resource, options meta.ListOptions) (w watch.Interface, err error) {
	defer watchdog.timer.Stop()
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

// Limits bound the load on the API server. Zero means the default.
type Limits struct {
	QPS         float32
	Burst       int
	MaxInflight int
}

// defaultQPS is ten times client-go's, at which paging through 10,000 Services and their
// slices would take longer than the default startup_timeout.
const defaultQPS = 50

// limiter applies the limits to all of a Client's requests together.
type limiter struct {
	rate  flowcontrol.RateLimiter
	slots chan struct{} // nil if there is no limit
}

func newLimiter(limits Limits) *limiter {
	l := &limiter{rate: flowcontrol.NewTokenBucketRateLimiter(cmp.Or(limits.QPS, defaultQPS), cmp.Or(limits.Burst, rest.DefaultBurst))}
	if limits.MaxInflight > 0 {
		l.slots = make(chan struct{}, limits.MaxInflight)
	}
	return l
}

// inFlight runs request in one of the slots. A watch holds its slot only until it is
// established, or fewer slots than kinds would leave some kinds unwatched for good.
func (l *limiter) inFlight(ctx context.Context, request func() error) error {
	if l.slots != nil {
		select {
		case l.slots <- struct{}{}:
			defer func() { <-l.slots }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return request()
}
