//go:build cluster

package cluster_test

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
)

const everyNodePage page = "every-node.md"

const daemonSet = "daemonset/fleetdns"

// TestEveryNode goes from two replicas to one on each node and back, and measures both on the way.
func TestEveryNode(t *testing.T) {
	onFleetDNS(t)
	// Both replicas stay on the first node. So the client has none on its own, like most clients in a large cluster.
	node.AddWorkers(t)
	client := node.Nodes()[1]
	if packets := measure(t, "two replicas", client, cluster.DNSAddr); packets == 0 {
		t.Error("no packet was counted on its way to another node")
	}
	t.Run("stock cache", func(t *testing.T) {
		startNodeCaches(t)
		measure(t, "a stock cache on each node", client, nodeCacheAddr)
	})

	unnoticed(t, "going in", func() {
		steps := everyNodePage.blocks(t, "With Kustomize", 2)
		shell(t, steps[0])
		everyNodePage.follow(t, "Keep questions on their node")
		shell(t, steps[1])
		awaitDNSPods(t)
	})
	for _, n := range node.Nodes() {
		expectLocal(t, n)
	}

	t.Run("disruptions", func(t *testing.T) {
		// Flows from before the Service was changed would lead to other nodes for some minutes more.
		for _, n := range node.Nodes() {
			n.Run(t, "conntrack", "--delete", "--proto", "udp", "--orig-dst", cluster.DNSAddr)
		}
		cutOff, lookups := cutOffWorker(t)
		// Only the upstream is out of that node's reach.
		expectNoTrouble(t, "while a node is cut off", lookups.Where(func(l cluster.Lookup) bool {
			return l.Node != cutOff.Name() || strings.HasSuffix(l.Name, ".cluster.local")
		}))
		measured(t, "killing a pod", func() { killDNSPod(t) })
		unnoticed(t, "draining a node", func() { drainWorker(t, daemonSet) })
		unnoticed(t, "deleting a pod", func() { deleteDNSPod(t, daemonSet) })
		unnoticed(t, "rolling out", func() { rollOut(t, daemonSet) })
	})
	t.Run("takeover", func(t *testing.T) {
		unnoticed(t, "without the local pod", func() {
			// The quota keeps the DaemonSet from replacing the pod.
			node.Kubectl(t, "-n kube-system create quota no-pods --hard=pods=0")
			defer node.Kubectl(t, "-n kube-system delete quota no-pods")
			node.Kubectl(t, "-n kube-system wait quota/no-pods --for=jsonpath={.status.hard.pods}")
			node.Kubectl(t, "-n kube-system delete pods -l k8s-app=kube-dns --field-selector=spec.nodeName=%s", client.Name())
			if slices.ContainsFunc(dnsPods(t), runsOn(client)) {
				t.Fatalf("%s still has a DNS pod", client.Name())
			}
			time.Sleep(2 * time.Second)
		})
		unnoticed(t, "its return", func() {
			// Any change ends the controller's back-off.
			node.Kubectl(t, "-n kube-system annotate %s try=again", daemonSet)
			awaitRollout(t, daemonSet)
		})
		expectLocal(t, client)
	})

	unnoticed(t, "going back", func() {
		for _, step := range everyNodePage.blocks(t, "Going back", 2) {
			shell(t, step)
		}
		awaitDNSPods(t)
	})
	expectServing(t, converted)
}

func TestEveryNodeWithHelm(t *testing.T) {
	onStock(t)
	node.AddWorkers(t)
	steps := startHelmPage(t, "")
	unnoticed(t, "going in", func() {
		shell(t, steps.makeFolder)
		addValues(t, strings.Join(everyNodePage.fenced(t, "With Helm", "yaml"), ""))
		for _, step := range []string{steps.compare, steps.join, steps.stopOld} {
			shell(t, step)
		}
		everyNodePage.follow(t, "Keep questions on their node")
		awaitDNSPods(t)
	})
	for _, n := range node.Nodes() {
		expectLocal(t, n)
	}
	unnoticed(t, "going back", func() {
		shell(t, steps.goBack)
		shell(t, everyNodePage.blocks(t, "Going back", 2)[1])
		awaitDNSPods(t)
	})
	expectServing(t, stock)
	expectNothingLeft(t)
}

