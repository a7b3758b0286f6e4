package plan

import "fmt"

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
