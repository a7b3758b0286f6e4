// Package azuresync is a CoreDNS plugin that keeps Azure DNS zones and records for Cluster API's clusters.
package azuresync

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync/atomic"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/preview"
	"github.com/fleetdns/fleetdns/plugin/internal/cname"
	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

const pluginName = "azuresync"

var log = clog.NewWithPlugin(pluginName)

func init() {
	plugin.Register(pluginName, setup)
	// Since -revert drops the whole stanza, the options need no rules of their own.
	corefile.RegisterWithoutCounterpart(pluginName, "records in Azure stay as they are, and are no longer updated. "+
		"First run it once with release, or its finalizers will block the deletion of clusters")
}

type writerOfInstance struct{}

func setup(c *caddy.Controller) error {
	w := lifecycle.PerInstance(c, writerOfInstance{}, func() *writer { return new(writer) })
	configs, err := parseAll(c, w)
	if err != nil {
		return plugin.Error(pluginName, err)
	}
	if len(w.configs) > 0 && w.fleet == nil {
		if err := w.connect(); err != nil {
			return plugin.Error(pluginName, err)
		}
		lifecycle.Run(c, w.start)
	}
	if answersNothing(lifecycle.Blocks(c)) {
		w.holdsReadiness = true
		dnsserver.GetConfig(c).AddPlugin(func(next plugin.Handler) plugin.Handler { return &readiness{ready: &w.ready, next: next} })
	}

	for _, cfg := range slices.DeleteFunc(configs, func(cfg *config) bool { return !cfg.serve }) {
		s := &server{cfg: cfg}
		if s.fleet, _, err = cfg.connect(); err != nil {
			return plugin.Error(pluginName, err)
		}
		lifecycle.Run(c, s.start)
		block := cname.BlockOf(c)
		dnsserver.GetConfig(c).AddPlugin(func(next plugin.Handler) plugin.Handler {
			block.Next = next
			return &handler{server: s, block: block}
		})
	}
	return nil
}

// parseAll returns a server block's stanzas, and gives the writer those that write. It reads files, and contacts nothing.
func parseAll(c *caddy.Controller, w *writer) (configs []*config, err error) {
	for c.Next() {
		cfg, err := parse(c, os.Getenv)
		if err == nil {
			err = cfg.readFiles()
		}
		if err == nil && !cfg.serveOnly {
			err = w.add(cfg)
		}
		if err != nil {
			return nil, err
		}
		configs = append(configs, cfg)
	}
	return configs, nil
}

// Plan is what "coredns -plan" prints, as text or as JSON.
type Plan = preview.Plan

// MakePlan says what the stanzas would change now, and writes nothing.
func MakePlan(ctx context.Context, stanzas [][]caddyfile.Token) (*Plan, error) {
	w := new(writer)
	for _, tokens := range stanzas {
		if _, err := parseAll(&caddy.Controller{Dispenser: caddyfile.NewDispenserTokens(tokens[0].File, tokens)}, w); err != nil {
			return nil, err
		}
	}
	if len(w.configs) == 0 {
		return nil, errors.New("there is no azuresync stanza that writes, so there is nothing to plan")
	}
	if err := w.connect(); err != nil {
		return nil, err
	}
	defer lifecycle.Go(w.fleet.Run)()
	return preview.Make(ctx, w.domains(func(*config) bool { return true }), w.fleet), nil
}

// housekeeping are the directives that give no answers. Any other, even one that is not known here, may be some cluster's DNS.
var housekeeping = []string{"admin", "bind", "debug", "errors", "health", "log", "pprof", "prometheus", "ready", "reload", "root"}

// answersNothing reports whether the process exists only to write, so that an unready pod costs no client its DNS.
func answersNothing(blocks []lifecycle.Block) bool {
	for _, block := range blocks {
		for name, directive := range block.Directives {
			onlyWrites := name == pluginName && !hasServe(directive)
			if !onlyWrites && !slices.Contains(housekeeping, name) {
				return false
			}
		}
	}
	return len(blocks) > 0
}

func hasServe(directive lifecycle.Directive) bool {
	return slices.ContainsFunc(directive.Tokens, func(token caddyfile.Token) bool { return token.Text == "serve" })
}

// readiness is in the plugin chain only because the ready plugin looks there.
type readiness struct {
	ready *atomic.Bool
	next  plugin.Handler
}

// Name implements plugin.Handler.
func (*readiness) Name() string { return pluginName }

// ServeDNS implements plugin.Handler.
func (r *readiness) ServeDNS(ctx context.Context, w dns.ResponseWriter, m *dns.Msg) (int, error) {
	return plugin.NextOrFailure(pluginName, r.next, ctx, w, m)
}

// Ready implements ready.Readiness. Once true it stays so: a later failure is for the metrics and the alerts.
func (r *readiness) Ready() bool { return r.ready.Load() }
