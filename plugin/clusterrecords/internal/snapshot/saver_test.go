package snapshot

import (
	"bytes"
	"context"
	"fmt"
	stdlog "log"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// saving is a Saver in virtual time.
type saving struct {
	*testing.T
	*Saver
	file  File
	index *index.Index
	// downSince is set while the API server is down.
	downSince atomic.Pointer[time.Time]
	stop      func()
}

func startSaving(t *testing.T, file File) *saving {
	s := &saving{T: t, file: file, index: indexOf(sampleObjects())}
	s.Saver = NewSaver(func() (File, Content, bool) {
		content := Content{Data: s.index.Snapshot(), Origin: sampleOrigin, AsOf: time.Now()}
		if since := s.downSince.Load(); since != nil {
			content.AsOf = *since
		}
		return file, content, true
	})
	ctx, cancel := context.WithCancel(t.Context())
	go s.Saver.Run(ctx)
	s.stop = func() {
		cancel()
		synctest.Wait()
	}
	return s
}

func (s *saving) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (s *saving) addNamespace(name string) {
	s.index.Update(func(d *index.Draft) { d.Put(index.Namespaces, &index.Namespace{Key: index.Key{Name: name}}) })
}

func (s *saving) saved() *index.Snapshot { return mustRestore(s, s.file, index.AllKinds) }

func TestChangesAreWrittenAtABoundedRateAndAtTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSaving(t, newFile(t))
		s.pass(lookEvery)
		writes := map[time.Time]bool{}
		for i := range 30 {
			s.addNamespace(fmt.Sprint("n", i))
			s.pass(time.Second)
			writes[s.saved().AsOf] = true
		}
		if len(writes) < 4 || len(writes) > 7 {
			t.Errorf("%d writes in 30 s of changes, want the first and one each 5 to 8 s", len(writes))
		}

		s.addNamespace("last")
		if s.stop(); !s.saved().HasNamespace("last") {
			t.Error("the last change was not written at the end")
		}
	})
}

func TestReplicasDoNotWriteInStep(t *testing.T) {
	for name, wait := range map[string]time.Duration{"after a change": 2 * leastPause, "with no change": renewEvery + lookEvery} {
		synctest.Test(t, func(t *testing.T) {
			var replicas []*saving
			for range 20 {
				replicas = append(replicas, startSaving(t, newFile(t)))
			}
			replicas[0].pass(lookEvery)
			for _, s := range replicas {
				if wait < renewEvery {
					s.addNamespace("new")
				}
			}
			replicas[0].pass(wait)
			dates := map[time.Time]bool{}
			for _, s := range replicas {
				dates[s.saved().AsOf] = true
				s.stop()
			}
			if len(dates) == 1 {
				t.Errorf("%s, all replicas wrote at once", name)
			}
		})
	}
}

func TestTheFileAgesOnlyDuringAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSaving(t, newFile(t))
		s.pass(renewEvery * 3 / 4)
		if age := time.Since(s.saved().AsOf); age != renewEvery*3/4-lookEvery {
			t.Errorf("data that has not changed was written again, %s ago", age)
		}
		s.pass(time.Hour)
		if age := time.Since(s.saved().AsOf); age > renewEvery {
			t.Errorf("a quiet cluster's file is %s old", age)
		}

		s.addNamespace("last")
		s.downSince.Store(new(time.Now()))
		s.pass(time.Hour)
		if !s.saved().HasNamespace("last") {
			t.Error("the last change before the outage was not written")
		}
		if s.stop(); time.Since(s.saved().AsOf) != time.Hour {
			t.Errorf("after an outage of an hour the file is %s old", time.Since(s.saved().AsOf))
		}
	})
}

func TestAFailingDiskCostsOneWarningAndKeepsTheOldFile(t *testing.T) {
	var logged bytes.Buffer
	defer stdlog.SetOutput(stdlog.Writer())
	stdlog.SetOutput(&logged)
	synctest.Test(t, func(t *testing.T) {
		s := startSaving(t, newFile(t))
		defer s.stop()
		s.pass(lookEvery)
		obstacle := s.file.Path + ".tmp"
		if err := os.MkdirAll(filepath.Join(obstacle, "content"), 0o700); err != nil {
			t.Fatal(err)
		}
		s.addNamespace("new")
		s.pass(time.Hour)
		if !s.Failing() || strings.Count(logged.String(), "WARNING") != 1 || s.saved().HasNamespace("new") {
			t.Errorf("failing is %t, with the log:\n%s", s.Failing(), &logged)
		}

		if err := os.RemoveAll(obstacle); err != nil {
			t.Fatal(err)
		}
		s.pass(2 * leastPause)
		if s.Failing() || !s.saved().HasNamespace("new") {
			t.Error("writing has not resumed")
		}
	})
}
