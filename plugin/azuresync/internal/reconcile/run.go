package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// syncTimeout is several times what a private zone and its link take together.
const syncTimeout = 10 * time.Minute

// run is one attempt at a zone's task. It reads Azure, has package plan work out the changes, and applies them.
type run struct {
	c *Controller
	*domain
	observation
	*domainState
	part part
	job  *zoneJob
	report

	planner plan.Planner
	// client is for the zone's subscription. found is the zone with our changes so far, or nil if it does not exist.
	client azure.Client
	found  *Zone
	// finalized says that the finalizers are known to be saved.
	finalized bool
}

// report is what one run did and found. It is valid beside an error too, as far as the run got.
type report struct {
	task  task
	began time.Time
	// changes were made. Each is a line of a diff.
	changes           []string
	problems, notices []plan.Problem
	retry             retry

	// zone is the zone that is being kept, if the run got as far. Otherwise noZone may say that it does not exist.
	zone   *Zone
	noZone bool
	// orphan says that the delegation of a vanished Cluster is still there.
	orphan bool
	// interim says that the run is still going on.
	interim bool

	usability usability
	// lastZone is the zone of the last run that could read it.
	lastZone *Zone
}

// Zone is a zone as it was last seen.
type Zone struct {
	plan.Actual
	Tenant string

	planner plan.Planner
}

// Addresses returns the zone's A and AAAA records that are the Cluster's.
func (z Zone) Addresses() []plan.Record {
	return slices.DeleteFunc(slices.Clone(z.Records), func(r plan.Record) bool {
		return r.Type != plan.A && r.Type != plan.AAAA || !z.planner.Owns(r.Labels)
	})
}

func (c *Controller) newRun(j job, seen observation, t task) *run {
	d, in := j.domain, seen.in[j.domain]
	r := &run{c: c, domain: d, observation: seen, domainState: in, part: j.part, job: &in.jobs[j.part], report: report{task: t, began: time.Now()}}
	r.planner = plan.Planner{Owner: d.Owner, Former: d.Former, Cluster: plan.ClusterKey(j.cluster), Deleting: t.action.isCleanUp()}
	if r.planner.Adopt = d.Adopt && seen.cluster != nil; r.planner.Adopt {
		r.planner.Namesakes = intent.Namesakes(c.fleet.Snapshot(), seen.cluster)
	}
	tagging, leftOut := plan.NewTagging(d.Tags, t.zone.AdditionalTags)
	if r.planner.Tagging = tagging; t.action == syncPublic {
		r.notices = leftOut
	}
	return r
}

// do carries out the task. term outlives the call.
func (r *run) do(term context.Context, forced bool) error {
	ctx, cancel := context.WithTimeout(term, syncTimeout)
	defer cancel()
	if r.job.routine {
		routine, hurry := context.WithCancel(ctx)
		defer hurry()
		r.job.inRoutine.Store(&routineRun{r.task, hurry})
		defer r.job.inRoutine.Store(nil)
		ctx = azure.AsRoutine(ctx, routine)
	}
	ctx = azure.WithGuard(ctx, r.mayWrite)
	if forced && r.part == publicPart {
		r.job.cached, r.job.overruled = cachedZone{}, ""
		_, _ = r.baseZone.Reread(ctx, r.key.Name) // the base zone's listings report its failures
	}

	switch r.task.action {
	case syncPublic:
		defer r.followServices(term)
		return r.syncPublic(ctx)
	case removePublic:
		return r.removePublic(ctx)
	case checkOrphan:
		return r.checkOrphan(ctx)
	case syncPrivate:
		return r.syncPrivate(ctx)
	case prunePrivate:
		return r.prunePrivate(ctx)
	case removePrivate:
		return r.removePrivate(ctx)
	}
	// An infrastructure object that cannot be read may be paused.
	if r.part == publicPart && !errors.Is(r.cluster.InfraErr, capi.ErrUnreadable) {
		r.addError(r.checkDelegation(ctx))
	}
	return r.task.err
}

// mayWrite is asked just before each write, which may be long after the Cluster was observed.
func (r *run) mayWrite() error {
	if err := r.c.leading(); err != nil {
		return err
	}
	before, now := r.cluster, r.c.fleet.Snapshot().Clusters[r.key]
	switch seen := (observation{r.key, now, r.state}); {
	case before == nil && now == nil:
		return nil
	case before == nil || now == nil || now.UID != before.UID:
		return capi.ErrOvertaken
	case !r.c.isActive(seen) || now.IsDeleting() != before.IsDeleting() || !now.IsDeleting() && !r.covers(seen):
		return capi.ErrOvertaken
	}
	return nil
}

