package seqforward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"
	"github.com/opentracing/opentracing-go"

	"github.com/fleetdns/fleetdns/plugin/internal/oncall"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/store"
)

// loopCheckLasts is a little longer than the loop plugin sends its probe for.
const loopCheckLasts = 35 * time.Second

var errAbandoned = errors.New("the identical question that this one joined was abandoned")

// result is what a client gets. It has an entry, an error, or both for a SERVFAIL of our own.
type result struct {
	kept
	isStale bool
	// reply, unless nil, is the entry's, and saves its only user the unpacking.
	reply *dns.Msg
	err   error
	// extendedError says why an exchange brought no reply.
	extendedError uint16
	// from is the upstream that replied just now, or was asked last.
	from *observer
}

func (k kept) stale() result { return result{kept: k, isStale: true} }

// lookup is a question that the store could not answer. It holds a place under max_concurrent until it ends,
// which may be after its client has had a stale reply or has gone.
type lookup struct {
	question
	// source holds the place, if hasPlace is set.
	source   netip.Addr
	hasPlace bool

	flight     *flight
	resolution *failover.Resolution
	situation  situation
}

// ask shares the exchange of an identical question where it may.
func (l *lookup) ask(ctx context.Context, state *request.Request) result {
	current, leads := new(flight), true
	if l.key != "" {
		current, leads = l.flights.enter(flightKey{l.key, l.tcp})
	}
	if leads {
		l.flight = current
		return l.lead(ctx, state)
	}

	defer l.release()
	joinedCount.Inc()
	select {
	case <-current.done:
		return current.result
	case <-ctx.Done():
		return l.staleOr(result{err: ctx.Err()})
	}
}

// lead runs the exchange on the client's goroutine for as long as the client has to wait.
func (l *lookup) lead(ctx context.Context, state *request.Request) result {
	isOver := true
	// Deferred, since CoreDNS survives a panic, and the flight would otherwise block its question for good.
	defer func() {
		if isOver {
			l.end()
		} else {
			// The copy lets the usual lookup stay on the stack.
			go new(*l).finishInBackground()
		}
	}()

	asked := failover.Question{Query: l.query.WithSizeLimit(l.bufsize), First: l.firstPosition(len(l.upstreams)), TCP: l.tcp, PreferUDP: l.cfg.preferUDP}
	// The loop plugin's question must reach an upstream that is down only because it loops.
	asked.SkipNone = l.query.Question.Qtype == dns.TypeHINFO && l.began.Sub(l.started) < loopCheckLasts
	l.situation = situation{ranks: l.list.ranks, began: l.began}
	l.resolution = l.cfg.policy.Start(l.upstreams, asked, l.began)

	got, over := l.step(l.began)
	for got.Entry == nil && !over {
		if !l.resolution.Wait(l.situation.lookAgainAt(), ctx.Done()) {
			got = l.bestSoFar(ctx.Err())
			break
		}
		got, over = l.step(time.Now())
	}
	l.report(ctx, state, got)
	isOver = over
	return got
}

// finishInBackground finishes the exchange after the leader's client has left, for the store and for those who have joined.
func (l *lookup) finishInBackground() {
	defer l.end()
	for over := false; !over && l.resolution.Wait(l.situation.lookAgainAt(), l.running.Done()); {
		_, over = l.step(time.Now())
	}
}

func (l *lookup) end() {
	l.flights.publish(l.flight, result{err: errAbandoned})
	if l.key != "" {
		l.flights.leave(flightKey{l.key, l.tcp})
	}
	l.release()
	if l.resolution != nil {
		if l.resolution.FoundAllDown() {
			stockMetrics().allDown.Inc()
		}
		l.resolution.End()
	}
}

func (l *lookup) release() {
	if l.hasPlace {
		l.places.Release(l.source)
	}
}

// look takes in how the question stands. The usual one, which the first rank answers, needs nothing of the store.
func (l *lookup) look(now time.Time) *situation {
	s := &l.situation
	s.now, s.Outcome, s.kept = now, l.resolution.Outcome(now), l.kept
	if last := s.last(); len(s.Turns) > 1 || s.Over && (last.Reply == nil || !exchange.Resolves(last.Reply)) {
		s.kept, s.address = l.lastGood(l.peek(l.key), now), l.address(now)
	}
	if s.kept.Entry != nil {
		turn := s.first(len(s.ranks), func(turn *failover.Turn) bool { return turn.Standing == failover.Pending && !turn.IsDown })
		s.isStuck = turn != nil && l.list.observers[turn.Position].isStuck(now)
	}
	return s
}

