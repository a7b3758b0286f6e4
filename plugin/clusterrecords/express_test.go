package clusterrecords

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/pkg/dnstest"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
)

// statedReply is a reply as express would keep it.
type statedReply struct {
	*dns.Msg
	basis  inquiry.Basis
	stated bool
}

func (s testServer) askAsExpress(question string) (reply statedReply) {
	query, asked := newQuery(strings.ReplaceAll(question, "@", ".svc.cluster.local.")), new(inquiry.Inquiry)
	query.Id = 0
	asked.AskForBasis(&query.Question[0])
	ctx := context.WithValue(context.WithValue(context.Background(), dnsserver.Key{}, s.server), inquiry.Key{}, asked)
	recorder := dnstest.NewRecorder(&test.ResponseWriter{})
	s.server.ServeDNS(ctx, recorder, query)
	reply.Msg = recorder.Msg
	reply.basis, reply.stated = asked.Stated()
	return reply
}

// changeAtRandom adds, changes or removes one of a few objects, which often share and trade addresses.
func changeAtRandom(random *rand.Rand, draft *index.Draft) {
	pick := func(values ...string) string { return values[random.IntN(len(values))] }
	addr := func() netip.Addr { return netip.MustParseAddr(pick("10.0.0.1", "10.0.0.2", "10.0.0.3")) }
	key := index.Key{Namespace: pick("a", "b"), Name: pick("x", "y")}
	ports := []index.Port{{Name: pick("http", "dns"), Protocol: "tcp", Number: 80}}

	var object index.Object
	kind := index.Kind(random.IntN(int(index.ImportSlices) + 1))
	switch kind {
	case index.Namespaces:
		object = &index.Namespace{Key: index.Key{Name: key.Namespace}}
	case index.Services, index.Imports:
		object = []*index.Service{
			{Key: key, Ports: ports, ClusterIPs: []netip.Addr{addr()}},
			{Key: key, Ports: ports, Headless: true},
			{Key: key, ExternalName: true, Alias: pick("", "x.a.svc.cluster.local.")},
		}[random.IntN(3)]
	case index.Pods:
		object = &index.Pod{Key: key, Addrs: []netip.Addr{addr()}}
	default:
		endpoints := []index.Endpoint{{Addr: addr(), Name: "e", IsHostname: true, Zone: pick("east", "")}, {Addr: addr()}}
		object = index.NewSlice(index.Slice{Key: key, Service: pick("x", "y"), Ports: ports}, endpoints[random.IntN(3):])
	}
	if random.IntN(4) == 0 {
		draft.Delete(kind, object.ObjectKey())
	} else {
		draft.Put(kind, object)
	}
}

func TestAReplyStaysRightWhileItsBasisHolds(t *testing.T) {
	var questions []string
	for _, name := range []string{
		"x.a@", "y.b@", "e.x.a@", "10-0-0-1.x.a@", "_http._tcp.x.a@", "_tcp.x.a@", "east.pin._zone.x.a@", "a@", "svc.cluster.local.",
		"x.a.svc.cluster.local.b@", "example.org.a@", "x.a.svc.clusterset.local.", "10-0-0-1.a.pod.cluster.local.", "a.pod.cluster.local.",
		"1.0.0.10.in-addr.arpa.", "2.0.0.10.in-addr.arpa.", "0.10.in-addr.arpa.", "nonsense.cluster.local.",
	} {
		questions = append(questions, name+" A", name+" SRV", name+" PTR")
	}
	for i, options := range [][]string{
		{"pods verified", "zonal"},
		{"pods insecure", "ignore empty_service", "search_shortcut example.org"},
	} {
		s := newTestServer(t, allZones, append(options, fixture, "multicluster clusterset.local")...)
		random, kept, reused := rand.New(rand.NewPCG(uint64(i), 0)), map[string]statedReply{}, 0
		for range 600 {
			s.own.store.index.Update(func(draft *index.Draft) { changeAtRandom(random, draft) })
			for _, question := range questions {
				now := s.askAsExpress(question)
				old := kept[question]
				if !old.stated || !old.basis.Holds() {
					kept[question] = now
					continue
				}
				reused++
				if len(old.Ns) > 0 {
					old.Ns[0].(*dns.SOA).Serial = old.basis.Serial()
				}
				if old.String() != now.String() {
					t.Fatalf("with %q the basis holds for\n%s\nbut the reply is now\n%s", options, old, now)
				}
			}
		}
		if reused < 600*len(questions)/2 {
			t.Errorf("with %q only %d replies could be reused", options, reused)
		}
	}
}

func TestAChangeEndsOnlyTheBasesThatReadIt(t *testing.T) {
	s := newTestServer(t, allZones, "manifests "+writeFile(t, "big.json", headlessManifest("db", 1, "IPv4")))
	x, web := s.own.store.index, index.Key{Namespace: "big", Name: "web"}
	x.Update(func(d *index.Draft) {
		d.Put(index.Services, &index.Service{Key: web, ClusterIPs: []netip.Addr{netip.MustParseAddr("10.96.0.9")}, Ports: []index.Port{{Number: 80}}})
	})

	// Stamps are shared by a hash, so now and then another entry's change hits one. Few of many must go.
	var others []statedReply
	for i := range 100 {
		others = append(others, s.askAsExpress(fmt.Sprintf("absent-%d.big@ A", i)))
	}
	clusterIP, endpoint := s.askAsExpress("web.big@ A"), s.askAsExpress("10-1-0-9.web.big@ A")
	x.Update(func(d *index.Draft) {
		d.Put(index.Slices, index.NewSlice(index.Slice{Key: web, Service: "web"}, []index.Endpoint{{Addr: netip.MustParseAddr("10.1.0.9")}}))
	})
	if !endpoint.stated || endpoint.basis.Holds() {
		t.Error("the denial of an endpoint's name outlives the endpoint's arrival")
	}
	if !clusterIP.stated || clusterIP.basis.Stamps[2] != nil {
		t.Error("a cluster IP depends on the Service's slices")
	}
	ended := 0
	for _, other := range others {
		if !other.stated || other.basis.Stamps[1].Load() > other.basis.Generation || other.basis.Stamps[2].Load() > other.basis.Generation {
			ended++
		}
	}
	if ended > 5 {
		t.Errorf("a change to one Service ended %d of 100 denials of others", ended)
	}

	x.Update(func(d *index.Draft) { d.Forget(index.Slices) })
	if others[0].basis.Holds() {
		t.Error("a denial outlives the data that it was read from")
	}
}

func TestSourcesAreDescribed(t *testing.T) {
	s := newTestServer(t, allZones, "manifests "+writeFile(t, "big.json", headlessManifest("db", 2, "IPv4")))
	s.own.store.index.Update(func(d *index.Draft) {
		d.Put(index.Pods, &index.Pod{Key: index.Key{Namespace: "big", Name: "db-0"}, Addrs: []netip.Addr{netip.MustParseAddr("10.1.0.0")}})
	})
	for addr, want := range map[string]string{"10.1.0.0": "pod big/db-0", "10.1.0.1": "an endpoint of the Service big/db", "10.9.9.9": ""} {
		if got := s.DescribeSource(netip.MustParseAddr(addr)); got != want {
			t.Errorf("%s is %q, want %q", addr, got, want)
		}
	}
}
