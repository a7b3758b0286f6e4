package index

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// A fixed seed, unless -rapid.seed gives another.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// Few values of each sort, so that objects often share and trade them.
var (
	someNamespaces = []string{"a", "b"}
	someNames      = []string{"x", "y", "z"}
	someZones      = []string{"", "east", "west"}
	someAddrs      = []netip.Addr{
		netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2"), netip.MustParseAddr("10.0.0.3"),
		netip.MustParseAddr("::1"), netip.MustParseAddr("fd00::1"),
	}
)

func pick[T any](t *rapid.T, from []T) T { return rapid.SampledFrom(from).Draw(t, "") }

func drawKey(t *rapid.T, kind Kind) Key {
	if kind == Namespaces {
		return Key{Name: pick(t, someNamespaces)}
	}
	return Key{pick(t, someNamespaces), pick(t, someNames)}
}

func drawObject(t *rapid.T, kind Kind) Object {
	key := drawKey(t, kind)
	addrs := rapid.SliceOfNDistinct(rapid.SampledFrom(someAddrs), 0, 2, rapid.ID).Draw(t, "")
	ports := []Port{{Number: pick(t, []int32{80, 443})}}
	switch kind {
	case Namespaces:
		return &Namespace{key}
	case Services, Imports:
		return &Service{
			Key: key, ClusterIPs: addrs, Ports: ports, Headless: rapid.Bool().Draw(t, ""),
			Alias: pick(t, []string{"", "example.org."}), External: []string{"lb.example.org", pick(t, someAddrs).String()},
		}
	case Pods:
		return &Pod{Key: key, Addrs: addrs, Labels: NewLabels(map[string]string{"app": pick(t, someNames)}), Terminating: rapid.Bool().Draw(t, "")}
	default:
		endpoints := make([]Endpoint, rapid.IntRange(0, 5).Draw(t, ""))
		for i := range endpoints {
			endpoints[i] = Endpoint{pick(t, someAddrs), pick(t, append([]string{""}, someNames...)), rapid.Bool().Draw(t, ""), pick(t, someZones)}
		}
		return NewSlice(Slice{Key: key, Service: pick(t, someNames), Cluster: pick(t, someZones), Ports: ports}, endpoints)
	}
}

func endpointsOf(runs ...Run) (found []string) {
	for _, run := range runs {
		for i := range run.Len() {
			found = append(found, fmt.Sprint(run.Slice.Key, run.At(i)))
		}
	}
	return found
}

// describe prints the result of every lookup there is, and the size of the trees, which shows leaks.
func describe(s *Snapshot) string {
	var b strings.Builder
	fmt.Fprintln(&b, s.counts, s.namespaces.Len(), s.clusterIPs.tree.Len(), s.externalIPs.tree.Len(), s.pods.tree.Len())
	for _, namespace := range someNamespaces {
		fmt.Fprintln(&b, namespace, s.HasNamespace(namespace))
	}
	for _, addr := range someAddrs {
		for service := range s.ByClusterIPIn(netip.PrefixFrom(addr, addr.BitLen())) {
			fmt.Fprintf(&b, "cluster IP %v %#v\n", addr, service.Ports)
		}
		for service := range s.ByExternalIPIn(netip.PrefixFrom(addr, addr.BitLen())) {
			fmt.Fprintln(&b, "external", addr, service.Key, service.Ports)
		}
		for pod := range s.PodsIn(netip.PrefixFrom(addr, addr.BitLen())) {
			fmt.Fprintln(&b, "pod", addr, pod.Key, pod.Terminating, maps.Collect(pod.Labels.All()))
		}
	}
	for _, table := range []*Table{&s.Local, &s.Imported} {
		fmt.Fprintln(&b, table.entries.Len(), table.addrs.tree.Len(), table.names.tree.Len(), table.slices.Len())
		for _, addr := range someAddrs {
			fmt.Fprintln(&b, addr, endpointsOf(table.AppendAt(nil, Key{}, addr)...))
		}
		for _, entry := range table.Services() {
			fmt.Fprintln(&b, entry.Key, entry.ClusterIPs, entry.Ports, entry.Alias, entry.External, entry.Headless, entry.Ready)
			for _, slice := range entry.Slices {
				fmt.Fprintln(&b, slice.Cluster, slice.Ports, endpointsOf(slice.All()))
			}
			for _, name := range someNames {
				fmt.Fprintln(&b, name, endpointsOf(table.AppendNamed(nil, entry.Key, name)...))
			}
		}
	}
	return b.String()
}

