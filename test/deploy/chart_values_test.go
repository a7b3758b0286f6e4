package deploy

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/fleetdns/fleetdns/test/internal/deploy"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

// These values have the names of the pod's fields.
const scheduling = `
priorityClassName: system-node-critical,
nodeSelector: {kubernetes.io/os: linux, pool: system},
tolerations: [{operator: Exists}],
affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack}]}},
topologySpreadConstraints: [{maxSkew: 2, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]`

const podValues = `{` + scheduling + `,
replicaCount: 0,
resources: {requests: {cpu: 1, memory: 1Gi}, limits: null},
podLabels: {team: "true", app.kubernetes.io/name: other},
podAnnotations: {note: "a: b"},
extraEnv: [{name: GOGC, value: "50"}],
extraVolumes: [{name: zones, configMap: {name: zones}}],
extraVolumeMounts: [{name: zones, mountPath: /etc/zones}],
serviceAccount: {annotations: {owner: dns}},
rbac: {extraRules: [{apiGroups: [""], resources: [pods], verbs: [watch]}]},
podDisruptionBudget: {enabled: false}}`

func TestChartValuesReachThePods(t *testing.T) {
	t.Parallel()
	for folder, values := range map[string]string{"kubeadm": podValues, "azuresync": "azuresync: " + podValues} {
		t.Run(folder, func(t *testing.T) {
			plain, got := chartOf(t, folder, ""), chartOf(t, folder, values)
			want, given := plain.Pod.DeepCopy(), parseYAML[core.PodSpec](t, "{"+scheduling+"}")
			pod, container := &want.Spec, &want.Spec.Containers[0]
			pod.PriorityClassName, pod.NodeSelector, pod.Tolerations = given.PriorityClassName, given.NodeSelector, given.Tolerations
			pod.Affinity, pod.TopologySpreadConstraints = given.Affinity, given.TopologySpreadConstraints
			pod.Volumes = append(pod.Volumes, parseYAML[core.Volume](t, "{name: zones, configMap: {name: zones}}"))
			container.VolumeMounts = append(container.VolumeMounts, core.VolumeMount{Name: "zones", MountPath: "/etc/zones"})
			container.Env = append(container.Env, core.EnvVar{Name: "GOGC", Value: "50"})
			container.Resources = parseYAML[core.ResourceRequirements](t, "requests: {cpu: 1, memory: 1Gi}")
			// A label that the Deployment selects by cannot be replaced.
			want.Labels["team"] = "true"
			want.Annotations = map[string]string{"note": "a: b"}
			maps.Copy(want.Annotations, plain.Pod.Annotations)
			expectEqual(t, "the pod", *want, got.Pod)

			plain.Granted[kubeapi.Permission{Verb: "watch", Resource: "pods"}] = ""
			expectEqual(t, "the rights", plain.Granted, got.Granted)
			expectEqual(t, "the replicas", new(int32(0)), got.Workload.(*apps.Deployment).Spec.Replicas)
			expectEqual(t, "the account's annotations", map[string]string{"owner": "dns"}, got.Account.Annotations)
			expectEqual(t, "the disruption budget", nil, got.Budget)
		})
	}
}

func TestChartValuesForAzure(t *testing.T) {
	t.Parallel()
	m := chartOf(t, "azuresync", `{fullnameOverride: dns, azuresync: {existingSecret: base-zone, tokenAudience: "api://AzureADTokenExchangeChina"}}`)
	expectEqual(t, "the name", "dns-azuresync", m.Workload.GetName())
	expectEqual(t, "the audience", "api://AzureADTokenExchangeChina", m.Pod.Spec.Volumes[1].Projected.Sources[0].ServiceAccountToken.Audience)
	for _, variable := range m.Pod.Spec.Containers[0].Env {
		if variable.ValueFrom != nil {
			expectEqual(t, "the Secret of "+variable.Name, "base-zone", variable.ValueFrom.SecretKeyRef.Name)
		}
	}

	env := chartOf(t, "azuresync", `azuresync: {existingSecret: ""}`).Pod.Spec.Containers[0].Env
	if slices.ContainsFunc(env, func(v core.EnvVar) bool { return v.ValueFrom != nil }) {
		t.Errorf("with no Secret, the environment is %v", env)
	}
}

