package azure

import (
	"maps"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

const (
	// allPrincipals is how many principals' worth of requests a subscription takes in all.
	allPrincipals = 15
	// privateRetryAfter is what private DNS asks for, however long its window stays full.
	privateRetryAfter = 10 * time.Second
)

// limit is how many requests a DNS service takes in a minute, from all principals together, for the zone in the path,
// or else for the group or subscription. PUT, PATCH and DELETE are each counted apart. 0 is no limit.
type limit struct {
	reads, writes         int
	writesPerSubscription bool
}

type bucketKey struct{ subscription, clientID, kind string }

type windowKey struct {
	route  *route
	method string
	scope  ZoneID
}

type throttle struct {
	buckets map[bucketKey]*rate.Limiter
	windows map[windowKey][]time.Time // when the requests of the last minute came
}

func newThrottle() throttle {
	return throttle{map[bucketKey]*rate.Limiter{}, map[windowKey][]time.Time{}}
}

// charge counts r, or refuses it. A request that the DNS service refuses has still been through ARM.
func (t throttle) charge(r *call, now time.Time) *problem {
	if p := t.chargeBuckets(r, now); p != nil {
		return p
	}
	return t.chargeWindow(r, now)
}

func (t throttle) chargeBuckets(r *call, now time.Time) *problem {
	kind, size, perSecond := "reads", 250, 25
	if r.IsWrite() {
		kind, size, perSecond = "writes", 200, 10
	}
	if r.Method == http.MethodDelete {
		kind = "deletes"
	}
	bucket := func(clientID string, scale int) *rate.Limiter {
		key := bucketKey{r.zoneID.Group.key().Subscription, strings.ToLower(clientID), kind}
		if t.buckets[key] == nil {
			t.buckets[key] = rate.NewLimiter(rate.Limit(scale*perSecond), scale*size)
		}
		return t.buckets[key]
	}
	own, shared := bucket(r.ClientID, 1), bucket("", allPrincipals)
	if min(own.TokensAt(now), shared.TokensAt(now)) < 1 {
		p := gatewayError(http.StatusTooManyRequests, "SubscriptionRequestsThrottled",
			"The number of %s for subscription '%s' exceeded the limit.", kind, r.zoneID.Group.Subscription)
		p.wait = time.Second // the least that the header can say, and every bucket has a token again by then
		return p
	}
	own.AllowN(now, 1)
	shared.AllowN(now, 1)
	return nil
}

func (t throttle) chargeWindow(r *call, now time.Time) *problem {
	key, allowed := windowKey{r.route, r.Method, r.zoneID.key()}, r.route.limit.reads
	if r.IsWrite() {
		allowed = r.route.limit.writes
		if r.route.limit.writesPerSubscription {
			key.scope = ZoneID{Group: GroupID{Subscription: key.scope.Group.Subscription}}
		}
	}
	if allowed == 0 {
		return nil
	}
	start := now.Add(-time.Minute)
	maps.DeleteFunc(t.windows, func(_ windowKey, times []time.Time) bool { return !times[len(times)-1].After(start) })
	times := t.windows[key]
	for len(times) > 0 && !times[0].After(start) {
		times = times[1:]
	}
	if len(times) < allowed {
		t.windows[key] = append(times, now)
		return nil
	}
	p := dnsError(http.StatusTooManyRequests, "Throttled", "Too many operations are requested. The limit is %d a minute.", allowed)
	p.shape, p.wait = r.route.api.errorShape(p.status), time.Duration(wholeSeconds(times[0].Sub(start)))*time.Second
	if r.zoneID.Private {
		p.wait = privateRetryAfter
	}
	return p
}
