package kubectl

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	rbac "k8s.io/api/rbac/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetdns/fleetdns/test/internal/deploy"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

// startPod makes a ready pod on a node of its own. The node's kubelet is the test's, and forwards each port to a loopback address.
func startPod(t *testing.T, fullName string, template core.PodTemplateSpec, ports map[string]string, addresses ...string) *core.Pod {
	t.Helper()
	kubelet := httptest.NewTLSServer(forwarder(ports))
	t.Cleanup(kubelet.Close)
	namespace, name, _ := strings.Cut(fullName, "/")
	node := &core.Node{ObjectMeta: meta.ObjectMeta{Name: namespace + "-" + name}}
	node.Status.Addresses = []core.NodeAddress{{Type: core.NodeInternalIP, Address: "127.0.0.1"}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(kubelet.Listener.Addr().(*net.TCPAddr).Port)
	if err := client.IgnoreAlreadyExists(e2e.API.Create(t.Context(), &core.Namespace{ObjectMeta: meta.ObjectMeta{Name: namespace}})); err != nil {
		t.Fatal(err)
	}
	pod := &core.Pod{ObjectMeta: meta.ObjectMeta{Namespace: namespace, Name: name, Labels: template.Labels}, Spec: template.Spec}
	pod.Spec.NodeName, pod.Spec.ServiceAccountName, pod.Spec.PriorityClassName = node.Name, "default", ""
	if len(pod.Spec.Containers) == 0 {
		pod.Spec.Containers = []core.Container{{Name: "main", Image: "none"}}
	}
	e2e.API.MustCreate(t, node, pod)
	pod.Status = core.PodStatus{Phase: core.PodRunning, Conditions: []core.PodCondition{{Type: core.PodReady, Status: core.ConditionTrue}}}
	for _, address := range addresses {
		pod.Status.PodIP, pod.Status.PodIPs = addresses[0], append(pod.Status.PodIPs, core.PodIP{IP: address})
	}
	e2e.API.MustUpdateStatus(t, pod)
	return pod
}

// forwarder serves a kubelet's side of a port-forward, and words a closed port as containerd does.
func forwarder(ports map[string]string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if _, err := httpstream.Handshake(r, w, []string{"portforward.k8s.io"}); err != nil {
			return
		}
		streams := map[string]chan httpstream.Stream{core.StreamTypeError: make(chan httpstream.Stream), core.StreamTypeData: make(chan httpstream.Stream)}
		tunnel := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
			go func() { <-replied; streams[stream.Headers().Get(core.StreamType)] <- stream }()
			return nil
		})
		defer tunnel.Close()
		problems, data := <-streams[core.StreamTypeError], <-streams[core.StreamTypeData]
		port := data.Headers().Get(core.PortHeader)
		if ports[port] == "" {
			fmt.Fprintf(problems, "error forwarding port %s to pod: dial tcp4 127.0.0.1:%[1]s: connect: connection refused", port)
		} else if conn, err := net.Dial("tcp", ports[port]); err == nil {
			go func() { _, _ = io.Copy(conn, data); conn.Close() }()
			_, _ = io.Copy(data, conn)
		}
		data.Close()
		problems.Close()
		<-tunnel.CloseChan()
	}
}

// onCall has the rights of docs/kubectl.md, with these verbs for port-forwards.
func onCall(t *testing.T, verbs ...string) string {
	rules := []rbac.PolicyRule{
		kubeapi.Permit("", []string{"list"}, "pods", "nodes", "services"),
		kubeapi.Permit("discovery.k8s.io", []string{"list"}, "endpointslices"),
	}
	if len(verbs) > 0 {
		rules = append([]rbac.PolicyRule{kubeapi.Permit("", verbs, "pods/portforward")}, rules...)
	}
	return e2e.API.NewUser(t, rules...).Kubeconfig
}

// TestFindsThePodsOfEachInstall is the only test whose pods have the usual labels.
func TestFindsThePodsOfEachInstall(t *testing.T) {
	t.Parallel()
	user := onCall(t, "get", "create")
	fleetdns(t, user, "status").expect(2, "no pod in any namespace has k8s-app=kube-dns or ")

	dns, other := startReplica(t, e2e.StartUpstream(t)), startReplica(t, e2e.StartUpstream(t))
	serves, syncs := map[string]string{"9155": dns.admin, "53": dns.Addr}, map[string]string{"9155": other.admin}
	const values = "{image: {repository: localhost/coredns}, dns: {joinKubeDNS: false}}"
	startPod(t, "kube-system/kubeadm", deploy.Shipped(t, "kubeadm").Pod, serves)
	// The chart's pods take the labels of the Service that they join.
	chart := deploy.Chart(t, "elsewhere", values).Pod
	chart.Labels["app.kubernetes.io/name"] = "coredns"
	startPod(t, "elsewhere/chart", chart, serves)
	startPod(t, "openshift-dns/dns", deploy.Shipped(t, "openshift").Pod, map[string]string{"9155": dns.admin, "5353": dns.Addr})
	startPod(t, "azuresync/writer", deploy.Shipped(t, "azuresync").Pod, syncs)
	// WebSocket needs the verb get, so the second user falls back to SPDY.
	for _, user := range []string{user, onCall(t, "create")} {
		fleetdns(t, user, "status").expect(0, "^kube-system/kubeadm ", "^elsewhere/chart ", "^openshift-dns/dns ", "^azuresync/writer ", "Nothing is wrong")
	}
	fleetdns(t, user, "top").expect(0, "at 3 replicas")
	fleetdns(t, user, "top", "-n", "elsewhere").expect(0, "at 1 replica:")
	fleetdns(t, user, "-l", "k8s-app=kube-dns", "top").expect(0, "at 1 replica:")
	fleetdns(t, onCall(t), "status").expect(1, "kube-system/kubeadm: .*forbidden.*pods/portforward")
	fleetdns(t, reader(t), "status").expect(2, "-n looks in one namespace.*forbidden")

	labels := core.PodTemplateSpec{ObjectMeta: meta.ObjectMeta{Labels: map[string]string{"k8s-app": "kube-dns"}}}
	startPod(t, "kube-system/stock", labels, nil)
	crashing := startPod(t, "kube-system/crashing", labels, nil)
	crashing.Status.Conditions = nil
	crashing.Status.ContainerStatuses = []core.ContainerStatus{{Name: "main", State: core.ContainerState{Waiting: &core.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}}}
	e2e.API.MustUpdateStatus(t, crashing)
	unready := startPod(t, "kube-system/unready", labels, syncs)
	unready.Status.Conditions = nil
	e2e.API.MustUpdateStatus(t, unready)
	fleetdns(t, user, "status", "-n", "kube-system").expect(1, "^kube-system/kubeadm ", "stock: It has no admin", "crashing: .*CrashLoopBackOff",
		"unready: The pod is not ready", "kubeadm: The replicas disagree on the Corefile")

	shop(t)
	fleetdns(t, user, "compare", "--old", "dns.operator.openshift.io/daemonset-dns", "--new", "elsewhere/chart").
		expect(0, `openshift-dns/dns \(old\) and elsewhere/chart \(new\) \d{4} questions`)
	fleetdns(t, user, "compare", "--old", "fleetdns.io/dns", "--new", "fleetdns.io/dns").expect(2, "--old: .*no ready pod of its own")
	fleetdns(t, user, "compare", "--old", "kube-system/stock", "--new", "elsewhere/chart").expect(2, "kube-system/stock does not answer .*connection refused")
	fleetdns(t, user, "compare", "--old", "kube-system/absent", "--new", "elsewhere/chart").expect(2, "kube-system/absent does not exist")
}
