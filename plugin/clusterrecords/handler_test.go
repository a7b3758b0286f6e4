package clusterrecords

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

func reverse(addr string) string {
	name, _ := dns.ReverseAddr(addr)
	return name
}

func TestClusterIPServices(t *testing.T) {
	newTestServer(t, allZones, fixture).check(t, table{
		"web.shop@ A":    {"web.shop@ 5 A 10.96.0.20"},
		"web.shop@ AAAA": {"web.shop@ 5 AAAA fd00::20"},
		"1st.shop@ A":    {"1st.shop@ 5 A 10.96.0.21"},
		"1st.shop@ AAAA": nodata,
		"gone.shop@ A":   nxdomain,
		"web.gone@ A":    nxdomain,

		"_http._tcp.web.shop@ SRV": {"_http._tcp.web.shop@ 5 SRV 0 50 80 web.shop@", "+web.shop@ 5 A 10.96.0.20", "+web.shop@ 5 AAAA fd00::20"},
		"_dns._udp.dns.other@ SRV": {"_dns._udp.dns.other@ 5 SRV 0 100 53 dns.other@", "+dns.other@ 5 A 10.96.0.10"},
		"_dns._tcp.dns.other@ SRV": nxdomain,
		"_tcp.web.shop@ SRV":       nodata,
		"_udp.web.shop@ SRV":       nxdomain,
		"_tcp.1st.shop@ SRV":       nxdomain,

		// Stock's extensions.
		"dns.other@ SRV":                 {"dns.other@ 5 SRV 0 50 53 dns.other@", "+dns.other@ 5 A 10.96.0.10"},
		"1st.shop@ SRV":                  {"1st.shop@ 5 SRV 0 100 80 1st.shop@", "+1st.shop@ 5 A 10.96.0.21"},
		"http.tcp.web.shop@ A":           {"http.tcp.web.shop@ 5 A 10.96.0.20"},
		"10-244-0-5.web.shop@ A":         {"10-244-0-5.web.shop@ 5 A 10.244.0.5"},
		"10-244-0-5.web.shop@ SRV":       {"10-244-0-5.web.shop@ 5 SRV 0 100 8080 10-244-0-5.web.shop@", "+10-244-0-5.web.shop@ 5 A 10.244.0.5"},
		"10-244-0-53.web.shop@ A":        nxdomain,
		"web-abc.web.shop@ A":            nxdomain,
		"x._http._tcp.web.shop@ SRV":     nxdomain,
		"*.shop@ A":                      nxdomain,
		`web\.shop.svc.cluster.local. A`: nxdomain,
		`web.shop.svc\.cluster.local. A`: passedOn,
		"web.shop.svc.xcluster.local. A": passedOn,
	})
}

func TestHeadlessServices(t *testing.T) {
	newTestServer(t, allZones, fixture).check(t, table{
		"db.shop@ A":         {"db.shop@ 5 A 10.244.1.1", "db.shop@ 5 A 10.244.1.2"},
		"db.shop@ AAAA":      {"db.shop@ 5 AAAA fd00:1::"},
		"db-0.db.shop@ A":    {"db-0.db.shop@ 5 A 10.244.1.1"},
		"db-0.db.shop@ AAAA": {"db-0.db.shop@ 5 AAAA fd00:1::"},
		"_sql._tcp.db.shop@ SRV": {
			"_sql._tcp.db.shop@ 5 SRV 0 25 5432 db-0.db.shop@",
			"_sql._tcp.db.shop@ 5 SRV 0 25 5432 10-244-1-2.db.shop@",
			"+db-0.db.shop@ 5 A 10.244.1.1", "+10-244-1-2.db.shop@ 5 A 10.244.1.2", "+db-0.db.shop@ 5 AAAA fd00:1::",
		},
		"_tcp.db.shop@ A":          nodata,
		"db-9.db.shop@ A":          nxdomain,
		"10-244-1-1.db.shop@ A":    nxdomain, // it has a host name
		"10-244-1-2.db.shop@ AAAA": nodata,
		"fd00-2--0.all.shop@ AAAA": {"fd00-2--0.all.shop@ 5 AAAA fd00:2::"},
		"fd00-2--.all.shop@ AAAA":  nxdomain,
		"all.shop@ SRV":            nodata,
		"drained.shop@ A":          nxdomain,
		"orphan.shop@ A":           nxdomain,
	})
}

