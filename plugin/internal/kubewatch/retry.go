package kubewatch

import (
	"errors"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	firstRetry = 200 * time.Millisecond
	// quickRetry is short, since failing to connect costs the server nothing
	// and every second of waiting after its return is a second of stale answers.
	quickRetry = 2 * time.Second
	// slowRetry is long, since each attempt at a server that answers may cost it a full list.
	slowRetry = 30 * time.Second
	// warmUp is how long a server that is starting may refuse what it will allow: it
	// listens before it has read its roles.
	warmUp = time.Minute
	// stableAfter is how long an attempt must last for the back-off to start over. After a whole list,
	// stableWatch is enough: what ends it then is a new fault, and must not pay for the earlier ones.
	stableAfter = 30 * time.Second
	stableWatch = 5 * time.Second
	retryJitter = 0.5
)

// attempt is what happened from the start of one list to the need for the next.
type attempt struct {
	took time.Duration
	err  error
	// listed is set if the server gave a whole list, and unreachable if some request did not get to it.
	listed, unreachable bool
	// watched is the part of took that came after the list.
	watched time.Duration
}

// backoff spaces a Reflector's attempts.
type backoff struct {
	// quick and slow grow apart, so that an outage does not lengthen the wait for the list after it.
	quick, slow time.Duration
	// refusedFor is how long the server has been there without serving a lasting watch.
	refusedFor time.Duration
}

func (b *backoff) after(a attempt) time.Duration {
	if a.took > stableAfter || a.watched > stableWatch {
		*b = backoff{}
		return firstRetry
	}
	b.refusedFor += a.took
	if a.unreachable {
		b.refusedFor = 0
	}
	delay, limit := &b.slow, slowRetry
	if a.unreachable || !a.listed && b.refusedFor < warmUp && (apierrors.IsForbidden(a.err) || apierrors.IsUnauthorized(a.err)) {
		delay, limit = &b.quick, quickRetry
	}
	*delay = min(2*max(*delay, firstRetry), limit)
	b.refusedFor += *delay
	return *delay
}

// isUnreachable reports whether no working API server saw the request. A proxy may say so in its place.
func isUnreachable(err error) bool {
	var refusal apierrors.APIStatus
	if !errors.As(err, &refusal) {
		return !errors.Is(err, errMustList) && !errors.Is(err, errCacheAhead)
	}
	return refusal.Status().Code == http.StatusBadGateway || refusal.Status().Code == http.StatusServiceUnavailable
}

// IsRefusal reports whether an API server has found fault with the request or its sender, and was not just away, busy or failing.
func IsRefusal(err error) bool {
	return apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsBadRequest(err)
}

// maxRetryAfter keeps one wrong header from stopping changes for good.
const maxRetryAfter = 5 * time.Minute

// retryAfter holds back a Reflector's requests for as long as the API server has asked.
// It travels in their context, under retryAfterKey.
type retryAfter struct{ untilUnixNano atomic.Int64 }

type retryAfterKey struct{}

func (r *retryAfter) set(seconds int) {
	r.untilUnixNano.Store(time.Now().Add(time.Duration(min(seconds, int(maxRetryAfter.Seconds()))) * time.Second).UnixNano())
}

func (r *retryAfter) left() time.Duration { return time.Until(time.Unix(0, r.untilUnixNano.Load())) }

// retryAfterReader reads the header from each response, since client-go's errors do not always keep it.
type retryAfterReader struct{ next http.RoundTripper }

func (t retryAfterReader) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil || response.StatusCode < http.StatusBadRequest {
		return response, err
	}
	seconds, invalid := strconv.Atoi(response.Header.Get("Retry-After"))
	if asker, found := request.Context().Value(retryAfterKey{}).(*retryAfter); found && invalid == nil {
		asker.set(seconds)
	}
	return response, nil
}
