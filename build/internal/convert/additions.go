package convert

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// This file adds what a converted Corefile should have, and stock has no word for.

// lameduck outlasts the 9 s for which kube-proxy may still send a stopping pod questions.
const lameduck = 20 * time.Second

// addPlugin reports whether the block has gained the stanza. Only one that has a plugin of ours, and serves plain DNS, does.
func (r *rewrite) addPlugin(b *conf.Block, name, purpose string) bool {
	isPlainDNS := func(key conf.Word) bool { return !strings.Contains(strings.TrimPrefix(key.Text, "dns://"), "://") }
	isBuiltIn := slices.Contains(dnsserver.Directives, name)
	if !isBuiltIn || len(r.ours(b, ourRecords, ourForward)) == 0 || len(b.Named(name)) > 0 || !slices.ContainsFunc(b.Keys, isPlainDNS) {
		return false
	}
	first := b.Stanzas[slices.IndexFunc(b.Stanzas, func(s conf.Stanza) bool { return s.Name() != "cache" })]
	if !r.editor.AddStanza(b, first, name) {
		return false
	}
	r.notes.Add(b.Keys[0].Place, conf.Changed, "%s is added, which %s", name, purpose)
	return true
}

// addAdmin adds one stanza, which serves all blocks. explain asks the port of its block, so that is the cluster's if there is one.
func (r *rewrite) addAdmin(blocks []*conf.Block) {
	if slices.ContainsFunc(blocks, func(b *conf.Block) bool { return len(b.Named("admin")) > 0 }) {
		return
	}
	withRecords := slices.DeleteFunc(slices.Clone(blocks), func(b *conf.Block) bool { return len(r.ours(b, ourRecords)) == 0 })
	for _, b := range slices.Concat(withRecords, blocks) {
		if r.addPlugin(b, "admin", "answers kubectl fleetdns on loopback") {
			return
		}
	}
}

func (r *rewrite) lengthenLameduck(b *conf.Block) {
	for _, health := range b.Named("health") {
		written, found := health.Value("lameduck")
		switch present, _ := time.ParseDuration(written.Text); {
		case present >= lameduck:
		case !health.Editable() || found && (written.Variable || !written.Source.Printed):
			r.notes.Add(health[0].Place, conf.Warning, "health should have lameduck %s, or lookups fail in a rollout", lameduck)
		default:
			r.setOption(health, "lameduck", lameduck.String())
			r.notes.Add(health[0].Place, conf.Changed, "health gets lameduck %s, so that a stopping pod answers for as long as questions reach it", lameduck)
		}
	}
}

// addSnapshots gives stanzas with other options, which may select other objects, files of their own.
func (r *rewrite) addSnapshots(file string) {
	var kinds []string
	for _, b := range r.blocks {
		for _, s := range r.ours(b, ourRecords) {
			options := slices.DeleteFunc(s.Options(), func(o conf.Option) bool { return o.Name() == "snapshot" })
			kind := conf.Join(slices.Concat(options...))
			if !slices.Contains(kinds, kind) {
				kinds = append(kinds, kind)
			}
			if len(s.Options("snapshot", "manifests")) > 0 || !s.Editable() {
				continue
			}
			path := file
			if n := slices.Index(kinds, kind); n > 0 {
				path += fmt.Sprint(".", n+1)
			}
			if strings.ContainsAny(path, " \t#") {
				path = `"` + path + `"`
			}
			r.addOptions(s, "snapshot "+path)
			r.notes.Add(s[0].Place, conf.Changed, "snapshot %s is added, so that a container which restarts in an API server outage keeps answering", path)
		}
	}
}
