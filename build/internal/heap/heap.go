// Package heap sets Go's garbage collector for a DNS server in a container.
package heap

import (
	"errors"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/coredns/coredns/plugin/pkg/log"
)

const (
	// limitShare leaves a part of the container's limit to the pages of the binary, and to the kernel.
	limitShare = 0.8

	// headroom is how much garbage may gather between collections. Go would allow as much as is live, which
	// for a forwarder means collecting many times a second, and for a large index doubles the memory.
	headroom = 16 << 20
	// mostPercent bounds GOGC for a small heap.
	mostPercent = 400
)

// Tune leaves alone what GOGC sets. Its error says why the container's limit is unknown, though there may be a cgroup.
func Tune() error {
	widenStacks()
	if os.Getenv("GOGC") == "" {
		pace()
	}
	return limitMemory()
}

// limitMemory lets GOMEMLIMIT lower the limit or turn it off, but not raise it. Talos sets it to 95% of the
// container's, which leaves too little for what Go does not count, and most other bounds follow from it.
func limitMemory() error {
	asked := os.Getenv("GOMEMLIMIT")
	limit, err := memlimit.ApplyRatio(memlimit.FromCgroup, limitShare)()
	switch {
	case asked == "off", errors.Is(err, memlimit.ErrNoLimit), errors.Is(err, memlimit.ErrNoCgroup), errors.Is(err, memlimit.ErrCgroupsNotSupported):
		return nil
	case err != nil || limit >= uint64(debug.SetMemoryLimit(-1)):
		return err
	case asked != "":
		log.Infof("Using %d MiB in place of GOMEMLIMIT=%s, which leaves too little of the container's memory to the binary and the kernel", limit>>20, asked)
	}
	debug.SetMemoryLimit(int64(limit))
	return nil
}

// percentFor gives a heap of over 64 MiB half of its further growth as room too, which keeps the work for each byte bounded.
func percentFor(live uint64) int {
	garbage := headroom + (live-min(live, 4*headroom))/2
	return int(min(100*garbage/max(live, 1), mostPercent))
}

// pace sets GOGC from what the last collection found, and does so again after the next.
func pace() {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/gogc:percent"}}
	metrics.Read(samples)
	// A change stops the world for a moment, so it must be worth it.
	if want, have := percentFor(samples[0].Value.Uint64()), int(samples[1].Value.Uint64()); 10*max(want-have, have-want) > have {
		debug.SetGCPercent(want)
	}
	// An object without a pointer could share its block with one that lives on.
	runtime.AddCleanup(new(*byte), func(struct{}) { pace() }, struct{}{})
}

// CoreDNS starts a goroutine for each packet, on a stack of 2 KiB, and the usual chain of plugins needs
// up to 8 KiB. Growing it twice takes a sixth of an answer's CPU time. Go has no setting for that, but it
// starts goroutines with the average stack in use at the last collection. These raise that average.
const (
	// sleepers outnumber the goroutines of a busy server that have not begun to use their stacks.
	sleepers = 256
	// sleeperDepth is what fits in 8 KiB, so that the average can never call for more.
	sleeperDepth = 6 << 10
)

func widenStacks() {
	for range sleepers {
		go holdStackAverageUp()
	}
}

// holdStackAverageUp is named for whoever finds it in a dump of the goroutines.
func holdStackAverageUp() {
	var depth [sleeperDepth]byte
	sleep(&depth)
}

//go:noinline
func sleep(depth *[sleeperDepth]byte) {
	<-never
	runtime.KeepAlive(depth)
}

var never chan struct{}
