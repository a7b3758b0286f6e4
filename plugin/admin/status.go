package admin

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/coremain"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
	"github.com/fleetdns/fleetdns/plugin/internal/oncall"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

func (in *instance) status() api.Status {
	s := api.Status{
		Version: strings.TrimSuffix(coremain.CoreVersion+"-"+coremain.GitCommit, "-"), LastMinute: countsOf(oncall.LastMinute()),
		Problems: []string{}, Records: []api.Records{}, Upstreams: []api.Upstream{}, FailingClusters: []api.Cluster{},
	}
	in.loaded.report(&s)
	for _, p := range oncall.Plugins {
		p.Report(&s)
	}
	if stale := s.LastMinute.Stale; stale > 0 {
		s.Problemf("In the last minute, %d answers for outside names were stale, because no upstream gave a new one in time.", stale)
	}
	if shed := s.LastMinute.Shed; shed > 0 {
		s.Problemf("In the last minute, %d questions were shed for lack of room; top shows who asks most.", shed)
	}
	if system, err := dns.ClientConfigFromFile("/etc/resolv.conf"); err == nil {
		s.Search = system.Search
	}
	return s
}

// loadedCorefile is the one that an instance runs.
type loadedCorefile struct {
	path   string
	text   []byte
	blocks []caddyfile.ServerBlock
	// reloadFailed stays set, since a reload that succeeds makes a new instance.
	reloadFailed atomic.Bool
}

func (l *loadedCorefile) follow(c *caddy.Controller) {
	l.path, l.text, l.blocks = lifecycle.Corefile(c)
	c.OnRestartFailed(func() error {
		l.reloadFailed.Store(true)
		return nil
	})
}

// report compares the file as the reload plugin does. If CoreDNS refuses an edit, all replicas run on, and agree.
func (l *loadedCorefile) report(s *api.Status) {
	running := l.text
	if text, err := os.ReadFile(l.path); err == nil {
		switch blocks, err := caddyfile.Parse(l.path, bytes.NewReader(text), dnsserver.Directives); {
		case err != nil:
			s.Problemf("The Corefile has an edit that cannot be loaded, so the old one runs, and a new pod would not start: %v.", err)
		case reflect.DeepEqual(blocks, l.blocks):
			running = text // only comments differ, and a new pod would have these
		case l.reloadFailed.Load():
			s.Problemf("The Corefile has an edit that is not running, and a reload has failed. The log says why, after %q.", "reload failed")
		default:
			s.Problemf("The Corefile has an edit that is not running yet. The reload plugin takes it up within its interval; without that it needs a restart.")
		}
	}
	s.Corefile = fmt.Sprintf("%.6x", sha256.Sum256(running))
}

func (in *instance) flush(_ context.Context, request api.Flush) (flushed api.Flushed, err error) {
	name, err := parseName(request.Name)
	if err != nil {
		return flushed, err
	}
	for _, p := range oncall.Plugins {
		flushed.Replies += p.Flush(func(kept string) bool { return kept == name || request.Zone && zones.Contains(name, kept) })
	}
	if slices.ContainsFunc(in.blocks, func(block *dnsserver.Config) bool { return block.Handler("cache") != nil }) {
		flushed.Notes = []string{"The Corefile has the stock cache plugin, which cannot be flushed, and keeps its own copy until the TTL ends."}
	}
	log.Infof("Flushed %s (with the names below it: %t): %d replies were dropped", name, request.Zone, flushed.Replies)
	return flushed, nil
}
