// Package azuresync tests the built binary against a real API server and an emulated Azure.
package azuresync

import (
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.MainWithAPI(m) }
