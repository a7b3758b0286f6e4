// Package preflight checks that a replica could do the writer's work. It writes nothing and needs no
// Lease, so a new pod can pass while an old one leads. It looks at nothing that concerns only one Cluster.
package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	authorization "k8s.io/api/authorization/v1"
	coordination "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/mirror"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/reconcile"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/signin"
	"github.com/fleetdns/fleetdns/plugin/internal/errtext"
)

const (
	// azureTimeout bounds how long an Azure that does not answer stays out of the log.
	azureTimeout = 30 * time.Second
	// longestPause spares Azure's sign-in and the audit log, and still notices a repair well within a rollout's deadline.
	longestPause = 10 * time.Second
)

var log = clog.NewWithPlugin("azuresync")

// Checks are those of one stanza.
type Checks struct {
	reconcile.Config
	DryRun bool
	Fleet  *capi.Fleet
}

type check = func(context.Context) error

// Run logs each cause as it is found, and returns once every check has passed. It fails only when ctx ends.
func (c Checks) Run(ctx context.Context) error {
	checks := append(c.rights(), c.checkWatches)
	// release is the way out for someone whose credential has gone.
	if !c.Release {
		checks = append(checks, c.checkBaseZone, c.checkSecrets)
	}
	var running sync.WaitGroup
	for _, check := range checks {
		var logged string
		running.Go(func() {
			mirror.Retry(ctx, longestPause, func() (passed bool) {
				err := check(ctx)
				if err != nil && ctx.Err() == nil && !errors.Is(err, capi.ErrNotSynced) && err.Error() != logged {
					logged = err.Error()
					log.Errorf("Not ready: %s", logged)
				}
				return err == nil
			})
		})
	}
	running.Wait()
	return ctx.Err()
}

func (c Checks) checkWatches(context.Context) error {
	kinds := []schema.GroupKind{capi.ClusterKind, capi.AzureClusterKind, capi.IdentityKind}
	if c.Release {
		kinds = kinds[:1]
	}
	watches := c.Fleet.Snapshot().Watches
	for _, kind := range kinds {
		if err, started := watches[kind]; !started {
			return capi.ErrNotSynced
		} else if err != nil {
			return fmt.Errorf("cannot follow %s: %w", kind, err)
		}
	}
	return nil
}

// may fails unless this account has a verb on a resource, such as "azureclusters/status". Kubernetes lets every account ask that of itself.
func (c Checks) may(ctx context.Context, verb, group, resource string, key capi.Key) error {
	attributes := &authorization.ResourceAttributes{Verb: verb, Group: group, Namespace: key.Namespace, Name: key.Name}
	attributes.Resource, attributes.Subresource, _ = strings.Cut(resource, "/")
	review := &authorization.SelfSubjectAccessReview{Spec: authorization.SelfSubjectAccessReviewSpec{ResourceAttributes: attributes}}
	review, err := c.Fleet.API.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, meta.CreateOptions{})
	if err != nil {
		return fmt.Errorf("asking the management cluster for this account's rights: %w", errtext.StableError(err))
	} else if review.Status.Allowed {
		return nil
	}
	what := strings.TrimSpace(schema.GroupResource{Group: group, Resource: resource}.String() + " " + key.Name)
	return fmt.Errorf("%w %s %s in namespace %s", errMayNot, verb, what, key.Namespace)
}

var errMayNot = errors.New("this account may not")

// rights asks about the management cluster's namespace, so that rights that are granted by namespace pass too.
func (c Checks) rights() []check {
	right := func(verb, group, resource string) check {
		return func(ctx context.Context) error {
			return c.may(ctx, verb, group, resource, capi.Key{Namespace: c.Management.Namespace})
		}
	}
	clusters, infrastructure := capi.ClusterKind.Group, capi.AzureClusterKind.Group
	rights := []check{right("get", clusters, "clusters"), right("get", infrastructure, "azureclusters")}
	if !c.DryRun {
		rights = append(rights, right("patch", clusters, "clusters"), right("patch", infrastructure, "azureclusters"), c.checkLease)
	}
	if !c.DryRun && !c.Release {
		rights = append(rights, right("patch", infrastructure, "azureclusters/status"), right("create", "", "events"))
	}
	return rights
}

// checkLease sees that the Lease can be read or, if there is none yet, created, and that it can be renewed.
func (c Checks) checkLease(ctx context.Context) error {
	leases := c.Fleet.API.CoordinationV1().Leases(c.Lease.Namespace)
	_, err := leases.Get(ctx, c.Lease.Name, meta.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = leases.Create(ctx, &coordination.Lease{ObjectMeta: meta.ObjectMeta{Name: c.Lease.Name}}, meta.CreateOptions{DryRun: []string{meta.DryRunAll}})
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("the Lease %s cannot be used: %w", c.Lease, errtext.StableError(err))
	}
	return c.may(ctx, "update", coordination.GroupName, "leases", c.Lease)
}

// checkSecrets is content with one Secret. A role may name the Secrets that it covers, and anyone's identity can name another.
func (c Checks) checkSecrets(ctx context.Context) error {
	fleet := c.Fleet.Snapshot()
	if err, started := fleet.Watches[capi.IdentityKind]; !started || err != nil {
		return capi.ErrNotSynced // checkWatches gives the cause
	}
	var refused []string
	for _, identity := range fleet.Identities.Items {
		if identity.Secret.Name == "" {
			continue
		}
		if err := c.may(ctx, "get", "", "secrets", identity.Secret); !errors.Is(err, errMayNot) {
			return err
		}
		refused = append(refused, identity.Secret.String())
	}
	if len(refused) > 0 {
		return fmt.Errorf("%w get the Secret of any AzureClusterIdentity, such as %s", errMayNot, slices.Min(refused))
	}
	return nil
}

// checkBaseZone signs in and reads one record, since Azure allows few listings.
func (c Checks) checkBaseZone(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, azureTimeout)
	defer cancel()
	client, err := signin.Clients{Cloud: c.Azure, Pod: c.Credentials}.Base(c.BaseGroup.Subscription)
	if err != nil {
		return err
	}
	if _, err = client.Delegation(ctx, c.BaseZone(), plan.Apex); err != nil {
		return fmt.Errorf("the base zone %s in %s cannot be read: %w", c.Base, c.BaseGroup.Name, err)
	}
	return nil
}
