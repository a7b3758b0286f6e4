package plan

import (
	"fmt"
	"slices"
)

// Plan is what to do, in order, and what cannot be done.
type Plan struct {
	Changes []Change
	// Extras follow the Changes. Nothing depends on one, so its failure holds up no other.
	Extras   []Change
	Problems []Problem
	// Notices tell of what is left in Azure on purpose.
	Notices []Problem
}

func (p *Plan) add(changes ...Change) { p.Changes = append(p.Changes, changes...) }

func (p *Plan) report(reason Reason, format string, args ...any) {
	p.Problems = append(p.Problems, reason.With(format, args...))
}

func (p *Plan) notice(format string, args ...any) {
	p.Notices = append(p.Notices, Kept.With(format, args...))
}

func (p *Plan) join(later Plan) {
	p.add(later.Changes...)
	p.Extras = append(p.Extras, later.Extras...)
	p.Problems = append(p.Problems, later.Problems...)
	p.Notices = append(p.Notices, later.Notices...)
}

// Updates returns the part of the plan that creates and deletes nothing. It adopts for a Cluster that is being deleted.
func (p Plan) Updates() Plan {
	return Plan{Changes: slices.DeleteFunc(p.Changes, func(change Change) bool { return change.Action() != Update })}
}

// DeletesZone reports whether the plan ends with the deletion of a zone.
func (p Plan) DeletesZone() bool {
	if len(p.Changes) == 0 {
		return false
	}
	last, isZone := p.Changes[len(p.Changes)-1].(ZoneChange)
	return isZone && last.New == nil
}

// Reason is the kind of a Problem, as conditions, Events and metrics show it.
type Reason string

// These are the reasons why a Cluster is not ready. The manual says what to do about each.
const (
	NotProvisioned        Reason = "NotProvisioned"
	InfrastructureMissing Reason = "InfrastructureMissing"
	InvalidSpec           Reason = "InvalidSpec"
	InvalidAnnotation     Reason = "InvalidAnnotation"
	WrongCloud            Reason = "WrongCloud"
	IdentityUnusable      Reason = "IdentityUnusable"
	IdentityNotAllowed    Reason = "IdentityNotAllowed"
	IdentityUnsupported   Reason = "IdentityUnsupported"
	NameTaken             Reason = "NameTaken"
	Conflict              Reason = "Conflict"
	AddressUnknown        Reason = "AddressUnknown"
	WorkloadUnreachable   Reason = "WorkloadUnreachable"
	BaseZoneUnavailable   Reason = "BaseZoneUnavailable"
	AzureDenied           Reason = "AzureDenied"
	PolicyDenied          Reason = "PolicyDenied"
	Locked                Reason = "Locked"
	ProviderNotRegistered Reason = "ProviderNotRegistered"
	QuotaExceeded         Reason = "QuotaExceeded"
	OtherWriter           Reason = "OtherWriter"
	AzureError            Reason = "AzureError"
	KubernetesError       Reason = "KubernetesError"
)

// These are the reasons of notices, which make no Cluster unready.
const (
	Kept             Reason = "Kept"
	Leaked           Reason = "Leaked"
	WaitingForHook   Reason = "WaitingForHook"
	Orphan           Reason = "Orphan"
	NoIngress        Reason = "NoIngress"
	EndpointMismatch Reason = "EndpointMismatch"
)

// With returns a Problem of this kind.
func (r Reason) With(format string, args ...any) Problem {
	return Problem{Reason: r, Message: fmt.Sprintf(format, args...)}
}

// Problem is why a Cluster lacks something that it should have. Its message stays
// the same for as long as its cause does, so that no status is rewritten for nothing.
type Problem struct {
	Reason  Reason
	Message string
	// Cause is the failure behind it, where that tells how soon to try again.
	Cause error
}

func (p Problem) Error() string { return p.Message }

func (p Problem) Unwrap() error { return p.Cause }
