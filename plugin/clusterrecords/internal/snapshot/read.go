package snapshot

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// File is the snapshot option.
type File struct {
	Path string
	// MaxAge counts from when the data was last known to be current.
	MaxAge time.Duration
}

var errNotRegular = errors.New("it is not a regular file")

// checkRegular keeps a read from waiting on a pipe, and a write from replacing a device.
func (f File) checkRegular() error {
	info, err := os.Stat(f.Path)
	if err == nil && !info.Mode().IsRegular() {
		return errNotRegular
	}
	return err
}

// Restore fills a new index with what the file has of the wanted kinds. An error says why
// the file cannot be served, and then the index is as it was. For a missing file it is fs.ErrNotExist.
func (f File) Restore(x *index.Index, origin Origin, wanted index.Kinds) error {
	if err := f.checkRegular(); err != nil {
		return err
	}
	file, err := os.Open(f.Path)
	if err != nil {
		return err
	}
	defer file.Close()

	// The checksum comes last, so it takes a pass of its own to know that the rest can be believed.
	content, err := gzip.NewReader(io.NewSectionReader(file, 0, maxContent))
	if err != nil {
		return damaged(err)
	}
	size, err := io.Copy(io.Discard, io.LimitReader(content, maxContent+1))
	if size > maxContent {
		return errTooLarge
	}
	if err := cmp.Or(err, content.Reset(io.NewSectionReader(file, 0, maxContent))); err != nil {
		return damaged(err)
	}
	return f.decode(content, x, origin, wanted)
}

func damaged(cause error) error { return fmt.Errorf("it is damaged: %w", cause) }

func (f File) decode(content io.Reader, x *index.Index, origin Origin, wanted index.Kinds) error {
	lines := bufio.NewScanner(content)
	lines.Buffer(make([]byte, 64<<10), maxLine)
	lines.Scan()
	h, err := decodeHeader(lines.Bytes())
	if err != nil {
		return err
	}
	if err := origin.admits(h.Origin); err != nil {
		return err
	}
	if err := f.checkAge(h.AsOf); err != nil {
		return err
	}

	var kinds index.Kinds
	for _, name := range h.Kinds {
		if kind, known := kindNamed(name); known {
			kinds |= index.KindsOf(kind) & wanted
		}
	}
	if kinds == 0 {
		return errors.New("it has no kind of object that is needed")
	}
	return x.Restore(kinds, h.AsOf, func(put func(index.Kind, index.Object)) error { return decodeObjects(lines, kinds, put) })
}

func decodeHeader(text []byte) (h header, err error) {
	if err := json.Unmarshal(text, &h.signature); err != nil || h.Format != formatName {
		return h, damaged(errors.New("it does not begin as a snapshot does"))
	}
	if h.Version != formatVersion {
		return h, fmt.Errorf("it has version %d of the format, and this release reads only version %d", h.Version, formatVersion)
	}
	if err := json.Unmarshal(text, &h); err != nil {
		return h, damaged(fmt.Errorf("line 1: %.200w", err))
	}
	if h.AsOf.IsZero() {
		return h, damaged(errors.New("it has no date"))
	}
	return h, nil
}

// checkAge lets a date be ahead of the clock by as much as behind it, since a node's clock may be wrong after it boots.
func (f File) checkAge(asOf time.Time) error {
	switch age := time.Since(asOf); {
	case age > f.MaxAge:
		return fmt.Errorf("it is too old: its data was last known to be current %s ago, and the limit is %s", age.Round(time.Second), f.MaxAge)
	case age < -f.MaxAge:
		return fmt.Errorf("its age is unknown: it is dated %s, which is in the future", asOf.Format(time.RFC3339))
	}
	return nil
}

func decodeObjects(lines *bufio.Scanner, kinds index.Kinds, put func(index.Kind, index.Object)) error {
	var l line
	var memory memoryGuard
	for number := 2; lines.Scan(); number++ {
		l.reset()
		if err := json.Unmarshal(lines.Bytes(), &l); err != nil {
			return damaged(fmt.Errorf("line %d: %.200w", number, err))
		}
		// A later release may add a kind.
		if kind, known := kindNamed(l.Kind); known && kinds&index.KindsOf(kind) != 0 {
			object, err := l.object(kind)
			if err != nil {
				return damaged(fmt.Errorf("line %d: %w", number, err))
			}
			put(kind, object)
		}
		if err := memory.afterReading(len(lines.Bytes())); err != nil {
			return err
		}
	}
	if err := lines.Err(); err != nil {
		return damaged(err)
	}
	return nil
}

// memoryGuard gives up on a file before it fills the process's memory. The
// file would still be there after the process was killed, and would kill the next one too.
type memoryGuard struct{ unchecked int }

func (g *memoryGuard) afterReading(bytes int) error {
	// On one core a loop that never waits starves the sweeper. The collector's pace is then
	// adjusted a whole cycle late, and the heap grows to several times what is live.
	runtime.Gosched()

	const checkEvery = 256 << 10
	if g.unchecked += bytes; g.unchecked < checkEvery {
		return nil
	}
	g.unchecked = 0
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/gomemlimit:bytes"}}
	metrics.Read(samples)
	// The rest is for the sync that follows, and for garbage.
	if live, limit := samples[0].Value.Uint64(), samples[1].Value.Uint64(); live > limit/3*2 {
		return fmt.Errorf("it is too large for the memory limit of %d MiB", limit>>20)
	}
	return nil
}
