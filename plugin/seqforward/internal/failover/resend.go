package failover

import (
	"math/bits"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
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

// mayResend allows only a query, which is sure to do no harm if it arrives twice.
func (a *attempt) mayResend() bool {
	return a.sends.count < maxSends && a.query.Opcode == dns.OpcodeQuery
}

// shouldSaveResendForRecovery reports whether a resend would be wasted on an upstream that is not there.
func (a *attempt) shouldSaveResendForRecovery(s *status) bool {
	isSilent := !s.heardAt.After(a.sends.lastAt)
	return isSilent && (a.sends.count == maxSends-1 || s.down || a.metHardError(s))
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

// tcpSends is how TCP has fared with an upstream that also has UDP.
type tcpSends struct {
	sent, ended uint8
	// hopeless is set by an error that another connection would meet too.
	hopeless bool
	// garbled is set by a reply that is unusable.
	garbled bool
}

func (t tcpSends) isPending() bool { return t.sent > t.ended }

func (t tcpSends) hasFailed() bool { return t.sent > 0 && !t.isPending() }

func (a *attempt) mayTryAnotherConnection() bool {
	return a.tcp.sent < maxSends && !a.tcp.hopeless && a.query.Opcode == dns.OpcodeQuery
}

// shouldConnect reports whether to open a connection when none is pending. Only a TCP
// client gets another after a failure, since a UDP client can still ask over TCP itself.
func (a *attempt) shouldConnect() bool {
	return a.tcp.sent == 0 || a.question.TCP && a.mayTryAnotherConnection()
}

// refetchAllowance is how long TCP gets, after a reply that is truncated, or nil for one that is unusable.
func (a *attempt) refetchAllowance(truncated *dns.Msg, s *status, now time.Time) time.Duration {
	switch {
	case truncated == nil:
		// The next upstream is waiting for its turn, so TCP gets what UDP took, and time to connect.
		return now.Sub(a.askedAt) + s.silence
	case a.question.TCP:
		return Deadline // TC would leave this client nothing to try
	default:
		return refetchTimeout
	}
}

func (a *attempt) refetchHasTimedOut(now time.Time) bool {
	return a.phase == refetching && !now.Before(earlier(a.refetchEnds, a.question.deadline()))
}

// startRefetch turns to TCP after a UDP reply that is truncated, or nil for one that is unusable.
func (a *attempt) startRefetch(truncated *dns.Msg, now time.Time) {
	if a.phase != waiting && a.phase != blocked {
		return
	}
	s := a.status()
	a.phase, a.reply, a.refetchEnds = refetching, truncated, now.Add(a.refetchAllowance(truncated, s, now))
	a.sends = schedule{}
	if a.tcp.isPending() {
		a.sends = a.sends.afterSend(s.timing, false, a.askedAt)
	} else {
		a.connectOrGiveUp(now)
	}
}

func (a *attempt) connectOrGiveUp(now time.Time) {
	if a.shouldConnect() {
		a.send(a.status(), true, now)
	} else {
		a.onRefetchFailed()
	}
}

// awaitRefetch opens another connection beside one that may hang.
func (a *attempt) awaitRefetch(now time.Time) {
	if a.mayTryAnotherConnection() && !now.Before(a.sends.nextAt) {
		a.resendWithinBudget(a.status(), true, now)
	}
	if a.mayTryAnotherConnection() {
		a.question.wakeBy(a.sends.nextAt)
	}
	a.question.wakeBy(a.refetchEnds)
}

func (a *attempt) onTCPError(fault exchange.Fault, now time.Time) {
	a.tcp.ended = min(a.tcp.ended+1, a.tcp.sent)
	a.tcp.garbled = a.tcp.garbled || fault == exchange.Unusable
	a.tcp.hopeless = a.tcp.hopeless || a.tcp.garbled || fault == exchange.Unreachable
	switch {
	case a.tcp.isPending():
	case a.phase == refetching:
		a.connectOrGiveUp(now)
	case a.last.TCP:
		// Many networks let only UDP through to their resolvers.
		a.sendAnew(a.status(), false, now)
	}
}

// onRefetchFailed settles for a truncated reply. After an unusable one the question moves on.
func (a *attempt) onRefetchFailed() {
	// TC would leave a TCP client nothing to try, and this upstream will not give the whole reply.
	if isDeadEnd := a.question.TCP && a.tcp.garbled; a.reply != nil && !isDeadEnd {
		a.phase = answered
	} else {
		a.phase = failed
	}
}
