// Package preflight checks that a replica could do the writer's work. It writes nothing and needs no
// Lease, so a new pod can pass while an old one leads. It looks at nothing that concerns only one Cluster.
package preflight

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	coordination "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/reconcile"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/signin"
)

// azureTimeout bounds how long an Azure that does not answer stays out of the log.
const azureTimeout = 30 * time.Second

var log = clog.NewWithPlugin("azuresync")

// retry spares Azure's sign-in and the audit log, and still notices a repair well within a rollout's deadline.
var retry = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: math.MaxInt, Cap: 10 * time.Second}

// Checks are those of one stanza.
type Checks struct {
	reconcile.Config
	DryRun bool
	Fleet  *capi.Fleet
}

// Run logs each cause as it is found, and returns once every check has passed. It fails only when ctx ends.
func (c Checks) Run(ctx context.Context) error {
	checks := []func(context.Context) error{c.checkWatches, c.checkRights}
	if !c.DryRun {
		checks = append(checks, func(ctx context.Context) error { return c.Fleet.CheckLease(ctx, c.Lease) })
	}
	// release is the way out for someone whose credential has gone.
	if !c.Release {
		checks = append(checks, c.checkBaseZone, c.checkSecrets)
	}
	var running sync.WaitGroup
	for _, check := range checks {
		running.Go(func() { untilPassed(ctx, check) })
	}
	running.Wait()
	return ctx.Err()
}

func untilPassed(ctx context.Context, check func(context.Context) error) {
	var logged string
	// The caller sees the end of ctx for itself.
	_ = retry.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		err := check(ctx)
		if err != nil && ctx.Err() == nil && !errors.Is(err, capi.ErrNotSynced) && err.Error() != logged {
			logged = err.Error()
			log.Errorf("Not ready: %s", logged)
		}
		return err == nil, nil
	})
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

// checkRights asks about the management cluster's namespace, so that rights that are granted by namespace pass too.
func (c Checks) checkRights(ctx context.Context) error {
	namespace := capi.Key{Namespace: c.Management.Namespace}
	clusters, infrastructure := capi.ClusterKind.Group, capi.AzureClusterKind.Group
	rights := []capi.Right{
		{Verb: "get", Group: clusters, Resource: "clusters", Key: namespace},
		{Verb: "get", Group: infrastructure, Resource: "azureclusters", Key: namespace},
	}
	if !c.DryRun {
		rights = append(rights,
			capi.Right{Verb: "patch", Group: clusters, Resource: "clusters", Key: namespace},
			capi.Right{Verb: "patch", Group: infrastructure, Resource: "azureclusters", Key: namespace},
			capi.Right{Verb: "update", Group: coordination.GroupName, Resource: "leases", Key: c.Lease})
	}
	if !c.DryRun && !c.Release {
		rights = append(rights,
			capi.Right{Verb: "patch", Group: infrastructure, Resource: "azureclusters/status", Key: namespace},
			capi.Right{Verb: "create", Resource: "events", Key: namespace})
	}

	var missing []string
	for _, right := range rights {
		if allowed, err := c.Fleet.May(ctx, right); err != nil {
			return err
		} else if !allowed {
			missing = append(missing, right.String())
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("this account may not %s", strings.Join(missing, ", or "))
	}
	return nil
}

// checkSecrets is content with one Secret. A role may name the Secrets that it covers, and anyone's identity can name another.
func (c Checks) checkSecrets(ctx context.Context) error {
	fleet := c.Fleet.Snapshot()
	if err, started := fleet.Watches[capi.IdentityKind]; !started || err != nil {
		return capi.ErrNotSynced // checkWatches gives the cause
	}
	secrets := fleet.IdentitySecrets()
	for _, secret := range secrets {
		if allowed, err := c.Fleet.May(ctx, capi.Right{Verb: "get", Resource: "secrets", Key: secret}); allowed || err != nil {
			return err
		}
	}
	if len(secrets) > 0 {
		return fmt.Errorf("this account may not get the Secret of any AzureClusterIdentity, such as %s", secrets[0])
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
	if _, err = client.Delegation(ctx, plan.ZoneID{Group: c.BaseGroup, Name: c.Base}, plan.Apex); err != nil {
		return fmt.Errorf("the base zone %s in %s cannot be read: %w", c.Base, c.BaseGroup.Name, err)
	}
	return nil
}
