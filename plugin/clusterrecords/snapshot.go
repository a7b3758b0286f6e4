package clusterrecords

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/coredns/caddy"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/apiwatch"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/snapshot"
	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

const (
	defaultMaxAge = 24 * time.Hour
	// optionalKindsWait is how long a file goes on answering for want of a list of pods or imports alone.
	optionalKindsWait = time.Minute
	// restoredCheck is how often a file that answers is looked at.
	restoredCheck = time.Second
)

// essentialKinds are those without which no name can be answered. Pods or imports that cannot be listed must not hold them up.
var essentialKinds = index.KindsOf(index.Namespaces, index.Services, index.Slices)

func (cfg *config) setSnapshot(args []string) (err error) {
	if args[0] == "" {
		return corefile.ErrEmpty
	}
	cfg.snapshot = snapshot.File{Path: args[0], MaxAge: defaultMaxAge}
	if !filepath.IsAbs(args[0]) {
		cfg.snapshot.Path = filepath.Join(cfg.root, args[0])
	}
	// Stanzas that spell one file in two ways must still be seen to share it.
	if cfg.snapshot.Path, err = filepath.Abs(cfg.snapshot.Path); err != nil {
		return err
	}
	if len(args) > 1 {
		cfg.snapshot.MaxAge, err = corefile.Duration(args[1], time.Second, corefile.Forever)
	}
	return err
}

// snapshotPlan is what the stanzas of one Corefile that share a store ask of its file.
type snapshotPlan struct {
	store *store
	// file has no Path if none of them has the option.
	file snapshot.File
	at   corefile.Place
	// kinds are those that any of them needs.
	kinds index.Kinds
	// saver is set at the start, if there is a file.
	saver *snapshot.Saver
}

type (
	planOfStore storeKey
	planOfPath  string
)

// planSnapshot adds a stanza to its store's plan. A store has at most one file, and a file has one store.
func planSnapshot(c *caddy.Controller, cfg *config, s *store) (*snapshotPlan, error) {
	plan := lifecycle.PerInstance(c, planOfStore(s.key), func() *snapshotPlan {
		plan := &snapshotPlan{store: s}
		// It starts before the store's stanzas, and so stops before them: the last write still finds all their kinds.
		lifecycle.Run(c, plan.start)
		return plan
	})
	plan.kinds |= cfg.answers.Needs()
	if !cfg.at.Has("snapshot") {
		return plan, nil
	}

	at := cfg.at["snapshot"]
	if owner := lifecycle.PerInstance(c, planOfPath(cfg.snapshot.Path), func() *snapshotPlan { return plan }); owner != plan {
		return nil, at.Errorf("snapshot: the stanza at %s writes %s too, with another connection or other selectors; give each a file of its own",
			owner.at, cfg.snapshot.Path)
	}
	if plan.file.Path != "" && plan.file != cfg.snapshot {
		return nil, at.Errorf("snapshot: this stanza shares its index with the one at %s, so give both the same FILE and MAX_AGE", plan.at)
	}
	plan.file, plan.at = cfg.snapshot, at
	return plan, nil
}

// restore fills a store that has never run from the plan's file.
func (s *store) restore(plan *snapshotPlan) {
	if plan.file.Path == "" {
		return
	}
	switch err := plan.file.Restore(s.index, s.origin, plan.kinds); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		log.Warningf("Not serving the snapshot %s: %v", plan.file.Path, err)
	default:
		restored := s.index.Snapshot()
		s.restoredFrom.Store(&plan.file)
		// The sync that follows would otherwise add its garbage to that of the loading.
		go debug.FreeOSMemory()
		log.Infof("Answering from the snapshot %s until the first sync: %d Services, %d EndpointSlices, last known to be current %s ago",
			plan.file.Path, restored.Count(index.Services), restored.Count(index.Slices), ageOf(restored).Round(time.Second))
	}
}

// ageOf returns the age of restored data, and 0 for any other.
func ageOf(data *index.Snapshot) time.Duration {
	if !data.Restored() {
		return 0
	}
	return max(0, time.Since(data.AsOf))
}

// expireRestored ends the answers from a file when that becomes too old, as a restart would, or when the sync is stuck on what few names need.
func (s *store) expireRestored(ctx context.Context) {
	essentialLackedAt := time.Now()
	for s.index.Snapshot().Restored() {
		file, age := s.restoredFrom.Load(), ageOf(s.index.Snapshot())
		if s.index.Unconfirmed()&essentialKinds != 0 {
			essentialLackedAt = time.Now()
		}
		switch {
		case age >= file.MaxAge:
			s.dropRestored(file, fmt.Sprintf("it has become older than %s, so cluster names get SERVFAIL until the first sync", file.MaxAge))
		case time.Since(essentialLackedAt) >= optionalKindsWait:
			s.dropRestored(file, "the Services have synced, so names that need pods or imports get SERVFAIL until those have too")
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(restoredCheck, file.MaxAge-age)):
		}
	}
}

func (s *store) dropRestored(file *snapshot.File, why string) {
	if s.index.DropRestored() {
		log.Warningf("No longer serving the snapshot %s: %s", file.Path, why)
	}
}

var (
	// savers are the running ones, by path. A file has one writer, even while two Corefiles run during a reload.
	savers lifecycle.Registry[string, *snapshot.Saver]
	// plans are those of the running Corefiles that have a file, by its path.
	plans lifecycle.Registry[string, *snapshotPlan]
)

// start has the store written to its file until stop is called.
func (p *snapshotPlan) start() (stop func()) {
	path := p.file.Path
	if path == "" {
		return func() {}
	}
	if restored := p.store.restoredFrom.Load(); restored != nil && restored.Path == path {
		p.store.restoredFrom.Store(&p.file) // a reload may change MAX_AGE
	}
	unregister := plans.Add(p, path)
	fresh := snapshot.NewSaver(func() (snapshot.File, snapshot.Content, bool) { return offerFor(path) })
	var release func() bool
	p.saver, release = savers.Share(path, fresh, (*snapshot.Saver).Run)
	return func() {
		release()
		unregister()
	}
}

// offerFor returns the data of the newest Corefile that has synced.
func offerFor(path string) (file snapshot.File, content snapshot.Content, found bool) {
	_, found = plans.FindFunc(path, func(p *snapshotPlan) bool {
		file, content = p.file, p.store.content()
		return content.Data.Confirmed(p.kinds & essentialKinds)
	})
	return file, content, found
}

func (s *store) content() snapshot.Content {
	content := snapshot.Content{AsOf: time.Now(), Origin: s.origin, Data: s.index.Snapshot()}
	if api, isAPI := s.source.(*apiwatch.Source); isAPI {
		content.AsOf = content.AsOf.Add(-api.OutOfReach(content.Data.SyncedKinds()))
	}
	return content
}
