package heap

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

// settle collects until a metric of the runtime has a value.
func settle(t *testing.T, name string, want uint64) {
	t.Helper()
	sample := []metrics.Sample{{Name: name}}
	for deadline := time.Now().Add(time.Minute); ; runtime.GC() {
		if metrics.Read(sample); sample[0].Value.Uint64() == want {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s is %d, want %d", name, sample[0].Value.Uint64(), want)
		}
	}
}

// A new Go may choose its first stacks in another way, and so make the sleepers useless.
func TestGoroutinesStartWithRoomForAnAnswer(t *testing.T) {
	widenStacks()
	settle(t, "/gc/stack/starting-size:bytes", 8<<10)
}

func TestPaceFollowsTheHeap(t *testing.T) {
	const percent = "/gc/gogc:percent"
	pace()
	settle(t, percent, mostPercent)
	large := make([]byte, 8*headroom)
	settle(t, percent, leastPercent)
	runtime.KeepAlive(large)
	settle(t, percent, mostPercent)
}
