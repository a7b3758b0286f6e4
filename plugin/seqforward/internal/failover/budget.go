package failover

import (
	"math/bits"
	"time"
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

// mayBeRateLimit reports whether a stall is short, and follows soon on another.
func (b *budget) mayBeRateLimit(stall time.Duration, now time.Time) bool {
	return stall < longStall && now.Sub(b.grantedAt) < stallGrantEvery
}

func (b *budget) grantAfterStall(stall time.Duration, waiting int, now time.Time) {
	if waiting > 0 && !b.mayBeRateLimit(stall, now) {
		b.granted, b.grantedAt = waiting, now
	}
}

// reserveFor returns the tokens that a question must leave for older ones. Its age is in resend intervals.
func reserveFor(age int) float64 {
	steps := max(0, reserveSteps+1-bits.Len(uint(age)))
	return float64(steps * tokensPerStep)
}

// spend takes a token for a resend, if that leaves the reserve.
func (b *budget) spend(reserve float64, now time.Time) bool {
	if b.granted > 0 {
		b.granted--
		return true
	}
	if now.After(b.filledAt) {
		b.tokens = min(b.tokens+tokensPerSecond*now.Sub(b.filledAt).Seconds(), maxTokens)
		b.filledAt = now
	}
	if b.tokens < 1+reserve {
		return false
	}
	b.tokens--
	return true
}
