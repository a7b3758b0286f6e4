// Package seqforward tests forwarding in the built binary, over real sockets.
package seqforward

import (
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
