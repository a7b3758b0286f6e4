package capi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	authorization "k8s.io/api/authorization/v1"
	coordination "k8s.io/api/coordination/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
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
	dynamic *dynamic.DynamicClient
	core    *coreclient.CoreV1Client
	watcher *kubewatch.Client
	reviews *authorizationclient.AuthorizationV1Client
	leases  *coordinationclient.CoordinationV1Client

	mu sync.Mutex // guards resources
	// resources says where each kind was last found.
	resources map[schema.GroupKind]schema.GroupVersionResource
}

// NewClient contacts nothing.
func NewClient(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst, config.WarningHandler = qps, burst, rest.NoWarnings{}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	c := &Client{resources: map[schema.GroupKind]schema.GroupVersionResource{}}
	if c.dynamic, err = dynamic.NewForConfigAndClient(config, httpClient); err != nil {
		return nil, err
	}
	if c.watcher, err = mirror.NewClient(config, httpClient); err != nil {
		return nil, err
	}
	if c.reviews, err = authorizationclient.NewForConfigAndClient(config, httpClient); err != nil {
		return nil, err
	}
	if c.leases, err = coordinationclient.NewForConfigAndClient(config, httpClient); err != nil {
		return nil, err
	}
	c.core, err = coreclient.NewForConfigAndClient(config, httpClient)
	return c, err
}

// discover returns a group's namespaced kinds, each at the most preferred version that serves it.
// The group's own preferred version will not do: all infrastructure providers share one group.
func (c *Client) discover(ctx context.Context, name string) (map[string]schema.GroupVersionResource, error) {
	ctx, cancel := context.WithTimeout(ctx, mirror.RequestTimeout)
	defer cancel()
	var group meta.APIGroup
	if err := c.core.RESTClient().Get().AbsPath("/apis", name).Do(ctx).Into(&group); err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	kinds := map[string]schema.GroupVersionResource{}
	// The server lists versions by priority.
	for _, version := range slices.Backward(group.Versions) {
		var list meta.APIResourceList
		if err := c.core.RESTClient().Get().AbsPath("/apis", version.GroupVersion).Do(ctx).Into(&list); err != nil && !apierrors.IsNotFound(err) {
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
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resources[kind] = resource
	return resource, nil
}

// at returns the client for an object whose kind has been located.
func (c *Client) at(ref Ref) dynamic.ResourceInterface {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.dynamic.Resource(c.resources[ref.Kind]).Namespace(ref.Namespace)
}

// get returns ErrAbsent only for a 404 that speaks of the object, and not for one of a version that is no longer served.
func (c *Client) get(ctx context.Context, ref Ref) (*unstructured.Unstructured, error) {
	ctx, cancel := context.WithTimeout(ctx, mirror.RequestTimeout)
	defer cancel()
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
	ctx, cancel := context.WithTimeout(ctx, mirror.RequestTimeout)
	defer cancel()
	secret, err := c.core.Secrets(key.Namespace).Get(ctx, key.Name, meta.GetOptions{})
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
	ctx, cancel := context.WithTimeout(ctx, mirror.RequestTimeout)
	defer cancel()
	found, err := c.core.Namespaces().Get(ctx, namespace, meta.GetOptions{})
	if err != nil {
		return false, fmt.Errorf("reading the labels of namespace %s: %w", namespace, errtext.StableError(err))
	}
	return selector.Matches(labels.Set(found.Labels)), nil
}

// EventSink is where an event recorder writes.
func (c *Client) EventSink() *coreclient.EventSinkImpl {
	return &coreclient.EventSinkImpl{Interface: c.core.Events("")}
}

// Reference is the object as an Event names it.
func (o Object) Reference() *core.ObjectReference {
	return &core.ObjectReference{APIVersion: o.Kind.Group + "/" + o.Version, Kind: o.Kind.Kind, Namespace: o.Namespace, Name: o.Name, UID: o.UID}
}

// Right is a verb on a resource, such as "azureclusters/status", in a namespace. Without a name it is on all objects there.
type Right struct {
	Verb, Group, Resource string
	Key
}

func (r Right) String() string {
	resource := schema.GroupResource{Group: r.Group, Resource: r.Resource}
	return fmt.Sprintf("%s %s in namespace %s", r.Verb, strings.TrimSpace(resource.String()+" "+r.Name), r.Namespace)
}

// May asks the API server whether this client has a right. Kubernetes lets every account ask that of itself.
func (c *Client) May(ctx context.Context, right Right) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, mirror.RequestTimeout)
	defer cancel()
	resource, subresource, _ := strings.Cut(right.Resource, "/")
	review := &authorization.SelfSubjectAccessReview{}
	review.Spec.ResourceAttributes = &authorization.ResourceAttributes{
		Verb: right.Verb, Group: right.Group, Resource: resource, Subresource: subresource, Namespace: right.Namespace, Name: right.Name,
	}
	review, err := c.reviews.SelfSubjectAccessReviews().Create(ctx, review, meta.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("asking the management cluster for this account's rights: %w", errtext.StableError(err))
	}
	return review.Status.Allowed, nil
}

// CheckLease returns an error unless the Lease can be read or, if there is none yet, created. It changes nothing.
func (c *Client) CheckLease(ctx context.Context, key Key) error {
	ctx, cancel := context.WithTimeout(ctx, mirror.RequestTimeout)
	defer cancel()
	leases := c.leases.Leases(key.Namespace)
	_, err := leases.Get(ctx, key.Name, meta.GetOptions{})
	if apierrors.IsNotFound(err) {
		lease := &coordination.Lease{ObjectMeta: meta.ObjectMeta{Name: key.Name}}
		_, err = leases.Create(ctx, lease, meta.CreateOptions{DryRun: []string{meta.DryRunAll}})
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("the Lease %s cannot be used: %w", key, errtext.StableError(err))
	}
	return nil
}
