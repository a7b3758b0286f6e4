package kubewatch

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/test/apitest"
)

// crowd is a server of empty lists that never change, with Reflectors that all start at once.
type crowd struct {
	*apitest.Server
	t *testing.T
	// listTakes is set before the first request.
	listTakes time.Duration
	// etcd has the current version, by namespace. Lists and watches are at version 100.
	etcd     func(namespace string) int
	refuse   atomic.Pointer[func(http.ResponseWriter)]
	mu       sync.Mutex // guards arrivals
	arrivals map[string][]time.Time
}

func newCrowd(t *testing.T) *crowd {
	c := &crowd{t: t, etcd: func(string) int { return 100 }, arrivals: map[string][]time.Time{}}
	c.Server = apitest.Serve(t, c)
	return c
}

func (c *crowd) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	verb, takes, version := "list", c.listTakes, 100
	if query := r.URL.Query(); query.Has("watch") {
		seconds, _ := strconv.Atoi(query.Get("timeoutSeconds")) // 0 would fail the tests
		verb, takes = "watch", time.Duration(seconds)*time.Second
	} else if query.Get("limit") == "1" {
		verb, takes, version = "check", 0, c.etcd(strings.Split(r.URL.Path, "/")[4])
	}
	c.mu.Lock()
	c.arrivals[verb] = append(c.arrivals[verb], time.Now())
	c.mu.Unlock()

	if refuse := c.refuse.Load(); refuse != nil && verb == "watch" {
		(*refuse)(w)
		return
	}
	w.(http.Flusher).Flush()
	select {
	case <-time.After(takes):
	case <-r.Context().Done():
	}
	if verb != "watch" {
		fmt.Fprintf(w, `{"metadata": {"resourceVersion": "%d"}}`, version)
	}
}

// addReplica starts a Client, with a Reflector for each namespace.
func (c *crowd) addReplica(namespaces ...string) (rigs []*rig) {
	client := newClient(c.t, c.Server, Limits{})
	for _, namespace := range namespaces {
		resource := services
		resource.Namespace = namespace
		rigs = append(rigs, follow(c.t, client, Options{Resource: resource}))
	}
	return rigs
}

// during returns when the requests of a verb arrive in the time that follows.
func (c *crowd) during(length time.Duration, verb string) []time.Time {
	began := time.Now()
	time.Sleep(length)
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.arrivals[verb]), func(at time.Time) bool { return !at.After(began) })
}

// Each case would bring all replicas to the server within one second, or a fifth of them, if nothing parted them.
func TestReplicasDoNotActInStep(t *testing.T) {
	const replicas = 200
	refuseWith := func(c *crowd, status int, retryAfter string) {
		c.refuse.Store(new(func(w http.ResponseWriter) {
			w.Header().Set("Retry-After", retryAfter)
			w.WriteHeader(status)
		}))
		c.Break(apitest.Working)
	}
	for name, test := range map[string]struct {
		// share is the most of the replicas that may arrive in one second.
		share    float64
		arrivals func(*crowd) []time.Time
	}{
		"renewals": {0.18, func(c *crowd) []time.Time { return c.during(maxWatch, "watch") }},
		"checks":   {0.25, func(c *crowd) []time.Time { return c.during(checkInterval, "check") }},
		"retries": {0.25, func(c *crowd) []time.Time {
			refuseWith(c, http.StatusTooManyRequests, "20")
			time.Sleep(time.Second)
			return c.during(30*time.Second, "watch")
		}},
		"lists after the history is gone": {0.25, func(c *crowd) []time.Time {
			refuseWith(c, http.StatusGone, "")
			return c.during(c.listTakes+2*time.Second, "list")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			apitest.Run(t, func(t *testing.T) {
				c := newCrowd(t)
				c.listTakes = 12 * time.Second
				for range replicas {
					c.addReplica("a")
				}
				time.Sleep(c.listTakes + time.Second)
				arrivals, inSecond := test.arrivals(c), map[int64]int{}
				for _, at := range arrivals {
					inSecond[at.Unix()]++
				}
				if most := slices.Max(append(slices.Collect(maps.Values(inSecond)), 0)); len(arrivals) < replicas || float64(most) > test.share*replicas {
					t.Errorf("of %d requests from %d replicas, %d came in one second", len(arrivals), replicas, most)
				}
			})
		})
	}
}

func TestKindsShareTheirChecks(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		c := newCrowd(t)
		c.addReplica("a", "b", "c")
		if checks := c.during(30*checkInterval, "check"); len(checks) < 30 || len(checks) > 31 {
			t.Errorf("30 intervals had %d checks", len(checks))
		}
	})
}

func TestAnotherEtcdsVersionIsNoRollback(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		c := newCrowd(t)
		c.etcd = func(namespace string) int { return map[string]int{"a": 100, "other": 50}[namespace] }
		r := c.addReplica("a")[0]
		other := services
		other.Namespace = "other"
		for range 60 {
			time.Sleep(time.Second)
			r.reflector.client.versionAfter(t.Context(), other, time.Now())
		}
		r.expectReports(0)
		if checks := c.during(time.Minute, "check"); len(checks) == 0 {
			t.Error("nothing is checked")
		}
	})
}
