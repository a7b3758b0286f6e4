package clusterrecords

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coredns/coredns/plugin/autopath"
	"github.com/coredns/coredns/plugin/cache"
	"github.com/coredns/coredns/plugin/metadata"
	"github.com/coredns/coredns/plugin/test"
	"github.com/coredns/coredns/plugin/transfer"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// The neighbours find the plugin by these interfaces, and pass over it in silence if one is not met.
var (
	_ autopath.AutoPather = (*handler)(nil)
	_ cache.ZoneBypasser  = (*handler)(nil)
	_ metadata.Provider   = (*handler)(nil)
	_ transfer.Transferer = (*handler)(nil)
)

func stateOf(question string) request.Request {
	return request.Request{W: &test.ResponseWriter{}, Req: newQuery(question)}
}

func TestCacheBypassZones(t *testing.T) {
	for _, c := range []struct{ zones, option, want string }{
		{"cluster.local in-addr.arpa ip6.arpa", "", "cluster.local. in-addr.arpa. ip6.arpa."},
		{"cluster.local in-addr.arpa ip6.arpa", "fallthrough", "cluster.local. in-addr.arpa. ip6.arpa."},
		{"cluster.local 10.96.0.0/15", "", "cluster.local. 96.10.in-addr.arpa. 97.10.in-addr.arpa."},
	} {
		if got := strings.Join(newTestServer(t, c.zones, fixture, c.option).CacheBypassZones(), " "); got != c.want {
			t.Errorf("%s with %q: got %q, want %q", c.zones, c.option, got, c.want)
		}
	}
}

func TestMetadata(t *testing.T) {
	s := newTestServer(t, allZones, fixture, "pods verified", "zonal", "multicluster clusterset.local")
	const client = "client-label/app=cart client-namespace=shop client-pod-name=client"
	for question, want := range map[string]string{
		"example.org. A":                              client,
		"a.b.cluster.local. A":                        client + " parse-error=invalid query name",
		"_http._tcp.Web.shop.svc.cluster.local. SRV":  client + " endpoint= kind=svc namespace=shop port-name=http protocol=tcp service=web zone=",
		"west.pin._zone.db.shop.svc.cluster.local. A": client + " endpoint= kind=svc namespace=shop port-name= protocol= service=db zone=west",
		"db-0.paris.db.shop.svc.clusterset.local. A":  client + " cluster=paris endpoint=db-0 kind=svc namespace=shop port-name= protocol= service=db zone=",
	} {
		ctx := s.Metadata(metadata.ContextWithMetadata(context.Background()), stateOf(question))
		var got []string
		for label, value := range metadata.ValueFuncs(ctx) {
			got = append(got, strings.TrimPrefix(label, "kubernetes/")+"="+value())
		}
		if slices.Sort(got); strings.Join(got, " ") != want {
			t.Errorf("%s\n got %s\nwant %s", question, strings.Join(got, " "), want)
		}
	}
}

func TestAutoPath(t *testing.T) {
	const inCluster = "example.org.shop.svc.cluster.local. A"
	s := newTestServer(t, allZones, fixture, "pods verified")
	s.hostSearch = []string{"corp.example."}
	expectLines(t, "a pod", s.AutoPath(stateOf(inCluster)), []string{"shop.svc.cluster.local.", "svc.cluster.local.", "cluster.local.", "corp.example.", ""})
	expectLines(t, "another zone", s.AutoPath(stateOf("example.org. A")), nil)
	expectLines(t, "an unknown client", s.AutoPath(request.Request{W: &test.ResponseWriter6{}, Req: newQuery(inCluster)}), nil)
	expectLines(t, "pods insecure", newTestServer(t, allZones, fixture, "pods insecure").AutoPath(stateOf(inCluster)), nil)
}

