package heap

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

// settle collects until a metric of the runtime is in a range.
func settle(t *testing.T, name string, least, most uint64) {
	t.Helper()
	sample := []metrics.Sample{{Name: name}}
	for deadline := time.Now().Add(time.Minute); ; runtime.GC() {
		if metrics.Read(sample); least <= sample[0].Value.Uint64() && sample[0].Value.Uint64() <= most {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s is %d, want %d to %d", name, sample[0].Value.Uint64(), least, most)
		}
	}
}

// A new Go may choose its first stacks in another way, and so make the sleepers useless.
func TestGoroutinesStartWithRoomForAnAnswer(t *testing.T) {
	widenStacks()
	settle(t, "/gc/stack/starting-size:bytes", 8<<10, 8<<10)
}

func TestPaceFollowsTheHeap(t *testing.T) {
	const percent = "/gc/gogc:percent"
	pace()
	settle(t, percent, mostPercent, mostPercent)
	large := make([]byte, 8*headroom)
	settle(t, percent, 35, 40)
	runtime.KeepAlive(large)
	settle(t, percent, mostPercent, mostPercent)
}

func TestPercentFor(t *testing.T) {
	for mebibytes, want := range map[uint64]int{0: mostPercent, 8: 200, 32: 50, 64: 25, 128: 37, 4096: 49} {
		if got := percentFor(mebibytes << 20); got != want {
			t.Errorf("for %d MiB GOGC is %d, want %d", mebibytes, got, want)
		}
	}
}
