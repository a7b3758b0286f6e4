// Package zonesync brings one Cluster's zones in Azure in line with what it should have. Each
// exported method reads Azure, has package plan work out the changes, applies them, and returns a Result.
// When to call them is package reconcile's business.
package zonesync

import (
	"context"
	"sync"

	"github.com/coredns/coredns/plugin"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/basezone"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/signin"
)

var (
	log = clog.NewWithPlugin("azuresync")

	changeCount = promauto.NewCounterVec(prometheus.CounterOpts{
		Namespace: plugin.Namespace, Subsystem: "azuresync", Name: "changes_total", Help: "Changes made in Azure.",
	}, []string{"zone", "action"})
)

// StartCounters exports a base zone's counters at 0, so that increase() sees the first change.
func StartCounters(base string) {
	for _, action := range []plan.Action{plan.Create, plan.Update, plan.Delete} {
		changeCount.WithLabelValues(base, string(action))
	}
}

// Shared is what the zones of all Clusters have in common.
type Shared struct {
	Settings intent.Settings
	Fleet    func() *capi.Snapshot
	Clients  signin.Clients
	Base     *basezone.Cache
	DryRun   bool

	locks    locks
	retirees retirees
	// proven holds the last intent.Access that worked in each subscription, by its ID in lower case.
	proven sync.Map
}

// Finalize saves a Cluster's finalizers, so that nothing in Azure can outlive it unnoticed.
type Finalize func(context.Context) error

// writer applies the changes of one call, and collects its Result.
type writer struct {
	Result
	cluster capi.Key
	base    *basezone.Cache
	dryRun  bool
	// finalize is nil once it has succeeded, and for a Cluster that is being deleted or has vanished.
	finalize Finalize
}

func (s *Shared) newWriter(claim plan.Claim, finalize Finalize) *writer {
	return &writer{cluster: claim.Cluster, base: s.Base, dryRun: s.DryRun, finalize: finalize}
}

func (w *writer) ensureFinalizers(ctx context.Context) error {
	if w.finalize == nil {
		return nil
	}
	if err := w.finalize(ctx); err != nil {
		return err
	}
	w.finalize, w.NeedsFinalizers = nil, true
	return nil
}

// apply makes one change or, in a dry run, only notes it. A change to the base zone needs no client.
func (w *writer) apply(ctx context.Context, client azure.Client, change plan.Change) error {
	err := w.write(ctx, client, change)
	if record, isRecord := change.(plan.RecordChange); isRecord && isLocked(err) {
		return w.emptyInstead(ctx, client, record, err)
	}
	return err
}

func (w *writer) write(ctx context.Context, client azure.Client, change plan.Change) error {
	if err := w.ensureFinalizers(ctx); err != nil {
		return err
	}
	text := change.String()
	if w.dryRun {
		w.Changes = append(w.Changes, text)
		return nil
	}

	var err error
	record, isRecord := change.(plan.RecordChange)
	if isRecord && record.Zone == w.base.ID {
		err = w.base.Apply(ctx, record)
	} else {
		err = client.Apply(ctx, change)
	}
	if err != nil {
		return err
	}

	log.Infof("%s: %s", w.cluster, text)
	changeCount.WithLabelValues(w.base.ID.Name, string(change.Action())).Inc()
	w.Changes = append(w.Changes, text)
	if isRecord && w.Zone != nil && record.Zone == w.Zone.ID {
		w.Zone.Records = record.After(w.Zone.Records)
	}
	if link, isLink := change.(plan.LinkChange); isLink && w.Zone != nil && link.Action() == plan.Create {
		w.Zone.Networks = append(w.Zone.Networks, link.New.VNet)
	}
	return nil
}

// applyPlan applies a plan's Changes up to the first failure.
func (w *writer) applyPlan(ctx context.Context, client azure.Client, p plan.Plan) error {
	w.addFindings(p)
	for _, change := range p.Changes {
		if err := w.apply(ctx, client, change); err != nil {
			return err
		}
	}
	return nil
}
