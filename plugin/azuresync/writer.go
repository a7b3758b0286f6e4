package azuresync

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/leader"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/preflight"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/preview"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/reconcile"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

// Each of these outlives a reload that leaves its own options alone. So removing adopt keeps the watches and the Lease.
var (
	fleets   lifecycle.Registry[string, *capi.Fleet]
	electors lifecycle.Registry[string, *leader.Elector]
	writers  lifecycle.Registry[string, *writer]
	// leases has each writer under the Lease that it competes for.
	leases lifecycle.Registry[capi.Key, *writer]
)

// turn is held by the one writer of this process that may run. After a reload the new one
// waits for the old to stop, so they never overlap, and a reload that fails has changed nothing.
var turn = make(chan struct{}, 1)

// writer is all of a Corefile's stanzas that write. They share a Cluster's finalizer and condition, and so one controller.
// Set-up makes its parts, and start swaps them for those that already run.
type writer struct {
	configs []*config
	// clouds hold the tokens and the rate limits.
	clouds map[azure.Environment]*azure.Cloud
	fleet  *capi.Fleet
	// elector is nil once started if all stanzas have dry_run, which must not keep a real writer from the Lease.
	elector *leader.Elector

	// ready is set once the preflight checks have passed. They run only where they hold up readiness.
	holdsReadiness bool
	ready          atomic.Bool

	// controller is nil between terms, and plan until a dry run has made one.
	controller atomic.Pointer[reconcile.Controller]
	plan       atomic.Pointer[preview.Plan]
}

func (w *writer) add(cfg *config) (err error) {
	for _, other := range w.configs {
		switch here, there := cfg.at[pluginName], other.at[pluginName]; {
		case other.writerKey() == cfg.writerKey():
			return nil
		case other.Base == cfg.Base:
			return here.Errorf("another %s stanza (%s) has other options for the same base domain; all but one need \"serve only\"", pluginName, there)
		case other.Lease != cfg.Lease || other.fleetKey() != cfg.fleetKey():
			return here.Errorf("another %s stanza (%s) has another kubeconfig or lease; all that write must have the same", pluginName, there)
		}
	}
	if w.clouds == nil {
		w.clouds = map[azure.Environment]*azure.Cloud{}
	}
	if w.clouds[cfg.cloud] == nil {
		if w.clouds[cfg.cloud], err = azure.NewCloud(cfg.cloud); err != nil {
			return cfg.at["cloud"].Errorf("cloud: %w", err)
		}
	}
	cfg.Azure, w.configs = w.clouds[cfg.cloud], append(w.configs, cfg)
	return nil
}

func (w *writer) connect() (err error) {
	var connection *rest.Config
	if w.fleet, connection, err = w.configs[0].connect(); err == nil {
		w.elector, err = leader.New(connection, w.configs[0].Lease)
	}
	return err
}

func isLive(cfg *config) bool { return !cfg.dryRun }

// domains returns the options of the chosen stanzas.
func (w *writer) domains(chosen func(*config) bool) (domains []reconcile.Config) {
	for _, cfg := range w.configs {
		domain := cfg.Config
		for _, other := range w.configs {
			if other != cfg {
				domain.OtherBases = append(domain.OtherBases, other.Base)
			}
		}
		if chosen(cfg) {
			domains = append(domains, domain)
		}
	}
	return domains
}

func (w *writer) start() (stop func()) {
	var stops []func()
	var releaseFleet, releaseElector func() bool
	first := w.configs[0]

	w.fleet, releaseFleet = fleets.Share(first.fleetKey(), w.fleet, (*capi.Fleet).Run)
	stops = append(stops, func() { releaseFleet() })
	if slices.ContainsFunc(w.configs, isLive) {
		w.elector, releaseElector = electors.Share(first.Lease.String()+" "+first.fleetKey(), w.elector, (*leader.Elector).Run)
		stops = append(stops, func() {
			stopped := releaseElector()
			// After an edit of the kubeconfig, another elector of this process may have the same Lease.
			if _, inUse := leases.Find(first.Lease); stopped && !inUse {
				w.elector.Release()
			}
		}, leases.Add(w, first.Lease))
	} else {
		w.elector = nil
	}

	var keys []string
	for _, cfg := range w.configs {
		keys = append(keys, cfg.writerKey())
	}
	running, releaseWriter := writers.Share(strings.Join(keys, " "), w, (*writer).Run)
	stops = append(stops, func() { releaseWriter() })
	if w.holdsReadiness {
		stops = append(stops, lifecycle.Go(func(ctx context.Context) { running.runPreflight(ctx, &w.ready) }))
	}
	return func() {
		for _, stop := range slices.Backward(stops) {
			stop()
		}
	}
}

func (w *writer) runPreflight(ctx context.Context, ready *atomic.Bool) {
	for _, cfg := range w.configs {
		if (preflight.Checks{Config: cfg.Config, DryRun: cfg.dryRun, Fleet: w.fleet}).Run(ctx) != nil {
			return
		}
	}
	log.Info("Ready: all checks have passed")
	ready.Store(true)
}

// Run works until ctx ends.
func (w *writer) Run(ctx context.Context) {
	select {
	case <-ctx.Done():
		return
	case turn <- struct{}{}:
		defer func() { <-turn }()
	}
	for _, cloud := range w.clouds {
		defer cloud.Close()
	}
	var running sync.WaitGroup
	if dry := w.domains(func(cfg *config) bool { return cfg.dryRun }); dry != nil {
		running.Go(func() { w.logPlans(ctx, dry) })
	}
	if live := w.domains(isLive); live != nil {
		w.elector.Lead(ctx, func(term context.Context) {
			controller := reconcile.New(live, w.fleet, w.elector.Check)
			w.controller.Store(controller)
			defer w.controller.Store(nil)
			controller.Run(term)
		})
	}
	running.Wait()
}

// logPlans makes a plan at each resync and after each change to the objects, and logs it if it differs from the last.
func (w *writer) logPlans(ctx context.Context, domains []reconcile.Config) {
	var bases []string
	resync := domains[0].Resync
	for _, domain := range domains {
		bases, resync = append(bases, domain.Base), min(resync, domain.Resync)
	}
	names := strings.Join(bases, ", ")
	log.Infof("dry_run: logging what would change for %s, and writing nothing", names)
	for logged := ""; ; {
		began, fleet := time.Now(), capi.AwaitComplete(ctx, w.fleet.Snapshot)
		plan := preview.Make(ctx, domains, w.fleet)
		if ctx.Err() != nil {
			return
		}
		if w.plan.Store(plan); plan.String() != logged {
			logged = plan.String()
			log.Infof("dry_run: the plan for %s:\n%s", names, logged)
		}

		// A plan reads the whole fleet, so a busy one must not keep Azure's limits used up.
		period, cancel := context.WithTimeout(ctx, resync)
		select {
		case <-period.Done():
		case <-time.After(max(time.Second, 3*time.Since(began))):
		}
		select {
		case <-period.Done():
		case <-fleet.Outdated:
		}
		cancel()
	}
}
