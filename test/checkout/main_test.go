// Package checkout does what a newcomer does with the sources: make, make run and make demo.
package checkout

import (
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
