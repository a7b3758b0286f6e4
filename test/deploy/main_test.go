// Package deploy tests what is in build/deploy against a real API server.
package deploy

import (
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.MainWithAPI(m) }
