package heap

import "runtime"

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
