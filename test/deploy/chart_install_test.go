package deploy

import (
	"strings"
	"testing"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	rbac "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetdns/fleetdns/test/internal/deploy"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

// TestChartInstalls takes a release with both Deployments through its life. No pod runs: that is for "make test-cluster".
func TestChartInstalls(t *testing.T) {
	t.Parallel()
	namespace := e2e.NewNamespace(t, map[string]string{"pod-security.kubernetes.io/warn": "restricted"}).Name
	kubeconfig := adminKubeconfig(t)
	helm := func(args ...string) string {
		t.Helper()
		return e2e.Output(t, deploy.HelmCommand(t, "", append(args, "--kubeconfig", kubeconfig, "--namespace", namespace)...))
	}
	exists := func(name string, object client.Object) bool {
		t.Helper()
		err := e2e.API.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, object)
		if err != nil && !errors.IsNotFound(err) {
			t.Fatal(err)
		}
		return err == nil
	}
	// deployed returns the DNS Deployment, and the Corefile that its pods would mount.
	deployed := func() (dns apps.Deployment, corefile string) {
		t.Helper()
		var config core.ConfigMap
		if !exists("fleetdns", &dns) || !exists(dns.Spec.Template.Spec.Volumes[0].ConfigMap.Name, &config) {
			t.Fatal("the Deployment or its ConfigMap is missing")
		}
		return dns, config.Data["Corefile"]
	}
	install := func(flags ...string) string {
		t.Helper()
		args := append([]string{"upgrade", "--install", "fleetdns", deploy.ChartDir()}, writerFlags()...)
		return helm(append(append(args, "--set=dns.enabled=true"), flags...)...)
	}

	if notes := install("--set=dns.joinKubeDNS=false"); !strings.Contains(notes, "No Service sends queries") || strings.Contains(notes, "PodSecurity") {
		t.Errorf("the installation printed:\n%s", notes)
	}
	deploy.Chart(t, namespace, "", setRepository).AwaitRights(t, e2e.API)
	deploy.Chart(t, namespace, "", writerFlags()...).AwaitRights(t, e2e.API)
	apart, shipped := deployed()
	expectEqual(t, "the pods' label before joining", "", apart.Spec.Template.Labels["k8s-app"])

	install()
	joined, _ := deployed()
	expectEqual(t, "the pods' label", "kube-dns", joined.Spec.Template.Labels["k8s-app"])
	expectEqual(t, "the Deployment's label, by which kubeadm would find it", "", joined.Labels["k8s-app"])

	install("--set=service.enabled=true,service.name=kube-dns,service.clusterIP=10.96.0.10,service.annotations.owner=dns,service.internalTrafficPolicy=Local")
	var service core.Service
	if !exists("kube-dns", &service) || service.Spec.ClusterIP != "10.96.0.10" || service.Annotations["owner"] != "dns" || *service.Spec.InternalTrafficPolicy != "Local" {
		t.Fatalf("the Service is %+v", service)
	}
	same, _ := deployed()
	expectEqual(t, "the pods, after a change that is not theirs", joined.Spec.Template, same.Spec.Template)
	expectEqual(t, "the Service's selector", same.Spec.Selector.MatchLabels, service.Spec.Selector)
	for i, port := range same.Spec.Template.Spec.Containers[0].Ports {
		served := service.Spec.Ports[i]
		expectEqual(t, "a port", port, core.ContainerPort{Name: served.Name, ContainerPort: served.TargetPort.IntVal, Protocol: served.Protocol})
	}

	install("--set=corefile=broken")
	_, corefile := deployed()
	expectEqual(t, "the edited Corefile", "broken", corefile)
	helm("rollback", "fleetdns")
	back, corefile := deployed()
	expectEqual(t, "the Corefile after a rollback", shipped, corefile)
	expectEqual(t, "the pods after a rollback", joined.Spec.Template, back.Spec.Template)

	helm("uninstall", "fleetdns")
	var configs core.ConfigMapList
	if err := e2e.API.List(t.Context(), &configs, client.InNamespace(namespace), client.HasLabels{"helm.sh/chart"}); err != nil || len(configs.Items) > 0 {
		t.Errorf("%d ConfigMaps are left: %v", len(configs.Items), err)
	}
	if exists("fleetdns", &apps.Deployment{}) || exists("fleetdns-azuresync", &rbac.ClusterRole{}) {
		t.Error("a Deployment or a ClusterRole is left")
	}
}
