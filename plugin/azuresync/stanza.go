package azuresync

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/leader"
	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

// Each of these outlives a reload that leaves its own options alone. So removing adopt keeps the watches and the Lease.
var (
	fleets   lifecycle.Registry[string, *capi.Fleet]
	electors lifecycle.Registry[string, *leader.Elector]
	writers  lifecycle.Registry[string, *writer]
)

// stanzas are those that are running, under the Lease that they compete for, if any.
var stanzas lifecycle.Registry[capi.Key, *stanza]

// stanza is one use of the directive. Set-up makes its parts, and start swaps them for those that already run.
type stanza struct {
	cfg                             *config
	fleetKey, electorKey, writerKey string

	fleet *capi.Fleet
	// elector is nil under dry_run, and both are under "serve only".
	elector *leader.Elector
	writer  *writer

	served atomic.Pointer[servedNames]
	// ready is set once the preflight checks have passed. They run only where they hold up readiness.
	ready atomic.Bool
}

// newStanza reads files, and contacts nothing.
func newStanza(cfg *config) (*stanza, error) {
	if err := cfg.readFiles(); err != nil {
		return nil, err
	}
	scope, fingerprint := capi.Everything, cfg.connection.Fingerprint()
	if cfg.serveOnly {
		scope = capi.Addresses
	}
	s := &stanza{cfg: cfg, fleetKey: fmt.Sprint(scope, fingerprint), electorKey: cfg.lease.String() + " " + fingerprint, writerKey: cfg.writerKey()}
	if !cfg.serveOnly {
		cloud, err := azure.NewCloud(cfg.cloud)
		if err != nil {
			return nil, cfg.at["cloud"].Errorf("cloud: %w", err)
		}
		s.writer = &writer{cfg: cfg.Config, cloud: cloud}
	}

	switch err := s.connect(scope); {
	case errors.Is(err, kubeclient.ErrNotInPod):
		return nil, cfg.at[pluginName].Errorf("%w, so name the management cluster with kubeconfig", err)
	case err != nil && cfg.at.Has("kubeconfig"):
		return nil, cfg.at["kubeconfig"].Errorf("kubeconfig: %w", err)
	case err != nil:
		return nil, cfg.at[pluginName].Errorf("%w", err)
	}
	return s, nil
}

func (s *stanza) connect(scope capi.Scope) error {
	connection, err := s.cfg.connection.Config()
	if err != nil {
		return err
	}
	client, err := capi.NewClient(connection)
	if err != nil {
		return err
	}
	s.fleet = capi.NewFleet(client, scope)
	// A dry run that held the Lease would keep a real writer from it.
	if s.writer != nil && !s.cfg.DryRun {
		s.elector, err = leader.New(connection, s.cfg.lease)
	}
	return err
}

func (s *stanza) start() (stop func()) {
	var stops []func()
	var leases []capi.Key
	var releaseFleet, releaseElector, releaseWriter func() bool

	s.fleet, releaseFleet = fleets.Share(s.fleetKey, s.fleet, (*capi.Fleet).Run)
	stops = append(stops, func() { releaseFleet() })
	if s.elector != nil {
		leases = append(leases, s.cfg.lease)
		s.elector, releaseElector = electors.Share(s.electorKey, s.elector, (*leader.Elector).Run)
		stops = append(stops, func() {
			stopped := releaseElector()
			// After an edit of the kubeconfig, another elector of this process may have the same Lease.
			if _, inUse := stanzas.Find(s.cfg.lease); stopped && !inUse {
				s.elector.Release()
			}
		})
	}
	if s.writer != nil {
		s.writer.fleet, s.writer.elector = s.fleet, s.elector
		s.writer, releaseWriter = writers.Share(s.writerKey, s.writer, (*writer).Run)
		stops = append(stops, func() { releaseWriter() })
	}
	if s.cfg.serve {
		s.served.Store(s.namesIn(s.fleet.Snapshot()))
		stops = append(stops, lifecycle.Go(s.followNames))
	}
	stops = append(stops, stanzas.Add(s, leases...))

	return func() {
		for _, stop := range slices.Backward(stops) {
			stop()
		}
	}
}
