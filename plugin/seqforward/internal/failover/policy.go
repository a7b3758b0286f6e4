// Package failover decides which upstream a question goes to, and when.
//
// The rule is to fail over when an upstream is silent, not when a question is slow. A question
// runs on its caller's goroutine. Each Upstream has one more, which probes it on behalf of all
// its questions. Nothing here opens a socket, so all of it runs in virtual time.
package failover

import (
	"net"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

const (
	// Deadline ends every question. It leaves time to reply within 4.5 s, before a stub resolver gives up at 5.
	Deadline = 4400 * time.Millisecond
	// outageAfter is the silence after which an upstream is no longer taken to have merely stalled.
	outageAfter = 3 * time.Second
	// outageDeadline is for questions that arrive when all upstreams are in an outage.
	outageDeadline = 750 * time.Millisecond
	// refetchTimeout bounds the TCP exchange after a truncated reply. The upstream has the answer by then.
	refetchTimeout = 2 * time.Second
	// maxSends is for one question to one upstream (RFC 9520, section 3.1).
	maxSends = 3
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
	// TCP starts on TCP with upstreams that offer both that and UDP.
	TCP bool
	// Pinned allows only the first upstream.
	Pinned bool
	// SkipNone sends a copy to each upstream that is passed over for its health.
	SkipNone bool
}

// Outcome is how a question ended.
type Outcome struct {
	// Reply is nil if no upstream gave any.
	Reply *dns.Msg
	// From is the position of the upstream that gave Reply, or else of the last that was asked.
	From int
	// AllDown is set if at some point every upstream that the question could use was down.
	AllDown bool

	attempts []attempt
}

// Asked is the part that one upstream had in a question.
type Asked struct {
	Position int
	At       time.Time
	Query    *exchange.Query
	// Reply is nil if the upstream gave none in time.
	Reply     *dns.Msg
	RepliedAt time.Time
	Local     net.Addr
	TCP       bool
}

// Asked returns the upstreams that were asked, in the order of the list.
func (o *Outcome) Asked() (asked []Asked) {
	for i := range o.attempts {
		if a := &o.attempts[i]; a.asked() {
			asked = append(asked, Asked{i, a.askedAt, a.query, a.last.Reply, a.last.at, a.last.Local, a.usedTCP})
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
	// ReasonError is a hard error from an upstream that is never marked down.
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
