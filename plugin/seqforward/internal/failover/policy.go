// Package failover decides which upstream a question goes to, and when.
//
// The rule is to fail over when an upstream is silent, not when a question is slow. A question
// runs on its caller's goroutine. Each Upstream has one more, which probes it on behalf of all
// its questions. Nothing here opens a socket, so all of it runs in virtual time.
//
// There are two state machines. An attempt (attempt.go) is one question's dealings with one upstream,
// and health (health.go, resolver.go) is what all questions have learnt about an upstream. Methods named
// on... take an event and change state. The conditions that they test are the rules of docs/failover.md,
// and have no side effects. Every number is in this file.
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

// The life of a question.
const (
	// Deadline ends every question. It leaves time to reply within 4.5 s, before a stub resolver gives up at 5.
	Deadline = 4400 * time.Millisecond
	// OutageAfter is the silence after which an upstream is no longer taken to have merely stalled.
	// It is longer than the restart of a resolver, and leaves a resend time to be answered.
	OutageAfter = 3 * time.Second
	// failFastDeadline is for questions that arrive when all upstreams are in an outage.
	// It frees their places soon, and still hears an upstream that is back.
	failFastDeadline = 750 * time.Millisecond
	// refetchTimeout bounds the TCP exchange after a truncated reply. The upstream has the answer
	// by then, so this is time for a handshake that loses its first packet.
	refetchTimeout = 2 * time.Second
	// noticeableLag is the lateness of a timer which shows that this process was paused or is overloaded.
	noticeableLag = 50 * time.Millisecond
	// A question that cannot be sent tries again after this share of its age, so that thousands do not spin.
	blockedRetryShare = 4
)

// Resends.
const (
	// maxSends is for one question to one upstream over one transport (RFC 9520, section 3.1).
	maxSends = 3
	// minResend is well above the time that a nearby resolver takes to answer from its cache.
	minResend = 50 * time.Millisecond
	// resendRoundTrips keeps a slow link's jitter from causing resends.
	resendRoundTrips = 2

	// To a resolver that limits its rate, overload looks like loss, and resends would deepen it. So they
	// may add a fifth to the questions, and a few a second when there is little traffic.
	tokensPerQuestion = 0.2
	tokensPerSecond   = 10
	// maxTokens is the burst of resends that a quiet spell saves up. It is enough for a hundred
	// questions at once, of which half go from ports that a firewall drops, and some of their resends too.
	maxTokens = 80
	// Most young questions are merely slow, and must not use up the tokens that a lost one needs. The youngest
	// leave reserveSteps steps of tokens, and each doubling of age frees one, so that all are free after 1.6 s.
	reserveSteps  = 5
	tokensPerStep = 4

	// After a stall each waiting question may be sent once more. A rate limiter can be silent for most of
	// every second, so after a stall that is shorter than longStall this is granted only every stallGrantEvery.
	longStall       = 1100 * time.Millisecond
	stallGrantEvery = 10 * time.Second
)

// Silence and probes.
const (
	// silenceRoundTrips is enough for a TLS handshake and three probes.
	silenceRoundTrips = 8
	// maxSilence bounds the allowance for a slow link, so that the next upstream still has time.
	maxSilence = 2500 * time.Millisecond
	// probesPerSilence fits more probes into a silence than the default max_fails needs: one each 50 ms.
	probesPerSilence = 5
	// While an upstream replies and a question waits, it is probed after livenessSpacings probe spacings
	// without a reply. A death in the middle of a slow question then takes little longer to see than any other.
	livenessSpacings = 2
	// recoverySpacings is how far apart a down upstream is probed while questions have nowhere else to go.
	// Its return then costs them less than a silence.
	recoverySpacings = 4
	// remeasureAfter makes sure that a busy link which has become slower is probed too.
	remeasureAfter = time.Second

	// Probes of a down upstream are apart by a share of its outage so far, so that a restart is seen soon
	// and a long outage costs little: 2 s after a minute, and maxBackOff after five.
	backOffShare = 30
	maxBackOff   = 10 * time.Second
)

// The survey at a start.
const (
	// surveyLimit bounds the delay of a start. It is also the silence allowed to a link that was never measured.
	surveyLimit = time.Second
	// surveyStep is how long an upstream is probed alone, so that a healthy first one spares the others.
	surveyStep = 250 * time.Millisecond
	// surveyProbes allows for a lost packet, and for a server that ignores the usual probe.
	surveyProbes = 3
)

// retryEDNSAfter is how often an upstream that takes no EDNS is probed with it.
const retryEDNSAfter = time.Minute

// Upstreams that answer only their own zones.
const (
	// A trial lasts this share of the silence option: 50 ms, in which a nearby server answers from its own data.
	trialShare = 5
	// maxParents bounds memory, and what the trials of an upstream that is simply dead cost all clients together: 13 s.
	maxParents = 256
)
