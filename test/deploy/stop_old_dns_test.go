package deploy

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/deploy"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
)

// TestStopOldDNSRefuses has the states that are hard to hold in a real cluster, where the script is seen to go on.
func TestStopOldDNSRefuses(t *testing.T) {
	t.Parallel()
	create := func(format string, values ...any) fleet.Object {
		return fleet.Create(t, e2e.API, fmt.Sprintf(format, values...), "metadata: {namespace: kube-system}")
	}
	const podSpec = "{serviceAccountName: old-dns, containers: [{name: dns, image: dns}]}"
	deployment := func(name, label string) fleet.Object {
		return create("{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {selector: {matchLabels: {%s}}, template: {metadata: {labels: {%[2]s}}, spec: %s}}}", name, label, podSpec)
	}
	pod := func(name, labels string) fleet.Object {
		return create("{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {%s}}, spec: %s, status: {conditions: [{type: Ready, status: 'True'}]}}", name, labels, podSpec)
	}
	slice := func(service, pod, ports string, ready bool) {
		create(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {generateName: dns-, labels: {kubernetes.io/service-name: %s}},
			addressType: IPv4, endpoints: [{addresses: [10.244.0.5], targetRef: {name: %s}, conditions: {ready: %t}}], ports: [%s]}`, service, pod, ready, ports)
	}
	create("{apiVersion: v1, kind: ServiceAccount, metadata: {name: old-dns}}")
	old, oldPod := deployment("old-dns", "k8s-app: old-dns"), pod("old", "k8s-app: old-dns")
	before := old.Get().GetResourceVersion() + oldPod.Get().GetResourceVersion()
	expectRefusal := func(name, cause string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), shippedFile("stop-old-dns"), name)
		cmd.Env = []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + adminKubeconfig(t), "PATH=" + filepath.Dir(deploy.Kubectl(t, e2e.Cache)) + ":" + os.Getenv("PATH")}
		if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), cause) {
			t.Fatalf("want a refusal with %q, got %v:\n%s", cause, err, output)
		}
	}

	const udp, tcp = "{name: udp, port: 53, protocol: UDP}", "{name: tcp, port: 53}"
	slice("dns", "old", udp+","+tcp, true)
	slice("a-scrape", "old", "{name: metrics, port: 9153}", true)
	expectRefusal("old-dns", "no pod with the label")
	pod("new", "k8s-app: old-dns, fleetdns.io/dns: fleetdns")
	slice("dns", "new", tcp, true)
	expectRefusal("old-dns", "Service dns (IPv4/udp)")
	slice("dns", "new", udp, true)
	slice("upstream", "old", tcp, true)
	slice("upstream", "new", tcp, false)
	expectRefusal("old-dns", "Service upstream (IPv4/tcp)")
	deployment("other", "app: other")
	expectRefusal("other", "does not select its pods by the label k8s-app")
	expectEqual(t, "the old objects' versions", before, old.Get().GetResourceVersion()+oldPod.Get().GetResourceVersion())
}