// checkSearches compares each search that uses postings or an order with a plain scan.
func checkSearches(t *rapid.T, table *Table) {
	for _, entry := range table.Services() {
		check := func(what any, got []Run, wanted func(Endpoint) bool) {
			var want []Run
			for _, slice := range entry.Slices {
				for i := range slice.All().Len() {
					if wanted(slice.All().At(i)) {
						want = append(want, slice.All().Only(i))
					}
				}
			}
			if got, want := endpointsOf(got...), endpointsOf(want...); !slices.Equal(got, want) {
				t.Fatalf("%v in %s: got %v, want %v", what, entry.Key, got, want)
			}
		}
		for _, name := range someNames {
			check(name, table.AppendNamed(nil, entry.Key, name), func(e Endpoint) bool { return e.Name == name })
		}
		for _, addr := range someAddrs {
			check(addr, table.AppendAt(nil, entry.Key, addr), func(e Endpoint) bool { return e.Addr == addr })
		}
		for _, ipv4 := range []bool{true, false} {
			var east []Run
			for _, slice := range entry.Slices {
				east = append(east, slice.InZone("east").Family(ipv4))
			}
			check("east", east, func(e Endpoint) bool { return e.Zone == "east" && e.Addr.Is4() == ipv4 })
		}
	}
}

func TestAnyUpdatesEqualARebuild(t *testing.T) {
	kinds := slices.Collect(AllKinds.All())
	rapid.Check(t, func(t *rapid.T) {
		x := New()
		x.draft.lastID = math.MaxUint32 - 2 // so that the slice numbers wrap
		var model [kindCount]map[Key]Object
		for kind := range model {
			model[kind] = map[Key]Object{}
		}
		previous := x.Snapshot()
		previousText := describe(previous)

		put := func(t *rapid.T) {
			kind := pick(t, kinds)
			object := drawObject(t, kind)
			model[kind][object.ObjectKey()] = object
			x.Update(func(d *Draft) { d.Put(kind, object) })
		}
		t.Repeat(map[string]func(*rapid.T){
			"put": put, "put again": put, "put once more": put,
			"delete": func(t *rapid.T) {
				kind := pick(t, kinds)
				key := drawKey(t, kind)
				delete(model[kind], key)
				x.Update(func(d *Draft) { d.Delete(kind, key) })
			},
			"relist": func(t *rapid.T) {
				kind := pick(t, kinds)
				clear(model[kind])
				var objects []Object
				for range rapid.IntRange(0, 6).Draw(t, "") {
					object := drawObject(t, kind)
					model[kind][object.ObjectKey()] = object
					objects = append(objects, object)
				}
				x.Update(func(d *Draft) { d.Replace(kind, objects) })
			},
			"": func(t *rapid.T) {
				rebuilt := New()
				rebuilt.Update(func(d *Draft) {
					for kind, objects := range model {
						d.Replace(Kind(kind), slices.Collect(maps.Values(objects)))
					}
				})
				current := x.Snapshot()
				got, want := describe(current), describe(rebuilt.Snapshot())
				if got != want {
					t.Fatalf("after updates:\n%s\nrebuilt:\n%s", got, want)
				}
				if describe(previous) != previousText {
					t.Fatal("an update changed an earlier snapshot")
				}
				checkSearches(t, &current.Local)
				checkSearches(t, &current.Imported)
				previous, previousText = current, got
			},
		})
	})
}

// numbered returns a slice of count endpoints with consecutive addresses and host names.
func numbered(name string, first, count int) *Slice {
	endpoints := make([]Endpoint, count)
	for i := range endpoints {
		n := first + i
		endpoints[i] = Endpoint{Addr: netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)}), Name: fmt.Sprint("pod-", n)}
	}
	return NewSlice(Slice{Key: Key{"ns", name}, Service: "big"}, endpoints)
}

