package deploy

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/diff"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/fleetdns/fleetdns/test/internal/deploy"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

const (
	repository    = "registry.example.com:5000/dns/coredns"
	setRepository = "--set=image.repository=" + repository
)

func shippedFile(name string) string { return filepath.Join(e2e.Root, "build", "deploy", name) }

// writerFlags make a release that runs only azuresync.
func writerFlags() []string {
	return []string{setRepository, "--set=dns.enabled=false,azuresync.enabled=true", "--set-file=azuresync.corefile=" + shippedFile("azuresync/Corefile")}
}

// chartOf renders the chart's counterpart of a folder of build/deploy.
func chartOf(t *testing.T, folder, values string) *deploy.Manifests {
	t.Helper()
	if folder == "azuresync" {
		return deploy.Chart(t, "azuresync", values, writerFlags()...)
	}
	return deploy.Chart(t, "kube-system", values, setRepository)
}

func parseYAML[T any](t *testing.T, text string) (parsed T) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &parsed); err != nil {
		t.Fatal(err)
	}
	return parsed
}

func expectEqual[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if !equality.Semantic.DeepEqual(want, got) {
		t.Errorf("%s (-want +got):\n%s", what, diff.Diff(want, got))
	}
}

// workloadSpec is the spec of a Deployment or of a DaemonSet.
type workloadSpec struct {
	apps.DeploymentSpec
	UpdateStrategy apps.DaemonSetUpdateStrategy
}

// withoutNames returns a workload's spec without the names, labels and image that an installation chooses.
// It fails the test if a selector is not the workload's own, or that does not select its pods.
func withoutNames(t *testing.T, m *deploy.Manifests) workloadSpec {
	t.Helper()
	text, err := yaml.Marshal(m.Workload)
	if err != nil {
		t.Fatal(err)
	}
	spec := parseYAML[struct{ Spec workloadSpec }](t, string(text)).Spec
	pod := &spec.Template.Spec
	expectEqual(t, "the pod's account", m.Account.Name, pod.ServiceAccountName)
	for key, value := range spec.Selector.MatchLabels {
		expectEqual(t, "the pod's label "+key, value, spec.Template.Labels[key])
	}

	selectors := []*meta.LabelSelector{m.Budget.Spec.Selector}
	for _, constraint := range pod.TopologySpreadConstraints {
		selectors = append(selectors, constraint.LabelSelector)
	}
	if pod.Affinity != nil {
		selectors = append(selectors, pod.Affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution[0].PodAffinityTerm.LabelSelector)
	}
	for _, selector := range selectors {
		expectEqual(t, "a selector", spec.Selector, selector)
		selector.MatchLabels = nil
	}
	spec.Selector, spec.Template.Labels = nil, nil
	pod.ServiceAccountName, pod.Volumes[0].ConfigMap.Name = "", ""
	pod.Containers[0].Image, pod.Containers[0].ImagePullPolicy = "", ""
	return spec
}

func TestChartMatchesKustomize(t *testing.T) {
	t.Parallel()
	// kubeadm's manifests leave the number of replicas to the cluster.
	for folder, values := range map[string]string{"kubeadm": "replicaCount: null", "every-node": "kind: DaemonSet", "azuresync": ""} {
		t.Run(folder, func(t *testing.T) {
			want, got := deploy.Shipped(t, folder), chartOf(t, folder, values)
			if err := deploy.Admit(t, e2e.API, got.Pod.Spec); err != nil {
				t.Error(err)
			}
			expectEqual(t, "the Corefile", want.Corefile(), got.Corefile())
			expectEqual(t, "the rights", want.Granted, got.Granted)
			expectEqual(t, "the label that kube-dns selects", want.Pod.Labels["k8s-app"], got.Pod.Labels["k8s-app"])
			expectEqual(t, "the kind", want.Workload.GetObjectKind().GroupVersionKind(), got.Workload.GetObjectKind().GroupVersionKind())
			expectEqual(t, "the workload", withoutNames(t, want), withoutNames(t, got))
			expectEqual(t, "the disruption budget", want.Budget.Spec, got.Budget.Spec)
			if got.Service != nil || len(got.Custom) > 0 {
				t.Errorf("with no value that asks for them, there are %v and %v", got.Service, got.Custom)
			}
		})
	}
}

