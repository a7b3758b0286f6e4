package express

import (
	"net/netip"
	"slices"
	"time"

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

// count spares admin's handler a wrapper and a reading of the clock, which would cost such a question 4%.
func (q *request) count(name string) {
	oncall.Count(oncall.Question{Client: q.inquiry.Source, Took: time.Duration(now() - q.arrived), Rcode: q.rcode}, func() string { return name })
}

// countUnchained is for a question that never gets as far as admin's handler.
func countUnchained(source netip.Addr, query []byte, rcode int) {
	oncall.Count(oncall.Question{Client: source, Rcode: rcode, Reused: rcode != oncall.NoReply}, func() string { return wire.Name(query) })
}
