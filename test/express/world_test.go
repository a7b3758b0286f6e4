//go:build linux

package express

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"unicode"

	"github.com/miekg/dns"
	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

// world is a namespace whose few Services come, go, change their type and trade their endpoints.
type world struct {
	t        *testing.T
	random   *rand.Rand
	ns       e2e.Namespace
	services map[string]*core.Service
	slices   map[string]*discovery.EndpointSlice
	markers  int
}

var serviceNames = []string{"web", "db", "queue", "pay"}

func newWorld(t *testing.T, random *rand.Rand) *world {
	w := &world{t: t, random: random, ns: e2e.NewNamespace(t, nil), services: map[string]*core.Service{}, slices: map[string]*discovery.EndpointSlice{}}
	w.change(20)
	return w
}

func pick[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

func (w *world) change(times int) {
	for range times {
		name := pick(w.random, serviceNames...)
		if w.random.IntN(2) == 0 {
			w.replaceService(name)
		} else {
			w.replaceSlice(name)
		}
	}
}

func (w *world) replaceService(name string) {
	if old := w.services[name]; old != nil {
		e2e.API.MustDelete(w.t, old)
		delete(w.services, name)
	}
	edit := pick(w.random, nil, e2e.DualStack, e2e.DualStack, e2e.Headless, e2e.Headless, e2e.Headless,
		e2e.AliasOf(pick(w.random, "www.example.org", "api.example.org")), e2e.AliasOf(w.ns.FQDN(pick(w.random, serviceNames...))))
	if edit != nil {
		w.services[name] = w.ns.Service(name, edit)
	}
}

func (w *world) replaceSlice(name string) {
	if old := w.slices[name]; old != nil {
		e2e.API.MustDelete(w.t, old)
	}
	// The largest does not fit in 512 bytes, and the middle one only when it is compressed.
	var endpoints []discovery.Endpoint
	for i := range pick(w.random, 0, 1, 2, 3, 14, 40) {
		endpoints = append(endpoints, e2e.Endpoint(fmt.Sprintf("10.7.%d.%d pod-%02d", w.random.IntN(2), i+1, i)))
	}
	w.slices[name] = w.ns.Slice(name, endpoints...)
}

// awaitSeenBy makes one more change to each kind, behind all the others, and waits until the servers have it.
func (w *world) awaitSeenBy(servers ...coredns.Client) {
	w.markers++
	name := fmt.Sprint("marker-", w.markers)
	w.ns.Service(name, e2e.Headless)
	w.ns.Slice(name, e2e.Endpoint("10.8.0.1"))
	for _, server := range servers {
		server.Await(w.ns.FQDN(name)+" A", "10.8.0.1")
	}
}

// queries returns so many, which the test asks again and again.
func (w *world) queries(count int) (queries []*dns.Msg) {
	for range count {
		service := pick(w.random, serviceNames...)
		query := coredns.Query(pick(w.random,
			w.ns.FQDN(service)+" A", w.ns.FQDN(service)+" A", w.ns.FQDN(service)+" AAAA", w.ns.FQDN(service)+" SRV", w.ns.FQDN(service)+" TXT",
			w.ns.FQDN("_http._tcp."+service)+" SRV", w.ns.FQDN("pod-01."+service)+" A", w.ns.FQDN("10-7-0-1."+service)+" A",
			w.ns.FQDN("www.example.org")+" A", w.ns.FQDN(w.ns.FQDN(service)[:len(w.ns.FQDN(service))-1])+" A", "www.example.org.svc.cluster.local A",
			"10-7-0-1."+w.ns.Name+".pod.cluster.local A", "dns-version.cluster.local TXT", "10.7.0.1 PTR", e2e.OutsideAddr+" PTR",
			service+".legacy.test A", service+".bare.test A", "old.test A", w.ns.FQDN("api.example.org")+" A", w.ns.FQDN("api.example.org")+" AAAA",
			"www.example.org A", "www.example.org AAAA", "absent.test A", "servfail.test A"))
		query.RecursionDesired, query.CheckingDisabled, query.AuthenticatedData = w.random.IntN(8) > 0, w.random.IntN(8) == 0, w.random.IntN(4) == 0
		if size := pick[uint16](w.random, 0, 0, 100, 1232, 4096); size > 0 {
			query.SetEdns0(size, w.random.IntN(4) == 0)
			query.IsEdns0().Option = pick(w.random, nil, nil,
				[]dns.EDNS0{&dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE}}, []dns.EDNS0{&dns.EDNS0_NSID{Code: dns.EDNS0NSID}})
		}
		queries = append(queries, query)
	}
	return queries
}

// vary changes what differs from packet to packet: the id, the cookie, and now and then the letter case.
func (w *world) vary(original *dns.Msg) *dns.Msg {
	query := original.Copy()
	query.Id = uint16(w.random.Uint32())
	if opt := query.IsEdns0(); opt != nil && len(opt.Option) > 0 {
		if cookie, found := opt.Option[0].(*dns.EDNS0_COOKIE); found {
			cookie.Cookie = fmt.Sprintf("%016x", w.random.Uint64())
		}
	}
	if name := []rune(query.Question[0].Name); w.random.IntN(3) == 0 {
		for i := range name {
			if w.random.IntN(2) == 0 {
				name[i] = unicode.ToUpper(name[i])
			}
		}
		query.Question[0].Name = string(name)
	}
	return query
}
