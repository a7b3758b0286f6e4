package failover

import (
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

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
