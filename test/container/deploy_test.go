//go:build container && linux

package container

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/container"
	"github.com/fleetdns/fleetdns/test/internal/deploy"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

// TestContainerRunsEachManifest gives the image each pod's spec, ConfigMap and service account, as a kubelet would.
func TestContainerRunsEachManifest(t *testing.T) {
	t.Parallel()
	image, api := loadImage(t), deploy.StartTarget(t).Cluster
	s := site.Of(t, fleet.New(t, api, "v1beta2", azure.Options{}))

	for name, port := range map[string]int32{"kubeadm": 53, "openshift": 5353, "azuresync": 1053} {
		m := deploy.Shipped(t, name)
		account := m.Apply(t, api)
		for _, user := range []struct {
			runAs    *int64
			uid, gid string
		}{{nil, "65532", "65532"}, {new(int64(1000730000)), "1000730000", "0"}} {
			t.Run(name+"/"+user.uid, func(t *testing.T) {
				t.Parallel()
				pod, spec := podAs(t, account), m.Pod.Spec.DeepCopy()
				spec.SecurityContext = &core.PodSecurityContext{RunAsUser: user.runAs}
				corefile, question, answer := m.Corefile(), "web.default.svc.cluster.local A", "10.96.0.20"
				if name == "azuresync" {
					// It has this address only from Azure, by way of the annotation.
					corefile, question, answer = deploy.OnEmulator(t, m, s.Fleet, "serve"), "api.mc."+fleet.Base+" A", fleet.ManagementAddr
					giveAzure(t, pod, spec.Containers[0], s.Fleet)
				}
				pod.Volumes["config-volume"] = map[string]string{"Corefile": corefile}

				dns := pod.Start(image, *spec)
				pod.Await(port, question, answer)
				c := spec.Containers[0]
				for _, probe := range []*core.Probe{c.LivenessProbe, c.ReadinessProbe} {
					pod.AwaitHTTP(probe.HTTPGet.Port.IntVal, probe.HTTPGet.Path)
				}
				limit := fmt.Sprintln("\ngo_gc_gomemlimit_bytes", float64(cmp.Or(c.Resources.Limits.Memory().Value()*8/10, math.MaxInt64)))
				if !strings.Contains(pod.AwaitHTTP(9153, "/metrics"), limit) {
					t.Errorf("Go's memory limit is not taken from the container's: want%s", limit)
				}

				const onlyNetBindService = "0000000000000400"
				for field, want := range map[string]string{"Uid": user.uid, "Gid": user.gid, "CapEff": onlyNetBindService, "NoNewPrivs": "1"} {
					if got := dns.Status(field); got != want {
						t.Errorf("%s is %s, want %s", field, got, want)
					}
				}
				if err := os.WriteFile(dns.Proc("root/new"), nil, 0o600); !errors.Is(err, syscall.EROFS) {
					t.Errorf("writing to the root: got %v, want EROFS", err)
				}

				// The others' long lameduck would only make this test longer.
				if name == "azuresync" {
					dns.Signal(syscall.SIGTERM)
					dns.AwaitLog("lameduck", 1)
					if status := dns.AwaitExit(); status != 0 {
						t.Errorf("after SIGTERM the status is %d", status)
					}
				}
			})
		}
	}
}

// podAs makes a pod that finds the API server, and its own account, where a real one does.
func podAs(t *testing.T, account kubeapi.Account) *container.Pod {
	t.Helper()
	pod := container.NewPod(t)
	// The pod has no route there. A loopback address would be itself, and loop would stop it.
	pod.Files["/etc/resolv.conf"] = "nameserver 192.0.2.53\n"
	server := reach(t, pod, account.URL)
	pod.Env["KUBERNETES_SERVICE_HOST"], pod.Env["KUBERNETES_SERVICE_PORT"] = server.Hostname(), server.Port()
	for name, text := range map[string]string{"token": account.Token, "ca.crt": account.CA, "namespace": account.Namespace} {
		pod.Files["/var/run/secrets/kubernetes.io/serviceaccount/"+name] = text
	}
	return pod
}

// giveAzure supplies only the variables that the container asks for.
func giveAzure(t *testing.T, pod *container.Pod, c core.Container, f *fleet.Fleet) {
	t.Helper()
	reach(t, pod, f.Azure.ARMURL)
	reach(t, pod, f.Azure.AuthorityURL)
	pod.Files[f.CAFile] = string(f.Azure.CAPEM)
	pod.Volumes["azure-identity-token"] = map[string]string{"azure-identity-token": "unused, since there is a client secret"}
	for _, variable := range f.Env() {
		name, value, _ := strings.Cut(variable, "=")
		if slices.ContainsFunc(c.Env, func(v core.EnvVar) bool { return v.Name == name }) {
			pod.Env[name] = value
		}
	}
}

func reach(t *testing.T, pod *container.Pod, address string) *url.URL {
	t.Helper()
	server, err := url.Parse(address)
	if err != nil {
		t.Fatal(err)
	}
	pod.Reach(server.Host)
	return server
}
