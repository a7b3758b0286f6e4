package deploy

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"

	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/deploy"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

// azureTokenPath returns where the pod has a token that Microsoft Entra would exchange.
func azureTokenPath(t *testing.T, pod core.PodSpec) string {
	t.Helper()
	for _, mount := range pod.Containers[0].VolumeMounts {
		volume := pod.Volumes[slices.IndexFunc(pod.Volumes, func(v core.Volume) bool { return v.Name == mount.Name })]
		if volume.Projected == nil {
			continue
		}
		if token := volume.Projected.Sources[0].ServiceAccountToken; token.Audience == "api://AzureADTokenExchange" {
			return path.Join(mount.MountPath, token.Path)
		}
	}
	t.Fatal("the pod mounts no token for Azure")
	return ""
}

// TestWriterSignsInWithThePodsEnvironment gives the binary only the variables of its pod, which always has a token.
func TestWriterSignsInWithThePodsEnvironment(t *testing.T) {
	t.Parallel()
	pod := deploy.Shipped(t, "azuresync").Pod.Spec
	const token, clientSecret = "s3cret-token", "s3cret"
	// Each principal accepts only one credential.
	for name, test := range map[string]struct {
		principal azure.Principal
		option    string
	}{
		"workload identity": {principal: azure.Principal{FederatedToken: token}},
		"client secret":     {principal: azure.Principal{Secret: clientSecret}},
		"managed identity":  {azure.Principal{Managed: true}, "managed_identity base"},
		"node's identity":   {azure.Principal{Managed: true, SystemAssigned: true}, "managed_identity"},
	} {
		t.Run(name, func(t *testing.T) {
			s := site.New(t, azure.Options{})
			test.principal.ClientID, test.principal.Tenant, test.principal.Subscriptions = "base", fleet.Tenant, []string{fleet.BaseSubscription}
			s.Azure.SetPrincipal(test.principal)
			tokenFile := filepath.Join(t.TempDir(), "token")
			if err := os.WriteFile(tokenFile, []byte(token), 0o600); err != nil {
				t.Fatal(err)
			}
			secret := map[string]string{
				"AZURE_SUBSCRIPTION_ID": fleet.BaseSubscription, "AZURE_TENANT_ID": fleet.Tenant,
				"AZURE_CLIENT_ID": "base", "AZURE_CLIENT_SECRET": test.principal.Secret,
			}

			// These two keep a managed identity on the emulator.
			s.Environment = []string{"IDENTITY_ENDPOINT=" + s.Azure.IdentityEndpoint, "IDENTITY_HEADER=" + s.Azure.IdentityHeader}
			for _, variable := range pod.Containers[0].Env {
				value := variable.Value
				if variable.ValueFrom != nil {
					value = secret[variable.ValueFrom.SecretKeyRef.Key]
				} else if value == azureTokenPath(t, pod) {
					value = tokenFile
				}
				s.Environment = append(s.Environment, variable.Name+"="+value)
			}
			s.Start(test.option)
			s.AwaitReady(s.Management)
			s.Expect("a token for the base zone's principal", s.Azure.TokensIssued("base") > 0)
		})
	}
}

func TestWriterToleratesTheControlPlane(t *testing.T) {
	t.Parallel()
	want := core.Toleration{Key: "node-role.kubernetes.io/control-plane", Effect: core.TaintEffectNoSchedule}
	if got := deploy.Shipped(t, "azuresync").Pod.Spec.Tolerations; !slices.Contains(got, want) {
		t.Errorf("the tolerations are %v", got)
	}
}