func TestChartKeepsQuestionsOnTheirNode(t *testing.T) {
	t.Parallel()
	patch := parseYAML[core.Service](t, e2e.ReadFile(t, shippedFile("every-node/service-patch.yaml")))
	expectEqual(t, "the overlay's patch", new(core.ServiceTrafficDistributionPreferSameNode), patch.Spec.TrafficDistribution)
	for _, c := range []struct {
		kind, version string
		want          *string
	}{
		{"DaemonSet", "v1.34.0-eks-113cf36", patch.Spec.TrafficDistribution},
		{"DaemonSet", "v1.33.9+k3s1", nil},
		{"Deployment", "v1.34.3", nil},
	} {
		m := deploy.Chart(t, "kube-system", "service: {enabled: true}", setRepository, "--set=kind="+c.kind, "--kube-version="+c.version)
		expectEqual(t, c.kind+" on "+c.version, c.want, m.Service.Spec.TrafficDistribution)
		for _, object := range []client.Object{m.Service, m.Workload, m.Budget} {
			if err := e2e.API.Create(t.Context(), object, client.DryRunAll); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestChartHasTheAlertRules(t *testing.T) {
	t.Parallel()
	rule := chartOf(t, "kubeadm", "prometheusRule: {enabled: true, labels: {release: prometheus}}").Custom["PrometheusRule"]
	want := parseYAML[any](t, e2e.ReadFile(t, shippedFile("alerts/rules.yaml")))
	expectEqual(t, "chart/files/rules.yaml, which is a copy of alerts/rules.yaml", want, rule.Object["spec"])
	expectEqual(t, "the rule's label", "prometheus", rule.GetLabels()["release"])
}

func TestChartMonitorsEachPod(t *testing.T) {
	t.Parallel()
	for _, folder := range []string{"kubeadm", "azuresync"} {
		m := chartOf(t, folder, "podMonitor: {enabled: true, labels: {release: prometheus}, interval: 1m}")
		monitor := m.Custom["PodMonitor"]
		selector, _, _ := unstructured.NestedStringMap(monitor.Object, "spec", "selector", "matchLabels")
		endpoints, _, _ := unstructured.NestedFieldNoCopy(monitor.Object, "spec", "podMetricsEndpoints")
		ports := m.Pod.Spec.Containers[0].Ports
		expectEqual(t, "the selector", m.Budget.Spec.Selector.MatchLabels, selector)
		expectEqual(t, "the endpoints", parseYAML[any](t, "[{port: metrics, interval: 1m}]"), endpoints)
		expectEqual(t, "the port", core.ContainerPort{Name: "metrics", ContainerPort: 9153, Protocol: "TCP"}, ports[len(ports)-1])
		expectEqual(t, "the namespace", m.Workload.GetNamespace(), monitor.GetNamespace())
		expectEqual(t, "the label", "prometheus", monitor.GetLabels()["release"])
	}
}

func TestChartNamesThisVersionsImage(t *testing.T) {
	t.Parallel()
	printed := e2e.RunTool(t, t.TempDir(), "", "-version").Expect(t, 0).Stdout
	versions := regexp.MustCompile(`^CoreDNS-(\S+)\n.*, fleetdns-([^+\s]+)`).FindStringSubmatch(printed)
	if versions == nil {
		t.Fatalf("want both versions, got %q", printed)
	}
	m := chartOf(t, "kubeadm", "")
	expectEqual(t, "the image", repository+":"+versions[1]+"-fleetdns-"+versions[2], m.Pod.Spec.Containers[0].Image)
	expectEqual(t, "the chart's version", "fleetdns-"+versions[2], m.Workload.GetLabels()["helm.sh/chart"])

	digest := "sha256:" + strings.Repeat("0", 64)
	pod := chartOf(t, "azuresync", "{image: {tag: v1.15.0, pullPolicy: Always, digest: '"+digest+"'}, imagePullSecrets: [{name: login}]}").Pod.Spec
	expectEqual(t, "the image", repository+":v1.15.0@"+digest, pod.Containers[0].Image)
	expectEqual(t, "the pull policy", core.PullAlways, pod.Containers[0].ImagePullPolicy)
	expectEqual(t, "the pull secrets", []core.LocalObjectReference{{Name: "login"}}, pod.ImagePullSecrets)
}
