package azure

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/fleetdns/fleetdns/plugin/internal/errtext"
)

// Kind says what an Error calls for.
type Kind int

// These are the kinds.
const (
	// Unreachable is the lack of any reply.
	Unreachable Kind = iota + 1
	// Transient should pass by itself.
	Transient
	// Lasting will come again until somebody changes something.
	Lasting
	// Stale is a condition on an ETag that did not hold: read again.
	Stale
	// Missing is Azure's word that the resource, its zone or its group does not exist.
	Missing
	// Denied is a lack of rights. It says nothing of whether the resource exists.
	Denied
	// SignIn is a credential that gets no token.
	SignIn
	// Withheld is a write that its guard stopped.
	Withheld
	// Locked is a write that a management lock forbids.
	Locked
	// Disallowed is a write that an Azure Policy refuses. No role would help.
	Disallowed
	// Unregistered is a subscription that has not registered the resource provider.
	Unregistered
	// Overlapping is a link to a network that has another private zone of the same name.
	Overlapping
	// Quota is a creation for which the subscription or the zone has no room.
	Quota
)

// Error is any failure of this package. Its text holds no secret, and nothing that varies between attempts.
type Error struct {
	Kind Kind
	text string
}

func (e *Error) Error() string { return e.text }

// NonRetriable tells the SDK not to retry a failure that arose in a policy or a credential.
func (*Error) NonRetriable() {}

// KindOf returns the kind of an Error, or 0 for anything else.
func KindOf(err error) Kind {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Kind
	}
	return 0
}

// Is reports whether an error is of one of the kinds.
func Is(err error, kinds ...Kind) bool { return slices.Contains(kinds, KindOf(err)) }

// IsTemporary reports whether a failure should pass by itself.
func IsTemporary(err error) bool { return Is(err, Transient, Unreachable) }

// IsRefusal reports whether Azure has refused one request, and will again until somebody changes something.
func IsRefusal(err error) bool { return Is(err, Lasting, Locked, Disallowed, Overlapping, Quota) }

// missingCodes leave out SubscriptionNotFound, which a credential of the wrong tenant gets too.
var missingCodes = []string{"NotFound", "ResourceNotFound", "ParentResourceNotFound", "ResourceGroupNotFound"}

// isRecordMissing tells the DNS service's word on a record set from ARM's on the zone or group around it.
func isRecordMissing(err error) bool {
	refusal, ok := errors.AsType[*azcore.ResponseError](err)
	return ok && refusal.ErrorCode == "NotFound"
}

// quotaWords go by the message too, since Azure documents no code for a quota. A resource's name is not among them.
var quotaWords = regexp.MustCompile(`(?i)^\w*quota|limit ?(reached|exceeded)|\squota(\s|\.?$)|max(imum)? (allowed )?number`)

// failure turns what the SDK returned into an Error about a subject.
func failure(subject string, err error) error {
	if err == nil {
		return nil
	}
	if own, ok := errors.AsType[*Error](err); ok {
		return own
	}
	refusal, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		if transport, ok := errors.AsType[*url.Error](err); ok {
			err = transport.Err
		}
		if errors.Is(err, context.DeadlineExceeded) {
			err = errors.New("timed out")
		}
		return &Error{Kind: Unreachable, text: subject + ": " + errtext.Stable(err.Error())}
	}

	// A failed operation is reported with status 200, and private DNS's 429 has no code.
	status, code, message := refusal.StatusCode, refusal.ErrorCode, messageOf(refusal.RawResponse)
	kind := Lasting
	switch {
	case status == http.StatusTooManyRequests:
		kind, code, message = Transient, "", "Azure is throttling requests"
	case status == http.StatusRequestTimeout || status >= http.StatusInternalServerError || code == "InternalServerError":
		kind, message = Transient, ""
	case status == http.StatusPreconditionFailed || code == "PreconditionFailed":
		kind, message = Stale, "it keeps being changed by someone else"
	case slices.Contains(missingCodes, code):
		kind = Missing
	case code == "ScopeLocked":
		kind = Locked
	case code == "RequestDisallowedByPolicy":
		kind = Disallowed
	case code == "MissingSubscriptionRegistration" || code == "SubscriptionNotRegistered":
		kind, message = Unregistered, "the subscription has not registered Microsoft.Network"
	case strings.Contains(message, "overlapping namespaces"):
		kind, message = Overlapping, "the network is already linked to another private zone of this name"
	case quotaWords.MatchString(code + " " + message):
		kind = Quota
	case status == http.StatusUnauthorized || status == http.StatusForbidden || code == "SubscriptionNotFound":
		kind = Denied
	case status == http.StatusConflict || status == http.StatusLocked || slices.Contains(passingCodes, code):
		// Azure words a passing conflict in many ways. One that lasts shows in the next read, and is not written again.
		kind = Transient
	}
	cause := strings.Join(strings.Fields(fmt.Sprint(status, " ", code, " ", errtext.Stable(message))), " ")
	return &Error{Kind: kind, text: subject + ": " + strings.TrimPrefix(cause, "200 ")}
}

// passingCodes can end an operation, whose status is then 200.
var passingCodes = []string{"Conflict", "AnotherOperationInProgress", "RetryableError", "ResourceGroupBeingDeleted"}

// messageOf reads both shapes of error: the gateway's, under "error", and the DNS services' own.
func messageOf(response *http.Response) string {
	var body struct {
		Message string
		Error   struct{ Message string }
	}
	payload, _ := runtime.Payload(response)
	_ = json.Unmarshal(payload, &body) // without it, the code must do
	return body.Message + body.Error.Message
}

// shouldRetry adds a passing 409 to what the SDK retries by default.
func shouldRetry(response *http.Response, err error) bool {
	if err != nil {
		return true
	}
	if response.StatusCode == http.StatusConflict {
		return KindOf(failure("", runtime.NewResponseError(response))) == Transient
	}
	return runtime.HasStatusCode(response, http.StatusRequestTimeout, http.StatusTooManyRequests,
		http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout)
}
