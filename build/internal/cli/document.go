package cli

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/coredns/coredns/core/dnsserver"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fleetdns/fleetdns/build/internal/conf"
	"github.com/fleetdns/fleetdns/build/internal/configmap"
)

// document is what -conf names: a Corefile, a file that one imports, or a manifest with some of them in its ConfigMaps.
type document interface {
	// Rewritten returns the whole document with the changes.
	Rewritten(*conf.Editor) (string, error)
	// Locate gives notes about its files the lines of the document.
	Locate(conf.Notes) conf.Notes
}

// parse returns no file after an Error. Its notes have the lines of the document.
func parse(name, text string) (_ document, files []*conf.File, _ conf.Notes) {
	plain := plainFile{conf.NewSource(name, text)}
	if mistake := savingMistake(text); mistake != "" {
		return plain, nil, conf.Notes{{Place: conf.Place{File: name}, Kind: conf.Error, Text: mistake}}
	}
	if !configmap.IsManifest(text) {
		f, notes := plain.parseWholeOrPart()
		if f != nil {
			files = append(files, f)
		}
		return plain, files, notes
	}
	manifest, notes := configmap.Read(name, text)
	if manifest == nil {
		return plain, nil, notes
	}
	files, notes = manifest.Parse()
	return manifest, files, manifest.Locate(notes)
}

// savingMistake names what is wrong with how a text was saved, where the errors that follow from it would not.
func savingMistake(text string) string {
	switch {
	case strings.Count(text, "\r") > 1 && !strings.Contains(strings.TrimSpace(text), "\n"):
		return "its lines end in CR alone, which CoreDNS takes for one line; save it with LF or CRLF"
	case strings.Contains(text, "\x1b["):
		return "it has a terminal's colour codes, which CoreDNS takes for words; save it without them"
	}
	return ""
}

type plainFile struct{ *conf.Source }

func (p plainFile) Rewritten(changes *conf.Editor) (string, error) {
	return changes.Text(p.Source), nil
}

func (plainFile) Locate(notes conf.Notes) conf.Notes { return notes }

// parseWholeOrPart also takes a file that a server block imports. Its name tells, or else its first line.
func (p plainFile) parseWholeOrPart() (*conf.File, conf.Notes) {
	if p.HoldsStanzas() {
		return new(conf.Reader).ParsePart(p.Source)
	}
	whole, notes := new(conf.Reader).Parse(p.Source)
	if p.HoldsBlocks() || whole != nil && startsWithBlock(whole) {
		return whole, notes
	}
	part, partNotes := new(conf.Reader).ParsePart(p.Source)
	if part == nil || len(part.Blocks[0].Stanzas) == 0 {
		return whole, notes
	}
	first := part.Blocks[0].Stanzas[0]
	if !isDirective(first) && !mayBeMistypedStanza(first) {
		return whole, notes
	}
	partNotes.Add(first[0].Place, conf.Warning, "there is no server block, so this is read as stanzas that a block imports; it would not work as a Corefile")
	return part, partNotes
}

// startsWithBlock tells a Corefile for a zone such as "local" from a stanza of the plugin of that name.
func startsWithBlock(f *conf.File) bool {
	return len(f.Blocks) > 0 && f.Blocks[0].Ends != nil && slices.ContainsFunc(f.Blocks[0].Stanzas, isOnlyDirective)
}

// mayBeMistypedStanza is true of "rewrit name a b", which CoreDNS would take for four zones.
func mayBeMistypedStanza(s conf.Stanza) bool {
	looksLikeZone := s.Name() == "localhost" || s[0].Variable || s[0].Imported() || strings.ContainsAny(s.Name(), ".:(,/")
	return !looksLikeZone && len(s) > 1 && !s.Mentions("{")
}

func isDirective(s conf.Stanza) bool { return slices.Contains(dnsserver.Directives, s.Name()) }

// isOnlyDirective leaves out the word that is an option of our plugins too.
func isOnlyDirective(s conf.Stanza) bool { return isDirective(s) && s.Name() != "tls" }

// read returns the text of a file, or of standard input, as UTF-8 with no byte order mark.
func read(name string, stdin io.Reader) (_ string, notes conf.Notes) {
	at := conf.Place{File: name}
	var raw []byte
	var err error
	if name == "stdin" {
		raw, err = conf.ReadAll(stdin)
	} else {
		raw, err = conf.ReadFile(name)
	}
	if pathErr, found := errors.AsType[*fs.PathError](err); found {
		err = pathErr.Err
	}
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), raw) // it replaces what it cannot decode

	switch {
	case err != nil:
		notes.Add(at, conf.Error, "%v", err)
	case bytes.IndexByte(text, 0) >= 0:
		notes.Add(at, conf.Error, "this is not text, or is UTF-16 without a byte order mark; save it as UTF-8")
	case bytes.IndexByte(raw, 0) >= 0 && !configmap.IsManifest(string(text)):
		notes.Add(at, conf.Warning, "this is UTF-16, and CoreDNS starts only on UTF-8; -convert and -revert print UTF-8")
	}
	return string(text), notes
}
