package kubewatch

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"path"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/metrics"
	"k8s.io/client-go/util/flowcontrol"
)

const (
	// anyVersion asks for whatever the API server's cache has.
	anyVersion = "0"
	// pageSize bounds what the API server reads from etcd at once.
	pageSize = 250
	// defaultQPS is ten times client-go's, at which paging through 10,000 Services and their
	// slices would take longer than the default startup_timeout.
	defaultQPS = 50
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

// Limits bound the load on the API server. Zero means the default.
type Limits struct {
	QPS         float32
	Burst       int
	MaxInflight int
}

// Client is a connection to an API server, with limits that its Reflectors share.
type Client struct {
	rest  *rest.RESTClient
	slots *semaphore.Weighted

	mu        sync.Mutex // guards the fields below, which are versionAfter's last result
	checkedAt time.Time
	checked   func() uint64
}

// NewClient contacts nothing. The config's NegotiatedSerializer must know the resources' types.
func NewClient(config *rest.Config, httpClient *http.Client, limits Limits) (*Client, error) {
	config = rest.CopyConfig(config)
	config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(cmp.Or(limits.QPS, defaultQPS), cmp.Or(limits.Burst, rest.DefaultBurst))
	wrapped := *httpClient
	wrapped.Transport = retryAfterReader{cmp.Or(httpClient.Transport, http.DefaultTransport)}
	restClient, err := rest.UnversionedRESTClientForConfigAndClient(config, &wrapped)
	return &Client{rest: restClient, slots: semaphore.NewWeighted(cmp.Or(int64(limits.MaxInflight), math.MaxInt64))}, err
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
	request := c.request(resource, meta.ListOptions{Limit: pageSize})
	if oldest != "" {
		// client-go would ask ten times for a version that the cache will never have.
		options := meta.ListOptions{Limit: pageSize, ResourceVersion: oldest, ResourceVersionMatch: meta.ResourceVersionMatchNotOlderThan}
		request = c.request(resource, options).MaxRetries(0)
	}
	for {
		page, err := c.page(ctx, resource, request, cmp.Or(timeout, defaultListTimeout), visit)
		if err != nil || page.Continue == "" {
			return page.ResourceVersion, err
		}
		request = c.request(resource, meta.ListOptions{Limit: pageSize, Continue: page.Continue})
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
	if err := c.slots.Acquire(ctx, 1); err != nil {
		return page, err
	}
	defer c.slots.Release(1)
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
	return page, watchdog.explain(err)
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

// versionAfter returns a currentVersion that is asked for after a moment. Kinds are nearly
// always in one etcd, so another kind's will do, and a quiet cluster is asked once for all of them.
func (c *Client) versionAfter(ctx context.Context, resource Resource, moment time.Time) (began time.Time, version func() uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.checkedAt.After(moment) {
		c.checkedAt, c.checked = time.Now(), sync.OnceValue(func() uint64 { return c.currentVersion(ctx, resource) })
	}
	return c.checkedAt, c.checked
}

var errWatchDropped = errors.New("the connection closed or timed out")

// watch opens a watch. client-go does not limit those, and where the API server
// streams its lists they are nearly the only requests made, so that is done here.
func (c *Client) watch(watchdog *watchdog, resource Resource, options meta.ListOptions, timeout time.Duration) (w watch.Interface, err error) {
	defer watchdog.timer.Stop()
	ctx := watchdog.ctx
	// Just before it ends a watch the server sends a bookmark, so the next can start from there however quiet the kind is.
	options.Watch, options.AllowWatchBookmarks, options.TimeoutSeconds = true, true, new(int64(timeout.Seconds()))
	request := c.request(resource, options).MaxRetries(0)
	// It holds its slot only until it is established, or fewer slots than kinds would leave some kinds unwatched for good.
	if err := c.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.slots.Release(1)
	start := time.Now()
	if err := c.rest.GetRateLimiter().Wait(ctx); err != nil {
		return nil, err
	}
	metrics.RateLimiterLatency.Observe(ctx, http.MethodGet, *request.URL(), time.Since(start))
	defer observeLatency(ctx, request, start)

	w, err = request.Watch(ctx)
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
