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

func TestBackoff(t *testing.T) { synctest.Test(t, testBackoff) }

func testBackoff(t *testing.T) {
	type attempt struct {
		// watched is the part of took that came after the list.
		took, watched       time.Duration
		err                 error
		listed, unreachable bool
	}
	forbidden := apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no role"))
	var b backoff
	var listedAt time.Time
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
			a, started := step.attempt, time.Now()
			time.Sleep(a.took)
			if a.listed {
				listedAt = time.Now().Add(-a.watched)
			}
			if a.unreachable {
				b.awayAt = time.Now()
			}
			got = b.after(started, listedAt, a.err)
			time.Sleep(got)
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
				if waited := time.Since(since); waited < c.want || waited > min(c.want*3/2, maxRetryAfter) {
					t.Errorf("the next request came after %s, want %s and up to half more", waited, c.want)
				}
			})
		})
	}
}

func TestClientBoundsRequestsInFlight(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		script := apitest.NewScript(t)
		client, start := newClient(t, script.Server, Limits{MaxInflight: 2}), time.Now()
		var requests sync.WaitGroup
		for range 6 {
			// The script never responds to these.
			requests.Go(func() { client.currentVersion(t.Context(), services) })
		}
		requests.Wait()
		if took := time.Since(start); took != 3*versionTimeout {
			t.Errorf("six requests of %s, two at a time, took %s of virtual time", versionTimeout, took)
		}
	})
}
