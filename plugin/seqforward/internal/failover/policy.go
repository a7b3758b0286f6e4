// Package failover decides which upstream a question goes to, and when.
//
// The rule is to fail over when an upstream is silent, not when a question is slow. A question
// runs on its caller's goroutine. Each Upstream has one more, which probes it on behalf of all
// its questions. Nothing here opens a socket, so all of it runs in virtual time.
//
// There are two state machines. An attempt (attempt.go) is one question's dealings with one upstream,
// and health (health.go, resolver.go) is what all questions have learnt about an upstream. Methods named
// on... take an event and change state. The conditions that they test are the rules of docs/failover.md,
// and have no side effects. Every number is in constants.go.
package failover

import (
	"time"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// Policy is the options that bear on each question.
type Policy struct {
	// Patience is how long a living upstream has a question to itself.
	Patience time.Duration
	// Failover lists the rcodes on which the next upstream is asked, even if they come from a working resolver.
	Failover []int
	// NoFailover makes every rcode final, even that of an upstream which is no working resolver.
	NoFailover bool
}

// Question is what to ask, and how.
type Question struct {
	Query *exchange.Query
	// First is the position of the upstream to begin with. Those before it come last.
	First int
	// TCP says that the client is on TCP, and so has no use for a truncated reply.
	// The question then starts on TCP with upstreams that offer both that and UDP, unless PreferUDP is set.
	TCP, PreferUDP bool
	// SkipNone sends a copy to each upstream that is passed over for its health.
	SkipNone bool
}

// Reason is why a question went past an upstream.
type Reason string

// The reasons.
const (
	ReasonDown     Reason = "down"
	ReasonRcode    Reason = "rcode"
	ReasonPatience Reason = "patience"
	// ReasonError is an unusable reply, or a hard error from an upstream that is never marked down.
	ReasonError Reason = "error"
)

// Reasons lists every Reason.
var Reasons = []Reason{ReasonDown, ReasonRcode, ReasonPatience, ReasonError}

// Observer is told what happens to one upstream, from any goroutine.
type Observer interface {
	// Changed reports a new state, and why.
	Changed(state State, cause string)
	Replied(rcode int, took time.Duration)
	Resent()
	ProbeUnanswered()
	PassedOver(Reason)
}
