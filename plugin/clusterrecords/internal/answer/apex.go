package answer

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// soa returns the zone's SOA, with stock's timers. owner is the zone in any letter case.
func (v View) soa(zone *Zone, owner string) *dns.SOA {
	// As in stock, no client caches a denial for longer than this.
	const maxSOATTL = 300
	soa := &dns.SOA{
		Hdr: header(owner, dns.TypeSOA, min(v.TTL, maxSOATTL)),
		Ns:  zone.nameServer, Mbox: zone.mailbox,
		Serial:  v.SerialOf(zone),
		Refresh: 7200, Retry: 1800, Expire: 86400, Minttl: v.TTL,
	}
	if owner != zone.Name {
		soa.Ns, soa.Mbox = nameServerPrefix+owner, mailboxPrefix+owner
	}
	return soa
}

func (v View) addNS(m *dns.Msg, zone string, room space) {
	var glue []dns.RR
	m.Answer, glue = v.nsRecords(zone)
	measure := dns.Msg{Compress: true, Question: m.Question, Answer: m.Answer, Extra: glue}
	if room.take(measure.Len() - room.offset) {
		m.Extra = glue
	}
}

func (v View) nsRecords(zone string) (ns, glue []dns.RR) {
	var seen set[string]
	for _, server := range v.nameServers(zone) {
		if seen.add(server.name) {
			ns = append(ns, &dns.NS{Hdr: header(zone, dns.TypeNS, v.TTL), Ns: server.name})
		}
		glue = append(glue, addressRecord(server, v.TTL))
	}
	return ns, glue
}

// nameServers returns the names and addresses under which clients reach this server.
func (v View) nameServers(zone string) []host {
	return v.ownHosts(zone, func(entry *index.Entry, slice *index.Slice) []host {
		service := serviceName(entry.Key, zone)
		if entry.Headless {
			return v.endpointHosts(slice, service)
		}
		return hostsAt(service, entry.ClusterIPs)
	})
}

// ownHosts gathers hostsOf for each Service that selects this server, with the slice that does.
// If there is no such Service, it gives ns.dns.<zone> with the server's own addresses.
func (v View) ownHosts(zone string, hostsOf func(*index.Entry, *index.Slice) []host) []host {
	var hosts []host
	selected := false
	for _, addr := range v.OwnAddrs {
		for run, entry := range v.selecting(addr) {
			selected = true
			hosts = append(hosts, hostsOf(entry, run.Slice)...)
		}
	}
	if !selected {
		hosts = hostsAt(nameServerPrefix+suffixOf(zone), v.OwnAddrs)
	}
	var seen set[host]
	return slices.DeleteFunc(hosts, func(h host) bool { return !seen.add(h) })
}

func hostsAt(name string, addrs []netip.Addr) []host {
	hosts := make([]host, len(addrs))
	for i, addr := range addrs {
		hosts[i] = host{name, addr}
	}
	return hosts
}

// endpointHosts returns each endpoint of a slice, named below service.
func (v View) endpointHosts(slice *index.Slice, service string) []host {
	all := slice.All()
	hosts := make([]host, 0, all.Len())
	for i := range all.Len() {
		if name, ok := v.endpointName(all.At(i), slice, service); ok {
			hosts = append(hosts, host{name, all.Addr(i)})
		}
	}
	return hosts
}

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
