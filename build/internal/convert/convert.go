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
	"github.com/fleetdns/fleetdns/build/internal/validate"
	"github.com/fleetdns/fleetdns/plugin/conversion"
)

const (
	stockRecords, ourRecords = "kubernetes", "clusterrecords"
	stockForward, ourForward = "forward", "seqforward"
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
	// unfinished are the stanzas whose lines change, each with the options to add.
	unfinished map[conf.ID]*unfinished
}

type unfinished struct {
	stanza  conf.Stanza
	options []string
}

func newRewrite(files []*conf.File) *rewrite {
	r := &rewrite{editor: new(conf.Editor), fileOf: map[*conf.Block]*conf.File{}, routes: map[conf.ID]route{}}
	r.renamed, r.unfinished = map[conf.ID]string{}, map[conf.ID]*unfinished{}
	for _, f := range files {
		for _, b := range slices.Concat(f.Blocks, f.Spare) {
			r.blocks, r.fileOf[b] = append(r.blocks, b), f
			r.checkForwardCount(b)
		}
	}
	return r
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
	for _, b := range r.blocks {
		for _, s := range b.Stanzas {
			if p, found := planOf(s, conversion.Convert); found {
				stays.add(s, r.whyStays(b, p))
			}
		}
	}
	for settled := -1; settled != len(stays); {
		settled = len(stays)
		for _, b := range r.blocks {
			r.keepRouting(b, stays)
		}
	}

	for _, b := range r.blocks {
		for _, s := range b.Stanzas {
			if reason, kept := stays[s[0].ID()]; kept {
				r.notes.Add(s[0].Place, conf.Kept, "%s stays: %s", s.Name(), reason)
			} else if p, found := planOf(s, conversion.Convert); found {
				r.convert(b, p)
			}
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
	for _, u := range r.unfinished {
		r.editor.Finish(u.stanza, u.options...)
	}
	for _, b := range r.blocks {
		r.addExpress(b)
	}
	return r.editor, r.notes
}

func (r *rewrite) convert(b *conf.Block, p plan) {
	r.apply(p)
	if r.renamed[p.stanza[0].ID()] = p.Directive; p.changesLines() {
		r.addOptions(p.stanza, p.addedOptions()...)
	}
	if p.stanza.Name() == stockRecords {
		r.warnOfUnsetZones(p.stanza)
		r.noteCacheBypass(b, p)
	} else if len(b.Unseen) > 0 {
		r.notes.Add(p.stanza[0].Place, conf.Warning, "if %s has a forward, that is now asked before this stanza, wherever it is imported", b.Unseen[0].Text)
	}
}

// addOptions adds each option once, however many blocks import the stanza.
func (r *rewrite) addOptions(s conf.Stanza, options ...string) {
	u := r.unfinished[s[0].ID()]
	if u == nil {
		u = &unfinished{stanza: s}
		r.unfinished[s[0].ID()] = u
	}
	for _, option := range options {
		if !slices.Contains(u.options, option) {
			u.options = append(u.options, option)
		}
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

// whyStays returns what stops a stanza from becoming one of ours, or "".
func (r *rewrite) whyStays(b *conf.Block, p plan) string {
	reason := p.Obstacle
	switch {
	case reason != "":
	case p.stanza.Name() == stockRecords:
		reason = whyRecordsStay(p.stanza)
	case p.stanza.Name() == stockForward:
		reason = r.whyForwardStays(b, p.stanza)
	}
	if reason != "" {
		return reason
	}
	return whyRefused(b, p)
}

// whyRefused asks our plugin's own set-up, so that no Corefile is turned into one that we refuse.
func whyRefused(b *conf.Block, p plan) string {
	s, ours, surplus := p.stanza, p.Directive, p.droppedWords()
	switch {
	case !editable(s...):
		return "it is in an imported file, which is not printed; convert that file too"
	case s[0].Variable:
		return "its name comes from the environment"
	case slices.ContainsFunc(surplus, func(w conf.Word) bool { return !w.Beside(s[0]) }):
		return "an option that it imports would have to change, and other stanzas may import that too"
	case slices.ContainsFunc(b.Unseen, func(w conf.Word) bool { return isInside(s, w) }):
		return "it imports options that are not here, and " + ours + " may not take them"
	}

	converted := s.Without(surplus).With(s[0], ours)
	if cause, refused := validate.Refusal(b, converted); refused {
		return "the result would be refused: " + cause
	}
	for _, w := range converted {
		if w.Unset == "" || isClusterDomain(s, w) {
			continue
		}
		// Where stock starts without the variable, the pod may not set it either.
		if _, needed := validate.Refusal(b, s.With(w, w.Text)); !needed {
			if cause, refused := validate.Refusal(b, converted.With(w, w.Text)); refused {
				return "if the pod does not set $" + w.Unset + " the result would be refused; set it as the pod does, and convert again: " + cause
			}
		}
	}
	return ""
}

func isInside(s conf.Stanza, w conf.Word) bool {
	return w.Beside(s[0]) && s[0].Line <= w.Line && w.Line <= s[len(s)-1].Line
}

// editable reports whether words begin and end in one stretch of a text that is printed.
func editable(words ...conf.Word) bool {
	first, last := words[0], words[len(words)-1]
	return first.Source.Printed && first.Source == last.Source && first.Beside(last)
}

func variable(words []conf.Word) bool {
	return slices.ContainsFunc(words, func(w conf.Word) bool { return w.Variable })
}

// value returns the first argument of the last option of that name.
func value(s conf.Stanza, name string) (conf.Word, bool) {
	if option, found := s.Last(name); found && len(option) > 1 {
		return option[1], true
	}
	return conf.Word{}, false
}