func TestPartOfAnAddressExistsIfThereAreNamesBelowIt(t *testing.T) {
	// The fixture has no IPv6 endpoint outside the network of its cluster IPs.
	big := "manifests " + writeFile(t, "big.json", strings.ReplaceAll(headlessManifest("db", 1, "IPv6"), "fd00::", "2001:db8::"))
	for option, cases := range map[string]table{
		"": {
			"2.1.244.10.in-addr.arpa.x.in-addr.arpa. A": nxdomain, "1.1.1.244.10.in-addr.arpa. A": nxdomain, "096.10.in-addr.arpa. A": nxdomain,
			"97.10.in-addr.arpa. A": nxdomain, "0.245.10.in-addr.arpa. A": nxdomain, "11.in-addr.arpa. A": nxdomain,
			"0.ip6.arpa. A": nxdomain, "f.f.ip6.arpa. A": nxdomain, "9.b.d.0.1.0.0.2.ip6.arpa. A": nxdomain,
		},
		"fallthrough":      {"96.10.in-addr.arpa. NS": nodata, "8.8.in-addr.arpa. NS": passedOn},
		"noendpoints":      {"244.10.in-addr.arpa. A": nxdomain, "96.10.in-addr.arpa. A": nodata},
		"namespaces other": {"1.244.10.in-addr.arpa. A": nxdomain, "0.244.10.in-addr.arpa. A": nodata, "d.f.ip6.arpa. A": nxdomain},
	} {
		newTestServer(t, allZones, fixture, big, option).check(t, cases)
	}

	s := newTestServer(t, allZones, fixture, big)
	for _, addr := range []string{"10.96.0.20", "10.244.1.1", "fd00::20", "2001:db8::"} {
		name := reverse(addr)
		for _, at := range dns.Split(name)[1 : dns.CountLabel(name)-1] {
			s.check(t, table{name[at:] + " PTR": nodata, strings.ToUpper(name[at:]) + " A": nodata})
		}
	}
}

func TestReverse(t *testing.T) {
	db0 := reverse("10.244.1.1")
	newTestServer(t, allZones, fixture).check(t, table{
		reverse("10.96.0.20") + " PTR": {reverse("10.96.0.20") + " 5 PTR web.shop@"},
		reverse("fd00::20") + " PTR":   {reverse("fd00::20") + " 5 PTR web.shop@"},
		db0 + " PTR":                   {db0 + " 5 PTR db-0.db.shop@", db0 + " 5 PTR 10-244-1-1.all.shop@"},
		db0 + " A":                     nodata,
		reverse("10.244.1.9") + " PTR": nxdomain,
		reverse("10.244.9.9") + " PTR": nxdomain,
		reverse("10.245.0.1") + " PTR": nxdomain, // in a slice with no service-name label
		"in-addr.arpa. PTR":            nodata,
	})

	// The PTR targets are in the first forward zone, wherever it stands.
	newTestServer(t, "in-addr.arpa 10.96.0.20/32 k8s.test cluster.local", fixture).check(t, table{
		reverse("10.96.0.20") + " PTR": {reverse("10.96.0.20") + " 5 PTR web.shop.svc.k8s.test."},
	})
}

func TestZoneStructure(t *testing.T) {
	s := newTestServer(t, allZones, fixture, "ttl 600")
	s.check(t, table{
		"cluster.local. SOA":             {"cluster.local. 300 SOA ns.dns.cluster.local. hostmaster.cluster.local. 0 7200 1800 86400 600"},
		"Cluster.Local. SOA":             {"Cluster.Local. 300 SOA ns.dns.Cluster.Local. hostmaster.Cluster.Local. 0 7200 1800 86400 600"},
		"dns-version.cluster.local. TXT": {`dns-version.cluster.local. 28800 TXT "1.1.0"`},
		"dns-version.cluster.local. A":   nodata,
		"cluster.local. TXT":             nodata,
		"svc.cluster.local. A":           nodata,
		"pod.cluster.local. A":           nodata,
		"empty@ TXT":                     nodata,
		"gone@ SOA":                      nxdomain,
		"web.cluster.local. A":           nxdomain,
		"cluster.local. AXFR":            {"REFUSED"},
		"WEB.Shop.SVC.cluster.local. A":  {"WEB.Shop.SVC.cluster.local. 600 A 10.96.0.20"},
	})
	expectLines(t, "the SOA of a denial", texts(s.ask("9.9.9.10.in-addr.arpa. PTR").Ns),
		[]string{"in-addr.arpa. 300 SOA ns.dns.in-addr.arpa. hostmaster.in-addr.arpa. 0 7200 1800 86400 600"})
}

