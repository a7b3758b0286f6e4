package transport

import (
	"runtime"
	"sync"
	"time"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

const (
	// batchSize is how many datagrams share a system call, and so a source port.
	batchSize = 16
	// busyGap is the time between two sends below which more are likely to be ready.
	busyGap = 100 * time.Microsecond
)

// outbox is datagrams that go out of one socket together.
type outbox struct {
	socket    *socket
	count     int
	data      []byte
	ends      [batchSize]int
	receivers [batchSize]exchange.Receiver
	sender    sender
}

var outboxes = sync.Pool{New: func() any { return new(outbox) }}

func newOutbox(s *socket) *outbox {
	o := outboxes.Get().(*outbox)
	o.socket = s
	return o
}

func (o *outbox) add(request *exchange.Request, id uint16) {
	if request.Tried != nil {
		request.Tried.Add(o.socket.port)
	}
	o.data = request.Query.Append(o.data, id)
	o.ends[o.count], o.receivers[o.count] = len(o.data), request.Receiver
	o.count++
}

func (o *outbox) datagram(i int) []byte {
	if i == 0 {
		return o.data[:o.ends[0]]
	}
	return o.data[o.ends[i-1]:o.ends[i]]
}

// flush sends the datagrams, and gives the outbox up.
func (o *outbox) flush() {
	o.send()
	clear(o.receivers[:o.count])
	o.socket, o.count, o.data = nil, 0, o.data[:0]
	outboxes.Put(o)
}

func (o *outbox) sendEach() {
	for i := range o.count {
		if _, err := o.socket.conn.Write(o.datagram(i)); err != nil {
			o.socket.writeFailed(o.receivers[i], err)
		}
	}
}

// gatherer lets questions that are ready at the same moment share an outbox. A calm link sends each at once.
type gatherer struct {
	mu     sync.Mutex // guards the fields below
	open   *outbox
	lastAt time.Time
}

// join adds the request to the outbox that is being filled, if any. If not, busy says whether to start one.
func (g *gatherer) join(request *exchange.Request, now time.Time) (joined, busy bool) {
	var full *outbox
	g.mu.Lock()
	busy, g.lastAt = now.Sub(g.lastAt) < busyGap, now
	if g.open != nil {
		var id uint16
		if id, joined = g.open.socket.add(request, now); joined {
			g.open.add(request, id)
		}
		if !joined || g.open.count == batchSize {
			full, g.open = g.open, nil
		}
	}
	g.mu.Unlock()
	if full != nil {
		full.flush()
	}
	return joined, busy
}

// gather lets the goroutines that are ready run and join the outbox. It has been sent when gather returns.
func (g *gatherer) gather(o *outbox) {
	g.replace(o)
	runtime.Gosched()
	g.replace(nil)
}

// replace sends the outbox that is being filled, whoever started it.
func (g *gatherer) replace(next *outbox) {
	g.mu.Lock()
	previous := g.open
	g.open = next
	g.mu.Unlock()
	if previous != nil {
		previous.flush()
	}
}
