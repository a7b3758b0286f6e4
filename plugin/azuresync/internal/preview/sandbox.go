package preview

import (
	"cmp"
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

// cloudSandbox reads Azure, and lays what a rehearsal has written over that. It sends no write.
type cloudSandbox struct {
	mu sync.Mutex // guards changes
	// changes are by the id of their zone or group, in lower case.
	changes map[string][]plan.Change
}

// over returns the Cloud whose clients write to the sandbox.
func (s *cloudSandbox) over(cloud signin.Cloud) signin.Cloud { return sandboxedCloud{cloud, s} }

type sandboxedCloud struct {
	real signin.Cloud
	*cloudSandbox
}

func (c sandboxedCloud) Client(credential azure.Credential, subscription string) (azure.Client, error) {
	client, err := c.real.Client(credential, subscription)
	return sandboxedClient{client, c.cloudSandbox}, err
}

// sandboxedClient must override every method of azure.Client that writes.
type sandboxedClient struct {
	azure.Client
	*cloudSandbox
}

// newServers stands for what Azure would assign to a new zone.
const newServers = "(the new zone's name servers)"

func (c sandboxedClient) Apply(ctx context.Context, change plan.Change) error {
	var id fmt.Stringer
	switch change := change.(type) {
	case plan.RecordChange:
		id = change.Zone
	case plan.LinkChange:
		id = change.Zone
	case plan.GroupCreation:
		id = change.ID
	case plan.TagChange:
		id = change.Group
	case plan.ZoneChange:
		zone := cmp.Or(change.New, change.Old)
		if id = zone.ID; change.Old == nil {
			// An identity may be able to create a zone in a group that it may not read.
			if _, err := c.Group(ctx, zone.ID.Group); azure.KindOf(err) == azure.Missing {
				return err
			}
			zone.NameServers = []string{newServers}
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	key := strings.ToLower(id.String())
	c.changes[key] = append(c.changes[key], change)
	return nil
}

// replay returns what read finds in Azure, after each change that was made to it. It reads
// nothing if a change has created or deleted the zone or group, and then starts from there.
func replay[T any](s *cloudSandbox, id fmt.Stringer, read func() (T, error), apply func(T, plan.Change) T) (value T, err error) {
	s.mu.Lock()
	changes := s.changes[strings.ToLower(id.String())]
	s.mu.Unlock()
	start := -1
	for i, change := range changes {
		_, isZone := change.(plan.ZoneChange)
		_, isGroup := change.(plan.GroupCreation)
		if isGroup || isZone && change.Action() != plan.Update {
			start = i
		}
	}
	switch {
	case start < 0:
		value, err = read()
	case changes[start].Action() == plan.Delete:
		return value, &azure.Error{Kind: azure.Missing}
	}
	for _, change := range changes[max(start, 0):] {
		value = apply(value, change)
	}
	return value, err
}

func (c sandboxedClient) Zone(ctx context.Context, id plan.ZoneID) (plan.Zone, error) {
	read := func() (plan.Zone, error) { return c.Client.Zone(ctx, id) }
	return replay(c.cloudSandbox, id, read, func(zone plan.Zone, change plan.Change) plan.Zone {
		if change, isZone := change.(plan.ZoneChange); isZone {
			return *change.New
		}
		return zone
	})
}

func (c sandboxedClient) ZonesNamed(ctx context.Context, name string) ([]plan.Zone, error) {
	zones, err := c.Client.ZonesNamed(ctx, name)
	return slices.DeleteFunc(zones, func(zone plan.Zone) bool {
		_, err := replay(c.cloudSandbox, zone.ID, func() (plan.Zone, error) { return zone, nil }, func(z plan.Zone, _ plan.Change) plan.Zone { return z })
		return err != nil
	}), err
}

func applyToRecords(records []plan.Record, change plan.Change) []plan.Record {
	if change, isRecord := change.(plan.RecordChange); isRecord {
		return change.After(records)
	}
	return records
}

func (c sandboxedClient) Records(ctx context.Context, id plan.ZoneID) ([]plan.Record, error) {
	return replay(c.cloudSandbox, id, func() ([]plan.Record, error) { return c.Client.Records(ctx, id) }, applyToRecords)
}

func (c sandboxedClient) Delegation(ctx context.Context, id plan.ZoneID, name string) (plan.Record, error) {
	records, err := replay(c.cloudSandbox, id, func() ([]plan.Record, error) {
		record, err := c.Client.Delegation(ctx, id, name)
		if azure.KindOf(err) == azure.Missing {
			return nil, nil
		}
		return []plan.Record{record}, err
	}, applyToRecords)
	if i := slices.IndexFunc(records, func(r plan.Record) bool { return r.Name == name && r.Type == plan.NS }); i >= 0 {
		return records[i], err
	}
	return plan.Record{}, cmp.Or(err, error(&azure.Error{Kind: azure.Missing}))
}

func (c sandboxedClient) Links(ctx context.Context, id plan.ZoneID) ([]plan.Link, error) {
	read := func() ([]plan.Link, error) { return c.Client.Links(ctx, id) }
	return replay(c.cloudSandbox, id, read, func(links []plan.Link, change plan.Change) []plan.Link {
		if change, isLink := change.(plan.LinkChange); isLink {
			links = slices.DeleteFunc(links, func(l plan.Link) bool { return l.Name == cmp.Or(change.New, change.Old).Name })
			if change.New != nil {
				links = append(links, *change.New)
			}
		}
		return links
	})
}

func (c sandboxedClient) Group(ctx context.Context, id plan.GroupID) (plan.Group, error) {
	read := func() (plan.Group, error) { return c.Client.Group(ctx, id) }
	return replay(c.cloudSandbox, id, read, func(group plan.Group, change plan.Change) plan.Group {
		switch change := change.(type) {
		case plan.GroupCreation:
			return change.Group
		case plan.TagChange:
			group.Labels = change.After(group.Labels)
		}
		return group
	})
}
