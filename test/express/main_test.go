//go:build linux

// Package express tests the built binary with the express plugin, mostly beside the same binary without it.
package express

import (
	"errors"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.MainWithAPI(m) }

const (
	packetsMetric = "coredns_express_packets_total"
	reusedMetric  = "coredns_express_reused_total"

	web, webAddr = "web.shop.svc.cluster.local. A", "10.96.0.20"
)

func sampleCluster(options ...string) string {
	return e2e.ClusterRecords("cluster.local", append(options, "manifests "+e2e.Root+"/docs/sample-cluster")...)
}

func withoutExpress(corefile string) string {
	return strings.ReplaceAll(corefile, "\nexpress\n", "\n\n")
}

// start waits until express gets all packets, which CoreDNS's own socket shares for a moment.
func start(t *testing.T, corefile string) *coredns.Process {
	t.Helper()
	server := e2e.Start(t, corefile)
	awaitLanes(t, server, server.Client)
	return server
}

// awaitLanes sends responses, which no plugin sees, from new ports until express has read many in a row.
func awaitLanes(t *testing.T, server *coredns.Process, client coredns.Client) {
	t.Helper()
	// Without steering, one packet in 17 or more goes to another socket.
	const inARow = 200
	ignored := coredns.Query(web)
	ignored.Response = true
	coredns.Eventually(t, func() error {
		before := metric(server, packetsMetric)
		for range inARow {
			conn := dial(t, client)
			err := conn.WriteMsg(ignored)
			if err = errors.Join(err, conn.Close()); err != nil {
				return err
			}
		}
		// A scrape takes long enough that the packets have usually been read. If not, this is tried again.
		for range 5 {
			if metric(server, packetsMetric) == before+inARow {
				return nil
			}
		}
		return errors.New("express does not get all packets")
	})
}

func metric(server *coredns.Process, name string, labels ...string) float64 {
	value, _ := server.Metric(name, labels...)
	return value
}

// awaitReuse asks until a reply has been reused, and fails on any wrong one.
func awaitReuse(t *testing.T, server *coredns.Process, client coredns.Client, question string, want ...string) {
	t.Helper()
	before := metric(server, reusedMetric)
	coredns.Eventually(t, func() error {
		if client.Expect(question, want...); metric(server, reusedMetric) == before && !t.Failed() {
			return errors.New("no reply to " + question + " is reused")
		}
		return nil
	})
}
