package manifests

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	mebibyte = 1 << 20
	// byteCost and valueCost are the most memory that decoding takes for a byte of text, and for a key or value.
	byteCost, valueCost = 16, 400
	// memoryShare is how much of Go's memory limit may be live. The rest is for garbage and for queries.
	memoryShare = 0.75
	// readingGOGC lets garbage grow with what is live, as far as the memory limit allows.
	readingGOGC = 200
)

var errNoMemory = errors.New("there is not enough memory to read this file")

// checkMemory fails unless so many more bytes fit. Without a memory limit, anything does.
func checkMemory(wanted int) error {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/gomemlimit:bytes"}, {Name: "/gc/gogc:percent"}}
	fits := func() bool {
		metrics.Read(samples)
		return float64(samples[0].Value.Uint64())+float64(wanted) <= memoryShare*float64(samples[1].Value.Uint64())
	}
	if fits() {
		// The binary keeps garbage to a fixed size, and sets that again after each collection.
		// Here that would make the time grow with the square of what is read.
		if samples[2].Value.Uint64() < readingGOGC && os.Getenv("GOGC") == "" {
			debug.SetGCPercent(readingGOGC)
		}
		return nil
	}
	// What the last collection found may have died since.
	if runtime.GC(); fits() {
		return nil
	}
	return fmt.Errorf("%w within Go's limit of %d MiB; split it, or raise the memory limit", errNoMemory, samples[1].Value.Uint64()/mebibyte)
}

// decodingCost counts on there being no value without one of these signs.
func decodingCost(text []byte) int {
	cost := byteCost * len(text)
	for _, sign := range []string{",", ":", "[", "{", "-", "?"} {
		cost += valueCost * bytes.Count(text, []byte(sign))
	}
	return cost
}
