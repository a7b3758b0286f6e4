package kubewatch

import (
	"errors"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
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

// backoff spaces a Reflector's lists.
type backoff struct {
	// quick and slow grow apart, so that an outage does not lengthen the wait for the list after it.
	quick, slow time.Duration
	// awayAt is when the server was last out of reach, or may have begun to restart.
	awayAt time.Time
}

// after returns the wait that follows an attempt, which is a list and the watches that went on from it.
func (b *backoff) after(started, listedAt time.Time, err error) time.Duration {
	listed := !listedAt.Before(started)
	if time.Since(started) > stableAfter || listed && time.Since(listedAt) > stableWatch {
		*b = backoff{awayAt: time.Now()}
		return firstRetry
	}
	isWarmingUp := !listed && time.Since(b.awayAt) < warmUp && (apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err))
	delay, limit := &b.slow, slowRetry
	if !b.awayAt.Before(started) || isWarmingUp {
		delay, limit = &b.quick, quickRetry
	}
	*delay = min(2*max(*delay, firstRetry), limit)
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

// set adds to the wait, since the server turns away a crowd at once, and tells all the same.
func (r *retryAfter) set(seconds int) {
	asked := time.Duration(min(seconds, int(maxRetryAfter.Seconds()))) * time.Second
	r.untilUnixNano.Store(time.Now().Add(min(wait.Jitter(asked, retryJitter), maxRetryAfter)).UnixNano())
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