func TestRootZone(t *testing.T) {
	newTestServer(t, ".", fixture, "fallthrough").check(t, table{
		"web.shop.svc. A":              {"web.shop.svc. 5 A 10.96.0.20"},
		reverse("10.96.0.20") + " PTR": {reverse("10.96.0.20") + " 5 PTR web.shop.svc."},
		". SOA":                        {". 5 SOA ns.dns. hostmaster. 0 7200 1800 86400 5"},
		"example.org. A":               passedOn,
	})
}

func TestNameServers(t *testing.T) {
	for own, cases := range map[string]table{
		"10.244.0.53": {
			"cluster.local. NS":       {"cluster.local. 5 NS dns.other@", "+dns.other@ 5 A 10.96.0.10"},
			"ns.dns.cluster.local. A": {"ns.dns.cluster.local. 5 A 10.96.0.10"},
			"svc.cluster.local. NS":   nodata,
		},
		"fd00:1::": {"cluster.local. NS": {"cluster.local. 5 NS db-0.db.shop@", "+db-0.db.shop@ 5 AAAA fd00:1::"}},
		"10.244.9.9": { // in a slice that has no Service
			"cluster.local. NS":          {"cluster.local. 5 NS ns.dns.cluster.local.", "+ns.dns.cluster.local. 5 A 10.244.9.9"},
			"ns.dns.cluster.local. AAAA": nodata,
		},
	} {
		s := newTestServer(t, allZones, fixture)
		s.cfg.answers.OwnAddrs = []netip.Addr{netip.MustParseAddr(own)}
		s.check(t, cases)
	}

	got, err := ownAddrs([]string{"127.0.0.1", "10.0.0.5", "::1"})
	if want := []netip.Addr{netip.MustParseAddr("10.0.0.5")}; err != nil || !slices.Equal(got, want) {
		t.Errorf("a bound server's addresses are %v, %v; want %v", got, err, want)
	}
}

func TestExternalName(t *testing.T) {
	const inside, denied = "inside.shop@ 5 CNAME web.shop@", "SOA of cluster.local."
	newTestServer(t, allZones, fixture).check(t, table{
		"inside.shop@ A":     {inside, "web.shop@ 5 A 10.96.0.20"},
		"inside.shop@ SRV":   {inside, "web.shop@ 5 SRV 0 50 80 web.shop@"},
		"inside.shop@ CNAME": {inside},
		"inside.shop@ MX":    {inside, denied},
		"inside.shop@ SOA":   {inside, denied},
		"inside.shop@ ANY":   {inside},
		"x.inside.shop@ A":   nxdomain,
		"outside.shop@ A":    {"outside.shop@ 5 CNAME example.org.", "example.org. 300 A 192.0.2.1"},
		"outside.shop@ AAAA": {"outside.shop@ 5 CNAME example.org."},
		"dangling.shop@ A":   {"dangling.shop@ 5 CNAME gone.shop@", denied},
		"failing.shop@ A":    servfail,
		"SELF.shop@ A":       {"SELF.shop@ 5 CNAME self.shop@"},
		"ping.shop@ A":       {"ping.shop@ 5 CNAME pong.shop@", "pong.shop@ 5 CNAME ping.shop@"},
		"address.shop@ A":    nxdomain,
	})
}

func TestExternalNameBudgetSpansZones(t *testing.T) {
	zones := []string{"cluster.local", "k8s.test"}
	manifest := `{"kind": "Service", "metadata": {"name": "hop0"}, "spec": {"clusterIP": "10.96.0.1"}}`
	for i := 1; i <= 30; i++ {
		manifest += fmt.Sprintf(`{"kind": "Service", "metadata": {"name": "hop%d"},
			"spec": {"type": "ExternalName", "externalName": "hop%d.default.svc.%s"}}`, i, i-1, zones[i%2])
	}
	s := newTestServer(t, strings.Join(zones, " "), "manifests "+writeFile(t, "hops.json", manifest))

	for start, lastType := range map[int]uint16{10: dns.TypeA, 11: dns.TypeCNAME, 30: dns.TypeCNAME} {
		m := s.ask(fmt.Sprintf("hop%d.default.svc.cluster.local. A", start))
		if m.Rcode != dns.RcodeSuccess || len(m.Answer) != 11 || m.Answer[10].Header().Rrtype != lastType {
			t.Errorf("a chain of %d: want the first CNAME and 10 hops, got\n%s", start, m)
		}
		if err := test.CNAMEOrder(m); err != nil {
			t.Error(err)
		}
	}
}

