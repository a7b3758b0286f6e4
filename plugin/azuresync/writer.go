package azuresync

import (
	"context"
	"sync/atomic"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/leader"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/reconcile"
)

// turn is held by the one writer of this process that may run. After a reload the new one
// waits for the old to stop, so they never overlap, and a reload that fails has changed nothing.
var turn = make(chan struct{}, 1)

// writer runs a controller for as long as this replica leads.
type writer struct {
	cfg   reconcile.Config
	cloud *azure.Cloud
	fleet *capi.Fleet
	// elector is nil under dry_run.
	elector *leader.Elector

	// controller is nil between terms.
	controller atomic.Pointer[reconcile.Controller]
}

// Run works until ctx ends.
func (w *writer) Run(ctx context.Context) {
	select {
	case <-ctx.Done():
		return
	case turn <- struct{}{}:
		defer func() { <-turn }()
	}
	defer w.cloud.Close()

	if w.cfg.DryRun {
		log.Infof("dry_run: logging what would change for %s, and writing nothing", w.cfg.Base)
		w.control(ctx, func() error { return nil })
		return
	}
	for {
		term, err := w.elector.Await(ctx)
		if err != nil {
			return
		}
		ctx, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(term, cancel)
		w.control(ctx, w.elector.Check)
		stop()
		cancel()
	}
}

func (w *writer) control(ctx context.Context, leading func() error) {
	controller := reconcile.New(w.cfg, w.fleet, w.cloud, leading)
	w.controller.Store(controller)
	defer w.controller.Store(nil)
	controller.Run(ctx)
}
