package conf

import (
	"path/filepath"
	"strings"
)

// Source is a text that words come from: a file, or a key of a ConfigMap.
type Source struct {
	// Name is the File of its words' places. Base is its name in the pod, without the folder.
	Name, Base string
	Text       string
	// Dir is where its relative imports start on this machine.
	Dir string
	// Siblings, if set, returns the keys that an import names. They come before the files on this machine.
	Siblings func(pattern string) []*Source
	// Printed is whether -convert and -revert print the text, and so may change it.
	Printed bool

	scanned []Word
}

// NewSource returns the Source of a file that is named on the command line.
func NewSource(path, text string) *Source {
	return &Source{Name: path, Base: filepath.Base(path), Dir: filepath.Dir(path), Text: text, Printed: true}
}

// HoldsBlocks reports whether the name is one that AKS and k3s import outside any server block.
func (s *Source) HoldsBlocks() bool { return strings.HasSuffix(s.Base, ".server") }

// HoldsStanzas reports whether the name is one that AKS and k3s import inside their main server block.
func (s *Source) HoldsStanzas() bool { return strings.HasSuffix(s.Base, ".override") }

func (s *Source) words() []Word {
	if s.scanned == nil {
		s.scanned = scan(s)
	}
	return s.scanned
}
