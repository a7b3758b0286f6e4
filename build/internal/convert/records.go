package convert

import (
	"slices"

	"github.com/coredns/coredns/plugin"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// whyRecordsStay returns how the two plugins would read the stanza's layout differently, or "".
func whyRecordsStay(s conf.Stanza) string {
	if option, found := s.Last("fallthrough"); found && len(option) == 1 && s.EndsOnLineOf(option) {
		return "it takes the brace after fallthrough for a zone, so nothing falls through, whereas everything would in " +
			ourRecords + "; move the brace to a line of its own, or remove fallthrough"
	}
	return ""
}

// isClusterDomain reports whether a word is the only forward zone, which no pod that serves can leave empty.
func isClusterDomain(s conf.Stanza, word conf.Word) bool {
	return s.Name() == stockRecords && slices.Contains(s.Args(), word) && !slices.ContainsFunc(s.Args(), func(other conf.Word) bool {
		return other != word && !zonesOverlap(plugin.Host(other.Text).NormalizeExact(), plugin.Zones{"arpa."})
	})
}

func (r *rewrite) warnOfUnsetZones(s conf.Stanza) {
	for _, zone := range s.Args() {
		if zone.Unset != "" {
			r.notes.Add(zone.Place, conf.Warning, "the pod must set $%s, since %s refuses an empty zone", zone.Unset, ourRecords)
		}
	}
}
