package deploy

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	apps "k8s.io/api/apps/v1"
	autoscaling "k8s.io/api/autoscaling/v2"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetdns/fleetdns/test/internal/deploy"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
)

func adminKubeconfig(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(path, e2e.API.AdminKubeconfig(), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// release is one of the chart on the shared API server. It has its namespace's name, so that its ClusterRole is its own.
type release struct {
	t                *testing.T
	name, kubeconfig string
}

func newRelease(t *testing.T) release {
	return release{t, e2e.NewNamespace(t, nil).Name, adminKubeconfig(t)}
}

// upgrade fails the test unless Helm refuses with the cause, or succeeds if that is empty.
func (r release) upgrade(cause string, flags ...string) {
	r.t.Helper()
	args := []string{"upgrade", "--install", r.name, deploy.ChartDir(), "--kubeconfig", r.kubeconfig, "-n", r.name, setRepository, "--set=fullnameOverride=" + r.name}
	output, err := deploy.HelmCommand(r.t, "", append(args, flags...)...).CombinedOutput()
	if (err == nil) != (cause == "") || !strings.Contains(string(output), cause) {
		r.t.Fatalf("%s: want the refusal %q, got %v:\n%s", flags, cause, err, output)
	}
}

func (r release) get(object client.Object) {
	r.t.Helper()
	if err := e2e.API.Get(r.t.Context(), client.ObjectKey{Namespace: r.name, Name: r.name}, object); err != nil {
		r.t.Fatal(err)
	}
}

func (r release) deployment() *apps.Deployment {
	r.t.Helper()
	deployment := new(apps.Deployment)
	r.get(deployment)
	return deployment
}

func (r release) expectCorefiles(when string, want ...string) {
	r.t.Helper()
	var configs core.ConfigMapList
	if err := e2e.API.List(r.t.Context(), &configs, client.InNamespace(r.name)); err != nil {
		r.t.Fatal(err)
	}
	var got []string
	for _, config := range configs.Items {
		got = append(got, config.Data["Corefile"])
	}
	expectEqual(r.t, "the Corefiles "+when, want, slices.Sorted(slices.Values(got)))
}

func TestChartTakesTheServicesLabels(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	selector := labels.Set{"k8s-app": "coredns", "app.kubernetes.io/name": "coredns", "app.kubernetes.io/instance": "dns"}
	service := fleet.Create(t, e2e.API, fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {namespace: %s, name: dns}, spec: {selector: %s,
		ports: [{name: udp, port: 53, protocol: UDP, targetPort: udp-53}, {name: tcp, port: 53}]}}`, r.name, toJSON(t, selector)))
	selected := func(pod core.PodTemplateSpec) bool { return selector.AsSelector().Matches(labels.Set(pod.Labels)) }

	r.upgrade("found no Service typo", "--set=dns.joinService=typo")
	r.upgrade("", "--set=dns.joinService=dns,dns.joinKubeDNS=false")
	expectEqual(t, "selected before joining", false, selected(r.deployment().Spec.Template))
	r.upgrade("", "--set=dns.joinService=dns")
	pod := r.deployment().Spec.Template
	expectEqual(t, "selected", true, selected(pod))
	expectEqual(t, "the port's name", "udp-53", pod.Spec.Containers[0].Ports[0].Name)

	service.Patch("spec: {ports: [{name: tcp, port: 53, targetPort: 8053}]}")
	r.upgrade("sends queries to port 8053", "--set=dns.joinService=dns")

	rendered := chartOf(t, "kubeadm", "dns: {joinService: dns, joinLabels: "+toJSON(t, selector)+"}")
	expectEqual(t, "selected without a cluster", true, selected(rendered.Pod))
	withoutNames(t, rendered)
}

func TestChartKeepsTheCorefilesOfOldPods(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	// There is no controller here to write the status.
	report := func(pods, updated int32) {
		deployment := r.deployment()
		deployment.Status = apps.DeploymentStatus{ObservedGeneration: deployment.Generation, Replicas: pods, UpdatedReplicas: updated}
		e2e.API.MustUpdateStatus(t, deployment)
	}
	r.upgrade("", "--set=corefile=a")
	report(2, 2)
	r.upgrade("", "--set=corefile=b")
	report(3, 1)
	r.upgrade("", "--set=corefile=c")
	r.expectCorefiles("while rollouts stall", "a", "b", "c")
	report(2, 2)

	r.upgrade("helm.sh/resource-policy=keep", "--set=corefile=d,kind=DaemonSet")
	deployment := r.deployment()
	deployment.Annotations["helm.sh/resource-policy"] = "keep"
	if err := e2e.API.Update(t.Context(), deployment); err != nil {
		t.Fatal(err)
	}
	report(2, 2)
	r.upgrade("", "--set=corefile=d,kind=DaemonSet")
	r.expectCorefiles("after the next upgrade", "c", "d")

	if err := e2e.API.Delete(t.Context(), r.deployment()); err != nil {
		t.Fatal(err)
	}
	var daemons apps.DaemonSet
	r.get(&daemons)
	daemons.Status = apps.DaemonSetStatus{ObservedGeneration: daemons.Generation, DesiredNumberScheduled: 3, UpdatedNumberScheduled: 3}
	e2e.API.MustUpdateStatus(t, &daemons)
	r.upgrade("", "--set=corefile=d,kind=DaemonSet")
	r.expectCorefiles("once the rollout is done", "d")
}

func TestChartAutoscalerLosesNoReplica(t *testing.T) {
	t.Parallel()
	const on = "--set=autoscaling.enabled=true,autoscaling.maxReplicas=9"
	for mode, flags := range map[string][]string{"by default": nil, "on the client": deploy.ApplyOnClient(t, e2e.Cache)} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			r := newRelease(t)
			r.upgrade("", append(flags, "--set=replicaCount=5")...)
			r.upgrade("", append(flags, on)...)
			expectEqual(t, "the replicas when it is turned on", 5, *r.deployment().Spec.Replicas)

			scale := client.RawPatch(types.MergePatchType, []byte(`{"spec": {"replicas": 7}}`))
			if err := e2e.API.Patch(t.Context(), r.deployment(), scale, client.FieldOwner("autoscaler")); err != nil {
				t.Fatal(err)
			}
			r.upgrade("", append(flags, on)...)
			expectEqual(t, "the replicas after it has scaled", 7, *r.deployment().Spec.Replicas)

			var got autoscaling.HorizontalPodAutoscaler
			r.get(&got)
			expectEqual(t, "the autoscaler", parseYAML[autoscaling.HorizontalPodAutoscalerSpec](t, `{minReplicas: 2, maxReplicas: 9,
				scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: `+r.name+`},
				metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}}]}`), got.Spec)
		})
	}
}
