package snapshot

import (
	"context"
	"sync/atomic"
	"time"
	"weak"

	clog "github.com/coredns/coredns/plugin/pkg/log"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

var log = clog.NewWithPlugin("clusterrecords")

const (
	lookEvery = time.Second
	// After a write, changes wait for leastPause, or for as long as the write would take at bytesPerSecond.
	// So a small cluster's file is fresh, and a large cluster's costs little CPU and disk.
	leastPause     = 5 * time.Second
	bytesPerSecond = 512 << 10
	// renewEvery is how far the date of data that does not change may fall behind.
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
	for ticks := time.Tick(lookEvery); ; {
		select {
		case <-ticks:
			if file, content, offered := s.offer(); offered && s.isDue(file, content) {
				s.save(file, content)
			}
		case <-ctx.Done():
			if file, content, offered := s.offer(); offered {
				s.save(file, content)
			}
			return
		}
	}
}

func (s *Saver) isDue(file File, content Content) bool {
	hasOtherKinds := content.Data.SyncedKinds() != s.triedKinds
	isPausing := time.Now().Before(s.pauseUntil)
	hasChanged := content.Data != s.saved.Value()
	// During an outage AsOf stands still, and so the file ages.
	needsNewDate := content.AsOf.Sub(s.savedAsOf) >= min(renewEvery, file.MaxAge/10)
	if s.Failing() {
		return !isPausing
	}
	return hasOtherKinds || needsNewDate || hasChanged && !isPausing
}

func (s *Saver) save(file File, content Content) {
	result, err := file.write(content)
	s.triedKinds = content.Data.SyncedKinds()
	s.pauseUntil = time.Now().Add(max(leastPause, time.Duration(result.size)*time.Second/bytesPerSecond))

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
}
