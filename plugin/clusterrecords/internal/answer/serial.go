package answer

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// maxSerialLead is how far a serial may run ahead of the clock. A restart takes it back to the clock.
const maxSerialLead = 30

// Serials are those that secondaries have been told. A stanza hands them on to its successor.
type Serials struct{ local, imported, external serial }

// serial is the Unix second of a zone's last change, or one more than the last that was announced if that is higher.
// Counting every change instead would let a busy cluster's serial run away from the clock.
type serial struct {
	announced atomic.Uint32

	mu      sync.Mutex // guards changed, and orders the writes to announced
	changed index.Time // the change that announced stands for
}

func (s *serial) peek(changed index.Time) uint32 { return max(changed.Second(), s.announced.Load()) }

// announce is for a secondary, which must get a higher serial after any further change.
func (s *serial) announce(changed index.Time) uint32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := max(changed.Second(), s.announced.Load()+1)
	// At the limit, the change is announced once the clock has moved on.
	if changed != s.changed && next <= uint32(time.Now().Unix())+maxSerialLead {
		s.changed = changed
		s.announced.Store(next)
	}
	return s.announced.Load()
}

func (v View) serial(zone *Zone) (*serial, index.Time) {
	if zone.Multicluster {
		return &v.Serials.imported, max(v.Imported.Changed, v.Loaded)
	}
	return &v.Serials.local, max(v.Local.Changed, v.Loaded)
}

// SerialOf returns the serial in a zone's denials.
func (v View) SerialOf(zone *Zone) uint32 {
	serial, changed := v.serial(zone)
	return serial.peek(changed)
}

// ExternalSerial returns the serial of k8s_external's zones, for a secondary.
func (v View) ExternalSerial() uint32 {
	return v.Serials.external.announce(max(v.ExternalChanged, v.Loaded))
}

// SOA returns the zone's SOA record, for a secondary. owner is the zone in any letter case.
func (v View) SOA(zone *Zone, owner string) *dns.SOA {
	serial, changed := v.serial(zone)
	soa := v.soa(zone, owner)
	soa.Serial = serial.announce(changed)
	return soa
}
