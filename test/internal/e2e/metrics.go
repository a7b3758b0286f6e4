package e2e

import (
	"fmt"

	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

// The metrics that tests of several subjects read.
const (
	UnreachableMetric = "coredns_clusterrecords_apiserver_unreachable_seconds"
	SyncedMetric      = "coredns_clusterrecords_synced"
	StateMetric       = "coredns_seqforward_upstream_state"
	LeaderMetric      = "coredns_azuresync_leader"
)

// Zero is a condition for AwaitMetric.
func Zero(value float64) bool { return value == 0 }

// Positive is a condition for AwaitMetric.
func Positive(value float64) bool { return value > 0 }

// ToLabel returns the label that selects an upstream's series.
func ToLabel(server *upstream.Server) string { return fmt.Sprintf("to=%q", server.Addr) }
