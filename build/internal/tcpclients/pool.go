package tcpclients

import (
	"sync"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
)

const (
	// The clients may hold this share of Go's memory limit.
	limitShare  = 8
	leastBudget = 1 << 20

	// plainCost is a connection with its goroutine, its socket, and messages of up to smallMessage bytes.
	plainCost    = 16 << 10
	smallMessage = 1 << 10
	// tlsCost includes a question of the largest size, since its length cannot be seen from outside TLS.
	tlsCost = 128 << 10
	// replyCopies covers a reply's records, its packed form, and the copy of that which is written.
	replyCopies = 8

	// starvingAfter is longer than a new client waits for one that is idle.
	starvingAfter = 2 * idleAfter
	// answersInARow is how many a client gets that always has its next question there, before it must give way.
	answersInARow = 16
	// lookAgainAfter is how often a client that waits for room looks for one that has become idle.
	lookAgainAfter = 10 * time.Millisecond
)

func budgetFor(memoryLimit int64) int64 { return max(memoryLimit/limitShare, leastBudget) }

// pool keeps the connections of all listeners within a budget of bytes.
type pool struct {
	budget int64
	now    func() time.Time
	// freed wakes a client that waits for room.
	freed chan struct{}

	mu            sync.Mutex // guards the fields below, and each connection's account
	used          int64
	open, waiting int
	// wanted is the room that the waiting clients need. starving counts those for which nobody has become idle in time.
	wanted   int64
	starving int
	// These hold the connections that wait for their client: to send its first question, to send another, and to read.
	newcomers, readers, writers queue
	// These hold the connections whose question the server has in hand. The parked ones do not count against the budget.
	busy, parked queue
	// sweptAt is when those were last searched for clients that have hung up.
	sweptAt time.Time
	// doomed are closed by unlock, since closing waits for a goroutine that may need the lock.
	doomed []*conn
	report report
}

// queue has connections in the order in which they joined it.
type queue struct {
	first, last *conn
	length      int
	cost        int64
}

// account is a connection's entry in the pool.
type account struct {
	cost  int64
	queue *queue
	// The links are the connection's own, since each question moves it several times.
	before, behind *conn
	since          time.Time
	// read is in bytes, and readBefore is what it was at the last reply.
	read, readBefore uint64
	answers          int
	// answered is set from a reply until the next read.
	answered, gone bool
}

func newPool(budget int64, now func() time.Time) *pool {
	return &pool{budget: budget, now: now, freed: make(chan struct{}, 1)}
}

func (p *pool) unlock() {
	doomed := p.doomed
	p.doomed = nil
	var warning string
	if len(doomed) > 0 {
		warning = p.report.due(p.now(), p.open, p.budget)
	}
	p.mu.Unlock()

	for _, c := range doomed {
		_ = c.Conn.Close() // its goroutine may have been quicker
	}
	if warning != "" {
		clog.Warning(warning)
	}
}

// admit waits until there is room for c. It reports false if cancel is closed first.
func (p *pool) admit(c *conn, cancel <-chan struct{}) bool {
	p.mu.Lock()
	defer p.unlock()
	began := p.now()
	for cancelled := false; !p.makeRoom(c.baseCost()) && !p.closeOverdue(c.baseCost()); {
		if cancelled {
			return false
		}
		isStarving := p.now().Sub(began) >= starvingAfter
		p.countWaiting(c, isStarving, +1)
		p.unlock()
		select {
		case <-p.freed:
		case <-time.After(lookAgainAfter):
		case <-cancel:
			cancelled = true
		}
		p.mu.Lock()
		p.countWaiting(c, isStarving, -1)
	}
	p.open++
	p.setCost(c, c.baseCost())
	p.enqueue(c, &p.newcomers)
	if isCrowded := 2*p.counted() > p.budget; isCrowded {
		// Its time in the kernel's queue counts, or a silent crowd would get through that queue only slowly.
		c.account.since = c.account.since.Add(-inspect(c.Conn).silentFor)
	}
	return true
}

func (p *pool) countWaiting(c *conn, isStarving bool, change int) {
	p.waiting += change
	p.wanted += int64(change) * c.baseCost()
	if isStarving {
		p.starving += change
	}
}

