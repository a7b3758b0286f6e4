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
func (m *Manifest) Parse() (files []*conf.File, notes conf.Notes) {
	reader, read := new(conf.Reader), map[*conf.Source]bool{}
	add := func(parse parseFunc, sources []*conf.Source) {
		if sources = slices.DeleteFunc(sources, func(s *conf.Source) bool { return read[s] }); len(sources) == 0 {
			return
		}
		f, found := parseTogether(parse, sources)
		if notes = append(notes, found...); f != nil {
			files, sources = append(files, f), append(sources, f.Imported...)
		}
		for _, source := range sources {
			read[source] = true
		}
	}

	configMaps := m.configMapsOfCoreDNS(&notes)
	for _, cm := range configMaps {
		add(reader.Parse, cm.matching(corefileKey))
	}
	for _, cm := range configMaps {
		add(reader.Parse, cm.matching("*.server"))
		add(reader.ParsePart, cm.matching("*.override"))
	}
	if len(configMaps) == 0 {
		notes.Add(conf.Place{File: m.name}, conf.Error, "this manifest has no ConfigMap with a key Corefile, *.server or *.override")
	}
	if notes.Failed() {
		return nil, notes
	}
	// A key that was passed over may have a mistyped suffix, or be imported from elsewhere.
	for _, cm := range configMaps {
		for _, source := range cm.matching("*") {
			if !read[source] {
				notes.Add(conf.Place{File: source.Name}, conf.NotChecked,
					"the key %q was not read: it is not Corefile, *.server or *.override, and no Corefile here imports it", source.Base)
			}
		}
	}
	return files, notes
}

type parseFunc func(...*conf.Source) (*conf.File, conf.Notes)

// parseTogether reads sources as one text, as a pod that imports them all does.
func parseTogether(parse parseFunc, sources []*conf.Source) (*conf.File, conf.Notes) {
	f, notes := parse(sources...)
	if f == nil && len(sources) > 1 {
		// An open brace in one key would be reported at the end of the last.
		for _, source := range sources {
			if _, alone := parse(source); alone.Failed() {
				return nil, alone
			}
		}
	}
	return f, notes
}

// configMapsOfCoreDNS leaves out other programs' ConfigMaps, which may well have a key such as smtp.server.
func (m *Manifest) configMapsOfCoreDNS(notes *conf.Notes) []*configMap {
	var certain, uncertain []*configMap
	for _, cm := range m.configMaps {
		hasParts := slices.ContainsFunc(cm.matching("*"), isPart)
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

// siblings returns the keys that an import in one of cm's keys names. A ConfigMap does not say where
// it is mounted, so a pattern in a folder other than the usual one is matched by its last part.
func (m *Manifest) siblings(cm *configMap, pattern string) []*conf.Source {
	dir, base := path.Dir(pattern), path.Base(pattern)
	if dir == "." || dir == mountPath {
		return cm.matching(base)
	}
	for _, other := range m.configMaps {
		if other.name == customName && (other.namespace == cm.namespace || other.namespace == "" || cm.namespace == "") {
			if sources := other.matching(base); len(sources) > 0 {
				return sources
			}
		}
	}
	// A pattern such as zones/* is meant for another folder's files, not for the Corefile and its hosts file.
	return slices.DeleteFunc(cm.matching(base), func(s *conf.Source) bool { return s.Base == corefileKey || base == "*" && !isPart(s) })
}

// matching returns keys in the order in which a pattern imports them.
func (cm *configMap) matching(pattern string) (sources []*conf.Source) {
	if k := cm.keys[pattern]; k != nil {
		return []*conf.Source{k.Source}
	}
	for _, name := range slices.Sorted(maps.Keys(cm.keys)) {
		// A bad pattern is reported when the disk is searched.
		if matches, _ := path.Match(pattern, name); matches {
			sources = append(sources, cm.keys[name].Source)
		}
	}
	return sources
}
