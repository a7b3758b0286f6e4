package lanes

import (
	"net/netip"
	"time"
)

const (
	// backlogWeight, read before the queue is empty, shows that a lane is behind. That is half of the smallest usual queue.
	backlogWeight = 4 * BatchSize
	// heavyWeight of that makes a source heavy. So up to 16 equal sources in one lane are all found at once.
	heavyWeight = backlogWeight / 16
	// backlogPause keeps the looking from costing much, in a lane that stays behind.
	backlogPause = 5 * time.Millisecond
)

// weight is about how many KiB of the socket's queue a packet took. A usual query takes one.
func (p *Packet) weight() int { return 1 + p.size>>10 }

// backlog finds out who makes a lane fall behind.
type backlog struct {
	weight   int
	bySource map[netip.Addr]int
	resumeAt time.Time
	// reported is how many of the lane's drops the Handler has heard of.
	reported uint64
}

// observe is told of each batch. One that is not full has emptied the queue.
func (b *backlog) observe(l *lane, packets []Packet, full bool) {
	weight := b.weight
	for i := range packets {
		weight += packets[i].weight()
	}
	if mayBeBehind := full || weight >= backlogWeight; !mayBeBehind || time.Now().Before(b.resumeAt) {
		b.reset()
		return
	}

	if b.bySource == nil {
		b.bySource = map[netip.Addr]int{}
	}
	for i := range packets {
		b.bySource[packets[i].From.Addr.Addr()] += packets[i].weight()
	}
	if b.weight = weight; weight >= backlogWeight {
		b.report(l, packets)
		b.reset()
		b.resumeAt = time.Now().Add(backlogPause)
	}
}

func (b *backlog) report(l *lane, sample []Packet) {
	for source, weight := range b.bySource {
		if weight >= heavyWeight {
			l.steering.noteHeavy(source)
		}
	}
	if drops := l.drops(); drops > b.reported {
		l.handler.Overflowed(int(drops-b.reported), sample)
		b.reported = drops
	}
}

func (b *backlog) reset() {
	if b.weight > 0 {
		b.weight = 0
		clear(b.bySource)
	}
}
