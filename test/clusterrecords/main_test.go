// Package clusterrecords tests the answers of the built binary against a real API server, and beside stock.
package clusterrecords

import (
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.MainWithAPI(m) }
