package site

import (
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
)

// Now marks a moment for writes and reads.
func (s *Site) Now() int { return len(s.Azure.Requests()) }

// Writes returns the requests that changed Azure, or tried to, since a moment.
func (s *Site) Writes(since int) []azure.Request {
	return slices.DeleteFunc(s.Azure.Requests()[since:], func(r azure.Request) bool { return !r.IsWrite() })
}

// ExpectNoWrites fails the test for each of those whose path holds the text.
func (s *Site) ExpectNoWrites(since int, about string) {
	s.T.Helper()
	for _, r := range s.Writes(since) {
		if strings.Contains(r.Path, about) {
			s.T.Errorf("unexpected %s %s", r.Method, r.Path)
		}
	}
}

// IsListing reports whether r asks for the first page of a zone's record sets.
func IsListing(r azure.Request, zone azure.ZoneID) bool {
	return r.Method == http.MethodGet && strings.EqualFold(r.Path, zone.String()+"/recordsets") && !r.Query.Has("$skipToken")
}

// AwaitResyncs needs QuickResync. It waits for n periods, by the listings of the base zone, and
// until each of the Clusters has had n whole syncs of its public zone that began after the call.
func (s *Site) AwaitResyncs(n int, clusters ...fleet.Cluster) {
	s.T.Helper()
	since, zones := s.Now(), []azure.ZoneID{fleet.BaseZone}
	for _, c := range clusters {
		zones = append(zones, c.Zone)
	}
	for _, zone := range zones {
		s.Await("resyncs of "+zone.Name, func() bool {
			return len(slices.DeleteFunc(s.Azure.Requests()[since:], func(r azure.Request) bool { return !IsListing(r, zone) })) > n
		})
	}
}

// Fail makes the requests with the method, whose path holds the text, fail until restore is called.
func (s *Site) Fail(method, path string, fault azure.Fault) (restore func()) {
	return s.Azure.Intercept(func(r azure.Request) *azure.Fault {
		if r.Method == method && strings.Contains(r.Path, path) {
			return &fault
		}
		return nil
	})
}

// Hold makes such requests wait until release is called. arrived is closed by the first.
func (s *Site) Hold(method, path string) (arrived <-chan struct{}, release func()) {
	first, gate := make(chan struct{}), make(chan struct{})
	announce := sync.OnceFunc(func() { close(first) })
	s.Azure.Intercept(func(r azure.Request) *azure.Fault {
		if r.Method == method && strings.Contains(r.Path, path) {
			announce()
			<-gate
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(gate) })
	s.T.Cleanup(release)
	return first, release
}

// AwaitClosed waits until the channel is closed.
func (s *Site) AwaitClosed(what string, channel <-chan struct{}) {
	s.T.Helper()
	s.Await(what, func() bool {
		select {
		case <-channel:
			return true
		default:
			return false
		}
	})
}

// Denied is Azure's reply when a role is missing.
var Denied = azure.Fault{Status: http.StatusForbidden, Code: "AuthorizationFailed", Message: "no rights"}
