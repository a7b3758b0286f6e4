//go:build cluster

package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
)

func TestFloodingPod(t *testing.T) {
	onFleetDNS(t)
	flooder := node.StartFlooder(t)
	// Each pod logs at most one line in 10 s, so the lookups are watched for at least that long.
	awaitReports := func(count int) {
		cluster.Await(t, "the flooder to be named", func() error {
			for _, pod := range dnsPods(t) {
				log := node.Kubectl(t, "-n kube-system logs %s", pod.Name)
				if strings.Count(log, "Heaviest sources: "+flooder+" lost") < count || !strings.Contains(log, "*."+cluster.FloodZone) {
					return fmt.Errorf("%s has logged:\n%s", pod.Name, log)
				}
			}
			return nil
		})
	}
	awaitReports(1)
	unnoticed(t, "beside a flood", func() { awaitReports(3) })
	expectServing(t, converted)
}
