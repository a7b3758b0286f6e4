//go:build linux

package cluster

import (
	"fmt"
	"os"
	"testing"
)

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
# On a busy machine these would lose their leases and exit, and with one node they need none.
controllerManager:
  extraArgs: [{name: leader-elect, value: "false"}]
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
	Await(t, "containerd", func() error { return c.Command(t, "ctr", "version").Run() })
	c.Run(t, "kubeadm", "init", "--config", c.Path("kubeadm.yaml"), "--skip-phases=addon")
	c.Apply(t, "kube-system", defaultRequest)
	c.Run(t, "kubeadm", "init", "phase", "addon", "all", "--config", c.Path("kubeadm.yaml"))
	c.Kubectl(t, "-n kube-system rollout status deployment/coredns --timeout=%s", Patience)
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