func TestOptionsShapeAnswers(t *testing.T) {
	const pod = ".shop.pod.cluster.local."
	for option, cases := range map[string]table{
		"pods disabled": {"10-240-0-1" + pod + " A": nxdomain, "shop.pod.cluster.local. A": nxdomain},
		"pods insecure": {
			"1-2-3-4" + pod + " A":              {"1-2-3-4" + pod + " 5 A 1.2.3.4"},
			"1-2-3-4" + pod + " AAAA":           nodata,
			"FD00--1" + pod + " AAAA":           {"FD00--1" + pod + " 5 AAAA fd00::1"},
			"1-2-3-256" + pod + " A":            nxdomain,
			"fe80--1%eth0" + pod + " AAAA":      nxdomain,
			"1-2-3-4.gone.pod.cluster.local. A": nxdomain,
			"shop.pod.cluster.local. A":         nodata,
		},
		"pods verified": {
			"10-240-0-1" + pod + " A":               {"10-240-0-1" + pod + " 5 A 10.240.0.1"},
			"fd00--5" + pod + " AAAA":               {"fd00--5" + pod + " 5 AAAA fd00::5"},
			"10-240-0-2" + pod + " A":               nxdomain,
			"10-240-0-1.empty.pod.cluster.local. A": nxdomain,
			"10-240-0-1.other.pod.cluster.local. A": {"10-240-0-1.other.pod.cluster.local. 5 A 10.240.0.1"},
		},
		"endpoint_pod_names": {
			"web-abc.web.shop@ A":          {"web-abc.web.shop@ 5 A 10.244.0.5"},
			"10-244-0-5.web.shop@ A":       nxdomain,
			"10-244-1-2.db.shop@ A":        {"10-244-1-2.db.shop@ 5 A 10.244.1.2"},
			reverse("10.244.0.5") + " PTR": {reverse("10.244.0.5") + " 5 PTR web-abc.web.shop@"},
		},
		"noendpoints": {
			"web.shop@ A": {"web.shop@ 5 A 10.96.0.20"},
			"db.shop@ A":  nxdomain, "db-0.db.shop@ A": nxdomain, "_tcp.db.shop@ A": nxdomain, reverse("10.244.1.1") + " PTR": nxdomain,
		},
		"ignore empty_service": {
			"web.shop@ A":                  {"web.shop@ 5 A 10.96.0.20"},
			"1st.shop@ A":                  nxdomain,
			"outside.shop@ CNAME":          {"outside.shop@ 5 CNAME example.org."},
			reverse("10.96.0.21") + " PTR": {reverse("10.96.0.21") + " 5 PTR 1st.shop@"},
		},
		"namespaces other gone": {
			"dns.other@ A": {"dns.other@ 5 A 10.96.0.10"},
			"web.shop@ A":  nxdomain, "shop@ A": nxdomain, "gone@ A": nxdomain, reverse("10.96.0.20") + " PTR": nxdomain,
		},
		"namespace_labels team in (a, b)": {
			"web.shop@ A":  {"web.shop@ 5 A 10.96.0.20"},
			"dns.other@ A": nxdomain, reverse("10.96.0.10") + " PTR": nxdomain, reverse("10.244.0.53") + " PTR": nxdomain,
		},
		"namespace_labels team=a\nlabels tier\nmulticluster clusterset.local": {
			"web.shop.svc.clusterset.local. A": {"web.shop.svc.clusterset.local. 5 A 10.97.0.20"},
		},
		"labels tier=front": {"web.shop@ A": {"web.shop@ 5 A 10.96.0.20"}, "1st.shop@ A": nxdomain, "other@ A": nodata},
		"ttl 0":             {"web.shop@ A": {"web.shop@ 0 A 10.96.0.20"}},
		"fallthrough":       {"gone.shop@ A": passedOn, "gone.shop@ SOA": passedOn, "web.shop@ MX": nodata},
		"fallthrough in-addr.arpa": {
			"gone.shop@ A": nxdomain, reverse("192.0.2.1") + " PTR": passedOn, reverse("10.96.0.20") + " TXT": nodata,
		},
		"zonal": {
			"east.example.pin._zone.db.shop@ A": {"east.example.pin._zone.db.shop@ 5 A 10.244.1.1"},
			"west.prefer._zone.db.shop@ SRV":    {"west.prefer._zone.db.shop@ 5 SRV 0 100 5432 10-244-1-2.db.shop@", "+10-244-1-2.db.shop@ 5 A 10.244.1.2"},
			"west.prefer._zone.db.shop@ AAAA":   nodata,
			"north.pin._zone.db.shop@ A":        nodata,
			"north.prefer._zone.db.shop@ AAAA":  {"north.prefer._zone.db.shop@ 5 AAAA fd00:1::"},
			"west.near._zone.db.shop@ A":        nxdomain,
			"west.pin._zone.web.shop@ A":        nxdomain,
			"pin._zone.db.shop@ A":              nodata,
			"_zone.db.shop@ A":                  nodata,
			"_zone.web.shop@ A":                 nxdomain,
		},
		"": {"west.pin._zone.db.shop@ A": nxdomain, "_zone.db.shop@ A": nxdomain},
		"multicluster clusterset.local": {
			"web.shop@ A":                            {"web.shop@ 5 A 10.96.0.20"},
			"web.shop.svc.clusterset.local. A":       {"web.shop.svc.clusterset.local. 5 A 10.97.0.20"},
			"_tcp.web.shop.svc.clusterset.local. A":  nodata, // its port has the default protocol
			"portless.other.svc.clusterset.local. A": nodata,
			"1st.shop.svc.clusterset.local. A":       nxdomain,
			"db.shop.svc.clusterset.local. SRV": {
				"db.shop.svc.clusterset.local. 5 SRV 0 100 5432 db-0.paris.db.shop.svc.clusterset.local.",
				"+db-0.paris.db.shop.svc.clusterset.local. 5 A 10.245.0.1",
			},
			"db-0.paris.db.shop.svc.clusterset.local. A": {"db-0.paris.db.shop.svc.clusterset.local. 5 A 10.245.0.1"},
			"db-0.rome.db.shop.svc.clusterset.local. A":  nxdomain,
			"db-0.db.shop.svc.clusterset.local. A":       nxdomain,
			"paris.db.shop.svc.clusterset.local. A":      nodata,
		},
	} {
		t.Run(option, func(t *testing.T) { newTestServer(t, allZones, fixture, option).check(t, cases) })
	}
}

