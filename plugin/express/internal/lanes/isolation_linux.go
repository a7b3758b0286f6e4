package lanes

import (
	"maps"
	"slices"
	"time"
)

const (
	// maxIsolated bounds the program, which compares each packet with every isolated source.
	maxIsolated = 256
	// isolationLasts after a source last made a lane fall behind. Its next flood is noticed within milliseconds.
	isolationLasts = 10 * time.Second
)

// isolation has the heavy sources, by their fingerprints.
type isolation map[uint32]isolated

type isolated struct {
	// lane counts among the isolation lanes.
	lane  int
	until time.Time
}

// add isolates a source in the lane that has the fewest, or prolongs its stay. It reports whether the source is new there.
func (all isolation) add(source uint32, now time.Time) bool {
	stay, known := all[source]
	if !known {
		if len(all) >= maxIsolated {
			return false
		}
		var sources [isolationLanes]int
		for _, other := range all {
			sources[other.lane]++
		}
		stay.lane = slices.Index(sources[:], slices.Min(sources[:]))
	}
	stay.until = now.Add(isolationLasts)
	all[source] = stay
	return !known
}

// expire reports whether any source has gone back to the shared lanes.
func (all isolation) expire(now time.Time) bool {
	before := len(all)
	maps.DeleteFunc(all, func(_ uint32, stay isolated) bool { return now.After(stay.until) })
	return len(all) < before
}
