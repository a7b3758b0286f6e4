// Package corefile tests -validate, -convert and -revert, and the manual's Corefiles.
package corefile

import (
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.MainWithAPI(m) }
