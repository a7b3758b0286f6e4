package capi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/mirror"
	"github.com/fleetdns/fleetdns/plugin/internal/errtext"
	"github.com/fleetdns/fleetdns/plugin/internal/kubewatch"
)

// A fleet that is new needs about ten requests for each Cluster, and client-go's default allows five a second.
const qps, burst = 200, 400

var errNoCRD = errors.New("its CRD is not installed")

// Client is a connection to the management cluster. It reads and writes single objects, with no cache.
type Client struct {
	// API is for Kubernetes' own kinds.
	API     *kubernetes.Clientset
	dynamic *dynamic.DynamicClient
	watcher *kubewatch.Client
	// resources holds the schema.GroupVersionResource at which each schema.GroupKind was last found.
	resources sync.Map
}

// NewClient contacts nothing.
func NewClient(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst, config.WarningHandler = qps, burst, rest.NoWarnings{}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	watcher, watcherErr := mirror.NewClient(config, httpClient)
	// Only a watch may last longer.
	limited := &http.Client{Transport: httpClient.Transport, Timeout: mirror.RequestTimeout}
	api, apiErr := kubernetes.NewForConfigAndClient(config, limited)
	objects, objectsErr := dynamic.NewForConfigAndClient(config, limited)
	return &Client{API: api, dynamic: objects, watcher: watcher}, cmp.Or(watcherErr, apiErr, objectsErr)
}

// discover returns a group's namespaced kinds, each at the most preferred version that serves it.
// The group's own preferred version will not do: all infrastructure providers share one group.
func (c *Client) discover(ctx context.Context, name string) (map[string]schema.GroupVersionResource, error) {
	var group meta.APIGroup
	if err := c.API.RESTClient().Get().AbsPath("/apis", name).Do(ctx).Into(&group); err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	kinds := map[string]schema.GroupVersionResource{}
	// The server lists versions by priority.
	for _, version := range slices.Backward(group.Versions) {
		var list meta.APIResourceList
		if err := c.API.RESTClient().Get().AbsPath("/apis", version.GroupVersion).Do(ctx).Into(&list); err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
		for _, resource := range list.APIResources {
			if resource.Namespaced && !strings.Contains(resource.Name, "/") {
				kinds[resource.Kind] = schema.GroupVersionResource{Group: name, Version: version.Version, Resource: resource.Name}
			}
		}
	}
	return kinds, nil
}

// locate finds a kind anew, since an upgrade may have changed its versions.
func (c *Client) locate(ctx context.Context, kind schema.GroupKind) (resource schema.GroupVersionResource, err error) {
	kinds, err := c.discover(ctx, kind.Group)
	if err != nil {
		return resource, err
	}
	resource, found := kinds[kind.Kind]
	if !found {
		return resource, errNoCRD
	}
	c.resources.Store(kind, resource)
	return resource, nil
}

// at returns the client for an object whose kind has been located.
func (c *Client) at(ref Ref) dynamic.ResourceInterface {
	stored, _ := c.resources.Load(ref.Kind)
	resource, _ := stored.(schema.GroupVersionResource)
	return c.dynamic.Resource(resource).Namespace(ref.Namespace)
}

// get returns ErrAbsent only for a 404 that speaks of the object, and not for one of a version that is no longer served.
func (c *Client) get(ctx context.Context, ref Ref) (*unstructured.Unstructured, error) {
	u, err := c.at(ref).Get(ctx, ref.Name, meta.GetOptions{})
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) {
		if details := status.Status().Details; details != nil && details.Name == ref.Name {
			return nil, fmt.Errorf("%s %w", ref, ErrAbsent)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", ref, errtext.StableError(err))
	}
	return u, nil
}

// Reread returns a Cluster as the API server has it now, for a decision that a lagging watch must not make.
// With infra, that includes the infrastructure object, if it still exists.
func (c *Client) Reread(ctx context.Context, key Key, infra *Infra) (*Cluster, error) {
	u, err := c.get(ctx, Ref{ClusterKind, key})
	if err != nil {
		return nil, err
	}
	cluster := parseCluster(u)
	if infra == nil {
		return cluster, nil
	}
	if u, err = c.get(ctx, infra.Ref); err == nil {
		cluster.Infra = parseInfra(u)
	} else if !errors.Is(err, ErrAbsent) {
		return nil, err
	}
	return cluster, nil
}

// Secret fetches a Secret's data.
func (c *Client) Secret(ctx context.Context, key Key) (map[string][]byte, error) {
	secret, err := c.API.CoreV1().Secrets(key.Namespace).Get(ctx, key.Name, meta.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading Secret %s: %w", key, errtext.StableError(err))
	}
	return secret.Data, nil
}

// Allows applies CAPZ's rule for whether Clusters in a namespace may use an identity.
func (c *Client) Allows(ctx context.Context, identity Identity, namespace string) (bool, error) {
	allowed := identity.Allowed
	switch {
	case allowed == nil:
		return false, nil
	case allowed.List == nil && allowed.Selector == nil || slices.Contains(allowed.List, namespace):
		return true, nil
	}
	selector, invalid := meta.LabelSelectorAsSelector(allowed.Selector)
	if allowed.Selector == nil || invalid != nil || selector.Empty() {
		return false, nil
	}
	found, err := c.API.CoreV1().Namespaces().Get(ctx, namespace, meta.GetOptions{})
	if err != nil {
		return false, fmt.Errorf("reading the labels of namespace %s: %w", namespace, errtext.StableError(err))
	}
	return selector.Matches(labels.Set(found.Labels)), nil
}

// EventSink is where an event recorder writes.
func (c *Client) EventSink() *coreclient.EventSinkImpl {
	return &coreclient.EventSinkImpl{Interface: c.API.CoreV1().Events("")}
}
