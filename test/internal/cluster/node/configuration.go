//go:build linux

package main

import (
	"fmt"
	"os"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
)

const containerdConfig = `
version = 2
# It would make a folder in the machine's /opt.
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + cluster.PauseImage + `"
  # Lowering a container's score takes a capability that a sandbox may withhold.
  restrict_oom_score_adj = true
  # It would load its profile into the machine's kernel.
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "` + cluster.CNIDir + `"
  [plugins."io.containerd.grpc.v1.cri".registry]
    config_path = "/etc/containerd/registries"
`

const registryHosts = `
server = "http://` + cluster.Registry + `"
[host."http://` + cluster.Registry + `"]
`

const podNetwork = `{
  "cniVersion": "1.0.0",
  "name": "node",
  "plugins": [{
    "type": "bridge",
    "isDefaultGateway": true,
    "hairpinMode": true,
    "ipam": {"type": "host-local", "ranges": [[{"subnet": %q}]]}
  }]
}`

func writeConfiguration(place cluster.Place) {
	// The machine may have its own of each. The overlay hides those from the node, and leaves them as they are.
	for _, path := range []string{"/etc/cni", "/etc/containerd", "/etc/hosts", "/etc/kubernetes", "/etc/resolv.conf"} {
		check("hiding the machine's configuration", os.RemoveAll(path))
	}
	writeFile("/etc/cni/net.d/node.conflist", fmt.Sprintf(podNetwork, place.Pods))
	writeFile("/etc/containerd/config.toml", containerdConfig)
	for _, host := range []string{cluster.Registry, "registry.k8s.io"} {
		writeFile("/etc/containerd/registries/"+host+"/hosts.toml", registryHosts)
	}
	writeFile("/etc/hosts", "127.0.0.1 localhost\n"+place.Addr+" "+place.Name+"\n")
	writeFile("/etc/resolv.conf", "nameserver "+cluster.NodeAddr+"\n")
}
