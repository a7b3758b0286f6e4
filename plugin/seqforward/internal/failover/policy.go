// Package failover decides which upstream a question goes to, and when.
//
// The rule is to fail over when an upstream is silent, not when a question is slow. A question
// runs on its caller's goroutine. Each Upstream has one more, which probes it on behalf of all
// its questions. Nothing here opens a socket, so all of it runs in virtual time.
//
// There are two state machines. An attempt (attempt.go) is one question's dealings with one upstream,
// and health (health.go) is what all questions have learnt about an upstream. Methods named on... take
// an event and change state. The conditions that they test are the rules of docs/failover.md, and have
// no side effects: those of a question are in rules.go and resend.go, and those of an upstream are the
// methods of health. Every number is in constants.go.
package failover

import (
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// Policy is the options that bear on each question.
type Policy struct {
	// Patience is how long a living upstream has a question to itself.
	Patience time.Duration
	// Failover lists the rcodes on which the next upstream is asked.
	Failover []int
}

// Question is what to ask, and how.
type Question struct {
	Query *exchange.Query
	// Source is the client's address, if known.
	Source netip.Addr
	// TCP says that the client is on TCP, and so has no use for a truncated reply.
	// The question then starts on TCP with upstreams that offer both that and UDP, unless PreferUDP is set.
	TCP, PreferUDP bool
	// Pinned allows only the first upstream.
	Pinned bool
	// SkipNone sends a copy to each upstream that is passed over for its health.
	SkipNone bool
	// Since, unless zero, is when the client began to wait, from which Deadline counts.
	Since time.Time
	// Cancel ends the question early, with whatever is in hand.
	Cancel <-chan struct{}
}

// Outcome is how a question ended.
type Outcome struct {
	// Reply is nil if no upstream gave one that can be used.
	Reply *dns.Msg
	// From is the position of the upstream that gave Reply, or else of the last that was asked.
	From int
	// AllDown is set if at some point every upstream that the question could use was down.
	AllDown bool
	// Cancelled is set if the question was ended by Cancel.
	Cancelled bool

	question *question
}

// Asked is the part that one upstream had in a question.
type Asked struct {
	Position int
	At       time.Time
	Query    *exchange.Query
	Exchange
	// Err is why the upstream gave no reply, or nil if it was only silent.
	Err error
}

// Exchange is the last that passed between a question and an upstream.
type Exchange struct {
	// Reply is nil if the upstream gave none in time.
	Reply     *dns.Msg
	RepliedAt time.Time
	Local     net.Addr
	TCP       bool
}

// Asked returns the upstreams that were asked, in the order of the list.
func (o *Outcome) Asked() (asked []Asked) {
	for i := range o.question.reached() {
		if a := o.question.attempt(i); a.phase != unasked {
			asked = append(asked, Asked{Position: i, At: a.askedAt, Query: a.query, Exchange: a.last, Err: a.cause()})
		}
	}
	return asked
}

// Reason is why a question went past an upstream.
type Reason string

// The reasons, besides an upstream's State.
const (
	ReasonRcode    Reason = "rcode"
	ReasonPatience Reason = "patience"
	// ReasonError is an unusable reply, or a hard error from an upstream that is never marked down.
	ReasonError Reason = "error"
)

// Reasons lists every Reason.
var Reasons = []Reason{Reason(Down.String()), Reason(HeldDown.String()), Reason(Demoted.String()), ReasonRcode, ReasonPatience, ReasonError}

// Observer is told what happens to one upstream, from any goroutine.
type Observer interface {
	// Changed reports going out of use or coming back, and why.
	Changed(state State, cause string)
	Replied(rcode int, took time.Duration)
	Resent()
	ProbeUnanswered()
	PassedOver(Reason)
}
