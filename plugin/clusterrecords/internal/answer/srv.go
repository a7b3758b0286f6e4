package answer

import (
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

const (
	// srvFixedLen is an SRV record but for its target's text. The target is never compressed (RFC 2782).
	srvFixedLen = recordLen + 6 + 1
	// pointerReach is the first offset that a compression pointer cannot name (RFC 1035, section 4.1.4).
	pointerReach = 1 << 14
)

// srvWeight shares 100 among the pairs of address and port, counted before duplicates go, as in stock.
func srvWeight(pairs int) uint16 { return uint16(max(1, 100/max(1, pairs))) }

// srvSets are too large for a goroutine's first stack, and growing that costs a tenth of the answer.
var srvSets = sync.Pool{New: func() any { return new(srvSet) }}

func (v View) addSRV(m *dns.Msg, name *Name, node *Node, room space) {
	set := srvSets.Get().(*srvSet)
	defer func() {
		*set = srvSet{} // its records now belong to the reply
		srvSets.Put(set)
	}()
	set.name, set.ttl, set.room = *name, v.TTL, room
	switch {
	case len(node.endpoints) > 0:
		v.collectEndpoints(set, node.endpoints)
	case node.service != nil:
		addrs, ports := node.service.ClusterIPs, node.service.Ports
		set.weight = srvWeight(len(addrs) * name.countMatching(ports))
		target := serviceName(node.service.Key, name.zoneAsAsked())
		for _, addr := range addrs {
			set.add(host{target, addr}, ports)
		}
	case node.podCount > 0:
		// Stock gives a pod name one SRV record, with port 0.
		set.weight = srvWeight(node.podCount)
		target := name.Service + "." + name.Namespace + "." + treePods + "." + suffixOf(name.zoneAsAsked())
		set.add(host{target, node.pod}, []index.Port{{Name: name.Port, Protocol: name.Protocol}})
	}

	m.Answer, m.Truncated = set.answer, set.truncated
	// Glue is optional, so its loss sets no TC (RFC 2181, section 9). It goes whole:
	// a client would take a part of a target's addresses for all of them.
	if len(set.glue) > 0 && !set.truncated && set.glueLen <= set.room.free {
		m.Extra = set.glue
	}
}

func (v View) collectEndpoints(set *srvSet, runs []index.Run) {
	service := serviceName(set.name.serviceKey(), set.name.zoneAsAsked())
	endpoints, ipv4, pairs := 0, 0, 0
	for _, run := range runs {
		endpoints += run.Len()
		ipv4 += run.Family(true).Len()
		pairs += run.Len() * set.name.countMatching(run.Slice.Ports)
	}
	set.weight = srvWeight(pairs)

	// Targets differ in length, so only an attempt shows whether all fit. A set that fits keeps its order.
	mostThatFit := max(0, set.room.free/(srvFixedLen+len(service)))
	room := set.room
	if endpoints <= 2*mostThatFit { // a dual-stack host name is two endpoints and one target
		set.reserve(min(pairs, mostThatFit))
		set.reserveGlue(ipv4, endpoints-ipv4)
		if v.addTargets(set, runs, 0, service); !set.truncated {
			return
		}
	}
	set.room = room
	set.srvRecords = srvRecords{}
	set.reserve(mostThatFit)
	v.addTargets(set, runs, randomStart(endpoints), service)
}

func (v View) addTargets(set *srvSet, runs []index.Run, start int, service string) {
	// All targets are cut from one string. Growing it leaves the earlier cuts intact.
	var text strings.Builder
	text.Grow(len(set.records) * (len("255-255-255-255.") + len(service)))
	label := make([]byte, 0, maxLabelLen)
	for run, i := range cycle(runs, start) {
		endpoint, from := run.At(i), text.Len()
		text.Write(v.appendLabel(label, endpoint))
		text.WriteByte('.')
		text.WriteString(clusterPrefix(run.Slice))
		text.WriteString(service)
		if set.add(host{text.String()[from:], endpoint.Addr}, run.Slice.Ports); set.truncated {
			return
		}
	}
}

// srvSet collects distinct SRV records and their glue until the reply is full.
type srvSet struct {
	name   Name // a copy: a pointer here would move every query's Name to the heap
	ttl    uint32
	weight uint16
	room   space
	srvRecords
}

type srvRecords struct {
	answer    []dns.RR
	truncated bool
	glue      []dns.RR
	glueLen   int

	records   []dns.SRV
	addresses addressRecords
	seenPorts set[targetPort]
	seenHosts set[host]
}

type targetPort struct {
	target string
	port   int32
}

func (s *srvSet) reserve(n int) {
	s.records = make([]dns.SRV, n)
	s.answer = make([]dns.RR, 0, n)
}

func (s *srvSet) reserveGlue(ipv4, ipv6 int) {
	s.addresses.reserve(true, ipv4)
	s.addresses.reserve(false, ipv6)
	s.glue = slices.Grow(s.glue, ipv4+ipv6+1) // and the OPT record
}

// add gives a target a record for each port that the name matches.
func (s *srvSet) add(target host, ports []index.Port) {
	if len(target.name) > maxNameLen {
		return
	}
	targetAt, listed := s.room.offset+srvFixedLen, false
	for _, port := range ports {
		if port.Number == index.NoPort || !s.name.matches(port) {
			continue
		}
		listed = true
		if !s.seenPorts.add(targetPort{target.name, port.Number}) {
			continue
		}
		if !s.room.take(srvFixedLen + len(target.name)) {
			s.truncated = true
			return
		}
		record := next(&s.records)
		*record = dns.SRV{Hdr: header(s.name.asked, dns.TypeSRV, s.ttl), Weight: s.weight, Port: uint16(port.Number), Target: target.name}
		s.answer = append(s.answer, record)
	}

	if listed && s.glueLen <= s.room.free && s.seenHosts.add(target) {
		s.glue = append(s.glue, s.addresses.new(target, s.ttl))
		s.glueLen += addressRecordLen(target.addr.Is4())
		if targetAt > pointerReach {
			// The owner cannot point at its target, so it spells out what comes before the Service's name.
			s.glueLen += len(target.name) - len(serviceName(s.name.serviceKey(), s.name.Zone.Name))
		}
	}
}
