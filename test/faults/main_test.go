//go:build linux

// Package faults does harm to running servers under steady questions: one fault at a time, or all at once in the soak.
package faults

import (
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.MainWithAPI(m) }
