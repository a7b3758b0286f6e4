//go:build cluster

package cluster_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/cluster"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

const azuresyncPage page = "install-azuresync.md"

// TestAzuresync installs the writer against the emulator, which listens on the node. It leaves the cluster's DNS alone.
func TestAzuresync(t *testing.T) {
	onAnyCluster(t)
	f := fleet.NewBare(t, adminClient(t), "v1beta2", azure.Options{Addr: netip.MustParseAddr(cluster.NodeAddr), Listen: listenOnNode})
	s := &site.Site{Fleet: f, T: t}
	goingIn, goingBack := azuresyncPage.blocks(t, "Going in", 3), azuresyncPage.blocks(t, "Going back", 2)
	apply := goingIn[2]
	t.Cleanup(func() {
		if t.Failed() {
			logs, _ := tryShell(t, "kubectl -n azuresync logs -l app.kubernetes.io/name=azuresync --prefix --tail=30")
			t.Log(logs)
		}
		shell(t, "kubectl delete -k site-azuresync --ignore-not-found; rm -r site-azuresync azure.env")
	})

	shell(t, goingIn[0])
	must(t, os.WriteFile(checkout("site-azuresync/ca.pem"), f.Azure.CAPEM, 0o644))
	edit(t, "site-azuresync/kustomization.yaml", `files: \[Corefile\]`, "files: [Corefile, ca.pem]")
	edit(t, "site-azuresync/Corefile", "management_cluster .*", fmt.Sprintf(
		"management_cluster %s/mc\ncloud %s %s /etc/coredns/ca.pem\ndry_run", f.Label, f.Azure.ARMURL, f.Azure.AuthorityURL))
	must(t, os.WriteFile(checkout("azure.env"), []byte(strings.Join(f.Env()[:4], "\n")), 0o600))
	shell(t, goingIn[1])

	t.Log("without the CRDs")
	shell(t, "kubectl apply -k site-azuresync")
	expectFailedRollout(t, "its CRD is not installed")
	installClusterAPI(t)
	f.AddManagement()
	// kubectl rollout status goes on failing until a pod has made progress.
	node.Kubectl(t, "-n azuresync wait --for=condition=Available deployment/azuresync --timeout=%s", cluster.Patience)
	shell(t, apply)
	awaitWriterLog(t, "dry_run: the plan for "+fleet.Base)
	s.ExpectNoWrites(0, "")

	t.Log("writing")
	edit(t, "site-azuresync/Corefile", "dry_run", "# mode")
	shell(t, apply)
	s.AwaitCondition(f.Management, "GSDNSZonesCreated")

	t.Log("with a wrong secret")
	restartWithSecret(t, "expired")
	expectFailedRollout(t, "signing in")
	prod := f.PublicCAPZ("prod", "192.0.2.10")
	s.AwaitZone(prod.Zone, site.APIRecords("A 192.0.2.10")...)

	t.Log("repaired, while an old pod holds the Lease")
	restartWithSecret(t, fleet.SecretOf(fleet.BaseSubscription))
	shell(t, apply)
	s.Remove(prod)
	s.Expect("the zone to go with its Cluster", !s.Exists(prod.Zone))

	t.Log("going back")
	edit(t, "site-azuresync/Corefile", "# mode", "release")
	shell(t, apply)
	cluster.Await(t, "the finalizers to go", func() error {
		if held, _ := tryShell(t, goingBack[0]); held != "" {
			return errors.New(held)
		}
		return nil
	})
	shell(t, goingBack[1])
	s.Expect("the delegation to stay", s.IsDelegated(f.Management))
}

func adminClient(t *testing.T) *kubeapi.Cluster {
	t.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(node.Kubectl(t, "config view --raw")))
	must(t, err)
	config.Dial, config.QPS = node.Dial, -1
	log.SetLogger(logr.Discard())
	admin, err := client.New(config, client.Options{})
	must(t, err)
	return &kubeapi.Cluster{Client: admin}
}

func listenOnNode(network, addr string) (listener net.Listener, err error) {
	err = node.InNetwork(func() (err error) {
		listener, err = net.Listen(network, addr)
		return err
	})
	return listener, err
}

// installClusterAPI adds the CRDs until the test ends.
func installClusterAPI(t *testing.T) {
	t.Helper()
	var names, manifests []string
	for _, crd := range fleet.SmallCRDs("v1beta2") {
		text, err := yaml.Marshal(crd)
		must(t, err)
		names, manifests = append(names, "crd/"+crd.Name), append(manifests, string(text))
	}
	node.Apply(t, "default", strings.Join(manifests, "---\n"))
	t.Cleanup(func() { node.Kubectl(t, "delete --wait=false %s", strings.Join(names, " ")) })
	node.Kubectl(t, "wait --for=condition=Established --timeout=%s %s", cluster.Patience, strings.Join(names, " "))
}

func restartWithSecret(t *testing.T, secret string) {
	t.Helper()
	node.Kubectl(t, `-n azuresync patch secret azuresync -p {"stringData":{"AZURE_CLIENT_SECRET":%q}}`, secret)
	node.Kubectl(t, "-n azuresync rollout restart deployment/azuresync")
}

// awaitWriterLog waits until the first lines of a pod's log have one with all the texts.
func awaitWriterLog(t *testing.T, texts ...string) {
	t.Helper()
	script := `for pod in $(kubectl -n azuresync get pods -o name); do kubectl -n azuresync logs "$pod" | head -n 20; done`
	for _, text := range texts {
		script += fmt.Sprintf(" | grep -F %q", text)
	}
	cluster.Await(t, fmt.Sprintf("%q in the log", texts), func() error {
		_, err := tryShell(t, script)
		return err
	})
}

// expectFailedRollout shortens the deadline, so as not to wait three minutes. It still leaves time for several probes.
func expectFailedRollout(t *testing.T, cause string) {
	t.Helper()
	awaitWriterLog(t, "Not ready:", cause)
	node.Kubectl(t, `-n azuresync patch deployment azuresync -p {"spec":{"progressDeadlineSeconds":15}}`)
	if status, err := tryShell(t, "kubectl -n azuresync rollout status deployment/azuresync"); err == nil || !strings.Contains(status, "exceeded its progress deadline") {
		t.Fatalf("the rollout should fail with %q, and gives %v:\n%s", cause, err, status)
	}
	node.Kubectl(t, `-n azuresync patch deployment azuresync -p {"spec":{"progressDeadlineSeconds":180}}`)
}
