//go:build linux

package cluster

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
)

// The switch is a bridge in a network of its own, which the first node holds. In that node's own network, its
// iptables rules and its conntrack table would see what the workers say to each other.
const (
	switchNetwork = "run/netns/switch"
	makeSwitch    = `ip netns add switch && ip -n switch link add switch up type bridge &&
		ip netns exec switch sh -c 'echo 0 > /proc/sys/net/bridge/bridge-nf-call-iptables' &&
		ip link set node netns switch && ip -n switch link set node master switch up`
)

// AddWorkers joins a second and a third node to the cluster, each with a prober. No pod moves to them.
func (c *Cluster) AddWorkers(t testing.TB) {
	t.Helper()
	c.RemoveWorkers(t)
	if _, err := os.Stat(c.Path(switchNetwork)); err != nil {
		c.Run(t, "sh", "-c", makeSwitch)
	}
	join := strings.Fields(c.Run(t, "kubeadm", "token", "create", "--print-join-command"))
	workers := c.all[1:]
	for _, n := range workers {
		n.boot(t)
		c.plugIn(t, n)
		n.awaitContainerd(t)
		n.Run(t, join...)
	}
	// Until kube-proxy has written its rules, a node has no DNS whatever serves it.
	for _, n := range workers {
		n.AwaitRules(t, DNSAddr)
	}
	c.Kubectl(t, "wait nodes --all --for=condition=Ready --timeout=%s", Patience)
	c.startProbers(t, workers...)
	for _, n := range workers {
		n.markUp(t)
	}
}

// plugIn moves the loose end of a worker's link to the switch.
func (c *Cluster) plugIn(t testing.TB, n *Node) {
	t.Helper()
	first, err := c.pid()
	must(t, err)
	network, err := os.Open(fmt.Sprintf("/proc/%d/root/%s", first, switchNetwork))
	must(t, err)
	defer network.Close()
	move := n.Command(t, "ip", "link", "set", n.Name(), "netns", "/proc/self/fd/3")
	move.ExtraFiles = []*os.File{network}
	output(t, move)
	c.setPort(t, n, "master switch up")
}

func (c *Cluster) setPort(t testing.TB, n *Node, settings string) {
	t.Helper()
	c.Run(t, strings.Fields("ip -n switch link set "+n.Name()+" "+settings)...)
}

// RemoveWorkers ends any that there are, with no drain. The cluster starts their pods again on the first node.
func (c *Cluster) RemoveWorkers(t testing.TB) {
	t.Helper()
	var removed []*Node
	for _, n := range c.all[1:] {
		if _, err := os.Stat(n.Path()); err == nil {
			// The kernel would free the port's name only some time after the node has ended.
			_ = c.Command(t, "ip", "-n", "switch", "link", "delete", n.Name()).Run()
			must(t, n.stop())
			c.Kubectl(t, "delete node %s --ignore-not-found", n.Name())
			removed = append(removed, n)
		}
	}
	// The cluster itself would wait a minute for the nodes to come back.
	for _, n := range removed {
		c.Kubectl(t, "delete pods --all-namespaces --force --field-selector=spec.nodeName=%s", n.Name())
	}
	if len(removed) > 0 {
		c.setGracePeriod(t, longGrace)
	}
}

// CutOff has the switch drop all that a worker sends or is sent while do runs. The node's link stays up.
// From then until the workers are removed, the cluster gives up a silent node as soon as a real one does.
func (c *Cluster) CutOff(t testing.TB, n *Node, do func()) {
	t.Helper()
	c.setGracePeriod(t, defaultGrace)
	c.setPort(t, n, "nomaster")
	defer c.setPort(t, n, "master switch")
	do()
}

// Drain evicts all that kubectl drain would, except the node's prober.
func (c *Cluster) Drain(t testing.TB, n *Node) {
	t.Helper()
	c.Kubectl(t, "drain %s --ignore-daemonsets --delete-emptydir-data --pod-selector=app!=prober --timeout=%s", n.Name(), Patience)
}

// PacketsBetweenNodes counts those to and from port 53 that leave a node while do runs, with TCP's own.
func (c *Cluster) PacketsBetweenNodes(t testing.TB, do func()) (count int) {
	t.Helper()
	const (
		start = `iptables -t mangle -N COUNT && iptables -t mangle -A POSTROUTING -o eth0 -j COUNT &&
			for protocol in udp tcp; do iptables -t mangle -A COUNT -p $protocol -m multiport --ports 53 || exit; done`
		end = `iptables -t mangle -D POSTROUTING -o eth0 -j COUNT &&
			iptables -t mangle -nvxL COUNT | awk 'NR > 2 { sum += $1 } END { print sum }' &&
			iptables -t mangle -F COUNT && iptables -t mangle -X COUNT`
	)
	for _, n := range c.Nodes() {
		n.Run(t, "sh", "-c", start)
		defer func() {
			sent, err := strconv.Atoi(n.Run(t, "sh", "-c", end))
			must(t, err)
			count += sent
		}()
	}
	do()
	return count
}
