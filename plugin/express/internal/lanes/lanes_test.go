package lanes

import (
	"net/netip"
	"slices"
	"testing"
)

func packetFrom(source int) Packet {
	return Packet{From: Peer{Addr: netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, byte(source >> 8), byte(source)}), 53)}}
}

func TestAQuietSourceIsServedWithinOneRoundOfACrowd(t *testing.T) {
	for _, crowd := range []int{1, 50, 500} {
		b := newBacklog()
		heavy := map[int]bool{}
		for round := range 200 {
			for i := range 10 * BatchSize {
				source := (round*10*BatchSize + i) % crowd
				if _, isHeavy := b.add(packetFrom(source)); isHeavy {
					heavy[source] = true
				}
			}
			b.take(nil)
		}

		quiet := packetFrom(9999)
		for range 2 {
			if kept, isHeavy := b.add(quiet); !kept || isHeavy {
				t.Fatalf("beside %d sources, a quiet packet is kept: %t, heavy: %t", crowd, kept, isHeavy)
			}
		}
		var served []Packet
		for !b.isEmpty() {
			served = append(served, b.take(nil)...)
		}
		if at := slices.IndexFunc(served, func(p Packet) bool { return p.From == quiet.From }); at < 0 || at > crowd {
			t.Errorf("beside %d sources, the quiet one is number %d", crowd, at)
		}
		if len(heavy) != crowd || len(served) > 2*backlogLimit || len(b.bySource) > 0 {
			t.Errorf("%d of %d are heavy, %d packets waited, and %d sources are left", len(heavy), crowd, len(served), len(b.bySource))
		}
	}
}