func TestChartKeepsACorefileAsItIs(t *testing.T) {
	t.Parallel()
	mounted := map[string]bool{}
	corefiles := []string{
		".:53 {\n    whoami\n}\n",
		".:53 {\n    whoami\n}",
		"\ufeff.:53 {\r\n\twhoami \r\n}\r\n",
		"\n  # Zürich\n---\n.:53 {\n    template IN A {\n        answer \"{{ .Name }} 60 IN A {$ADDRESS}\"\n    }\n}\n",
	}
	for _, corefile := range corefiles {
		path := filepath.Join(t.TempDir(), "Corefile")
		if err := os.WriteFile(path, []byte(corefile), 0o600); err != nil {
			t.Fatal(err)
		}
		m := deploy.Chart(t, "kube-system", "", setRepository, "--set-file=corefile="+path)
		expectEqual(t, "the Corefile", corefile, m.Corefile())
		mounted[m.Pod.Spec.Volumes[0].ConfigMap.Name] = true
	}
	if len(mounted) != len(corefiles) {
		t.Errorf("an edit is no rollout: %d Corefiles gave pods that mount %v", len(corefiles), mounted)
	}
}

func TestChartRefusesAReleaseNameThatNoServiceCanHave(t *testing.T) {
	t.Parallel()
	output, err := deploy.HelmCommand(t, "", "template", "1dns", deploy.ChartDir(), setRepository, "--set=service.enabled=true").CombinedOutput()
	if err == nil || !strings.Contains(string(output), "set service.name") {
		t.Errorf("got %v:\n%s", err, output)
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	t.Parallel()
	for set, cause := range map[string]string{
		"image.repository=":                       "image.repository is required",
		"image.repository=" + repository + ":v1":  "move its tag to image.tag",
		"image.digest=1f0c":                       "digest",
		"replicas=3":                              "replicas",
		"replicaCount=-1":                         "replicaCount",
		"azuresync.toleration=all":                "toleration",
		"podLabels.team=true":                     "team",
		"kind=DaemonSet,autoscaling.enabled=true": "needs kind: Deployment",
		"service.internalTrafficPolicy=local":     "internalTrafficPolicy",
		"corefile=":                               "corefile is empty",
		"azuresync.enabled=true":                  "azuresync.corefile is required",
		"dns.enabled=false,service.enabled=true":  "service.enabled needs dns.enabled",
	} {
		output, err := deploy.HelmCommand(t, "", "template", deploy.ChartDir(), setRepository, "--set="+set).CombinedOutput()
		if err == nil || !strings.Contains(string(output), cause) {
			t.Errorf("%s: want a refusal with %q, got %v:\n%s", set, cause, err, output)
		}
	}
}

// schema is the part of JSON Schema that gives the values' names.
type schema struct {
	Ref                     string `json:"$ref"`
	Properties, Definitions map[string]schema
}

// TestChartValuesAreDocumented holds the schema, values.yaml and the page to the same names.
func TestChartValuesAreDocumented(t *testing.T) {
	t.Parallel()
	e2e.Output(t, deploy.HelmCommand(t, "", "lint", "--strict", deploy.ChartDir(), setRepository))
	root := parseYAML[schema](t, e2e.ReadFile(t, shippedFile("chart/values.schema.json")))
	// A parent chart supplies these.
	delete(root.Properties, "global")
	delete(root.Properties, "enabled")
	page := e2e.ReadFile(t, filepath.Join(e2e.Root, "docs/install-helm.md"))
	defaults := parseYAML[map[string]any](t, e2e.ReadFile(t, shippedFile("chart/values.yaml")))

	var walk func(path []string, s schema)
	walk = func(path []string, s schema) {
		// Below resources, the names are Kubernetes's.
		if definition := strings.TrimPrefix(s.Ref, "#/definitions/"); definition != "" && definition != "resources" {
			s = root.Definitions[definition]
		}
		for key, below := range s.Properties {
			walk(append(slices.Clip(path), key), below)
		}
		if len(s.Properties) > 0 {
			return
		}
		name := strings.Join(path, ".")
		if _, found, _ := unstructured.NestedFieldNoCopy(defaults, path...); !found {
			t.Errorf("values.yaml lacks %s", name)
		}
		// The page lists once what azuresync has in common with the DNS pods.
		if !strings.Contains(page, "`"+name+"`") && !strings.Contains(page, "`"+strings.TrimPrefix(name, "azuresync.")+"`") {
			t.Errorf("docs/install-helm.md lacks %s", name)
		}
	}
	walk(nil, root)
}
