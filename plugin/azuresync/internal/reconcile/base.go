package reconcile

import (
	"context"
	"slices"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

func (c *Controller) baseClient() (*azure.Client, error) {
	if c.cfg.BaseGroup.Subscription == "" {
		return nil, plan.BaseZoneUnavailable.With("the base zone has no subscription: set the subscription option, or AZURE_SUBSCRIPTION_ID")
	}
	return c.baseClientIn(c.cfg.BaseGroup.Subscription)
}

func (c *Controller) baseClientIn(subscription string) (*azure.Client, error) {
	credential, err := c.cfg.Credentials.base()
	if err != nil {
		return nil, plan.BaseZoneUnavailable.With("the base zone has no credential: %v", err)
	}
	return c.cloud.Client(credential, subscription)
}

// asBaseProblem keeps a failure of the base zone, or of its credential, from reading as one of the Cluster's.
func asBaseProblem(err error) error {
	if kind := azure.KindOf(err); kind == 0 || kind == azure.Stale || kind == azure.Withheld || kind == azure.Lasting {
		return err
	}
	return plan.BaseZoneUnavailable.With("the base zone: %v", err)
}

func (c *Controller) listBase(ctx context.Context) (records []plan.Record, err error) {
	// A credential in use is asked for in each resync.
	c.cloud.Forget(2*c.cfg.Resync + passTimeout)

	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	client, err := c.baseClient()
	if err == nil {
		records, err = client.Records(ctx, c.base.id)
	}
	return records, asBaseProblem(err)
}

// baseListed wakes the Clusters whose names someone else has touched, and those that may be orphans.
func (c *Controller) baseListed(records, changed []plan.Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range c.trackers {
		if slices.ContainsFunc(changed, func(r plan.Record) bool { return r.Concerns(key.Name) }) {
			c.poke(job{key, publicZone})
		}
		// With the first listing, a task can appear that had no ground before.
		c.enqueue(key)
	}
	for _, record := range records {
		if mark, ok := record.Labels.Mark(); ok && mark.Owner == c.cfg.Owner && record.Type == plan.NS && record.Name == mark.Cluster.Name {
			c.queue.Add(job{mark.Cluster, publicZone})
		}
	}
}

// rereadDelegation reads the one record, which costs none of the few listings that Azure allows.
func (p *pass) rereadDelegation() (plan.Parent, error) {
	parent := plan.Parent{Zone: p.base.id, Name: p.tracker.key.Name}
	client, err := p.baseClient()
	if err != nil {
		return parent, asBaseProblem(err)
	}
	record, err := client.Delegation(p.ctx, parent.Zone, parent.Name)
	switch {
	case azure.KindOf(err) == azure.Missing:
		p.base.note(plan.RecordChange{Old: &plan.Record{Name: parent.Name, Type: plan.NS}})
	case err != nil:
		return parent, asBaseProblem(err)
	default:
		parent.Records = []plan.Record{record}
		p.base.note(plan.RecordChange{New: &record})
	}
	return parent, nil
}