func TestBeforeTheFirstSync(t *testing.T) {
	s := newTestServer(t, allZones, "endpoint http://127.0.0.1:1", "pods insecure", "fallthrough")
	if s.Ready() {
		t.Error("ready without data")
	}
	s.check(t, table{
		"web.shop@ A":                         servfail,
		"cluster.local. SOA":                  servfail,
		"1-2-3-4.shop.pod.cluster.local. A":   servfail,
		reverse("10.96.0.20") + " PTR":        servfail,
		reverse("2001:db8::1") + " PTR":       servfail, // the upstream denies it, but a pod may have it
		reverse("192.0.2.1") + " PTR":         passedOn,
		"not.a.cluster.name.cluster.local. A": passedOn,
		"example.org. A":                      passedOn,
	})

	opt := s.exchange(&test.ResponseWriter{}, newQuery("web.shop.svc.cluster.local. A").SetEdns0(1232, false)).IsEdns0()
	if opt == nil || len(opt.Option) != 1 || opt.Option[0].(*dns.EDNS0_EDE).InfoCode != dns.ExtendedErrorCodeNotReady {
		t.Errorf("want the extended error Not Ready, got %v", opt)
	}
}

func TestAKindThatIsMissingFailsOnlyItsOwnNames(t *testing.T) {
	s := newTestServer(t, allZones, fixture, "pods verified", "multicluster clusterset.local")
	s.own.store.index.Update(func(d *index.Draft) {
		d.Forget(index.Pods)
		d.Forget(index.Imports)
	})
	s.check(t, table{
		"web.shop@ A":                          {"web.shop@ 5 A 10.96.0.20"},
		"web.shop.svc.clusterset.local. A":     servfail,
		"10-240-0-1.shop.pod.cluster.local. A": servfail,
	})
	if s.Ready() {
		t.Error("ready without all kinds")
	}
}

func TestRepliesShareNothing(t *testing.T) {
	s := newTestServer(t, allZones, fixture)
	for _, question := range []string{"web.shop.svc.cluster.local. A", "db.shop.svc.cluster.local. SRV", "gone.cluster.local. A"} {
		first := s.ask(question)
		want := first.String()
		for _, rr := range slices.Concat(first.Answer, first.Ns, first.Extra) {
			*rr.Header() = dns.RR_Header{}
			if a, ok := rr.(*dns.A); ok {
				clear(a.A)
			}
		}
		second := s.ask(question)
		if second.Id = first.Id; second.String() != want {
			t.Errorf("changing one reply changed the next:\n%s", second)
		}
	}
}
