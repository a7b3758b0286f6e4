package convert

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// This file adds what a converted Corefile should have, and stock has no word for.

// lameduck outlasts the 9 s for which kube-proxy may still send a stopping pod questions.
const lameduck = 20 * time.Second

func (r *rewrite) addExpress(b *conf.Block) {
	isPlainDNS := func(key conf.Word) bool { return !strings.Contains(strings.TrimPrefix(key.Text, "dns://"), "://") }
	isBuiltIn := slices.Contains(dnsserver.Directives, "express")
	if !isBuiltIn || len(r.ours(b, ourRecords, ourForward)) == 0 || len(b.Named("express")) > 0 || !slices.ContainsFunc(b.Keys, isPlainDNS) {
		return
	}
	first := b.Stanzas[slices.IndexFunc(b.Stanzas, func(s conf.Stanza) bool { return s.Name() != "cache" })]
	if r.editor.AddStanza(b, first, "express") {
		r.notes.Add(b.Keys[0].Place, conf.Changed, "express is added, which reuses replies, and keeps one client from starving the others")
	}
}

func (r *rewrite) lengthenLameduck(b *conf.Block) {
	for _, health := range b.Named("health") {
		written, found := value(health, "lameduck")
		switch present, _ := time.ParseDuration(written.Text); {
		case present >= lameduck:
			continue
		case !editable(health...) || found && (written.Variable || !editable(written)):
			r.notes.Add(health[0].Place, conf.Warning, "health should have lameduck %s, or lookups fail in a rollout", lameduck)
			continue
		case found:
			r.editor.Replace(lameduck.String(), written)
		default:
			r.addOptions(health, fmt.Sprint("lameduck ", lameduck))
		}
		r.notes.Add(health[0].Place, conf.Changed, "health gets lameduck %s, so that a stopping pod answers for as long as questions reach it", lameduck)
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
			if len(s.Options("snapshot", "manifests")) > 0 || !editable(s...) {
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

// seconds reads a TTL as seqforward does.
func seconds(text string) (ttl int, known bool) {
	if d, err := time.ParseDuration(text); err == nil {
		return int(d / time.Second), true
	}
	ttl, err := strconv.Atoi(text)
	return ttl, err == nil
}
