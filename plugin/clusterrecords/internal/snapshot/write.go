package snapshot

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"
	"weak"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// Content is what a file holds.
type Content struct {
	Data   *index.Snapshot
	Origin Origin
	// AsOf is when Data was last known to be current.
	AsOf time.Time
}

// written describes a file that was written.
type written struct {
	// size is before compression.
	size int
	// leftOut names the objects that are past the limit of a line.
	leftOut []string
}

// write replaces the file in one step, or leaves it as it was.
func (f File) write(content Content) (written, error) {
	if err := f.checkRegular(); errors.Is(err, errNotRegular) {
		return written{}, err
	}
	// With one name, kills in the middle of a write leave no more than one such file. If it cannot be removed, it cannot be created.
	temporary := f.Path + ".tmp"
	_ = os.Remove(temporary)
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return written{}, err
	}

	buffered := bufio.NewWriterSize(file, 64<<10)
	zipped, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed) // the level is valid
	result, err := encode(zipped, content)
	if err = cmp.Or(err, zipped.Close(), buffered.Flush(), file.Sync(), file.Close()); err == nil {
		err = os.Rename(temporary, f.Path)
	}
	if err != nil {
		_ = os.Remove(temporary)
	}
	return result, err
}

// encode holds one line at a time.
func encode(w io.Writer, content Content) (result written, err error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)

	h := header{signature: signature{formatName, formatVersion}, AsOf: content.AsOf.UTC(), Origin: content.Origin}
	for kind := range content.Data.SyncedKinds().All() {
		h.Kinds = append(h.Kinds, kindNames[kind])
	}
	if err := encoder.Encode(h); err != nil {
		return result, err
	}
	if result.size, err = w.Write(text.Bytes()); err != nil {
		return result, err
	}

	var l line
	for kind := range content.Data.SyncedKinds().All() {
		for object := range content.Data.Objects(kind) {
			text.Reset()
			l.set(kind, object)
			if err := encoder.Encode(&l); err != nil {
				return result, err
			}
			if text.Len() > maxLine {
				result.leftOut = append(result.leftOut, l.Kind+" "+object.ObjectKey().String())
				continue
			}
			if result.size += text.Len(); result.size > maxContent {
				return result, errTooLarge
			}
			if _, err := w.Write(text.Bytes()); err != nil {
				return result, err
			}
		}
	}
	return result, nil
}

var log = clog.NewWithPlugin("clusterrecords")

const (
	lookEvery = time.Second
	// After a write, changes wait for leastPause, or for as long as the write would take at bytesPerSecond.
	// So a small cluster's file is fresh, and a large cluster's costs little CPU and disk.
	leastPause     = 5 * time.Second
	bytesPerSecond = 512 << 10
	// pauseJitter lengthens each pause at random. Replicas sync together and see the same changes, and may share a disk array.
	pauseJitter = 0.5
	// renewEvery is the furthest that the date of data that does not change may fall behind.
	renewEvery = 5 * time.Minute
)

// Saver keeps one file up to date.
type Saver struct {
	// offer returns what the file should hold now, if there is such data yet.
	offer   func() (File, Content, bool)
	failing atomic.Bool

	// saved is the file's data. It is weak, so that what has changed since can be freed.
	saved         weak.Pointer[index.Snapshot]
	savedAsOf     time.Time
	renewAfter    time.Duration
	triedKinds    index.Kinds
	pauseUntil    time.Time
	leavingOutAny bool
}

// NewSaver returns a Saver that writes what offer returns.
func NewSaver(offer func() (File, Content, bool)) *Saver { return &Saver{offer: offer} }

// Failing reports whether the last write failed.
func (s *Saver) Failing() bool { return s.failing.Load() }

// Run writes the file whenever that is due, and once more when ctx ends.
func (s *Saver) Run(ctx context.Context) {
	for ticks, isLast := time.Tick(lookEvery), false; !isLast; {
		select {
		case <-ticks:
		case <-ctx.Done():
			isLast = true
		}
		if file, content, offered := s.offer(); offered && (isLast || s.isDue(file, content)) {
			s.save(file, content)
		}
	}
}

func (s *Saver) isDue(file File, content Content) bool {
	hasOtherKinds := content.Data.SyncedKinds() != s.triedKinds
	isPausing := time.Now().Before(s.pauseUntil)
	hasChanged := content.Data != s.saved.Value()
	// During an outage AsOf stands still, and so the file ages.
	needsNewDate := content.AsOf.Sub(s.savedAsOf) >= min(s.renewAfter, file.MaxAge/10)
	if s.Failing() {
		return !isPausing
	}
	return hasOtherKinds || needsNewDate || hasChanged && !isPausing
}

func (s *Saver) save(file File, content Content) {
	result, err := file.write(content)
	s.triedKinds = content.Data.SyncedKinds()
	s.pauseUntil = time.Now().Add(wait.Jitter(max(leastPause, time.Duration(result.size)*time.Second/bytesPerSecond), pauseJitter))

	wasFailing := s.failing.Swap(err != nil)
	if err != nil {
		if !wasFailing {
			log.Warningf("Cannot write the snapshot %s, will keep trying: %v", file.Path, err)
		}
		return
	}
	if wasFailing {
		log.Infof("Writing the snapshot %s works again", file.Path)
	}
	if len(result.leftOut) > 0 && !s.leavingOutAny {
		log.Warningf("Leaving %d object(s) of over %d MiB out of the snapshot %s, the first being %s",
			len(result.leftOut), maxLine>>20, file.Path, result.leftOut[0])
	}
	s.saved, s.savedAsOf, s.leavingOutAny = weak.Make(content.Data), content.AsOf, len(result.leftOut) > 0
	s.renewAfter = renewEvery - rand.N(renewEvery/4)
}