// expectLocal checks that no question of a node's pod, and no reply, passes between nodes.
func expectLocal(t *testing.T, from *cluster.Node) {
	t.Helper()
	if packets := measure(t, "one on each node", from, cluster.DNSAddr); packets > 0 {
		t.Fatalf("the questions of %s made %d packets between nodes", from.Name(), packets)
	}
}

// measure asks a server from a pod on a node, for one name again and again, and then for names that nobody has asked for.
// It logs the times and the packets between nodes of each kind, and returns the packets of both.
func measure(t *testing.T, layout string, from *cluster.Node, server string) (allPackets int) {
	t.Helper()
	const warmUp, questions = 200, 3000
	kinds := []struct {
		what  string
		name  func(n int) string
		rcode int
	}{
		{"a repeated name", func(int) string { return "kube-dns.kube-system.svc.cluster.local." }, dns.RcodeSuccess},
		// The search path makes such a name of each outside name.
		{"new names", func(n int) string {
			return fmt.Sprintf("n%d-%d.%sdefault.svc.cluster.local.", n, time.Now().Unix(), cluster.OutsideZone)
		}, dns.RcodeNameError},
	}
	node.WithoutProbers(t, func() {
		for i, kind := range kinds {
			conns := dialFromPod(t, from, server, (i+1)*10000, warmUp+questions)
			var times []time.Duration
			askUpTo := func(end int) {
				for n := len(times); n < end; n++ {
					reply, took, err := new(dns.Client).ExchangeWithConn(new(dns.Msg).SetQuestion(kind.name(n), dns.TypeA), conns[n])
					if err != nil || reply.Rcode != kind.rcode {
						t.Fatalf("%s, %s: %v\n%s", layout, kind.what, err, reply)
					}
					times = append(times, took)
				}
			}
			askUpTo(warmUp)
			packets := node.PacketsBetweenNodes(t, func() { askUpTo(warmUp + questions) })
			times = slices.Sorted(slices.Values(times[warmUp:]))
			t.Logf("%s, from %s, %s: median %d µs, 99th percentile %d µs, %.2f packets between nodes for each question", layout, from.Name(), kind.what,
				times[questions/2].Microseconds(), times[questions*99/100].Microseconds(), float64(packets)/questions)
			allPackets += packets
			for _, conn := range conns {
				must(t, conn.Close())
			}
		}
	})
	return allPackets
}

// dialFromPod opens a socket for each question, as the C libraries do, so that each goes through kube-proxy's rules.
// The ports are given, since one of the kernel's choice may still be in the conntrack table.
func dialFromPod(t *testing.T, from *cluster.Node, server string, firstPort, count int) (conns []*dns.Conn) {
	t.Helper()
	node.InPod(t, from, func() error {
		for i := range count {
			conn, err := net.DialUDP("udp", &net.UDPAddr{Port: firstPort + i}, &net.UDPAddr{IP: net.ParseIP(server), Port: 53})
			if err != nil {
				return err
			}
			conns = append(conns, &dns.Conn{Conn: conn})
		}
		return nil
	})
	return conns
}

const nodeCacheAddr = "10.98.0.10"

// startNodeCaches runs stock CoreDNS in front of kube-dns as NodeLocal DNSCache does: on each node's own network,
// at an address that conntrack leaves alone.
func startNodeCaches(t *testing.T) {
	t.Helper()
	const network = `ip address %[2]s %[1]s/32 dev lo &&
		iptables -t raw %[3]s PREROUTING -d %[1]s -j NOTRACK && iptables -t raw %[3]s OUTPUT -s %[1]s -j NOTRACK`
	for _, n := range node.Nodes() {
		n.Run(t, "sh", "-c", fmt.Sprintf(network, nodeCacheAddr, "add", "-A"))
		t.Cleanup(func() { n.Run(t, "sh", "-c", fmt.Sprintf(network, nodeCacheAddr, "delete", "-D")) })
	}
	var stockPod core.PodTemplateSpec
	must(t, json.Unmarshal([]byte(readFile(t, checkout("site/stock-pod.json"))), &stockPod))
	namespace := node.NewNamespace(t)
	values := strings.NewReplacer("IMAGE", stockPod.Spec.Containers[0].Image, "ADDRESS", nodeCacheAddr, "KUBE_DNS", cluster.DNSAddr)
	node.Apply(t, namespace, values.Replace(readFile(t, "testdata/node-cache.yaml")))
	node.Kubectl(t, "-n %s rollout status daemonset/node-cache", namespace)
}
