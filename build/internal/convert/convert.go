// Package convert rewrites a Corefile from the stock plugins to ours, and back.
// It changes single words and lines, so comments and layout stay.
//
// What becomes of a stanza's options is for its plugin to say. This package sees to what
// no plugin can: variables, imports, and the other stanzas of the server block.
package convert

import (
	"cmp"
	"slices"

	"github.com/fleetdns/fleetdns/build/internal/conf"
	"github.com/fleetdns/fleetdns/plugin/conversion"
)

const (
	stockRecords, ourRecords = "kubernetes", "clusterrecords"
	stockForward, ourForward = "forward", "seqforward"

	// maxForwards limits the stanzas of those two in one server block, since each is compared with all the others.
	maxForwards = 1000
)

// rewrite is a set of Corefiles that are being changed, in either direction. They may import the same sources.
type rewrite struct {
	editor *conf.Editor
	notes  conf.Notes
	// blocks include the snippets that only the pod may import.
	blocks []*conf.Block
	// fileOf holds the file of each block.
	fileOf map[*conf.Block]*conf.File
	routes map[conf.ID]route
	// renamed has the new directive of each stanza that -convert has changed.
	renamed map[conf.ID]string
	// added holds, for each stanza whose lines change, the options that Editor.Finish is to add.
	added map[conf.ID][]string
}

func newRewrite(files []*conf.File) *rewrite {
	r := &rewrite{editor: new(conf.Editor), fileOf: map[*conf.Block]*conf.File{}, routes: map[conf.ID]route{}}
	r.renamed, r.added = map[conf.ID]string{}, map[conf.ID][]string{}
	for _, f := range files {
		for _, b := range slices.Concat(f.Blocks, f.Spare) {
			r.blocks, r.fileOf[b] = append(r.blocks, b), f
			if stanzas := b.Named(stockForward, ourForward); len(stanzas) > maxForwards {
				r.notes.Add(stanzas[maxForwards][0].Place, conf.Error,
					"this server block has more than %d forward and seqforward stanzas, which is the limit for -convert and -revert", maxForwards)
			}
		}
	}
	return r
}

// stanzas yields each stanza with its block, and one in a snippet with each block that imports it.
func (r *rewrite) stanzas(yield func(*conf.Block, conf.Stanza) bool) {
	for _, b := range r.blocks {
		for _, s := range b.Stanzas {
			if !yield(b, s) {
				return
			}
		}
	}
}

// Options are those of -convert.
type Options struct {
	// Snapshot, unless empty, is the file for the snapshot option of clusterrecords.
	Snapshot string
}

// ToOurs puts our plugins wherever they can take over. It returns the changes, and a note on each decision.
func (o *Options) ToOurs(files ...*conf.File) (*conf.Editor, conf.Notes) {
	r := newRewrite(files)
	if r.notes.Failed() {
		return r.editor, r.notes
	}

	// A stanza in a snippet changes in every block that imports it, or in none.
	stays := reasons{}
	for b, s := range r.stanzas {
		if p, found := planOf(s, conversion.Convert); found {
			stays.add(s, r.whyStays(b, p))
		}
	}
	for settled := -1; settled != len(stays); {
		settled = len(stays)
		for _, b := range r.blocks {
			r.keepRouting(b, stays)
		}
	}
	for b, s := range r.stanzas {
		if stays.has(s) {
			r.notes.Add(s[0].Place, conf.Kept, "%s stays: %s", s.Name(), stays[s[0].ID()])
		} else if p, found := planOf(s, conversion.Convert); found {
			r.convert(b, p)
		}
	}

	r.moveCaches()
	if o.Snapshot != "" {
		r.addSnapshots(o.Snapshot)
	}
	if slices.ContainsFunc(r.blocks, func(b *conf.Block) bool { return len(r.ours(b, ourRecords, ourForward)) > 0 }) {
		for _, b := range r.blocks {
			r.lengthenLameduck(b)
		}
	}
	for _, s := range r.stanzas {
		if options, found := r.added[s[0].ID()]; found {
			r.editor.Finish(s, options...)
			delete(r.added, s[0].ID())
		}
	}
	for _, b := range r.blocks {
		r.addPlugin(b, "express", "reuses replies, and keeps one client from starving the others")
	}
	for _, f := range files {
		r.addAdmin(f.Blocks)
	}
	return r.editor, r.notes
}

func (r *rewrite) convert(b *conf.Block, p plan) {
	s := p.stanza
	r.renamed[s[0].ID()] = p.Directive
	// An option that comes or goes may call for braces, or leave them empty.
	if options := r.apply(p); options != nil || slices.ContainsFunc(p.Edits, conversion.Edit.DropsLine) {
		r.addOptions(s, options...)
	}
	if s.Name() == stockForward {
		if len(b.Unseen) > 0 {
			r.notes.Add(s[0].Place, conf.Warning, "if %s has a forward, that is now asked before this stanza, wherever it is imported", b.Unseen[0].Text)
		}
		return
	}
	for _, zone := range s.Args() {
		if zone.Unset != "" {
			r.notes.Add(zone.Place, conf.Warning, "the pod must set $%s, since %s refuses an empty zone", zone.Unset, ourRecords)
		}
	}
	r.noteCachedZones(b, s, "no longer pass through cache (%s); clients still keep them for their TTL")
	r.compareTTLs(b, p)
}

// addOptions adds each option once, however many blocks import the stanza.
func (r *rewrite) addOptions(s conf.Stanza, options ...string) {
	added := r.added[s[0].ID()]
	r.added[s[0].ID()] = append(added, slices.DeleteFunc(options, func(o string) bool { return slices.Contains(added, o) })...)
}

// setOption changes an option's value, or adds the option.
func (r *rewrite) setOption(s conf.Stanza, name, value string) {
	if written, found := s.Value(name); found {
		r.editor.Replace(value, written)
	} else {
		r.addOptions(s, name+" "+value)
	}
}

// nameOf returns a stanza's directive as it will be printed.
func (r *rewrite) nameOf(s conf.Stanza) string { return cmp.Or(r.renamed[s[0].ID()], s.Name()) }

// ours returns a block's stanzas that have, or will have, one of those directives of ours.
func (r *rewrite) ours(b *conf.Block, directives ...string) []conf.Stanza {
	return slices.DeleteFunc(b.Named(stockRecords, ourRecords, stockForward, ourForward), func(s conf.Stanza) bool {
		return !slices.Contains(directives, r.nameOf(s))
	})
}

// reasons holds why stanzas stay as they are.
type reasons map[conf.ID]string

func (rs reasons) has(s conf.Stanza) bool { return rs[s[0].ID()] != "" }

func (rs reasons) add(s conf.Stanza, reason string) {
	if reason != "" && !rs.has(s) {
		rs[s[0].ID()] = reason
	}
}
