package admin

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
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
	path, hash string
	blocks     []caddyfile.ServerBlock
	// refused is the hash of the last edit that a reload has failed on.
	refused atomic.Value
}

func (l *loadedCorefile) follow(c *caddy.Controller) {
	var text []byte
	l.path, text, l.blocks = lifecycle.Corefile(c)
	l.hash = hashOf(text, l.blocks)
	c.OnRestartFailed(func() error {
		text, blocks, _ := l.reread() // report tells of the error
		l.refused.Store(hashOf(text, blocks))
		return nil
	})
}

func (l *loadedCorefile) reread() (text []byte, blocks []caddyfile.ServerBlock, err error) {
	if text, err = os.ReadFile(l.path); err == nil {
		blocks, err = caddyfile.Parse(l.path, bytes.NewReader(text), dnsserver.Directives)
	}
	return text, blocks, err
}

// hashOf covers the imported files too. It does not hash the words, which can have a pod's own variables filled in.
func hashOf(text []byte, blocks []caddyfile.ServerBlock) string {
	files := map[string]bool{}
	for _, block := range blocks {
		for _, tokens := range block.Tokens {
			for _, token := range tokens {
				files[token.File] = true
			}
		}
	}
	hash := sha256.New()
	hash.Write(text)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		imported, _ := os.ReadFile(path) // the Corefile's own words name no file
		hash.Write(imported)
	}
	return fmt.Sprintf("%.6x", hash.Sum(nil))
}

var quoted = regexp.MustCompile(`'.*'`)

// report compares the file as the reload plugin does. If CoreDNS refuses an edit, all replicas run on, and agree.
func (l *loadedCorefile) report(s *api.Status) {
	s.Corefile = l.hash
	switch text, blocks, err := l.reread(); {
	case text == nil: // it came on standard input
	case err != nil:
		// A word that is not in the file has come from a variable, and may be a secret.
		cause := quoted.ReplaceAllStringFunc(err.Error(), func(word string) string {
			if bytes.Contains(text, []byte(strings.Trim(word, "'"))) {
				return word
			}
			return "'...'"
		})
		s.Problemf("The Corefile has an edit that cannot be loaded, so the old one runs, and a new pod would not start: %s.", cause)
	case reflect.DeepEqual(blocks, l.blocks):
		s.Corefile = hashOf(text, blocks) // at most the comments differ, and a new pod would have these
	case l.refused.Load() == hashOf(text, blocks):
		s.Problemf("The Corefile has an edit on which a reload has failed, so the old one runs. The log says why, after %q.", "Restart failed")
	default:
		s.Problemf("The Corefile has an edit that is not running yet. The reload plugin takes it up within its interval; without that it needs a restart.")
	}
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
