package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// fakeAzure holds zones in memory, so that scheduling can be tested in virtual time. It checks no ETag,
// and has no resource groups. The tests in test/azuresync run the real SDK against a strict emulator.
type fakeAzure struct {
	mu       sync.Mutex // guards all below
	zones    map[plan.ZoneID]*plan.Private
	requests []request
	// intercept sees each request first, and may delay or fail it.
	intercept func(ctx context.Context, text string) error
}

// request has the text "list ZONE" or the like, or else that of its change.
type request struct {
	text string
	at   time.Time
}

var errMissing = &azure.Error{Kind: azure.Missing}

type fakeClient struct {
	azure.Client
	*fakeAzure
}

func (a *fakeAzure) Client(azure.Credential, string) (azure.Client, error) {
	return fakeClient{fakeAzure: a}, nil
}

func (*fakeAzure) Forget(time.Duration) {}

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

// addresses returns every A record and delegation, as lines in order.
func (a *fakeAzure) addresses() (lines []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for id, zone := range a.zones {
		for _, r := range zone.Records {
			if r.Name == plan.API || r.Type == plan.NS {
				lines = append(lines, id.FQDN(r.Name)+" "+r.Values[0])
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

func (a *fakeAzure) read(ctx context.Context, verb string, id plan.ZoneID) (plan.Private, error) {
	if id.Private {
		verb += " private"
	}
	if err := a.receive(ctx, verb+" "+id.Name); err != nil {
		return plan.Private{}, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	zone := a.zones[id]
	if zone == nil {
		return plan.Private{}, errMissing
	}
	return plan.Private{Zone: zone.Zone, Records: slices.Clone(zone.Records), Links: slices.Clone(zone.Links)}, nil
}

func (fakeClient) Tenant() string { return "tenant" }

func (fakeClient) GroupsWithTag(context.Context, string) ([]string, error) { return nil, nil }

func (c fakeClient) Zone(ctx context.Context, id plan.ZoneID) (plan.Zone, error) {
	zone, err := c.read(ctx, "get", id)
	return zone.Zone, err
}

func (c fakeClient) Records(ctx context.Context, id plan.ZoneID) ([]plan.Record, error) {
	zone, err := c.read(ctx, "list", id)
	return zone.Records, err
}

func (c fakeClient) Links(ctx context.Context, id plan.ZoneID) ([]plan.Link, error) {
	zone, err := c.read(ctx, "links", id)
	return zone.Links, err
}

func (c fakeClient) Delegation(ctx context.Context, id plan.ZoneID, name string) (plan.Record, error) {
	zone, err := c.read(ctx, "delegation", id)
	if found := (plan.Parent{Name: name, Records: zone.Records}).Delegation(); found != nil {
		return *found, nil
	}
	return plan.Record{}, cmp.Or(err, error(errMissing))
}

func (c fakeClient) Apply(ctx context.Context, change plan.Change) error {
	if err := c.receive(ctx, change.String()); err != nil {
		return err
	}
	if err := azure.CheckGuard(ctx); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch change := change.(type) {
	case plan.RecordChange:
		if change.New != nil {
			change.New.ETag = fmt.Sprint(len(c.requests))
		}
		c.zones[change.Zone].Records = change.After(c.zones[change.Zone].Records)
	case plan.LinkChange:
		c.zones[change.Zone].Links = nil
		if change.New != nil {
			c.zones[change.Zone].Links = []plan.Link{*change.New}
		}
	case plan.ZoneChange:
		switch change.Action() {
		case plan.Create:
			change.New.NameServers = []string{"ns"}
			c.zones[change.New.ID] = &plan.Private{Zone: *change.New}
		case plan.Update:
			c.zones[change.New.ID].Zone = *change.New
		case plan.Delete:
			delete(c.zones, change.Old.ID)
		}
	}
	return nil
}
