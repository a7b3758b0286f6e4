package tcpclients

import (
	"fmt"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// This file says who gives way when the pool is full, and reports that. The methods need the pool's lock held.

const (
	// idleAfter gives a client that has been answered the time to ask again.
	idleAfter = 100 * time.Millisecond
	// silentAfter gives a new client the time for its question, even if that is lost once or the client's CPU is throttled.
	silentAfter = time.Second
	// stalledAfter is how long a client may leave a reply unread, before it counts as not wanting it.
	stalledAfter = time.Second

	// parkAfter is longer than an answer takes that needs no upstream. Closing such a connection would free
	// next to nothing, since its goroutine goes on waiting. So it is parked, and its place goes to another.
	parkAfter = 100 * time.Millisecond
	// parkedBudgets is the room for those, in budgets. It is more than seqforward lets wait by default.
	parkedBudgets = 2
	// overdueAfter is when the forward plugin of a node-local cache gives up.
	overdueAfter = 2 * time.Second
)

// makeRoom takes the least harmful steps until more bytes fit, and reports whether they do.
func (p *pool) makeRoom(more int64) bool {
	for p.counted()+more > p.budget {
		if !p.park() && !p.closeHungUp() && !p.closeIdle(&p.newcomers, silentAfter) && !p.closeIdle(&p.readers, idleAfter) && !p.closeStalled() {
			return false
		}
	}
	return true
}

// longestIn returns the first of a queue if it has waited for at least so long, or else nil.
func (p *pool) longestIn(q *queue, least time.Duration) *conn {
	if q.first != nil && p.now().Sub(q.first.account.since) >= least {
		return q.first
	}
	return nil
}

func (p *pool) park() bool {
	c := p.longestIn(&p.busy, parkAfter)
	if c == nil || p.parked.cost >= parkedBudgets*p.budget {
		return false
	}
	p.enqueue(c, &p.parked)
	// By now the question's length is known, over TLS too.
	p.setCost(c, min(c.account.cost, plainCost+beyondSmall(int(c.account.read-c.account.readBefore))))
	return true
}

// closeHungUp closes the parked connections whose clients have gone. The others notice that themselves.
func (p *pool) closeHungUp() (closed bool) {
	if p.now().Sub(p.sweptAt) < parkAfter {
		return false
	}
	p.sweptAt = p.now()
	for next := p.parked.first; next != nil; {
		c := next
		if next = c.account.behind; inspect(c.Conn).hungUp {
			p.evict(c, hungUp)
			closed = true
		}
	}
	return closed
}

func (p *pool) closeIdle(q *queue, after time.Duration) bool {
	switch c := p.longestIn(q, after); {
	case c == nil:
		return false
	case c.hasUnread():
		p.enqueue(c, &p.busy) // the client has asked, and it is the server that is slow
	default:
		p.evict(c, idle)
	}
	return true
}

func (c *conn) hasUnread() bool { return inspect(c.Conn).received > c.account.read }

func (p *pool) closeStalled() bool {
	c := p.longestIn(&p.writers, stalledAfter)
	if c != nil {
		p.evict(c, notReading)
	}
	return c != nil
}

// closeOverdue is a new client's last resort, when there are more waiting questions than can be parked.
func (p *pool) closeOverdue(more int64) (fits bool) {
	for !fits {
		c := p.longestIn(&p.parked, overdueAfter)
		if c == nil || p.longestIn(&p.busy, parkAfter) == nil {
			return false
		}
		p.evict(c, overdue)
		fits = p.makeRoom(more)
	}
	return true
}

const (
	subsystem = "tcp_clients"
	warnEvery = 10 * time.Second
)

// reason is why a connection was closed to make room.
type reason string

const (
	idle       reason = "idle"
	notReading reason = "not_reading"
	noRoom     reason = "no_room"
	hungUp     reason = "hung_up"
	overdue    reason = "overdue"
)

var closedCount = promauto.NewCounterVec(prometheus.CounterOpts{
	Namespace: plugin.Namespace, Subsystem: subsystem, Name: "closed_total",
	Help: "Connections of TCP and TLS clients that were closed to keep within the memory for them.",
}, []string{"reason"})

func registerGauges(p *pool) {
	gauge := func(name, help string, read func() int64) {
		promauto.NewGaugeFunc(prometheus.GaugeOpts{Namespace: plugin.Namespace, Subsystem: subsystem, Name: name, Help: help}, func() float64 {
			p.mu.Lock()
			defer p.unlock()
			return float64(read())
		})
	}
	gauge("open", "Open connections of TCP and TLS clients.", func() int64 { return int64(p.open) })
	gauge("used_bytes", "The memory that is counted for TCP and TLS clients.", p.counted)
	gauge("limit_bytes", "The memory that TCP and TLS clients may hold.", func() int64 { return p.budget })
	// So that the first closing shows as an increase.
	for _, why := range []reason{idle, notReading, noRoom, hungUp, overdue} {
		closedCount.WithLabelValues(string(why))
	}
}

// report sums up closings, for a log line at most every warnEvery.
type report struct {
	closed   int
	warnedAt time.Time
}

func (r *report) count(why reason) {
	r.closed++
	closedCount.WithLabelValues(string(why)).Inc()
}

// due returns the line to log now, if any.
func (r *report) due(now time.Time, open int, budget int64) string {
	if now.Sub(r.warnedAt) < warnEvery {
		return ""
	}
	r.warnedAt = now
	return fmt.Sprintf("TCP clients have filled the %d MiB that the memory limit allows them, so the longest idle are being closed: %d open, %d closed since the start",
		budget>>20, open, r.closed)
}
