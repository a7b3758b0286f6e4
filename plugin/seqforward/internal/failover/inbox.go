package failover

import (
	"sync"
	"time"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// send is one request of an attempt.
type send struct {
	attempt *attempt
	query   *exchange.Query
	at      time.Time
	// overTCP is set for TCP to an upstream that also has UDP, by which alone its health is judged.
	overTCP bool
}

// arrival is the result of a send.
type arrival struct {
	exchange.Result
	send *send
	at   time.Time
}

// Receive runs on a transport's goroutine, perhaps long after the question has ended.
func (s *send) Receive(result exchange.Result) {
	now, upstream, question := time.Now(), s.attempt.upstream, s.attempt.question
	switch {
	case result.Reply != nil:
		upstream.onAnswer(s, result.Reply, now)
	case s.overTCP:
	case result.Fault == exchange.Unreachable && (upstream.link.Datagrams() || !upstream.mayBeMarkedDown()):
		upstream.onHardError(result.Err, now)
	case result.Fault == exchange.Unreachable, result.Fault == exchange.Unusable:
		// One refused connection may be a busy server's, so it is believed only from a probe.
		upstream.onTrouble(s.at, now)
	}
	question.inbox.put(arrival{result, s, now})
}

// inbox is the only part of a question that other goroutines change.
type inbox struct {
	wakeUps chan struct{}

	mu       sync.Mutex // guards the fields below
	arrivals []arrival
	closed   bool
	// room spares the usual question an allocation.
	room [1]arrival
}

func (in *inbox) open() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed, in.arrivals = false, in.room[:0]
}

// wake has the question look at its upstreams again.
func (in *inbox) wake() {
	select {
	case in.wakeUps <- struct{}{}:
	default:
	}
}

func (in *inbox) put(arrived arrival) {
	in.mu.Lock()
	if !in.closed {
		in.arrivals = append(in.arrivals, arrived)
	}
	in.mu.Unlock()
	in.wake()
}

func (in *inbox) takeAll() []arrival {
	in.mu.Lock()
	defer in.mu.Unlock()
	arrivals := in.arrivals
	in.arrivals = nil
	return arrivals
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed, in.arrivals, in.room = true, nil, [1]arrival{}
}
