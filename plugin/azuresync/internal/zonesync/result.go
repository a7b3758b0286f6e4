package zonesync

import (
	"errors"
	"slices"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// Result is what one call did and found. It is valid beside an error too, as far as the call got.
type Result struct {
	// Changes were made. Each is a line of a diff.
	Changes           []string
	Problems, Notices []plan.Problem
	// Errors are the causes of those Problems that are failures.
	Errors []error
	Retry  Retry

	// Zone is the zone that is being kept, if the call got as far.
	Zone *Zone
	// NoZone says that the zone was found not to exist. It counts only while Zone is nil.
	NoZone bool
	// Orphan says that the delegation of a vanished Cluster is still there.
	Orphan bool
}

// Retry says when to try again. That of several failures is the greatest of theirs.
type Retry int

const (
	// AtResync is for a success, and for what waits on a change that a watch or the resync will show.
	AtResync Retry = iota
	// Later is for what a person may mend unseen, such as a role or a secret.
	Later
	// Soon is for what passes by itself.
	Soon
)

// Zone is a zone as it was last seen.
type Zone struct {
	ID      plan.ZoneID
	Tenant  string
	Records []plan.Record
	// NameServers are a public zone's, and Networks are those that a private zone is linked to.
	NameServers, Networks []string

	planner plan.Planner
}

// Addresses returns the zone's A and AAAA records that are the Cluster's.
func (z Zone) Addresses() []plan.Record {
	return slices.DeleteFunc(slices.Clone(z.Records), func(r plan.Record) bool {
		return r.Type != plan.A && r.Type != plan.AAAA || !z.planner.Owns(r.Labels)
	})
}

func (r *Result) addReports(p plan.Plan) {
	r.Problems = append(r.Problems, p.Problems...)
	r.Notices = append(r.Notices, p.Notices...)
}

func (r *Result) notice(reason plan.Reason, format string, args ...any) {
	r.Notices = append(r.Notices, reason.With(format, args...))
}

// AddError records a failure as a Problem. It does nothing with nil.
func (r *Result) AddError(err error) {
	if err != nil {
		r.Errors = append(r.Errors, err)
		r.Problems = append(r.Problems, asProblem(err))
		r.Retry = max(r.Retry, retryFor(err))
	}
}

func asProblem(err error) plan.Problem {
	if problem, ok := errors.AsType[plan.Problem](err); ok {
		return problem
	}
	switch azure.KindOf(err) {
	case 0:
		return plan.KubernetesError.With("%v", err)
	case azure.SignIn:
		return plan.IdentityUnusable.With("%v", err)
	case azure.Denied:
		return plan.AzureDenied.With("%v", err)
	case azure.Locked:
		return plan.Locked.With("%v", err)
	case azure.Disallowed:
		return plan.PolicyDenied.With("%v", err)
	case azure.Unregistered:
		return plan.ProviderNotRegistered.With("%v", err)
	case azure.Quota:
		return plan.QuotaExceeded.With("%v", err)
	case azure.Overlapping:
		return plan.Conflict.With("%v", err)
	default:
		return plan.AzureError.With("%v", err)
	}
}

func retryFor(err error) Retry {
	problem, isProblem := errors.AsType[plan.Problem](err)
	switch {
	case isTemporary(err) || IsLostRace(err) || problem.Reason == plan.AzureError:
		return Soon
	case slices.Contains([]plan.Reason{plan.IdentityUnusable, plan.AddressUnknown, plan.BaseZoneUnavailable}, problem.Reason):
		return Later
	case isProblem || isRefusal(err):
		return AtResync
	case isMissing(err) || azure.KindOf(err) == 0:
		return Soon
	}
	return Later
}

// isRefusal reports whether Azure has refused one request, and will again until somebody changes something.
func isRefusal(err error) bool {
	return slices.Contains([]azure.Kind{azure.Lasting, azure.Locked, azure.Disallowed, azure.Overlapping, azure.Quota}, azure.KindOf(err))
}

// IsOvertaken reports whether an error says only that the work began from a state that has passed, or has yet to be known.
func IsOvertaken(err error) bool {
	return errors.Is(err, capi.ErrOvertaken) || errors.Is(err, capi.ErrNotSynced) || azure.KindOf(err) == azure.Withheld
}

// IsLostRace reports whether someone else changed a resource between our read and our write.
func IsLostRace(err error) bool { return azure.KindOf(err) == azure.Stale }

func isMissing(err error) bool { return azure.KindOf(err) == azure.Missing }

func isLocked(err error) bool { return azure.KindOf(err) == azure.Locked }

func isDenied(err error) bool { return azure.KindOf(err) == azure.Denied }

func ignoreMissing(err error) error {
	if isMissing(err) {
		return nil
	}
	return err
}

func isTemporary(err error) bool {
	kind := azure.KindOf(err)
	return kind == azure.Transient || kind == azure.Unreachable
}
