package lanes

import (
	"net/netip"
	"time"
)

const (
	// backlogPackets in full batches in a row show that a lane is behind. That is half of the smallest usual queue.
	backlogPackets = 4 * BatchSize
	// heavyPackets among those make a source heavy. So up to 16 equal sources in one lane are all found at once.
	heavyPackets = backlogPackets / 16
	// backlogPause keeps the looking from costing much, in a lane that stays behind.
	backlogPause = 5 * time.Millisecond
)

// backlog finds out who makes a lane fall behind.
type backlog struct {
	packets  int
	bySource map[netip.Addr]int
	resumeAt time.Time
	// reported is how many of the lane's drops the Handler has heard of.
	reported uint64
}

func (b *backlog) observe(l *lane, packets []Packet, full bool) {
	if !full {
		b.reset()
		return
	}
	if time.Now().Before(b.resumeAt) {
		return
	}
	if b.bySource == nil {
		b.bySource = map[netip.Addr]int{}
	}
	for _, packet := range packets {
		b.bySource[packet.From.Addr.Addr()]++
	}
	if b.packets += len(packets); b.packets < backlogPackets {
		return
	}

	for source, count := range b.bySource {
		if count >= heavyPackets {
			l.steering.noteHeavy(source)
		}
	}
	if drops := l.drops(); drops > b.reported {
		l.handler.Overflowed(int(drops-b.reported), packets)
		b.reported = drops
	}
	b.reset()
	b.resumeAt = time.Now().Add(backlogPause)
}

func (b *backlog) reset() {
	if b.packets > 0 {
		b.packets = 0
		clear(b.bySource)
	}
}
