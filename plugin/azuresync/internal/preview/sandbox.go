package preview

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/signin"
)

// fleetSandbox is the management cluster at one moment, with what a rehearsal has done to it since.
type fleetSandbox struct {
	signin.Kubernetes
	report *builder

	mu       sync.Mutex // guards snapshot
	snapshot *capi.Snapshot
}

func (f *fleetSandbox) Snapshot() *capi.Snapshot {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.snapshot
}

func (f *fleetSandbox) Reread(_ context.Context, key capi.Key, _ *capi.Infra) (*capi.Cluster, error) {
	if cluster := f.Snapshot().Clusters[key]; cluster != nil {
		return cluster, nil
	}
	return nil, capi.ErrAbsent
}

func (f *fleetSandbox) Edit(_ context.Context, o capi.Object, edit capi.Edit) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	cluster := f.snapshot.Clusters[o.Key]
	if infra, err := f.snapshot.Infra(o.Ref); err == nil {
		o, cluster = infra.Object, f.snapshot.ClusterOf(o.Ref)
	} else if cluster != nil && o.Kind == capi.ClusterKind {
		o = cluster.Object
	} else {
		return nil
	}
	after, differs, err := o.Edited(edit)
	if err == nil && differs {
		f.snapshot = f.snapshot.With(after)
		f.report.finalizers(cluster, o, after)
	}
	return err
}

func (*fleetSandbox) SetCondition(context.Context, capi.Object, capi.Condition) error { return nil }

func (*fleetSandbox) EventSink() *coreclient.EventSinkImpl { return nil }

// written is what a rehearsal has written to Azure, by the ids of the zones and groups in lower case.
type written struct {
	mu      sync.Mutex // guards changes
	changes map[string][]plan.Change
}

// cloudSandbox hands out clients that read Azure, and lay what has been written over that. They send no write.
type cloudSandbox struct {
	signin.Cloud
	*written
}

func (c cloudSandbox) Client(credential azure.Credential, subscription string) (azure.Client, error) {
	client, err := c.Cloud.Client(credential, subscription)
	return clientSandbox{client, c.written}, err
}

// clientSandbox must override every method of azure.Client that writes.
type clientSandbox struct {
	azure.Client
	*written
}

func (c clientSandbox) Apply(ctx context.Context, change plan.Change) error {
	id := plan.ZoneOf(change).String()
	switch change := change.(type) {
	case plan.GroupCreation:
		id = change.ID.String()
	case plan.TagChange:
		id = change.Group.String()
	case plan.ZoneChange:
		if change.Old == nil {
			// An identity may be able to create a zone in a group that it may not read.
			if _, err := c.Group(ctx, change.New.ID.Group); azure.Is(err, azure.Missing) {
				return err
			}
			change.New.NameServers = []string{"(the new zone's name servers)"}
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changes[strings.ToLower(id)] = append(c.changes[strings.ToLower(id)], change)
	return nil
}

func (w *written) to(id fmt.Stringer) []plan.Change {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.changes[strings.ToLower(id.String())]
}

// replay has read fill in a part of a zone, and returns that after each change. It reads nothing of a zone that has been created or deleted.
func (w *written) replay(id plan.ZoneID, read func(*plan.Actual) error) (zone plan.Actual, err error) {
	changes := w.to(id)
	createsOrDeletes := func(change plan.Change) bool {
		_, isZone := change.(plan.ZoneChange)
		return isZone && change.Action() != plan.Update
	}
	if !slices.ContainsFunc(changes, createsOrDeletes) {
		err = read(&zone)
	}
	for _, change := range changes {
		if createsOrDeletes(change) {
			if zone, err = (plan.Actual{}), nil; change.Action() == plan.Delete {
				err = &azure.Error{Kind: azure.Missing}
			}
		}
		zone.ID = plan.ZoneOf(change) // which may be spelt in another case
		zone = zone.After(change)
	}
	return zone, err
}

func (c clientSandbox) Zone(ctx context.Context, id plan.ZoneID) (plan.Zone, error) {
	zone, err := c.replay(id, func(zone *plan.Actual) (err error) {
		zone.Zone, err = c.Client.Zone(ctx, id)
		return err
	})
	return zone.Zone, err
}

func (c clientSandbox) Records(ctx context.Context, id plan.ZoneID) ([]plan.Record, error) {
	zone, err := c.replay(id, func(zone *plan.Actual) (err error) {
		zone.Records, err = c.Client.Records(ctx, id)
		return err
	})
	return zone.Records, err
}

func (c clientSandbox) Links(ctx context.Context, id plan.ZoneID) ([]plan.Link, error) {
	zone, err := c.replay(id, func(zone *plan.Actual) (err error) {
		zone.Links, err = c.Client.Links(ctx, id)
		return err
	})
	return zone.Links, err
}

func (c clientSandbox) Delegation(ctx context.Context, id plan.ZoneID, name string) ([]plan.Record, error) {
	zone, err := c.replay(id, func(zone *plan.Actual) (err error) {
		zone.Records, err = c.Client.Delegation(ctx, id, name)
		return err
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(zone.Records, func(r plan.Record) bool { return r.Name != name }), nil
}

func (c clientSandbox) ZonesNamed(ctx context.Context, name string) ([]plan.Zone, error) {
	zones, err := c.Client.ZonesNamed(ctx, name)
	return slices.DeleteFunc(zones, func(zone plan.Zone) bool {
		_, deleted := c.replay(zone.ID, func(*plan.Actual) error { return nil })
		return deleted != nil
	}), err
}

func (c clientSandbox) Group(ctx context.Context, id plan.GroupID) (plan.Group, error) {
	group, err := c.Client.Group(ctx, id)
	for _, change := range c.to(id) {
		switch change := change.(type) {
		case plan.GroupCreation:
			group, err = change.Group, nil
		case plan.TagChange:
			group.Labels = change.After(group.Labels)
		}
	}
	return group, err
}