func (s testServer) transferred(t *testing.T, zone string, serial uint32) (records []dns.RR) {
	t.Helper()
	batches, err := s.Transfer(zone, serial)
	if err != nil {
		t.Fatal(err)
	}
	for batch := range batches {
		records = append(records, batch...)
	}
	return records
}

func TestTransfer(t *testing.T) {
	s := newTestServer(t, "cluster.local clusterset.local 10.244.1.0/24", fixture, "multicluster clusterset.local")
	s.cfg.answers.OwnAddrs = []netip.Addr{netip.MustParseAddr("192.0.2.53")}
	framed := func(zone string, records ...string) []string {
		soa := zone + " 5 SOA ns.dns." + zone + " hostmaster." + zone + " 0 7200 1800 86400 5"
		return slices.Concat([]string{soa, zone + " 5 NS ns.dns." + zone, "ns.dns." + zone + " 5 A 192.0.2.53"}, records, []string{soa})
	}

	const imported = ".shop.svc.clusterset.local."
	expectLines(t, "imports", texts(s.transferred(t, "clusterset.local.", 0)), framed("clusterset.local.",
		"db"+imported+" 5 A 10.245.0.1",
		"db-0.paris.db"+imported+" 5 A 10.245.0.1",
		"_sql._tcp.db"+imported+" 5 SRV 0 100 5432 db-0.paris.db"+imported,
		"web"+imported+" 5 A 10.97.0.20",
		"web"+imported+" 5 SRV 0 100 80 web"+imported,
		"_http._tcp.web"+imported+" 5 SRV 0 100 80 web"+imported,
	))
	expectLines(t, "a reverse zone", texts(s.transferred(t, "1.244.10.in-addr.arpa.", 0)), framed("1.244.10.in-addr.arpa.",
		"1.1.244.10.in-addr.arpa. 5 PTR db-0.db.shop@",
		"1.1.244.10.in-addr.arpa. 5 PTR 10-244-1-1.all.shop@",
		"2.1.244.10.in-addr.arpa. 5 PTR 10-244-1-2.db.shop@",
	))

	whole := s.transferred(t, "cluster.local.", 0)
	serial := whole[0].(*dns.SOA).Serial
	if got := s.transferred(t, "cluster.local.", serial); len(got) != 1 {
		t.Errorf("a current secondary got %d records, want the SOA", len(got))
	}
	if got := s.transferred(t, "cluster.local.", serial-1); len(got) != len(whole) {
		t.Errorf("an old secondary got %d records, want %d", len(got), len(whole))
	}
	s.cfg.answers.Loaded = index.Time(time.Unix(int64(serial)+1, 0).UnixNano()) // as after a reload that keeps the index
	if got := s.transferred(t, "cluster.local.", serial); len(got) != len(whole) || s.ExternalSerial("") != serial+1 {
		t.Errorf("after a reload a secondary got %d records, want %d", len(got), len(whole))
	}
	if _, err := s.Transfer("svc.cluster.local.", 0); !errors.Is(err, transfer.ErrNotAuthoritative) {
		t.Errorf("a name that is no zone: got %v", err)
	}
}

func TestLongestPortNameSpoilsNoTransfer(t *testing.T) {
	fits, tooLong := strings.Repeat("a", 62), strings.Repeat("b", 63)
	s := newTestServer(t, "cluster.local", "manifests "+writeFile(t, "web.yaml", `{kind: Service, metadata: {name: web},
  spec: {clusterIP: 10.96.0.1, externalIPs: [192.0.2.1], ports: [{name: `+fits+`, port: 1}, {name: `+tooLong+`, port: 2}]}}`))
	m := &dns.Msg{Answer: s.transferred(t, "cluster.local.", 0)}
	if _, err := m.Pack(); err != nil || !strings.Contains(m.String(), "_"+fits) {
		t.Errorf("got %v: %v", m, err)
	}
	if values, _ := s.ExternalServices("example.org.", false); strings.Contains(fmt.Sprint(values), tooLong) {
		t.Errorf("k8s_external got %v", values)
	}
}

