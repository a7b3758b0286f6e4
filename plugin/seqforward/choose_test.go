package seqforward

import (
	"strings"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/store"
)

// turnOf reads words such as "failed SERVFAIL" or "stalled". An upstream is a working resolver, unless it is "limited".
func turnOf(position int, text string, now time.Time) failover.Turn {
	turn := failover.Turn{Position: position, IsResolver: true, Standing: failover.Answered}
	for word := range strings.FieldsSeq(text) {
		switch word {
		case "pending":
			turn.Standing = failover.Pending
		case "stalled":
			turn.Standing, turn.IsDown, turn.SilentSince = failover.Pending, true, now.Add(-time.Second)
		case "closed":
			turn.Standing, turn.IsDown = failover.Out, true
		case "out":
			turn.Standing, turn.IsDown, turn.IsInOutage = failover.Out, true, true
		case "failed":
			turn.Standing = failover.Failed
		case "limited":
			turn.IsResolver = false
		default:
			turn.Reply = replyOf(query("a.test."), word)
		}
	}
	return turn
}

func TestWhoseAnswerWins(t *testing.T) {
	for _, c := range []struct {
		// kept is the first upstream's reply, or after "2:" the second's. turns has "|" between upstreams.
		kept, turns string
		waited      time.Duration
		over        bool
		want        string
	}{
		// A fresh answer of the same upstream, or of an earlier one, always wins.
		{kept: private, turns: public, want: public},
		{kept: private, turns: "NXDOMAIN", want: "NXDOMAIN"},
		{kept: private, turns: "blocked", want: "REFUSED"},
		{kept: "2:" + public, turns: "NODATA", want: "NODATA"},
		{kept: private, turns: "failed NXDOMAIN|" + public, want: public},

		// The kept reply stands in for a failure, and for an answer that is late.
		{kept: private, turns: "SERVFAIL", over: true, want: "kept"},
		{kept: "NXDOMAIN", turns: "REFUSED", over: true, want: "kept"},
		{kept: private, turns: "pending", waited: 1499 * time.Millisecond, want: "wait"},
		{kept: private, turns: "pending", waited: staleAfter, want: "kept"},
		{kept: private, turns: "stalled", waited: 400 * time.Millisecond, want: "wait"},
		{kept: private, turns: "out|out", want: "kept"},
		{kept: public, turns: "closed|pending", want: "kept"},
		{kept: public, turns: "out|pending", want: "wait"},

		// A later upstream and a kept reply.
		{kept: private, turns: "stalled|NXDOMAIN", want: "kept"},
		{kept: public, turns: "out|NXDOMAIN", over: true, want: "kept"},
		{kept: public, turns: "out|NODATA", over: true, want: "kept"},
		{kept: private, turns: "out|" + public, over: true, want: "kept"},
		{kept: private, turns: "out|10.9.9.9", over: true, want: "10.9.9.9"},
		{kept: public, turns: "stalled|198.51.100.9", want: "kept"},
		{kept: public, turns: "closed|198.51.100.9", over: true, want: "kept"},
		{kept: public, turns: "out|198.51.100.9", over: true, want: "198.51.100.9"},

		// A later upstream's kept reply counts no more than its new one would.
		{kept: "2:" + public, turns: "SERVFAIL", over: true, want: "SERVFAIL"},
		{kept: "2:NXDOMAIN", turns: "stalled|pending", waited: 2 * time.Second, want: "wait"},
		{kept: "2:NXDOMAIN", turns: "stalled limited|stalled", waited: 2 * time.Second, want: "kept"},
		{kept: "2:" + public, turns: "out|out", want: "kept"},

		// A name that is not kept.
		{turns: "stalled|" + public, want: public},
		{turns: "stalled|NXDOMAIN", want: "wait"},
		{turns: "stalled|NODATA", want: "wait"},
		{turns: "stalled|SERVFAIL", want: "wait"},
		{turns: "out|NXDOMAIN", over: true, want: "NXDOMAIN"},
		{turns: "closed|NXDOMAIN", over: true, want: "NXDOMAIN"},
		{turns: "pending|NXDOMAIN", over: true, want: "our failure"},
		{turns: "failed|NXDOMAIN", over: true, want: "our failure"},
		{turns: "failed REFUSED|NXDOMAIN", over: true, want: "REFUSED"},
		{turns: "failed limited REFUSED|NXDOMAIN", over: true, want: "NXDOMAIN"},
		{turns: "failed limited REFUSED|SERVFAIL", over: true, want: "SERVFAIL"},
		{turns: "failed NXDOMAIN|out", over: true, want: "NXDOMAIN"},
	} {
		now := time.Now()
		s := situation{ranks: []int{0, 1}, began: now.Add(-c.waited), now: now, Outcome: failover.Outcome{Over: c.over}}
		for i, text := range strings.Split(c.turns, "|") {
			s.Turns = append(s.Turns, turnOf(i, text, now))
		}
		if text, isSeconds := strings.CutPrefix(c.kept, "2:"); text != "" {
			if s.kept.Entry, _ = store.NewEntry(replyOf(query("a.test."), text), nil, 0, now); isSeconds {
				s.kept.rank = 1
			}
		}

		chosen, turn := s.choose()
		got := map[decision]string{wait: "wait", giveKept: "kept", giveFailure: "our failure"}[chosen]
		if turn != nil {
			got = gist(turn.Reply)
		}
		if got != c.want {
			t.Errorf("kept %q, upstreams %q, after %s: got %s, want %s", c.kept, c.turns, c.waited, got, c.want)
		}
	}
}
