package express

import (
	"strconv"

	"github.com/coredns/caddy/caddyfile"

	"github.com/fleetdns/fleetdns/plugin/internal/fair"
)

const (
	// mostWorkers is above seqforward's default, so that a source whose outside names wait has workers left for cluster names.
	leastWorkers, mostWorkers = 256, 6144
	// Nearly all busy workers wait for upstreams, at about 20 KiB each. So with their reserve they take
	// about a quarter of Go's memory limit. That is more places than seqforward has by default.
	memoryPerWorker = 96 << 10
)

// maxWorkersFor returns how many workers one source may hold. Stock forward refuses every client alike at its
// max_concurrent, so the workers, which are shared fairly, are made to run out first. forwardLimit is 0 if there is none.
func maxWorkersFor(memoryLimit int64, forwardLimit int) int {
	workers := int(min(memoryLimit/memoryPerWorker, mostWorkers))
	if forwardLimit > 0 {
		workers = min(workers, fair.LimitWithin(forwardLimit))
	}
	return max(workers, leastWorkers)
}

// forwardLimits returns the values of max_concurrent in a block's forward stanzas. It leaves out
// those that are so low that keeping to them would hold up all other questions.
func forwardLimits(tokens []caddyfile.Token) (limits []int) {
	for d := caddyfile.NewDispenserTokens("", tokens); d.Next(); {
		if d.Val() != "max_concurrent" || !d.NextArg() {
			continue
		}
		if limit, err := strconv.Atoi(d.Val()); err == nil && limit >= fair.Most(leastWorkers) {
			limits = append(limits, limit)
		}
	}
	return limits
}
