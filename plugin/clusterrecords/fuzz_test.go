package clusterrecords

import (
	"slices"
	"strings"
	"testing"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
)

// FuzzName checks, for any name that can arrive in a packet, that the reply can be sent,
// that zones are told apart as the DNS library does it, and that neither type nor case decides existence.
func FuzzName(f *testing.F) {
	zones := strings.Fields(allZones)
	s := newTestServer(f, allZones, fixture, "pods insecure", "zonal", "multicluster clusterset.local", "search_shortcut")
	for _, seed := range []string{
		"", "svc", "dns-version", "ns.dns", "shop.svc", "web.shop.svc", "_http._tcp.web.shop.svc", "_._.inside.shop.svc",
		"db-0.paris.db.shop.svc", "fd00-2--0.all.shop.svc", "a.b.prefer._zone.db.shop.svc", "ping.shop.svc", "--1.shop.pod",
		"web.shop.svc.cluster.local.other.svc", "ping.shop.svc.cluster.local.shop.svc",
		`a\.b.shop.svc`, `svc\\`, `\000.\255.pod`, "1.1.244.10", "01.1.244.10", strings.Repeat("0.", 31) + "f",
	} {
		for zone := range uint8(len(zones) + 1) {
			f.Add(seed, zone, dns.TypeSRV)
		}
	}

	f.Fuzz(func(t *testing.T, prefix string, zone uint8, qtype uint16) {
		text := prefix + "."
		if int(zone) < len(zones) {
			text = strings.TrimPrefix(text+zones[zone]+".", ".")
		}
		wire, err := new(dns.Msg).SetQuestion(text, qtype).Pack()
		query := new(dns.Msg)
		if err != nil || query.Unpack(wire) != nil || qtype == dns.TypeAXFR || qtype == dns.TypeIXFR {
			return
		}
		name := query.Question[0].Name

		ask := func(name string, qtype uint16) *dns.Msg {
			m := s.exchange(&test.ResponseWriter{}, new(dns.Msg).SetQuestion(name, qtype))
			if _, err := m.Pack(); err != nil {
				t.Fatalf("%q: the reply cannot be sent: %v", name, err)
			}
			if len(m.Answer) > 0 && m.Authoritative && m.Answer[0].Header().Name != name {
				t.Fatalf("%q is answered as %q", name, m.Answer[0].Header().Name)
			}
			return m
		}
		m := ask(name, qtype)
		inZone := slices.ContainsFunc(zones, func(zone string) bool { return dns.IsSubDomain(zone+".", name) })
		if m.Authoritative != inZone {
			t.Fatalf("%q: in a zone: %v, but authoritative: %v", name, inZone, m.Authoritative)
		}
		if other := ask(strings.ToUpper(name), dns.TypeA); inZone && other.Rcode != m.Rcode {
			t.Fatalf("%q: rcode %d for type %d, but %d for A in upper case", name, m.Rcode, qtype, other.Rcode)
		}
	})
}
