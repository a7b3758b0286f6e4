package site

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
)

// Contents returns a zone's records and links as lines such as "api A 192.0.2.1" and "link NAME", or nil if there is no zone.
func (s *Site) Contents(id azure.ZoneID) []string {
	zone, exists := s.Azure.Zone(id)
	if !exists {
		return nil
	}
	lines := []string{}
	for _, r := range zone.Records {
		if r.Name != "@" {
			lines = append(lines, fmt.Sprint(r.Name, " ", r.Type, " ", strings.TrimSuffix(strings.Join(r.Values, " "), "."+id.Name)))
		}
	}
	for _, link := range zone.Links {
		lines = append(lines, "link "+link.Name)
	}
	slices.Sort(lines)
	return lines
}

func (s *Site) checkZone(id azure.ZoneID, want []string) error {
	if got := s.Contents(id); got == nil || !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		return fmt.Errorf("%s (exists: %v):\n got %q\nwant %q", id, got != nil, got, want)
	}
	return nil
}

// AwaitZone waits until Contents is as wanted.
func (s *Site) AwaitZone(id azure.ZoneID, want ...string) {
	s.T.Helper()
	coredns.Eventually(s.T, func() error { return s.checkZone(id, want) })
}

// ExpectZone fails the test unless Contents is as wanted now.
func (s *Site) ExpectZone(id azure.ZoneID, want ...string) {
	s.T.Helper()
	if err := s.checkZone(id, want); err != nil {
		s.T.Error(err)
	}
}

// Star is the wildcard of a cluster's zone, as Contents prints it.
const Star = "* CNAME ingress"

// APIRecords are those of a cluster with nothing else, and then more.
func APIRecords(data string, more ...string) []string {
	return append([]string{"api " + data, "apiserver " + data, Star}, more...)
}

// Exists reports whether Azure has the zone.
func (s *Site) Exists(id azure.ZoneID) bool { return s.Contents(id) != nil }

// Delegation returns the Cluster's NS records in the base zone.
func (s *Site) Delegation(c fleet.Cluster) (azure.Record, bool) {
	return s.Azure.Record(fleet.BaseZone, c.Name, "NS")
}

// IsDelegated reports whether Delegation names the servers of the Cluster's zone.
func (s *Site) IsDelegated(c fleet.Cluster) bool {
	delegation, found := s.Delegation(c)
	zone, exists := s.Azure.Zone(c.Zone)
	return found && exists && slices.Equal(delegation.Values, zone.NameServers)
}

// Mark is the stored format, spelt out so that no change to the plugin can change it unnoticed.
func Mark(c fleet.Cluster) map[string]string {
	return map[string]string{"fleetdns_format": "1", "fleetdns_owner": "mc", "fleetdns_cluster": c.Namespace + "/" + c.Name}
}

// Snapshot describes all that is in Azure.
func (s *Site) Snapshot() string {
	var text strings.Builder
	s.Azure.Print(&text)
	return text.String()
}
