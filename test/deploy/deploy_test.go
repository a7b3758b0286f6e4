package deploy

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	apps "k8s.io/api/apps/v1"
	coordination "k8s.io/api/coordination/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/deploy"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

func TestDeployPods(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"kubeadm", "every-node", "openshift", "azuresync"} {
		t.Run(name, func(t *testing.T) {
			m := deploy.Shipped(t, name)
			if err := deploy.Admit(t, e2e.API, m.Pod.Spec); err != nil {
				t.Error(err)
			}
			loose := m.Pod.Spec.DeepCopy()
			loose.Containers[0].SecurityContext.SeccompProfile = nil
			if err := deploy.Admit(t, e2e.API, *loose); err == nil || !strings.Contains(err.Error(), "violates PodSecurity") {
				t.Errorf("the level is not enforced: a pod with no seccomp profile got %v", err)
			}

			if selector, err := meta.LabelSelectorAsSelector(m.Budget.Spec.Selector); err != nil || !selector.Matches(labels.Set(m.Pod.Labels)) {
				t.Errorf("the disruption budget does not cover the pods: %v", err)
			}
			if requests := m.Pod.Spec.Containers[0].Resources.Requests; requests.Cpu().IsZero() || requests.Memory().IsZero() {
				t.Errorf("the requests are %v", requests)
			}
			if lameduck := lameduckOf(t, m); name != "azuresync" {
				expectToOutlastReadiness(t, lameduck, m.Pod.Spec)
			}
			// A second such Deployment stops kubeadm's upgrade, and the Service would send questions to its pods.
			expectEqual(t, "kubeadm finds the workload", name == "kubeadm", m.Workload.GetLabels()["k8s-app"] == "kube-dns")
			expectEqual(t, "kube-dns selects the pods", name == "kubeadm" || name == "every-node", m.Pod.Labels["k8s-app"] == "kube-dns")
			if strings.HasPrefix(m.Config.Name, "coredns") || strings.HasPrefix(m.Config.Name, "dns-default") {
				t.Errorf("the ConfigMap %s is not one of its own", m.Config.Name)
			}
			var unavailable fmt.Stringer
			switch workload := m.Workload.(type) {
			case *apps.Deployment:
				unavailable = workload.Spec.Strategy.RollingUpdate.MaxUnavailable
			case *apps.DaemonSet:
				unavailable = workload.Spec.UpdateStrategy.RollingUpdate.MaxUnavailable
			}
			if unavailable.String() != "0" {
				t.Errorf("a rollout may take %s pods away before their successors are ready", unavailable)
			}
		})
	}
}

func lameduckOf(t *testing.T, m *deploy.Manifests) time.Duration {
	t.Helper()
	found := submatches(regexp.MustCompile(`(?m)^\s*lameduck (\S+)`), m.Corefile())
	lameduck, err := time.ParseDuration(strings.Join(found, " "))
	if err != nil {
		t.Fatalf("want one lameduck, got %q", found)
	}
	return lameduck
}

// kube-proxy sends a stopping pod questions until its readiness probe has failed, so the pod must answer for longer.
func expectToOutlastReadiness(t *testing.T, lameduck time.Duration, pod core.PodSpec) {
	t.Helper()
	const defaultFailures, defaultGraceSeconds, propagation = 3, 30, 5 * time.Second
	probe := pod.Containers[0].ReadinessProbe
	unready := time.Duration(probe.PeriodSeconds*cmp.Or(probe.FailureThreshold, defaultFailures)) * time.Second
	killed := time.Duration(ptr.Deref(pod.TerminationGracePeriodSeconds, defaultGraceSeconds)) * time.Second
	if lameduck < unready+propagation || lameduck >= killed {
		t.Errorf("lameduck is %s, for a pod that is unready after %s and killed after %s", lameduck, unready, killed)
	}
}

// TestDeployPermissions runs each Corefile with its pod's own token. The API server's audit log must
// then show that nothing was refused, and that nothing is granted which was not used.
func TestDeployPermissions(t *testing.T) {
	t.Parallel()
	api := deploy.StartTarget(t)
	for name, exercise := range map[string]func(*testing.T, *kubeapi.Cluster, *deploy.Manifests, string){
		"kubeadm": exerciseClusterDNS, "openshift": exerciseClusterDNS, "azuresync": exerciseAzuresync,
	} {
		t.Run(name, func(t *testing.T) {
			m := deploy.Shipped(t, name)
			kubeconfig := m.Apply(t, api.Cluster).Kubeconfig(t)
			defer func() {
				for permission, allowed := range api.Decisions(t, m.User()) {
					// azuresync tries each kind that is installed. This one stands for those that the role leaves out.
					if !allowed && permission.Resource != "metalclusters" {
						t.Errorf("%v was refused", permission)
					}
				}
			}()
			exercise(t, api.Cluster, m, kubeconfig)
			coredns.Eventually(t, func() (err error) {
				decisions := api.Decisions(t, m.User())
				for permission := range m.Granted {
					if _, used := decisions[permission]; !used {
						err = errors.Join(err, fmt.Errorf("%v is granted, and was not used", permission))
					}
				}
				return err
			})
		})
	}
}