// beginRead reports false if c has been closed. A message that trickles in does not make it any less idle.
func (p *pool) beginRead(c *conn) bool {
	p.mu.Lock()
	defer p.unlock()
	if c.account.gone || c.account.queue == &p.readers || c.account.queue == &p.newcomers {
		return !c.account.gone
	}
	if c.account.answered && p.mustGiveWay(c) {
		p.evict(c, idle)
		return false
	}
	c.account.answered = false
	p.setCost(c, c.baseCost())
	p.enqueue(c, &p.readers)
	return true
}

// mustGiveWay is for a client that has just been answered. Those that soon ask again would else keep all others out.
func (p *pool) mustGiveWay(c *conn) bool {
	nobodyGetsIdle := p.readers.length == 0 || p.starving > 0
	return p.waiting > 0 && p.counted()+p.wanted > p.budget && nobodyGetsIdle && (c.account.answers >= answersInARow || !c.hasUnread())
}

// endRead charges for the message that is being read. It reports false if c has been closed.
func (p *pool) endRead(c *conn, size, claimed int, complete bool) bool {
	p.mu.Lock()
	defer p.unlock()
	c.account.read += uint64(size)
	if cost := c.baseCost() + beyondSmall(claimed); !c.account.gone && cost > c.account.cost {
		if !p.makeRoom(cost - c.account.cost) {
			p.evict(c, noRoom)
		}
		p.setCost(c, cost)
	}
	if complete {
		p.enqueue(c, &p.busy)
	}
	return !c.account.gone
}

// beginWrite charges for a reply. That exists already, so it is sent even if there is no room.
func (p *pool) beginWrite(c *conn, size int) {
	p.mu.Lock()
	defer p.unlock()
	if c.account.gone {
		return
	}
	c.account.answered, c.account.readBefore = true, c.account.read
	c.account.answers++
	p.enqueue(c, &p.writers)
	p.setCost(c, max(c.account.cost, plainCost+replyCopies*beyondSmall(size)))
	p.makeRoom(0)
}

func (p *pool) endWrite(c *conn) {
	p.mu.Lock()
	defer p.unlock()
	p.enqueue(c, &p.busy)
}

func (p *pool) leave(c *conn) {
	p.mu.Lock()
	defer p.unlock()
	p.remove(c)
}

func beyondSmall(size int) int64 { return int64(max(size-smallMessage, 0)) }

func (p *pool) evict(c *conn, why reason) {
	if p.remove(c) {
		p.doomed = append(p.doomed, c)
		p.report.count(why)
	}
}

// remove reports false if c had gone already.
func (p *pool) remove(c *conn) bool {
	if c.account.gone {
		return false
	}
	p.dequeue(c)
	p.setCost(c, 0)
	c.account.gone = true
	p.open--
	select {
	case p.freed <- struct{}{}:
	default:
	}
	return true
}

func (p *pool) counted() int64 { return p.used - p.parked.cost }

func (p *pool) setCost(c *conn, cost int64) {
	if c.account.gone {
		return
	}
	p.used += cost - c.account.cost
	if c.account.queue != nil {
		c.account.queue.cost += cost - c.account.cost
	}
	c.account.cost = cost
}

func (p *pool) enqueue(c *conn, to *queue) {
	if p.dequeue(c); c.account.gone {
		return
	}
	c.account.queue, c.account.before, c.account.since = to, to.last, p.now()
	*to.linkBehind(to.last), to.last = c, c
	to.length, to.cost = to.length+1, to.cost+c.account.cost
}

func (p *pool) dequeue(c *conn) {
	a, from := &c.account, c.account.queue
	if from == nil {
		return
	}
	if *from.linkBehind(a.before) = a.behind; a.behind != nil {
		a.behind.account.before = a.before
	} else {
		from.last = a.before
	}
	from.length, from.cost = from.length-1, from.cost-a.cost
	a.queue, a.before, a.behind = nil, nil, nil
}

// linkBehind returns the link to what follows c, or with nil to the first.
func (q *queue) linkBehind(c *conn) **conn {
	if c == nil {
		return &q.first
	}
	return &c.account.behind
}
