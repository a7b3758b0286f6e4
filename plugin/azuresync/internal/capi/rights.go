package capi

import (
	"context"
	"fmt"
	"strings"

	authorization "k8s.io/api/authorization/v1"
	coordination "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/mirror"
	"github.com/fleetdns/fleetdns/plugin/internal/errtext"
)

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
