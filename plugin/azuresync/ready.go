package azuresync

import (
	"context"
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/preflight"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

// housekeeping are the directives that give no answers. Any other, even one that is not known here, may be some cluster's DNS.
var housekeeping = []string{"bind", "debug", "errors", "health", "log", "pprof", "prometheus", "ready", "reload", "root"}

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

// holdReadiness keeps the process unready until the stanza's writer is known to be able to work.
func holdReadiness(c *caddy.Controller, s *stanza) {
	lifecycle.Run(c, func() (stop func()) { return lifecycle.Go(s.runPreflight) })
	dnsserver.GetConfig(c).AddPlugin(func(next plugin.Handler) plugin.Handler { return &readiness{stanza: s, next: next} })
}

func (s *stanza) runPreflight(ctx context.Context) {
	checks := preflight.Checks{Config: s.cfg.Config, Lease: s.cfg.lease, Fleet: s.fleet, Cloud: s.writer.cloud}
	if checks.Run(ctx) == nil {
		log.Info("Ready: all checks have passed")
		s.ready.Store(true)
	}
}

// readiness is in the plugin chain only because the ready plugin looks there.
type readiness struct {
	*stanza
	next plugin.Handler
}

// Name implements plugin.Handler.
func (*readiness) Name() string { return pluginName }

// ServeDNS implements plugin.Handler.
func (r *readiness) ServeDNS(ctx context.Context, w dns.ResponseWriter, m *dns.Msg) (int, error) {
	return plugin.NextOrFailure(pluginName, r.next, ctx, w, m)
}

// Ready implements ready.Readiness. Once true it stays so: a later failure is for the metrics and the alerts.
func (r *readiness) Ready() bool { return r.ready.Load() }
