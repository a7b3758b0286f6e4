//go:build cluster

package cluster_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
)

const kubectlPage page = "kubectl.md"

// onCall runs the command through kubectl, as a user whose only rights are the manual's, and checks its status and output.
func onCall(t *testing.T, args string, status int, patterns ...string) error {
	t.Helper()
	output, _ := tryShell(t, `PATH=$PWD:$PATH kubectl fleetdns `+args+` --as=someone --as-group=on-call; echo "status $?"`)
	for _, pattern := range append(patterns, fmt.Sprintf("^status %d$", status)) {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(output) {
			return fmt.Errorf("%s: nothing matches %q in\n%s", args, pattern, output)
		}
	}
	t.Logf("kubectl fleetdns %s\n%s", args, output)
	return nil
}

func TestOnCall(t *testing.T) {
	onFleetDNS(t)
	must(t, onCall(t, "status", 2, "forbidden"))
	kubectlPage.follow(t, "Rights")
	t.Cleanup(func() {
		node.Kubectl(t, "-n kube-system delete clusterrole,clusterrolebinding,role,rolebinding fleetdns-on-call")
	})
	pods := dnsPods(t)
	first, second := "kube-system/"+pods[0].Name, "kube-system/"+pods[1].Name
	cluster.Await(t, "all to be well", func() error {
		return onCall(t, "status", 0, "^"+first+" .* current +kept", "^"+second+" .*"+cluster.NodeAddr+":53 +up")
	})

	must(t, onCall(t, "explain kube-dns --from default/prober", 1, "kube-dns.default.svc.cluster.local. A: NXDOMAIN.*\n.*kube-system"))
	must(t, onCall(t, "explain kube-dns.kube-system --from default/prober", 0, "A "+cluster.DNSAddr, "costs 4 questions"))
	must(t, onCall(t, "explain flushed.example.org", 0, "A "+cluster.OutsideAddr, cluster.NodeAddr))
	must(t, onCall(t, "flush flushed.example.org", 0, first+" dropped 1 reply", second+" dropped 1 reply"))
	must(t, onCall(t, "compare --old k8s-app=kube-dns --new "+first, 0, second+` \(old\)`, "Real differences: 0"))

	// The trial pod of the install page shows a mistake before it gets traffic, and is removed once that is mended.
	corefile := readFile(t, checkout("site/Corefile"))
	edit(t, "site/Corefile", "pods insecure", "pods insecure\nnamespaces default")
	output, err := tryShell(t, "sh site/try --settle=1s")
	must(t, os.WriteFile(checkout("site/Corefile"), []byte(corefile), 0o644))
	if t.Log(output); err == nil || !strings.Contains(output, "kube-dns.kube-system.svc.cluster.local. A ") {
		t.Errorf("the trial did not show the hidden namespace: %v", err)
	}
	shell(t, "sh site/try")
	awaitDNSPods(t)
	expectServing(t, converted)

	flooder := node.StartFlooder(t)
	cluster.Await(t, "the flooder to be named", func() error {
		return onCall(t, "top", 0, `^CLIENT .*\ndefault/flooder +`+flooder+` .*\*.`+cluster.FloodZone, "^default/prober ")
	})

	// The scheduler stands for any pod that has no admin.
	must(t, onCall(t, "status -l component=kube-scheduler", 1, "kube-scheduler-node: It has no admin"))
}
