package failover

import (
	"math/bits"
	"time"
)

// To a resolver that limits its rate, overload looks like loss, and resends would deepen it.
// So they may add a fifth to the questions, and a few a second when there is little traffic.
const (
	tokensPerQuestion = 0.2
	tokensPerSecond   = 10
	maxTokens         = 32
	// The youngest questions must leave reserveSteps steps of tokens, and each doubling of age frees one step.
	tokensPerStep = 4
	reserveSteps  = 5

	// After a stall each waiting question may be sent once more. A rate limiter can be silent
	// for most of every second, so after stalls shorter than longStall that is granted seldom.
	longStall       = 1100 * time.Millisecond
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

func (b *budget) grantAfterStall(stall time.Duration, waiting int, now time.Time) {
	if waiting > 0 && (stall >= longStall || b.grantedAt.IsZero() || now.Sub(b.grantedAt) >= stallGrantEvery) {
		b.granted, b.grantedAt = waiting, now
	}
}

// spend serves the oldest questions first: most young ones are merely slow, and would otherwise
// use up the tokens that a lost one needs. The age is in resend intervals. A last send counts as younger.
func (b *budget) spend(age int, last bool, now time.Time) bool {
	if b.granted > 0 && now.Sub(b.grantedAt) < stallGrantLasts {
		b.granted--
		return true
	}
	if now.After(b.filledAt) {
		b.tokens = min(b.tokens+tokensPerSecond*now.Sub(b.filledAt).Seconds(), maxTokens)
		b.filledAt = now
	}
	steps := max(0, reserveSteps+1-bits.Len(uint(age)))
	if last {
		steps++
	}
	if b.tokens < float64(1+steps*tokensPerStep) {
		return false
	}
	b.tokens--
	return true
}