func TestLookupDuringRelistSeesTheOldData(t *testing.T) {
	x := New()
	service := Key{"ns", "big"}
	x.Update(func(d *Draft) { d.Replace(Slices, []Object{numbered("old", 0, 5000)}) })
	count := func(name string) int { return len(x.Snapshot().Local.AppendNamed(nil, service, name)) }

	x.Update(func(d *Draft) {
		d.Replace(Slices, []Object{numbered("new", 5000, 5000)})
		// This would deadlock if a lookup took the writer's lock.
		if count("pod-4999") != 1 || count("pod-5000") != 0 {
			t.Error("a relist showed before it was published")
		}
	})
	if count("pod-4999") != 0 || count("pod-5000") != 1 {
		t.Error("the relist was not published")
	}
}

func TestUpdateCostDoesNotGrowWithTheService(t *testing.T) {
	allocations := func(sliceCount int) float64 {
		x := New()
		x.Update(func(d *Draft) {
			for i := range sliceCount {
				d.Put(Slices, numbered(fmt.Sprint(i), 100*i, 100))
			}
		})
		versions, turn := []*Slice{numbered("0", 0, 99), numbered("0", 0, 100)}, 0
		return testing.AllocsPerRun(20, func() {
			x.Update(func(d *Draft) { d.Put(Slices, versions[turn%2]) })
			turn++
		})
	}
	// The trees are a level or two deeper, and that is all.
	if small, large := allocations(1), allocations(100); large > 2*small {
		t.Errorf("one endpoint's change makes %v allocations among 100 endpoints and %v among 10,000", small, large)
	}
}

func TestSerials(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := New()
		step := func(kind Kind, object Object, want string) {
			t.Helper()
			time.Sleep(time.Second) // virtual time
			x.Update(func(d *Draft) { d.Put(kind, object) })
			s, now := x.Snapshot(), uint32(time.Now().Unix())
			got := fmt.Sprint(s.Local.Changed.Second() == now, s.Imported.Changed.Second() == now, s.ExternalChanged.Second() == now)
			if got != want {
				t.Errorf("%s %s: local, imported and external serial moved: %s, want %s", kind, object.ObjectKey(), got, want)
			}
		}
		key := Key{"ns", "big"}
		step(Services, &Service{Key: key}, "true false false")
		step(Services, &Service{Key: key}, "false false false")
		step(Slices, numbered("s", 0, 1), "true false false")
		step(Services, &Service{Key: key, External: []string{"192.0.2.1"}}, "true false true")
		step(Services, &Service{Key: key, Headless: true}, "true false true")
		step(Slices, numbered("s", 0, 2), "true false true")
		step(Imports, &Service{Key: key}, "false true false")
		step(Pods, &Pod{Key: key}, "false false false")
		step(Namespaces, &Namespace{Key{Name: "ns"}}, "true true true")
	})
}

func TestSyncAndForget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := New()
		both := KindsOf(Services, Pods)
		synced := make(chan bool, 1)
		go func() { synced <- x.WaitSynced(t.Context(), both) }()

		x.Update(func(d *Draft) { d.Replace(Pods, []Object{&Pod{Key: Key{"a", "x"}, Addrs: someAddrs}}) })
		if synctest.Wait(); len(synced) > 0 {
			t.Fatal("synced with one kind of two")
		}
		x.Update(func(d *Draft) { d.Replace(Services, nil) })
		if !<-synced {
			t.Fatal("an empty list did not count as synced")
		}

		x.Update(func(d *Draft) { d.Forget(Pods) })
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if x.WaitSynced(ctx, both) || len(slices.Collect(x.Snapshot().PodsIn(netip.PrefixFrom(someAddrs[0], someAddrs[0].BitLen())))) > 0 {
			t.Error("a forgotten kind is still there")
		}
	})
}

func TestReuseReturnsTheStoredObjectOnlyIfItIsEqual(t *testing.T) {
	x, key := New(), Key{Namespace: "shop", Name: "web"}
	stored, changed := &Service{Key: key}, &Service{Key: key, Headless: true}
	x.Update(func(d *Draft) { d.Put(Services, stored) })
	if x.Reuse(Services, &Service{Key: key}) != Object(stored) || x.Reuse(Services, changed) != Object(changed) {
		t.Error("got the wrong one")
	}
}
