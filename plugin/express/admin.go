package express

import (
	"net/netip"
	"slices"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
	"github.com/fleetdns/fleetdns/plugin/express/internal/wire"
	"github.com/fleetdns/fleetdns/plugin/internal/oncall"
)

func init() { oncall.Plugins = append(oncall.Plugins, forAdmin{}) }

// forAdmin has nothing to flush, since a kept reply ends with the entry that it rests on.
type forAdmin struct{ oncall.KeepsNothing }

// Report implements oncall.Plugin.
func (forAdmin) Report(s *api.Status) {
	for _, running := range stanzas.All() {
		for _, e := range running.policy.exceptions {
			if note := e.String() + "."; !slices.Contains(s.Notes, note) {
				s.Notes = append(s.Notes, note)
			}
		}
	}
}

// countUnchained is for a question that never gets as far as admin's handler.
func countUnchained(source netip.Addr, query []byte, rcode int) {
	oncall.Count(oncall.Question{Client: source, Rcode: rcode, Reused: rcode != oncall.NoReply}, func() string { return wire.Name(query) })
}
