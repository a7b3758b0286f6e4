//go:build cluster

package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
)

func TestRecords(t *testing.T) {
	onFleetDNS(t)
	expectRecords(t)
}

// expectRecords runs a workload in a new namespace, and checks its names as it starts and shrinks.
func expectRecords(t *testing.T) {
	t.Helper()
	namespace := node.NewNamespace(t)
	node.Apply(t, namespace, strings.ReplaceAll(readFile(t, "testdata/shop.yaml"), "IMAGE", cluster.PauseImage))
	node.Kubectl(t, "-n %s rollout status statefulset/db", namespace)
	node.Kubectl(t, "-n %s wait pod/unready --for=jsonpath={.status.podIP} --timeout=%s", namespace, cluster.Patience)
	podAddr := func(pod string) string {
		return node.Kubectl(t, "-n %s get pod %s -o jsonpath={.status.podIP}", namespace, pod)
	}
	first, second, unready := podAddr("db-0"), podAddr("db-1"), podAddr("unready")
	web := node.Kubectl(t, "-n %s get service web -o jsonpath={.spec.clusterIP}", namespace)
	// These names rely on the pod's search path.
	short := func(name string) string { return name + "." + namespace }
	full := func(name string) string { return short(name) + ".svc.cluster.local." }

	awaitAddrs(t, short("web"), web)
	awaitAddrs(t, short("payments"), cluster.OutsideAddr)
	awaitAddrs(t, short("db-peers"), first, second, unready)
	awaitAddrs(t, short("db"), first, second)
	awaitAddrs(t, short("db-0.db"), first)
	awaitAddrs(t, short("db-1.db"), second)
	awaitAddrs(t, short("unready.db"))
	awaitAnswer(t, full("payments")+" CNAME", "payments.example.org.")
	awaitAnswer(t, web+" PTR", full("web"))
	awaitAnswer(t, full("_http._tcp.web")+" SRV", full("web"))
	awaitAnswer(t, full("_sql._tcp.db")+" SRV", full("db-0.db"), full("db-1.db"))

	node.Kubectl(t, "-n %s scale statefulset/db --replicas=1", namespace)
	awaitAddrs(t, short("db"), first)
	awaitAddrs(t, short("db-1.db"))
}

// awaitAddrs waits until both C libraries find just these addresses for a name.
func awaitAddrs(t *testing.T, name string, want ...string) {
	t.Helper()
	for _, library := range []string{cluster.Glibc, cluster.Musl} {
		cluster.Await(t, library+" to find "+name, func() error { return sameSet(node.LookUp(t, library, name), want) })
	}
}

// awaitAnswer waits until kube-dns, over TCP, gives records that end in these names.
func awaitAnswer(t *testing.T, question string, want ...string) {
	t.Helper()
	cluster.Await(t, question, func() error {
		var reply *dns.Msg
		err := node.InNetwork(func() (err error) {
			reply, err = coredns.Client{Addr: cluster.DNSAddr + ":53", TCP: true}.Try(coredns.Query(question))
			return err
		})
		if err != nil {
			return err
		}
		var got []string
		for _, record := range reply.Answer {
			got = append(got, dns.Field(record, dns.NumField(record)))
		}
		return sameSet(got, want)
	})
}

func sameSet(got, want []string) error {
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	return nil
}
