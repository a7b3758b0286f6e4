package kubewatch

import (
	"errors"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetdns/fleetdns/test/apitest"
)

func TestBackoff(t *testing.T) {
	forbidden := apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no role"))
	var b backoff
	for _, step := range []struct {
		what    string
		attempt attempt
		times   int
		want    time.Duration
	}{
		{"a list with no right to watch", attempt{err: forbidden, listed: true}, 8, slowRetry},
		{"a restart soon after", attempt{listed: true, unreachable: true}, 1, 2 * firstRetry},
		{"a long outage", attempt{err: errNoConnection, unreachable: true}, 100, quickRetry},
		{"a server that has yet to read its roles", attempt{err: forbidden}, 20, quickRetry},
		{"a role that is really missing", attempt{err: forbidden}, 20, slowRetry},
		{"a watch that lasted", attempt{took: time.Hour, listed: true}, 1, firstRetry},
		{"lists that the server gives up", attempt{err: apierrors.NewTimeoutError("", 0)}, 8, slowRetry},
		{"faults that follow each other closely", attempt{took: 7 * time.Second, listed: true, watched: 6 * time.Second}, 8, firstRetry},
		{"another outage", attempt{err: errNoConnection, unreachable: true}, 8, quickRetry},
		{"a watch that expires just after it", attempt{listed: true}, 1, 2 * firstRetry},
	} {
		var got time.Duration
		for range step.times {
			got = b.after(step.attempt)
		}
		if got != step.want {
			t.Errorf("%s: waits %s, want %s", step.what, got, step.want)
		}
	}
}

func TestRetryAfterIsObeyed(t *testing.T) {
	withHeader := func(status int, seconds, body string) func(apitest.Call) {
		return func(c apitest.Call) {
			c.Response.Header().Set("Retry-After", seconds)
			c.Response.WriteHeader(status)
			c.Send("%s", body)
		}
	}
	const (
		bare     = `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "TooManyRequests", "code": 429}`
		detailed = `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "TooManyRequests", "code": 429, "details": {"retryAfterSeconds": 40}}`
	)
	for name, c := range map[string]struct {
		refuse func(apitest.Call)
		want   time.Duration
	}{
		"429":                 {withHeader(http.StatusTooManyRequests, "40", ""), 40 * time.Second},
		"429 with a Status":   {withHeader(http.StatusTooManyRequests, "40", bare), 40 * time.Second},
		"503":                 {withHeader(http.StatusServiceUnavailable, "40", ""), 40 * time.Second},
		"500, before a list":  {withHeader(http.StatusInternalServerError, "40", ""), 40 * time.Second},
		"an error in a watch": {func(c apitest.Call) { c.Event("ERROR", detailed) }, 40 * time.Second},
		"far too long":        {withHeader(http.StatusTooManyRequests, "99999999999999", ""), maxRetryAfter},
	} {
		t.Run(name, func(t *testing.T) {
			apitest.Run(t, func(t *testing.T) {
				r, watch := newSyncedRig(t)
				r.endOnTime(watch)
				refused := r.NextWatch(100)
				c.refuse(refused)
				refused.End()
				since, checks := time.Now(), r.Checks.Load()

				time.Sleep(c.want - time.Millisecond)
				if r.Checks.Load() != checks {
					t.Error("the version was asked for meanwhile")
				}
				r.Next()
				if waited := time.Since(since); waited != c.want {
					t.Errorf("the next request came after %s, want %s", waited, c.want)
				}
			})
		})
	}
}

func TestLimiterBoundsRequestsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := newLimiter(Limits{MaxInflight: 2}), time.Now()
		var requests sync.WaitGroup
		for range 6 {
			requests.Go(func() {
				_ = l.inFlight(t.Context(), func() error { time.Sleep(time.Second); return nil })
			})
		}
		requests.Wait()
		if took := time.Since(start); took != 3*time.Second {
			t.Errorf("six requests of a second, two at a time, took %s of virtual time", took)
		}
	})
}
