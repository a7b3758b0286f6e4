//go:build cluster

// Package cluster_test runs the image as the DNS of a real cluster, by the commands of the manual.
//
// The tests share one cluster and run one at a time. Each begins with onStock or onFleetDNS, which
// bring the cluster to that state from any other, so each can also run alone.
package cluster_test

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
)

const olderKubernetes, newerKubernetes = "1.33.4", "1.34.3"

var (
	keep = flag.Bool("keep", false, "leave the cluster up, for the next run or to look at")
	dir  = flag.String("dir", "", "the folder for the cluster, in place of .cache/cluster")

	node *cluster.Cluster
)

func TestMain(m *testing.M) {
	flag.Parse()
	// The status of the tests becomes that of the process when this returns.
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) error {
	project, err := filepath.Abs("../..")
	if err != nil {
		return err
	}
	home, err := filepath.Abs(cmp.Or(*dir, "../../.cache/cluster"))
	if err != nil {
		return err
	}
	node = cluster.New(project, home, *keep)

	status := m.Run()
	if *keep {
		fmt.Printf("For a shell on the node, run %s bash. To end it, run make cluster-down.\n", node.Path("enter"))
		return nil
	}
	if status != 0 {
		fmt.Printf("The nodes' logs are in %s/log.\n", home)
	}
	return node.Stop()
}
