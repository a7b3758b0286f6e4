package failover

import "time"

// To a resolver that limits its rate, overload looks like loss, and resends would deepen it.
// So they may add a fifth to the questions, and a few a second when there is little traffic.
const (
	tokensPerQuestion = 0.2
	tokensPerSecond   = 10
	maxTokens         = 20

	// After a stall each waiting question may be sent once more. A rate limiter can
	// cause a stall every second, so that is granted seldom, and lapses.
	stallGrantEvery = 10 * time.Second
	stallGrantLasts = time.Second
)

// budget limits the resends to one upstream.
type budget struct {
	tokens   float64
	filledAt time.Time

	granted   int
	grantedAt time.Time
}

func newBudget(now time.Time) budget { return budget{tokens: maxTokens, filledAt: now} }

func (b *budget) earn() { b.tokens = min(b.tokens+tokensPerQuestion, maxTokens) }

func (b *budget) grantAfterStall(waiting int, now time.Time) {
	if waiting > 0 && (b.grantedAt.IsZero() || now.Sub(b.grantedAt) >= stallGrantEvery) {
		b.granted, b.grantedAt = waiting, now
	}
}

// spend keeps half the tokens from the last sends, which are mostly for slow questions,
// so that there are some left for the first resend of a lost one.
func (b *budget) spend(last bool, now time.Time) bool {
	if b.granted > 0 && now.Sub(b.grantedAt) < stallGrantLasts {
		b.granted--
		return true
	}
	if now.After(b.filledAt) {
		b.tokens = min(b.tokens+tokensPerSecond*now.Sub(b.filledAt).Seconds(), maxTokens)
		b.filledAt = now
	}
	if b.tokens < 1 || last && b.tokens < maxTokens/2 {
		return false
	}
	b.tokens--
	return true
}
