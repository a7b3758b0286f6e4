package conf

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// These end a cycle of imports, which CoreDNS follows for 100,000 rounds.
const maxImportDepth, maxImports = 50, 10000

const byteOrderMark = "\ufeff"

// followImport puts what the import line names in its place. If that is not here, it returns the name.
func (p *parser) followImport() (unseen []Word) {
	before := p.previous
	line := []Word{p.take()}
	for len(p.rest) > 0 && p.rest[0].continuesLineOf(p.previous) {
		line = append(line, p.take())
	}
	p.previous = before
	if len(line) != 2 {
		return nil // for CoreDNS's parser to report
	}

	name := line[1]
	if p.imports++; name.depth == maxImportDepth || p.imports > maxImports {
		p.notes.Add(name.Place, Error, "import %s: the imports go round in a circle", name.Text)
		p.rest = nil
		return nil
	}
	words, found := p.snippets[name.Text]
	if found {
		p.used[name.Text] = true
	} else if words, found = p.readFiles(name); !found {
		p.reportUnseen(line)
		return line[1:]
	}
	p.rest = slices.Concat(words, p.rest)
	for i := range words {
		p.rest[i].via, p.rest[i].depth = p.imports, name.depth+1
	}
	return nil
}

func (p *parser) readFiles(pattern Word) (words []Word, found bool) {
	if pattern.Unset != "" {
		return nil, false
	}
	glob := pattern.Text
	if !filepath.IsAbs(glob) {
		glob = filepath.Join(filepath.Dir(pattern.File), glob)
	}
	// CoreDNS's parser reports a bad pattern, and a file that cannot be read.
	paths, _ := filepath.Glob(glob)
	for _, path := range paths {
		content, _ := os.ReadFile(path)
		if slices.Contains(content, 0) {
			p.notes.Add(pattern.Place, Error, "import: %s is not UTF-8 text, the only kind that CoreDNS reads", path)
			continue
		}
		words = append(words, scan(path, strings.TrimPrefix(string(content), byteOrderMark))...)
	}
	return words, len(paths) > 0
}

func (p *parser) reportUnseen(line []Word) {
	switch name := line[1]; {
	case name.Unset != "":
		p.notes.Add(name.Place, Warning, "import: $%s is not set here, so what the pod imports is not checked", name.Unset)
		p.absent = append(p.absent, line)
	case strings.ContainsAny(name.Text, "*?["):
		p.notes.Add(name.Place, Warning, "import: no file here matches %s; any that the pod has is not checked", name.Text)
	case len(p.snippets) > 0 && !strings.ContainsAny(name.Text, `./\`):
		p.notes.Add(name.Place, Error, "import: %s is neither a snippet defined above nor a file; if the pod has such a file, write ./%[1]s", name.Text)
	default:
		p.notes.Add(name.Place, Warning, "import: %s is not here, so it is not checked; the pod must have it", name.Text)
		p.absent = append(p.absent, line)
	}
}

// isAbout reports whether an error of CoreDNS's parser, which spells paths in full, is for a place.
func isAbout(err error, at Place) bool {
	at.File, _ = filepath.Abs(at.File)
	return strings.HasPrefix(err.Error(), at.String()+" - ")
}
