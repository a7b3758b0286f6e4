package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

const (
	// passTimeout is several times what a private zone and its link take together.
	passTimeout = 10 * time.Minute
	// quietRaces is how often in a row a write may lose to someone else's before that is a Problem.
	quietRaces = 3
)

// report is the result of a pass.
type report struct {
	task     task
	problems []plan.Problem
	notices  []string
	// changes were made or, in a dry run, would be.
	changes []string
	zone    *ZoneStatus
	orphan  bool
}

// pass is one run of a task.
type pass struct {
	*Controller
	report

	// term outlives the pass, and ctx does not.
	term, ctx context.Context
	fleetSeen *capi.Snapshot
	// cluster is nil for an orphan.
	cluster  *capi.Cluster
	tracker  *tracker
	part     part
	claim    plan.Claim
	failures int

	finalized bool
	// retry asks for another pass before the resync. inconclusive says that this one has nothing to report.
	retry, inconclusive bool
}

func (p *pass) execute() {
	ctx, cancel := context.WithTimeout(p.term, passTimeout)
	defer cancel()
	p.ctx = azure.WithGuard(ctx, p.mayWrite)
	p.fail(p.task.run(p))
}

func (p *pass) isDeleting() bool { return p.cluster != nil && p.cluster.IsDeleting() }

// mayWrite is asked just before each write, which may be long after the pass began.
func (p *pass) mayWrite() error {
	if err := p.leading(); err != nil {
		return err
	}
	now := p.fleet.Snapshot().Clusters[p.tracker.key]
	switch {
	case p.cluster == nil && now == nil:
		return nil
	case p.cluster == nil || now == nil || now.UID != p.cluster.UID || !p.isActive(now) || now.IsDeleting() != p.isDeleting():
		return capi.ErrOvertaken
	}
	return nil
}

func isOvertaken(err error) bool {
	return errors.Is(err, capi.ErrOvertaken) || errors.Is(err, capi.ErrNotSynced) || azure.KindOf(err) == azure.Withheld
}

// fail records what went wrong, if anything, and decides when to try again.
func (p *pass) fail(err error) {
	if err == nil {
		return
	}
	kind := azure.KindOf(err)
	if p.term.Err() != nil || isOvertaken(err) || kind == azure.Stale && p.failures < quietRaces {
		p.retry, p.inconclusive = true, true
		return
	}
	problem, known := errors.AsType[plan.Problem](err)
	switch {
	case known:
	case kind == azure.SignIn:
		problem = plan.IdentityUnusable.With("%v", err)
	case kind == azure.Denied:
		problem = plan.AzureDenied.With("%v", err)
	case kind != 0:
		problem = plan.AzureError.With("%v", err)
	default:
		problem = plan.KubernetesError.With("%v", err)
	}
	p.problems = append(p.problems, problem)

	// The others wait for a change that a watch or the resync will show.
	mayPass := []plan.Reason{plan.IdentityUnusable, plan.AddressUnknown, plan.BaseZoneUnavailable}
	p.retry = p.retry || p.isDeleting() || known && slices.Contains(mayPass, problem.Reason) || !known && kind != azure.Lasting
}

// secure saves the finalizers, so that nothing in Azure can outlive the Cluster unnoticed.
func (p *pass) secure() error {
	if p.finalized || p.cluster == nil || p.isDeleting() {
		return nil
	}
	switch {
	case p.cluster.BothHave(capi.Finalizer) || p.cfg.DryRun && p.part != publicZone:
	case p.cfg.DryRun:
		p.changes = append(p.changes, fmt.Sprintf("+ finalizer %s on the Cluster and its %s", capi.Finalizer, p.cluster.InfraRef.Kind.Kind))
	case p.mayWrite() != nil:
		return capi.ErrOvertaken
	default:
		if err := p.addFinalizers(p.ctx, p.cluster); err != nil {
			return err
		}
	}
	p.finalized = true
	p.update(func() { p.tracker.secured = !p.cfg.DryRun })
	return nil
}

// apply makes one change or, in a dry run, only notes it.
func (p *pass) apply(client *azure.Client, change plan.Change) error {
	if err := p.secure(); err != nil {
		return err
	}
	text := change.String()
	if !p.cfg.DryRun {
		if err := client.Apply(p.ctx, change); err != nil {
			return err
		}
		log.Infof("%s: %s", p.tracker.key, text)
		changeCount.WithLabelValues(p.cfg.Base, string(change.Action())).Inc()
	}
	p.changes = append(p.changes, text)
	if record, ok := change.(plan.RecordChange); ok && p.zone != nil && record.Zone == p.zone.ID && !p.cfg.DryRun {
		p.zone.Records = record.After(p.zone.Records)
	}
	return nil
}

func (p *pass) heed(plan plan.Plan) {
	p.problems, p.notices = append(p.problems, plan.Problems...), append(p.notices, plan.Notices...)
}

// carryOut applies a plan up to its first failure.
func (p *pass) carryOut(client *azure.Client, plan plan.Plan) error {
	p.heed(plan)
	for _, change := range plan.Changes {
		if err := p.apply(client, change); err != nil {
			return err
		}
	}
	return nil
}

// announce tells of what differs from the part's last report. Problems are announced with the verdict.
func (p *pass) announce(last report) {
	key := p.tracker.key
	subject := p.subject()
	for _, notice := range p.notices {
		if !slices.Contains(last.notices, notice) {
			log.Warningf("%s: %s", key, notice)
			reason := "Kept"
			if p.orphan {
				reason = "Orphan"
			}
			if subject != nil {
				p.event(*subject, core.EventTypeWarning, reason, notice)
			}
		}
	}
	switch first := last.task == nil; {
	case !p.cfg.DryRun:
		if len(p.changes) > 0 && subject != nil {
			p.event(*subject, core.EventTypeNormal, "Changed", summarize(p.changes))
		}
	case len(p.changes) > 0 && !slices.Equal(p.changes, last.changes):
		log.Infof("dry_run: the plan for %s:\n  %s", key, strings.Join(p.changes, "\n  "))
	case len(p.changes) == 0 && p.zone != nil && (first || len(last.changes) > 0):
		log.Infof("dry_run: %s: nothing to change in %s", key, p.zone.ID.Name)
	}
}

// subject is the object that the pass's Events are about: for an orphan the management cluster, if that exists.
func (p *pass) subject() *capi.Object {
	if p.cluster != nil {
		return &p.cluster.Object
	}
	if management, err := p.fleetSeen.Infra(capi.Ref{Kind: capi.AzureClusterKind, Key: p.cfg.Management}); err == nil {
		return &management.Object
	}
	return nil
}

// summarize joins as many lines as fit a condition or an Event well.
func summarize(lines []string) string {
	const limit = 1000
	text := lines[0]
	for i, line := range lines[1:] {
		if len(text)+len(line) > limit {
			text += fmt.Sprintf("; and %d more", len(lines)-1-i)
			break
		}
		text += "; " + line
	}
	// A single line can be this long if it quotes a tenant's input.
	return strings.ToValidUTF8(text[:min(len(text), 2*limit)], "")
}
