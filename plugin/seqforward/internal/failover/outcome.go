package failover

import (
	"net"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// Outcome is how a question stands. Whose reply the client gets is for the caller to say.
type Outcome struct {
	// Turns are in the order of asking. They end with the first that has Answered.
	Turns []Turn
	// Over is set when no reply that may still come would be better than those in hand, or time is up.
	Over bool
}

// Standing is how far an upstream has come with a question.
type Standing uint8

// The standings.
const (
	// Pending may yet answer: it is alive, or may only have stalled.
	Pending Standing = iota
	// Out is unreachable, has been silent for 3 s, or is no resolver and ignores the name.
	Out
	// Failed has given a reply on which the question goes on, or one that is unusable.
	Failed
	// Answered has given a reply, of any rcode, on which the question goes no further.
	Answered
)

// Turn is one upstream's part in an Outcome.
type Turn struct {
	// Position is the upstream's in the list.
	Position int
	Standing Standing
	// Reply is nil unless it has Answered, or Failed with a usable reply. Packet is Reply as it came, or nil.
	Reply     *dns.Msg
	Packet    []byte
	RepliedAt time.Time

	// The fields below are not set for an upstream that has Answered.
	IsResolver, IsDown bool
	// IsInOutage is set when it has been silent, or has failed every probe, for 3 s.
	IsInOutage bool
	// SilentSince is zero while it replies. ReturnedAt is when it last came back from being down.
	SilentSince, ReturnedAt time.Time
}

// Outcome returns how the question stands. Its Turns are good until the next call.
func (q *Resolution) Outcome(now time.Time) Outcome {
	q.turns = q.turns[:0]
	var isPending, hasReply bool
	for i := range q.upstreams {
		a := q.attempt(i)
		q.turns = append(q.turns, Turn{Position: q.positionOf(i)})
		turn := &q.turns[i]
		a.describe(turn, now)
		isPending, hasReply = isPending || turn.Standing == Pending, hasReply || turn.Standing >= Failed
		if staysWithTheFirst := q.reached() == 1 && isPending && !turn.IsDown; staysWithTheFirst || turn.Standing == Answered {
			break
		}
	}
	return Outcome{Turns: q.turns, Over: hasReply && !isPending || !now.Before(q.deadline())}
}

func (a *attempt) describe(turn *Turn, now time.Time) {
	if turn.RepliedAt = a.last.RepliedAt; a.phase == answered {
		turn.Standing, turn.Reply, turn.Packet = Answered, a.reply, a.packet
		return
	}
	s := a.status()
	if turn.Standing = a.standing(s, now); turn.Standing >= Failed {
		turn.Reply, turn.Packet = a.reply, a.packet
	}
	turn.IsResolver, turn.IsDown, turn.IsInOutage = s.isResolver, s.down, s.hasLapsed || s.isInOutage(now)
	turn.SilentSince, turn.ReturnedAt = s.silentSince, s.returnedAt
}

// Asked is what passed between a question and one upstream.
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

// Asked returns the upstreams that have been asked, in that order.
func (q *Resolution) Asked() (asked []Asked) {
	for i := range q.reached() {
		if a := q.attempt(i); a.phase != unasked {
			asked = append(asked, Asked{Position: q.positionOf(i), At: a.askedAt, Query: a.query, Exchange: a.last, Err: a.cause()})
		}
	}
	return asked
}

// FoundAllDown reports whether at some point every upstream was down.
func (q *Resolution) FoundAllDown() bool { return q.allDown }
