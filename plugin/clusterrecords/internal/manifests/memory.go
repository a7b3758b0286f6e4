package manifests

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"runtime/metrics"
)

const (
	mebibyte = 1 << 20

	// checkEvery is small because one byte of YAML can become a node of 160.
	checkEvery = 128 << 10
	// escapeCost is what a byte of a string may cost when it is escaped, for JSON or a message, in growing buffers.
	escapeCost = 24

	// A file is refused if it would take the heap past refuseShare of Go's memory limit. Garbage is collected
	// first, but only once the heap is past collectShare, so that there is progress between two collections.
	refuseShare, collectShare = 0.7, 0.85
)

var errNoMemory = errors.New("there is not enough memory to read this file")

// memoryGuard refuses a file before it exhausts the memory. What a file costs depends on its shape more than
// on its size, so the guard looks at the heap itself. Without a memory limit, it refuses nothing.
type memoryGuard struct {
	// unchecked is what has been spent since the last look at the heap.
	unchecked int
	// reserved is what the index will need for the objects that it has not been given yet.
	reserved int
}

// spend is called before about so many bytes are allocated.
func (g *memoryGuard) spend(size int) error {
	if g.unchecked += size; g.unchecked < checkEvery {
		return nil
	}
	g.unchecked = 0
	wanted := float64(size + g.reserved)
	if used, limit := heapUse(); used+wanted < collectShare*limit {
		return nil
	}
	runtime.GC()
	if used, limit := heapUse(); used+wanted > refuseShare*limit {
		return fmt.Errorf("%w within Go's limit of %.0f MiB; split it, or raise the memory limit", errNoMemory, limit/mebibyte)
	}
	return nil
}

func heapUse() (used, limit float64) {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/gc/gomemlimit:bytes"}}
	metrics.Read(samples)
	return float64(samples[0].Value.Uint64()), float64(samples[1].Value.Uint64())
}

// reader lets the guard stop a decoder, which allocates as it reads.
func (g *memoryGuard) reader(text []byte) io.Reader {
	return &guardedReader{text: bytes.NewReader(text), guard: g}
}

type guardedReader struct {
	text  *bytes.Reader
	guard *memoryGuard
	// refused is kept, since a decoder may drop an error and read again.
	refused error
}

func (r *guardedReader) Read(buffer []byte) (int, error) {
	// A decoder that fills its buffer makes one of twice the size, and half of the old one was full already.
	if r.refused == nil {
		r.refused = r.guard.spend(4 * min(len(buffer), r.text.Len()))
	}
	if r.refused != nil {
		return 0, r.refused
	}
	return r.text.Read(buffer)
}