// ensureFinalizers sees that nothing in Azure can outlive a Cluster unnoticed. A run that only removes needs none.
func (r *run) ensureFinalizers(ctx context.Context) error {
	if action := r.task.action; r.finalized || action.isCleanUp() || action == checkOrphan || action == reportError {
		return nil
	}
	if !r.cluster.IsGuarded() {
		if r.mayWrite() != nil {
			return capi.ErrOvertaken
		}
		if err := r.c.addFinalizers(ctx, r.observation); err != nil {
			return err
		}
	}
	r.update(func(p *progress) { p.needsFinalizers = true })
	r.finalized = true
	return nil
}

// write makes one change.
func (r *run) write(ctx context.Context, change plan.Change) (err error) {
	if err := r.ensureFinalizers(ctx); err != nil {
		return err
	}
	if zone, isZone := change.(plan.ZoneChange); isZone {
		r.job.cached = cachedZone{}
		// This comes before the deletion, so that a crash cannot lose the only copy.
		for _, record := range zone.Takes {
			r.c.log(log.Warning, r.key, "a record of external-dns goes with the zone: "+record)
		}
	}
	if record, isRecord := change.(plan.RecordChange); isRecord && record.Zone == r.baseZone.ID {
		err = r.baseZone.Apply(ctx, record)
	} else {
		err = r.client.Apply(ctx, change)
	}
	if err != nil {
		return err
	}
	r.c.announceChange(r.Base, r.key, change)
	if r.changes = append(r.changes, change.String()); r.found != nil {
		r.found.Actual = r.found.After(change)
	}
	return nil
}

// apply is write, but empties a record whose deletion a lock refuses. A CanNotDelete lock allows that, and an empty record leads nowhere.
func (r *run) apply(ctx context.Context, change plan.Change) error {
	refusal := r.write(ctx, change)
	deletion, _ := change.(plan.RecordChange)
	if !azure.Is(refusal, azure.Locked) || !deletion.MayEmpty() {
		return refusal
	}
	err := r.write(ctx, deletion.Emptying())
	if err == nil {
		r.notice(plan.Kept, "%s is kept as an empty record set, which can be used again: %v", deletion.Zone.FQDN(deletion.Old.Name), refusal)
	}
	return err
}

// applyPlan applies a plan's Changes up to the first failure. It goes past a zone or link that a lock keeps, and sets locked.
// A living Cluster's link is a failure all the same: it goes on hiding the public zone, so the private one must keep its records.
func (r *run) applyPlan(ctx context.Context, p plan.Plan) (locked bool, err error) {
	r.addRemarks(p)
	for _, change := range p.Changes {
		_, isZone := change.(plan.ZoneChange)
		_, isLink := change.(plan.LinkChange)
		switch err := r.apply(ctx, change); {
		case azure.Is(err, azure.Locked) && change.Action() == plan.Delete && (isZone || isLink && r.planner.Deleting):
			locked = true
			r.notice(plan.Kept, "something is kept because it is locked: %v", err)
		case err != nil:
			return locked, err
		}
	}
	return locked, nil
}

// applyAll is applyPlan for a plan that deletes no zone.
func (r *run) applyAll(ctx context.Context, p plan.Plan) error {
	_, err := r.applyPlan(ctx, p)
	return err
}

func (r *report) addRemarks(p plan.Plan) {
	r.problems, r.notices = append(r.problems, p.Problems...), append(r.notices, p.Notices...)
}

func (r *report) notice(reason plan.Reason, format string, args ...any) {
	r.notices = append(r.notices, reason.With(format, args...))
}

// addError records a failure as a Problem. It does nothing with nil.
func (r *report) addError(err error) {
	if err == nil {
		return
	}
	problem, isProblem := errors.AsType[plan.Problem](err)
	if !isProblem {
		problem = cmp.Or(reasons[azure.KindOf(err)], plan.AzureError).With("%v", err)
	}
	problem.Cause = err
	r.problems, r.retry = append(r.problems, problem), max(r.retry, retryFor(err))
}

var reasons = map[azure.Kind]plan.Reason{
	0:                  plan.KubernetesError,
	azure.SignIn:       plan.IdentityUnusable,
	azure.Denied:       plan.AzureDenied,
	azure.Locked:       plan.Locked,
	azure.Disallowed:   plan.PolicyDenied,
	azure.Unregistered: plan.ProviderNotRegistered,
	azure.Quota:        plan.QuotaExceeded,
	azure.Overlapping:  plan.Conflict,
}

// failed reports whether a request or the input has failed. A conflict is a problem, but no failure.
func (r *report) failed() bool {
	return slices.ContainsFunc(r.problems, func(p plan.Problem) bool { return p.Cause != nil })
}

// isOvertaken reports whether an error says only that the work began from a state that has passed, or has yet to be known.
func isOvertaken(err error) bool {
	return errors.Is(err, capi.ErrOvertaken) || errors.Is(err, capi.ErrNotSynced) || azure.Is(err, azure.Withheld)
}

func ignoreMissing(err error) error {
	if azure.Is(err, azure.Missing) {
		return nil
	}
	return err
}
