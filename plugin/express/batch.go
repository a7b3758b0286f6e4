package express

import (
	"time"

	"github.com/fleetdns/fleetdns/plugin/express/internal/lanes"
	"github.com/fleetdns/fleetdns/plugin/express/internal/wire"
)

// Serve implements lanes.Handler. It answers what it can from kept replies, and gives the rest to workers.
func (l *listener) Serve(packets []lanes.Packet, replies *lanes.Replies) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	b, began := l.backend, now()

	var (
		keyBuffer [wire.MaxKeyLen + 1]byte
		reused    [lanes.BatchSize]*keptReply
		count     int
	)
	for i := range packets {
		packet := &packets[i]
		key, hasKey := appendKey(keyBuffer[:0], packet)
		if !hasKey {
			l.runChain(b, packet, "", replies)
			continue
		}
		kept := b.replies.Get(key)
		switch {
		case kept != nil && kept.isCurrent(began):
			replies.Buffer = kept.appendTo(replies.Buffer, packet.Data, began)
			replies.Commit(packet.From)
			reused[i] = kept
			count++
		case kept != nil || b.replies.Repeats(key):
			l.runChain(b, packet, string(key), replies)
		default:
			l.runChain(b, packet, "", replies)
		}
	}

	l.counters.packets.Add(float64(len(packets)))
	if count == 0 {
		return
	}
	l.counters.reused.Add(float64(count))
	took := time.Duration(now() - began)
	for i, kept := range reused[:len(packets)] {
		if kept != nil {
			kept.series.count(len(packets[i].Data), kept.replySize, took)
			if kept.basis.CountHit != nil {
				kept.basis.CountHit()
			}
		}
	}
}

// appendKey includes the client's address family, by which CoreDNS decides when to compress.
func appendKey(key []byte, packet *lanes.Packet) ([]byte, bool) {
	return wire.AppendKey(append(key, byte(packet.From.Addr.Addr().BitLen())), packet.Data)
}

// runChain has a worker answer, if the source has a place. With a key, the reply is kept under it if it can be.
func (l *listener) runChain(b *backend, packet *lanes.Packet, key string, replies *lanes.Replies) {
	source := packet.From.Addr.Addr()
	if !l.places.Take(source, b.maxWorkers) {
		l.overload.workersFull(source, packet.Data)
		return
	}
	q := newRequest(l, b, packet.From, key)
	if accepted := q.accept(packet.Data, replies); !accepted {
		l.places.Release(source)
		return
	}
	b.underWay.Add(1)
	l.workers.Go(q)
}

// Shed implements lanes.Handler.
func (l *listener) Shed(packet *lanes.Packet) {
	l.overload.backlogFull(packet.From.Addr.Addr(), packet.Data)
}

// Overflowed implements lanes.Handler.
func (l *listener) Overflowed(dropped int, sample []lanes.Packet) {
	l.overload.queueFull(dropped, sample)
}