func TestNeighboursGetNothingBeforeTheFirstSync(t *testing.T) {
	s := newTestServer(t, allZones, "endpoint http://127.0.0.1:1")
	if _, err := s.Transfer("cluster.local.", 0); !errors.Is(err, errNotSynced) {
		t.Errorf("transfer: got %v", err)
	}
	if _, rcode := s.External(stateOf("web.shop.example.org. A"), false); rcode != dns.RcodeServerFailure {
		t.Errorf("k8s_external: got %s", dns.RcodeToString[rcode])
	}
}

func TestExternalZoneHidesNamespaces(t *testing.T) {
	for option, want := range map[string]int{"": 2, "namespaces other": 0, "namespace_labels team=b": 0} {
		s := newTestServer(t, allZones, fixture, option)
		values, _ := s.ExternalServices("example.org.", false)
		pointers, _ := s.External(stateOf(reverse("192.0.2.80")+" PTR"), false)
		if len(values) != want || len(pointers) != want/2 {
			t.Errorf("with %q: transferred %v, and in reverse %v", option, values, pointers)
		}
	}
}

func TestExternalAddress(t *testing.T) {
	s := newTestServer(t, allZones, fixture)
	s.cfg.answers.OwnAddrs = []netip.Addr{netip.MustParseAddr("10.244.0.5")}
	expectLines(t, "behind a load balancer", texts(s.ExternalAddress(request.Request{Zone: "example.org."}, false)),
		[]string{"web.shop.example.org. 5 A 192.0.2.80"})
}

func TestEachChangeThatASecondarySeesHasItsOwnSerial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, changes := newTestServer(t, allZones, fixture), 0
		change := func() {
			changes++
			time.Sleep(time.Microsecond)
			s.own.store.index.Update(func(d *index.Draft) {
				d.Put(index.Services, &index.Service{Key: index.Key{Namespace: "shop", Name: fmt.Sprint("s", changes)}, Headless: true})
			})
		}
		for what, serial := range map[string]func() uint32{
			"SOA":          func() uint32 { return s.ask("cluster.local. SOA").Answer[0].(*dns.SOA).Serial },
			"transfer":     func() uint32 { return s.transferred(t, "cluster.local.", 0)[0].(*dns.SOA).Serial },
			"k8s_external": func() uint32 { return s.ExternalSerial("") },
		} {
			time.Sleep(time.Hour)
			for range 1000 {
				change()
			}
			first := serial()
			if now := uint32(time.Now().Unix()); first != now || serial() != first {
				t.Errorf("%s: after changes that nobody saw the serial is %d, want the time, %d", what, first, now)
			}
			for i := range uint32(100) {
				change()
				if got, want := serial(), first+min(i+1, 30); got != want {
					t.Fatalf("%s: after change %d within a second the serial is %d, want %d", what, i+1, got, want)
				}
			}
			time.Sleep(time.Second)
			if got := serial(); got != first+31 || serial() != got {
				t.Errorf("%s: the changes at the limit are announced as %d, want %d", what, got, first+31)
			}
		}
	})
}

func TestExternalReverseNamesExistForEveryType(t *testing.T) {
	s := newTestServer(t, allZones, fixture)
	for question, want := range map[string]int{
		"80.2.0.192.in-addr.arpa. A": dns.RcodeSuccess, "2.0.192.in-addr.arpa. PTR": dns.RcodeSuccess, "192.in-addr.arpa. NS": dns.RcodeSuccess,
		"81.2.0.192.in-addr.arpa. A": dns.RcodeNameError, "3.0.192.in-addr.arpa. PTR": dns.RcodeNameError,
	} {
		if values, rcode := s.External(stateOf(question), false); rcode != want || len(values) > 0 {
			t.Errorf("%s: got %s, %v", question, dns.RcodeToString[rcode], values)
		}
	}
}
