package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// fakeAzure holds zones and groups in memory, so that what takes minutes can be tested in virtual time.
// The tests in test/azuresync run the real SDK against a strict emulator.
type fakeAzure struct {
	mu       sync.Mutex // guards all below
	zones    map[plan.ZoneID]*plan.Actual
	groups   map[plan.GroupID]plan.Labels
	requests []request
	versions int
	// intercept sees each request first, and may delay or fail it.
	intercept func(ctx context.Context, text string) error
	// audit sees each change that is about to be made, under the lock.
	audit func(plan.Change)
}

// request has the text "list ZONE" or the like, or else that of its change.
type request struct {
	text string
	at   time.Time
}

var (
	errMissing = &azure.Error{Kind: azure.Missing}
	errStale   = &azure.Error{Kind: azure.Stale}
	errPassing = &azure.Error{Kind: azure.Transient}
)

type fakeClient struct {
	azure.Client
	*fakeAzure
}

func (a *fakeAzure) Client(azure.Credential, string) (azure.Client, error) {
	return fakeClient{fakeAzure: a}, nil
}

// IsServed is true while a zone has the servers, whoever may read it.
func (a *fakeAzure) IsServed(_ context.Context, name string, servers []string) (served bool) {
	a.change(func() {
		for id, zone := range a.zones {
			served = served || id.Name == name && !id.Private && slices.Equal(zone.NameServers, servers)
		}
	})
	return served
}

// on has handle see the requests whose text starts with the prefix. A nil handle ends that.
func (a *fakeAzure) on(prefix string, handle func(context.Context) error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.intercept = func(ctx context.Context, text string) error {
		if handle == nil || !strings.HasPrefix(text, prefix) {
			return nil
		}
		return handle(ctx)
	}
}

// change is for what someone else does.
func (a *fakeAzure) change(do func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	do()
}

// times returns when the requests came whose text starts with the prefix.
func (a *fakeAzure) times(prefix string) (times []time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range a.requests {
		if strings.HasPrefix(r.text, prefix) {
			times = append(times, r.at)
		}
	}
	return times
}

