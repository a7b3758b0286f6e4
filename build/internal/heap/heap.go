// Package heap sets Go's garbage collector for a DNS server in a container.
package heap

import (
	"errors"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"github.com/KimMachineGun/automemlimit/memlimit"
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

// Tune leaves alone what GOGC or GOMEMLIMIT sets. Its error says why there is no memory limit, though there may be a cgroup.
func Tune() error {
	widenStacks()
	if os.Getenv("GOGC") == "" {
		pace()
	}
	_, err := memlimit.Set(memlimit.WithRatio(limitShare))
	if errors.Is(err, memlimit.ErrNoCgroup) || errors.Is(err, memlimit.ErrCgroupsNotSupported) {
		return nil
	}
	return err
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
