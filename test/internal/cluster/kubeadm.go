//go:build linux

package cluster

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// How long a node may be silent before it counts as lost. A controller manager with a lease exits when the API server is away,
// and counts anew. This one goes on counting, so by Kubernetes's default it would give up every node at the server's return.
const longGrace, defaultGrace = "1h", "50s"

const kubeadmConfig = `
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: ` + NodeAddr + `
nodeRegistration:
  taints: []
  # kubeadm 1.34 asks for a newer etcd than conda-forge has.
  ignorePreflightErrors: [ExternalEtcdVersion]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v%s
etcd:
  external:
    endpoints: [http://127.0.0.1:2379]
networking:
  podSubnet: ` + PodNetwork + `
# On a busy machine these would lose their leases and exit, and with one of each they need none.
controllerManager:
  extraArgs: [{name: leader-elect, value: "false"}, {name: node-monitor-grace-period, value: ` + longGrace + `}]
scheduler:
  extraArgs: [{name: leader-elect, value: "false"}]
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# The node has no systemd, to keep cgroups or to resolve names.
cgroupDriver: cgroupfs
resolvConf: /etc/resolv.conf
# Lowering the score takes a capability that a sandbox may withhold.
oomScoreAdj: 0
# The disk and the swap are the machine's, and no reason to evict a pod or to refuse to start.
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard:
  nodefs.available: 0%%
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
oomScoreAdj: 0
conntrack:
  # The table's size is the whole machine's.
  maxPerCore: 0
`

// kube-proxy asks for no processor time, so on a busy machine it would get next to none, and fall far behind.
const defaultRequest = `
apiVersion: v1
kind: LimitRange
metadata: {name: default-request}
spec:
  limits: [{type: Container, defaultRequest: {cpu: 250m}}]
`

func (c *Cluster) initialize(t testing.TB, version string) {
	t.Helper()
	must(t, os.WriteFile(c.Path("kubeadm.yaml"), fmt.Appendf(nil, kubeadmConfig, version), 0o644))
	c.awaitContainerd(t)
	c.Run(t, "kubeadm", "init", "--config", c.Path("kubeadm.yaml"), "--skip-phases=addon")
	c.Apply(t, "kube-system", defaultRequest)
	c.Run(t, "kubeadm", "init", "phase", "addon", "all", "--config", c.Path("kubeadm.yaml"))
	// kubeadm has stored the skipped add-ons as disabled, and would never upgrade them.
	c.Run(t, "kubeadm", "init", "phase", "upload-config", "kubeadm", "--config", c.Path("kubeadm.yaml"))
	c.Kubectl(t, "-n kube-system rollout status deployment/coredns --timeout=%s", Patience)
}

func (n *Node) awaitContainerd(t testing.TB) {
	t.Helper()
	Await(t, "containerd", func() error { return n.Command(t, "ctr", "version").Run() })
}

// setGracePeriod restarts the controller manager with that period for silent nodes, unless it has it.
func (c *Cluster) setGracePeriod(t testing.TB, period string) {
	t.Helper()
	const flag, manifest = "--node-monitor-grace-period=", "kube-controller-manager.yaml"
	// The kubelet would take a temporary file in its folder for another pod.
	c.Run(t, "sh", "-c", fmt.Sprintf("cd /etc/kubernetes && sed 's/%[1]s.*/%[1]s%[2]s/' manifests/%[3]s > %[3]s && mv %[3]s manifests", flag, period, manifest))
	Await(t, "the controller manager", func() error {
		pod := c.Kubectl(t, "-n kube-system get pods -l component=kube-controller-manager -o jsonpath={..command}{..containerStatuses[0].ready}")
		if !strings.Contains(pod, flag+period) || !strings.HasSuffix(pod, "true") {
			return fmt.Errorf("its command and readiness are %s", pod)
		}
		return nil
	})
}

// AwaitRules waits until the node's kube-proxy has written a rule for a Service's address.
func (n *Node) AwaitRules(t testing.TB, addr string) {
	t.Helper()
	Await(t, "kube-proxy on "+n.Name(), func() error {
		return n.Command(t, "sh", "-c", "iptables-save | grep -qF -- '-d "+addr+"/32 '").Run()
	})
}

// InstallKubernetes does what upgrading a node's packages would, and makes the version's images available. Nothing restarts.
func (c *Cluster) InstallKubernetes(t testing.TB, version string) {
	t.Helper()
	c.linkPrograms(t, version)
	c.pushKubernetesImages(t)
}

// RestartKubelet ends the kubelet, which the node then starts again from its path.
func (c *Cluster) RestartKubelet(t testing.TB) {
	t.Helper()
	c.Run(t, "sh", "-c", `kill "$(cat /run/kubelet.pid)"`)
}