// addresses returns every record named api and every delegation, as lines in order.
func (a *fakeAzure) addresses() (lines []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for id, zone := range a.zones {
		for _, r := range zone.Records {
			if r.Name == plan.API || r.Type == plan.NS {
				value, _, _ := strings.Cut(r.Values[0], "-")
				lines = append(lines, id.FQDN(r.Name)+" "+value)
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func (a *fakeAzure) receive(ctx context.Context, text string) error {
	a.mu.Lock()
	a.requests = append(a.requests, request{text, time.Now()})
	intercept := a.intercept
	a.mu.Unlock()
	if intercept == nil {
		return nil
	}
	return intercept(ctx, text)
}

func (a *fakeAzure) read(ctx context.Context, verb string, id plan.ZoneID) (plan.Actual, error) {
	if id.Private {
		verb += " private"
	}
	if err := a.receive(ctx, verb+" "+id.Name); err != nil {
		return plan.Actual{}, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	zone := a.zones[id]
	if zone == nil {
		return plan.Actual{}, errMissing
	}
	return plan.Actual{Zone: zone.Zone, Records: slices.Clone(zone.Records), Links: slices.Clone(zone.Links)}, nil
}

func (fakeClient) Tenant() string { return "tenant" }

func (c fakeClient) Zone(ctx context.Context, id plan.ZoneID) (plan.Zone, error) {
	zone, err := c.read(ctx, "get", id)
	return zone.Zone, err
}

func (c fakeClient) ZonesNamed(ctx context.Context, name string) (zones []plan.Zone, err error) {
	if err := c.receive(ctx, "search "+name); err != nil {
		return nil, err
	}
	c.change(func() {
		for id, zone := range c.zones {
			if id.Name == name && !id.Private {
				zones = append(zones, zone.Zone)
			}
		}
	})
	return zones, nil
}

func (c fakeClient) Records(ctx context.Context, id plan.ZoneID) ([]plan.Record, error) {
	zone, err := c.read(ctx, "list", id)
	return zone.Records, err
}

func (c fakeClient) Links(ctx context.Context, id plan.ZoneID) ([]plan.Link, error) {
	zone, err := c.read(ctx, "links", id)
	return zone.Links, err
}

func (c fakeClient) Delegation(ctx context.Context, id plan.ZoneID, name string) ([]plan.Record, error) {
	zone, err := c.read(ctx, "delegation", id)
	if found := (plan.Parent{Name: name, Records: zone.Records}).Delegation(); found != nil {
		return []plan.Record{*found}, nil
	}
	return nil, ignoreMissing(err)
}

func (c fakeClient) Group(ctx context.Context, id plan.GroupID) (group plan.Group, err error) {
	if err := c.receive(ctx, "get group "+id.Name); err != nil {
		return group, err
	}
	c.change(func() { group = plan.Group{ID: id, Labels: maps.Clone(c.groups[id])} })
	if group.Labels == nil {
		return group, errMissing
	}
	return group, nil
}

func (c fakeClient) GroupNames(ctx context.Context) (names []string, err error) {
	err = c.receive(ctx, "search groups")
	c.change(func() {
		for id := range c.groups {
			names = append(names, id.Name)
		}
	})
	return names, err
}

// Resources is what a caller gets who may read nothing.
func (c fakeClient) Resources(ctx context.Context, id plan.GroupID) ([]string, error) {
	return nil, c.receive(ctx, "list group "+id.Name)
}

func (c fakeClient) Apply(ctx context.Context, change plan.Change) error {
	if err := cmp.Or(c.receive(ctx, change.String()), azure.CheckGuard(ctx)); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.check(change); err != nil {
		return err
	}
	if c.audit != nil {
		c.audit(change)
	}
	c.make(change)
	return nil
}

// check is Azure's: a write needs what it goes into, and the ETag that it was planned on.
func (a *fakeAzure) check(change plan.Change) error {
	switch change := change.(type) {
	case plan.RecordChange:
		if a.zones[change.Zone] == nil {
			return errMissing
		}
		var present plan.Record
		record := cmp.Or(change.Old, change.New)
		for _, r := range a.zones[change.Zone].Records {
			if r.Name == record.Name && r.Type == record.Type {
				present = r
			} else if r.Name == record.Name && change.Old == nil && (r.Type == plan.CNAME || record.Type == plan.CNAME) {
				return errPassing
			}
		}
		if change.Old == nil && present.Name != "" || change.Old != nil && change.Old.ETag != present.ETag {
			return errStale
		}
	case plan.ZoneChange:
		present := a.zones[cmp.Or(change.Old, change.New).ID]
		if (change.Old == nil) != (present == nil) || present != nil && present.ETag != change.Old.ETag {
			return errStale
		}
	case plan.LinkChange:
		if a.zones[change.Zone] == nil {
			return errMissing
		}
	}
	return nil
}

// make needs the lock.
func (a *fakeAzure) make(change plan.Change) {
	a.versions++
	switch change := change.(type) {
	case plan.RecordChange:
		if change.New != nil {
			change.New.ETag = fmt.Sprint(a.versions)
		}
		a.zones[change.Zone].Records = change.After(a.zones[change.Zone].Records)
	case plan.LinkChange:
		a.zones[change.Zone].Links = nil
		if change.New != nil {
			a.zones[change.Zone].Links = []plan.Link{*change.New}
		}
	case plan.ZoneChange:
		switch change.Action() {
		case plan.Create:
			change.New.NameServers, change.New.ETag = []string{fmt.Sprint("ns-", a.versions)}, fmt.Sprint(a.versions)
			a.zones[change.New.ID] = &plan.Actual{Zone: *change.New}
		case plan.Update:
			change.New.ETag = fmt.Sprint(a.versions)
			a.zones[change.New.ID].Zone = *change.New
		case plan.Delete:
			delete(a.zones, change.Old.ID)
		}
	case plan.GroupCreation:
		a.groups[change.ID] = change.Labels
	case plan.TagChange:
		a.groups[change.Group] = change.After(a.groups[change.Group])
	}
}
