package conf

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// MaxSize is the limit for a file, and for a Corefile with all its imports in place. It is four times what a ConfigMap holds.
	MaxSize = 4 << 20
	// maxBlocks bounds the memory of a check, in which the cache of each server block takes about 100 KiB.
	maxBlocks = 10000
	// maxImports is CoreDNS's own limit for imports of snippets.
	maxImports = 10000
	// maxImportDepth ends a cycle of imports, which CoreDNS follows for 100,000 rounds.
	maxImportDepth = 50
)

// ReadAll is io.ReadAll with the limit of MaxSize.
func ReadAll(input io.Reader) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(input, MaxSize+1))
	if len(content) > MaxSize {
		return nil, fmt.Errorf("it has more than %d MiB, which is the limit for a Corefile or a manifest", MaxSize>>20)
	}
	return content, err
}

// ReadFile is os.ReadFile with the limit of MaxSize.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return ReadAll(file)
}

func (r *Reader) overLimit() bool { return r.size > MaxSize || r.imports > maxImports }

// followImport puts what the import line names in its place. If that is not here, it adds the name to unseen.
func (p *parser) followImport(unseen *[]Word) {
	line := []Word{p.pop()}
	for p.more() && p.peek().continuesLineOf(line[len(line)-1]) {
		line = append(line, p.pop())
	}
	name := line[len(line)-1]
	if len(line) != 2 || name.Text == "" && name.Unset == "" {
		p.fail(name.Place, "Import takes only one argument, which names a snippet, a file or a pattern")
		return
	}

	p.afterImport = true
	switch found, err := p.expand(name); {
	case err != nil:
		p.fail(name.Place, "import: %v", err)
	case name.depth == maxImportDepth:
		p.fail(name.Place, "import %s: the imports go round in a circle", name.Text)
	case p.imports > maxImports:
		p.fail(name.Place, "import %s: there are more than %d imports, counting those in imports, which is the limit", name.Text, maxImports)
	case p.size > MaxSize:
		p.fail(name.Place, "import %s: with its imports in place the Corefile has more than %d MiB, which is the limit", name.Text, MaxSize>>20)
	case !found:
		p.reportUnseen(name)
		*unseen = append(*unseen, name)
	}
}

// expand makes the words of a snippet, or of all matching keys or files, the next to be read.
func (p *parser) expand(name Word) (found bool, err error) {
	p.imports++
	if words, isSnippet := p.snippets[name.Text]; isSnippet {
		for _, w := range words {
			p.size += len(w.Raw) + 1
		}
		p.used[name.Text] = true
		p.push(words, p.imports, name.depth+1)
		return true, nil
	}
	if name.Unset != "" {
		return false, nil
	}
	sources, err := resolve(name.Text, name.Source)
	for i, source := range slices.Backward(sources) {
		if i < len(sources)-1 {
			p.imports++ // each file of a pattern counts, so that its words are beside no other file's
		}
		if p.size += len(source.Text); p.overLimit() {
			break
		}
		p.file.Imported = append(p.file.Imported, source)
		p.push(scan(source), p.imports, name.depth+1)
	}
	return len(sources) > 0, err
}

func resolve(pattern string, from *Source) (sources []*Source, err error) {
	hasClass := strings.Contains(pattern, "[") && strings.Contains(pattern, "]")
	if strings.Count(pattern, "*") > 1 || strings.Count(pattern, "?") > 1 || hasClass {
		return nil, fmt.Errorf("CoreDNS allows only one wildcard in a pattern, and %s has more", pattern)
	}
	if from.Siblings != nil {
		if keys := from.Siblings(pattern); len(keys) > 0 {
			return keys, nil
		}
	}

	if !filepath.IsAbs(pattern) {
		pattern = filepath.Join(from.Dir, pattern)
	}
	paths, err := filepath.Glob(pattern)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", pattern, err)
	}
	size := 0
	for _, path := range paths {
		// A device may never end, and a pipe may never open.
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() && path != os.DevNull {
			return nil, fmt.Errorf("%s is a folder, a device or a pipe, and only a regular file can be imported", path)
		}
		content, err := ReadFile(path)
		switch size += len(content); {
		case err != nil:
			return nil, fmt.Errorf("%s cannot be read: %w", path, err)
		case slices.Contains(content, 0):
			return nil, fmt.Errorf("%s is not UTF-8 text, the only kind that CoreDNS reads", path)
		case size > MaxSize:
			return nil, fmt.Errorf("the files that match %s have more than %d MiB, which is the limit", pattern, MaxSize>>20)
		}
		source := NewSource(path, string(content))
		source.Printed = false
		sources = append(sources, source)
	}
	return sources, nil
}

func (p *parser) reportUnseen(name Word) {
	switch {
	case name.Unset != "":
		p.notes.Add(name.Place, Warning, "import: $%s is not set here, so what the pod imports is not checked", name.Unset)
	case strings.ContainsAny(name.Text, "*?["):
		p.notes.Add(name.Place, Warning, "import: no file here matches %s; any that the pod has is not checked", name.Text)
	case len(p.snippets) > 0 && !strings.ContainsAny(name.Text, `./\`):
		p.notes.Add(name.Place, Error, "import: %s is neither a snippet defined above nor a file; if the pod has such a file, write ./%[1]s", name.Text)
	default:
		p.notes.Add(name.Place, Warning, "import: %s is not here, so it is not checked; the pod must have it", name.Text)
	}
}
