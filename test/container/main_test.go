//go:build container && linux

// Package container runs the image under runc, and real resolvers in namespaces. It needs root.
package container

import (
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.MainWithAPI(m) }