// exerciseClusterDNS runs the Corefile as it is, and with the stock plugins, which the first and last steps of an installation use.
func exerciseClusterDNS(t *testing.T, api *kubeapi.Cluster, m *deploy.Manifests, kubeconfig string) {
	corefile := e2e.OnLoopback(m.Corefile(), kubeconfig, e2e.StartUpstream(t))
	for _, dns := range []*coredns.Process{e2e.Start(t, corefile), e2e.Start(t, revertOnLoopback(t, m, kubeconfig))} {
		dns.Await("web.default.svc.cluster.local A", "10.96.0.20")
		dns.Expect("example.org A", e2e.OutsideAddr)

		// Only a watch of each kind brings these.
		n := e2e.ExistingNamespace(t, api, fleet.Create(t, api, "{apiVersion: v1, kind: Namespace, metadata: {generateName: ns-}}").Get().GetName())
		api.MustCreate(t, &core.Service{ObjectMeta: n.Meta("db"), Spec: core.ServiceSpec{ClusterIP: core.ClusterIPNone}})
		fleet.Create(t, api, fmt.Sprintf(`
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {namespace: %s, name: db, labels: {kubernetes.io/service-name: db}}
addressType: IPv4
endpoints: [{addresses: [10.244.0.7]}]`, n.Name))
		dns.Await(n.FQDN("db")+" A", "10.244.0.7")
		if !dns.Ready() {
			t.Error("it answers, and is not ready")
		}
	}
}

var kubernetesStanza = regexp.MustCompile(`(?m)^\s*kubernetes\b.*\{$`)

func revertOnLoopback(t *testing.T, m *deploy.Manifests, kubeconfig string) string {
	t.Helper()
	corefile := e2e.OnLoopback(e2e.MustRun(t, "-revert", m.Corefile()).Stdout, kubeconfig, e2e.StartUpstream(t))
	return kubernetesStanza.ReplaceAllString(corefile, "$0\nkubeconfig "+kubeconfig)
}

// exerciseAzuresync takes a cluster of each kind through its life.
func exerciseAzuresync(t *testing.T, api *kubeapi.Cluster, m *deploy.Manifests, kubeconfig string) {
	s := site.Of(t, fleet.New(t, api, "v1beta2", azure.Options{}))
	corefile := e2e.OnLoopback(deploy.OnEmulator(t, m, s.Fleet), "", "")
	s.StartOn(strings.Replace(corefile, "management_cluster", "kubeconfig "+kubeconfig+"\nmanagement_cluster", 1))
	s.AwaitReady(s.Management)

	// All that follows comes by a watch. This identity has the labels of a namespace read.
	s.Identity("picky", fmt.Sprintf(
		"spec: {clientID: workload, clientSecret: {name: workload}, allowedNamespaces: {selector: {matchLabels: {kubernetes.io/metadata.name: %s}}}}", s.Namespace))
	capz := s.PublicCAPZ("capz", "192.0.2.10", "spec: {identityRef: {name: picky}}")
	vsphere := s.PlainVSphere("vsphere", "192.0.2.30")
	clusters := []fleet.Cluster{capz, vsphere, s.AKS("aso"), s.Other("AzureManagedCluster", "v1beta1", "aks", "aks.hcp.example.net")}
	s.AwaitReady(clusters...)
	s.AwaitCondition(capz, "GSDNSZonesCreated")
	s.AwaitCondition(vsphere, "GSDNSZonesCreated")

	// An Event that comes again is a patch. One round may not do, since a watch that lags can cost an Event.
	s.Await("an Event to be counted twice", func() bool {
		capz.Patch(fleet.Annotation(site.WildcardTarget, "not a name"))
		s.AwaitWarning(capz, "InvalidAnnotation")
		capz.Patch(fleet.Annotation(site.WildcardTarget, ""))
		s.AwaitCondition(capz, "GSDNSZonesCreated")
		var events core.EventList
		return api.List(t.Context(), &events) == nil && slices.ContainsFunc(events.Items, func(e core.Event) bool { return e.Count > 1 })
	})
	s.Await("the Lease to be renewed", func() bool {
		var lease coordination.Lease
		err := api.Get(t.Context(), client.ObjectKey{Namespace: m.Workload.GetNamespace(), Name: "azuresync"}, &lease)
		return err == nil && lease.Spec.RenewTime.Sub(lease.Spec.AcquireTime.Time) > 0
	})
	s.Remove(clusters...)
}
