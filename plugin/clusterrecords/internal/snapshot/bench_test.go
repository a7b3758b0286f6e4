package snapshot

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// largeCluster has 10,000 Services of 15 endpoints.
func largeCluster() Content {
	objects, addr := map[index.Kind][]index.Object{}, netip.MustParseAddr("10.0.0.0")
	ports := []index.Port{{Name: "http", Protocol: "tcp", Number: 80}}
	for i := range 10_000 {
		key := index.Key{Namespace: fmt.Sprint("team-", i/100), Name: fmt.Sprint("app-", i)}
		endpoints := make([]index.Endpoint, 15)
		for j := range endpoints {
			addr = addr.Next()
			endpoints[j] = index.Endpoint{Addr: addr, Name: fmt.Sprintf("%s-7d9f8c6b5d-%05d", key.Name, j), Zone: fmt.Sprint("westeurope-", j%3)}
		}
		addr = addr.Next()
		objects[index.Services] = append(objects[index.Services], &index.Service{Key: key, ClusterIPs: []netip.Addr{addr}, Ports: ports})
		objects[index.Slices] = append(objects[index.Slices], index.NewSlice(index.Slice{Key: key, Service: key.Name, Ports: ports}, endpoints))
	}
	return Content{Data: indexOf(objects).Snapshot(), Origin: sampleOrigin, AsOf: time.Now()}
}

func BenchmarkLargeCluster(b *testing.B) {
	file, content := newFile(b), largeCluster()
	write := func(b *testing.B) {
		if _, err := file.write(content); err != nil {
			b.Fatal(err)
		}
	}
	write(b)
	b.Run("write", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			write(b)
		}
	})
	b.Run("restore", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			mustRestore(b, file, index.AllKinds)
		}
	})
}
