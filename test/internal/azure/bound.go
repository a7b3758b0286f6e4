package azure

import (
	"net/http"
	"strings"
	"time"
)

// LeastTime returns how many of the requests were needed writes, and the least time in which the published limits
// let those through, starting with nothing used up. A write is needed if it is the first to its resource that
// succeeded, so a client cannot raise the bound by repeating itself. Reads and deletions are left out.
func LeastTime(requests []Request) (needed int, least time.Duration) {
	const burst, interval = 200, time.Second / 10 // of ARM's bucket for writes
	written, buckets, windows := map[string]bool{}, map[bucketKey]int{}, map[windowKey]int{}
	for _, request := range requests {
		path, r := strings.ToLower(request.Path), &call{Request: request}
		if !r.IsWrite() || r.Method == http.MethodDelete || r.Status/100 != 2 || written[path] {
			continue
		}
		written[path] = true
		r.findRoute()

		bucket := bucketKey{subscription: r.zoneID.Group.key().Subscription, clientID: strings.ToLower(r.ClientID)}
		buckets[bucket]++
		least = max(least, time.Duration(buckets[bucket]-burst)*interval)

		if allowed := r.route.limit.writes; allowed > 0 {
			window := windowKey{r.route, r.Method, r.zoneID.key()}
			if r.route.limit.writesPerSubscription {
				window.scope = ZoneID{Group: GroupID{Subscription: bucket.subscription}}
			}
			least = max(least, time.Duration(windows[window]/allowed)*time.Minute)
			windows[window]++
		}
	}
	return len(written), least
}
