package admin

import (
	"context"
	"slices"
	"strings"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/coremain"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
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
