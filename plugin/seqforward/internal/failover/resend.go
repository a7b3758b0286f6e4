package failover

import (
	"math/bits"
	"time"

	"github.com/miekg/dns"
)

// schedule is the sends of one form of a question to one upstream.
type schedule struct {
	count int
	// saved is set while the next send is being kept for when the upstream is heard again.
	saved          bool
	lastAt, nextAt time.Time
}

// afterSend returns the schedule as it is after one more send.
func (s schedule) afterSend(t timing, datagrams bool, now time.Time) schedule {
	count, wait := s.count+1, t.resend
	if !datagrams {
		// A stream loses nothing, so a resend is only for a connection that has died unnoticed.
		// Each costs a handshake, which a question that is merely slow should seldom pay twice.
		wait = t.silence * time.Duration(count*count)
	}
	return schedule{count: count, lastAt: now, nextAt: now.Add(wait)}
}

func (s schedule) hasOneLeft() bool { return s.count == maxSends-1 }

// mayResend allows only a query, which is sure to do no harm if it arrives twice.
func (a *attempt) mayResend() bool {
	return a.sends.count < maxSends && a.query.Opcode == dns.OpcodeQuery
}

// shouldSaveResendForRecovery reports whether a resend would be wasted on an upstream that is not there.
func (a *attempt) shouldSaveResendForRecovery(s *status) bool {
	isSilent := !s.heardAt.After(a.sends.lastAt)
	return isSilent && (a.sends.hasOneLeft() || s.down || a.metHardError(s))
}

// replyMayFollowStall reports whether the upstream has just come out of a stall.
// If it only paused, it still has the question, and the reply is on its way.
func (a *attempt) replyMayFollowStall(s *status, now time.Time) bool {
	return a.sends.saved && (s.returnedAt.After(a.sends.lastAt) || now.Sub(a.sends.lastAt) > s.silence)
}

func (a *attempt) resendIfDue(s *status, now time.Time) {
	if !a.mayResend() {
		return
	}
	switch {
	case now.Before(a.sends.nextAt):
	case a.shouldSaveResendForRecovery(s):
		a.sends.saved = true
		a.upstream.wakeOnReplyAfter(a.sends.lastAt, a)
		return
	case a.replyMayFollowStall(s, now):
		a.postponeResend(s.resend, now)
	default:
		a.resendWithinBudget(s, false, now)
	}
	if a.mayResend() {
		a.question.wakeBy(a.sends.nextAt)
	}
}

func (a *attempt) resendWithinBudget(s *status, tcp bool, now time.Time) {
	age := now.Sub(a.askedAt)
	if !a.upstream.takeResendToken(reserveFor(int(age/s.resend)), now) {
		// The wait grows, so that thousands of slow questions do not each wake every 50 ms.
		a.postponeResend(max(s.resend, age/2), now)
		return
	}
	a.upstream.observer.Resent()
	a.send(s, tcp, now)
}

func (a *attempt) postponeResend(wait time.Duration, now time.Time) {
	a.sends.saved, a.sends.nextAt = false, now.Add(wait)
}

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
