package kubewatch

import (
	"cmp"
	"context"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
)

// Limits bound the load on the API server. Zero means the default.
type Limits struct {
	QPS         float32
	Burst       int
	MaxInflight int
}

// defaultQPS is ten times client-go's, at which paging through 10,000 Services and their
// slices would take longer than the default startup_timeout.
const defaultQPS = 50

// limiter applies the limits to all of a Client's requests together.
type limiter struct {
	rate  flowcontrol.RateLimiter
	slots chan struct{} // nil if there is no limit
}

func newLimiter(limits Limits) *limiter {
	l := &limiter{rate: flowcontrol.NewTokenBucketRateLimiter(cmp.Or(limits.QPS, defaultQPS), cmp.Or(limits.Burst, rest.DefaultBurst))}
	if limits.MaxInflight > 0 {
		l.slots = make(chan struct{}, limits.MaxInflight)
	}
	return l
}

// inFlight runs request in one of the slots. A watch holds its slot only until it is
// established, or fewer slots than kinds would leave some kinds unwatched for good.
func (l *limiter) inFlight(ctx context.Context, request func() error) error {
	if l.slots != nil {
		select {
		case l.slots <- struct{}{}:
			defer func() { <-l.slots }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return request()
}