// step returns what the client gets, if that is decided, and whether the exchange is over.
func (l *lookup) step(now time.Time) (got result, isOver bool) {
	s := l.look(now)
	decision, turn := s.choose()
	if decision != wait {
		l.noteProgress()
	}
	switch decision {
	case wait:
		return result{}, false
	case giveKept:
		got = s.kept.stale()
		if s.Over {
			s.kept.NoteTrouble(now.Sub(l.began) >= slowFailure, now)
		}
	default:
		got = l.resultOf(turn, nil)
		l.remember(got)
	}
	l.flights.publish(l.flight, got)
	return got, decision != giveKept || s.Over
}

// noteProgress tells the upstreams' observers which have answered, and which have kept the client waiting in vain.
func (l *lookup) noteProgress() {
	s := &l.situation
	for i := range s.Turns {
		if turn := &s.Turns[i]; turn.Reply != nil && exchange.Resolves(turn.Reply) {
			l.list.observers[turn.Position].onResolved(s.now)
		} else if s.now.Sub(l.began) >= staleAfter && !turn.IsDown {
			l.list.observers[turn.Position].onSlowFailure(l.began, s.now)
		}
	}
}

// bestSoFar returns the best that there is for a client that cannot wait.
func (l *lookup) bestSoFar(cause error) result {
	s := *l.look(time.Now())
	s.Over = true
	decision, turn := s.choose()
	if decision == giveKept {
		return s.kept.stale()
	}
	got := l.resultOf(turn, cause)
	got.reply = nil // the exchange goes on with it
	return got
}

// resultOf returns a turn's reply, or for nil a SERVFAIL that says why there is none.
func (l *lookup) resultOf(turn *failover.Turn, cancellation error) (got result) {
	var packet []byte
	origin := l.list.observers[0].origin
	if turn != nil {
		got.reply, packet, got.from, got.rank = turn.Reply, turn.Packet, l.list.observers[turn.Position], l.list.ranks[turn.Position]
		if origin = got.from.origin; got.rank > 0 {
			got.from.fallbackAnswers.Inc()
		}
	} else {
		got = l.noReply(cancellation)
	}
	var err error
	if got.Entry, err = store.NewEntry(got.reply, packet, origin, l.situation.now); err != nil {
		return result{err: err}
	}
	return got
}

// noReply's error ends as forward's errors do, so that the errors plugin's patterns for those still match:
// with an upstream's error if there was one, and else with "i/o timeout".
func (l *lookup) noReply(cancellation error) (got result) {
	unansweredCount.Inc()
	var cause error
	var names []string
	for _, a := range l.resolution.Asked() {
		if got.from = l.list.observers[a.Position]; a.Reply == nil || a.Err != nil {
			names = append(names, fmt.Sprintf("%s (%s)", got.from.name, l.upstreams[a.Position].State()))
			cause = cmp.Or(a.Err, cause)
		}
	}
	got.err = fmt.Errorf("no reply from %s: %w", strings.Join(names, ", "), cmp.Or(cancellation, cause, os.ErrDeadlineExceeded))

	got.extendedError = dns.ExtendedErrorCodeNoReachableAuthority
	if cause != nil {
		got.extendedError = dns.ExtendedErrorCodeNetworkError
	}
	got.reply = l.query.Servfail()
	exchange.AddExtendedError(got.reply, got.extendedError)
	return got
}

// remember brings the store up to date with an answer or a failure.
func (l *lookup) remember(got result) {
	s := &l.situation
	switch isFailure := got.Entry == nil || got.Kind == exchange.Failure; {
	case !l.isStored, isFailure && s.hasKept():
	case got.Entry == nil || got.TTL == 0 || l.store.WasFlushedSince(l.began) || isFailure && !l.cfg.cache.on:
		if !isFailure || s.kept.Entry != nil {
			l.store.Remove(l.key) // or an old address could come back in an outage
		}
	default:
		// An earlier upstream that lives, and ignores the name, will keep the next client waiting as long.
		if got.rank > 0 && s.now.Sub(l.began) >= staleAfter && !s.Turns[0].IsDown {
			got.NoteTrouble(true, s.now)
		}
		got.FollowsEarlier = got.Kind == exchange.Positive && s.kept.Entry != nil && (s.kept.rank < got.rank || s.kept.FollowsEarlier)
		got.Meter = l.meters.of(got.Kind).stored
		l.store.Put(l.key, got.Entry)
	}
}

// report tells dnstap, trace and admin of the exchange so far.
func (l *lookup) report(ctx context.Context, state *request.Request, got result) {
	if len(l.taps) > 0 {
		l.tap(ctx, *state, l.list, l.resolution.Asked())
	}
	if span := opentracing.SpanFromContext(ctx); span != nil {
		traceConnects(span, l.list, l.resolution.Asked())
	}
	if say := oncall.ExplainerOf(ctx); say != nil {
		l.explainTurns(say, got)
	}
}
