package configmap

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

const (
	corefileKey = "Corefile"
	// mountPath is where kubeadm, k3s, AKS and the CoreDNS chart mount the ConfigMap that has the Corefile.
	mountPath = "/etc/coredns"
	// customName is the ConfigMap that AKS and k3s mount in a folder below that.
	customName = "coredns-custom"
)

// Parse reads each Corefile, and then the .server and .override keys that none imports. After an Error it returns no file.
func (m *Manifest) Parse() ([]*conf.File, conf.Notes) {
	p := &parsing{read: map[*conf.Source]bool{}}
	configMaps := m.configMapsOfCoreDNS(&p.notes)
	for _, cm := range configMaps {
		if corefile := cm.keys[corefileKey]; corefile != nil {
			p.add(p.reader.Parse, []*conf.Source{corefile.Source})
		}
	}
	for _, cm := range configMaps {
		p.add(p.reader.Parse, cm.sources((*conf.Source).HoldsBlocks))
		p.add(p.reader.ParsePart, cm.sources((*conf.Source).HoldsStanzas))
	}
	if len(configMaps) == 0 {
		p.notes.Add(conf.Place{File: m.name}, conf.Error, "this manifest has no ConfigMap with a key Corefile, *.server or *.override")
	}
	if p.notes.Failed() {
		return nil, p.notes
	}
	for _, cm := range configMaps {
		m.noteUnread(cm, p)
	}
	return p.files, p.notes
}

// noteUnread names the keys that were passed over, since one may have a mistyped suffix, or be imported from elsewhere.
func (m *Manifest) noteUnread(cm *configMap, p *parsing) {
	for _, name := range slices.Sorted(maps.Keys(cm.keys)) {
		if k := cm.keys[name]; !p.read[k.Source] {
			p.notes.Add(conf.Place{File: m.name, Line: k.value.Line}, conf.NotChecked,
				"the key %q was not read: it is not Corefile, *.server or *.override, and no Corefile here imports it", name)
		}
	}
}

// configMapsOfCoreDNS leaves out other programs' ConfigMaps, which may well have a key such as smtp.server.
func (m *Manifest) configMapsOfCoreDNS(notes *conf.Notes) []*configMap {
	var certain, uncertain []*configMap
	for _, cm := range m.configMaps {
		hasParts := len(cm.sources(isPart)) > 0
		if cm.keys[corefileKey] != nil || hasParts && strings.Contains(cm.name, "dns") {
			certain = append(certain, cm)
		} else if hasParts {
			uncertain = append(uncertain, cm)
		}
	}
	if len(certain) == 0 {
		return uncertain
	}
	for _, cm := range uncertain {
		notes.Add(conf.Place{File: m.name, Line: cm.line}, conf.NotChecked,
			"the ConfigMap %q has no Corefile and no dns in its name; if its keys are for CoreDNS, give it on its own", cm.name)
	}
	return certain
}

func isPart(s *conf.Source) bool { return s.HoldsBlocks() || s.HoldsStanzas() }

// sources returns some of the keys, in the order in which a pattern imports them.
func (cm *configMap) sources(wanted func(*conf.Source) bool) (sources []*conf.Source) {
	for _, name := range slices.Sorted(maps.Keys(cm.keys)) {
		if source := cm.keys[name].Source; wanted(source) {
			sources = append(sources, source)
		}
	}
	return sources
}

type parsing struct {
	reader conf.Reader
	read   map[*conf.Source]bool
	files  []*conf.File
	notes  conf.Notes
}

// add parses sources as one text, as a pod that imports them all does. It leaves out those that have been read.
func (p *parsing) add(parse func(...*conf.Source) (*conf.File, conf.Notes), sources []*conf.Source) {
	sources = slices.DeleteFunc(sources, func(s *conf.Source) bool { return p.read[s] })
	if len(sources) == 0 {
		return
	}
	f, notes := parse(sources...)
	if f == nil && len(sources) > 1 {
		// An open brace in one key would be reported at the end of the last.
		for _, source := range sources {
			if _, alone := parse(source); alone.Failed() {
				notes = alone
				break
			}
		}
	}
	p.notes = append(p.notes, notes...)
	if f != nil {
		p.files = append(p.files, f)
		sources = append(sources, f.Imported...)
	}
	for _, source := range sources {
		p.read[source] = true
	}
}

// siblings returns the keys that an import in one of cm's keys names. A ConfigMap does not say where
// it is mounted, so a pattern in a folder other than the usual one is matched by its last part.
func (m *Manifest) siblings(cm *configMap, pattern string) []*conf.Source {
	dir, base := path.Dir(pattern), path.Base(pattern)
	if dir == "." || dir == mountPath {
		return cm.matching(base)
	}
	for _, custom := range m.customs {
		if custom.namespace == cm.namespace || custom.namespace == "" || cm.namespace == "" {
			if sources := custom.matching(base); len(sources) > 0 {
				return sources
			}
		}
	}
	// A pattern such as zones/* is meant for another folder's files, not for the Corefile and its hosts file.
	return slices.DeleteFunc(cm.matching(base), func(s *conf.Source) bool { return s.Base == corefileKey || base == "*" && !isPart(s) })
}

func (cm *configMap) matching(pattern string) []*conf.Source {
	if !strings.ContainsAny(pattern, "*?") {
		if k := cm.keys[pattern]; k != nil {
			return []*conf.Source{k.Source}
		}
		return nil
	}
	return cm.sources(func(s *conf.Source) bool {
		matches, _ := path.Match(pattern, s.Base) // a bad pattern is reported when the disk is searched
		return matches
	})
}
