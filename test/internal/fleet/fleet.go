// Package fleet builds what azuresync works on: Cluster API objects on a real API server, and
// the Azure that goes with them in the emulator. No controller runs, so it fills in statuses itself.
package fleet

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

// T is the part of testing.TB that a program can supply too.
type T interface {
	Helper()
	Fatal(args ...any)
	Cleanup(func())
	TempDir() string
}

// These are the same in every Fleet, each of which has an Azure of its own.
const (
	Base   = "k8s.example.com"
	Tenant = "tenant"

	// Each subscription has one principal, named after it, with no rights in the others.
	BaseSubscription       = "dns"
	ManagementSubscription = "management"
	WorkloadSubscription   = "workload"

	// ManagementAddr is that of the management cluster's API.
	ManagementAddr = "192.0.2.1"

	// APILink and IngressLink are the annotations that ask for private zones.
	APILink     = "azure-private-endpoint-operator.giantswarm.io/private-link-apiserver-ip"
	IngressLink = "azure-private-endpoint-operator.giantswarm.io/private-link-mc-ingress-ip"
)

// BaseZone exists from the start.
var BaseZone = azure.ZoneID{Group: azure.GroupID{Subscription: BaseSubscription, Name: "dns"}, Name: Base}

// Fleet is a management cluster named mc, with its workload clusters. Several can share an API server:
// each has its own namespace, and labels its Clusters with that.
type Fleet struct {
	API   *kubeapi.Cluster
	Azure *azure.Cloud
	// Namespace is where objects are created, and Label is the first such.
	Namespace, Label string
	Management       Cluster
	// CAPZSubscription is a second one of the workload principal. Were it the same in two Fleets, their clusters would share zones.
	CAPZSubscription string
	// CAFile verifies the emulator.
	CAFile string

	t              T
	clusterVersion string
}

// SecretOf returns a principal's client secret.
func SecretOf(principal string) string { return "s3cret-of-" + principal }

// New needs an API server on which Install has run, with the same version.
func New(t T, api *kubeapi.Cluster, clusterVersion string, options azure.Options) *Fleet {
	t.Helper()
	f := NewBare(t, api, clusterVersion, options)
	f.AddManagement()
	return f
}

// NewBare is New without the management cluster and the identities, so it needs no CRD yet.
func NewBare(t T, api *kubeapi.Cluster, clusterVersion string, options azure.Options) *Fleet {
	t.Helper()
	cloud, err := azure.Start(options)
	must(t, err)
	t.Cleanup(cloud.Close)
	f := (&Fleet{API: api, Azure: cloud, CAFile: filepath.Join(t.TempDir(), "azure-ca.pem"), t: t, clusterVersion: clusterVersion}).InNewNamespace()
	f.Label, f.CAPZSubscription = f.Namespace, WorkloadSubscription+"-"+f.Namespace
	must(t, os.WriteFile(f.CAFile, cloud.CAPEM, 0o600))

	for _, name := range []string{BaseSubscription, ManagementSubscription, WorkloadSubscription} {
		cloud.SetPrincipal(azure.Principal{Tenant: Tenant, ClientID: name, Secret: SecretOf(name), Subscriptions: []string{name, name + "-" + f.Label}})
	}
	cloud.PutGroup(BaseZone.Group, "westeurope", nil)
	cloud.PutZone(BaseZone, nil)
	return f
}

// AddManagement completes NewBare.
func (f *Fleet) AddManagement() {
	f.t.Helper()
	f.addIdentities()
	f.Management = f.azureCluster("mc", ManagementSubscription, ManagementSubscription, publicBalancer("mc"), ManagementAddr, nil)
}

func (f *Fleet) addIdentities() {
	f.t.Helper()
	for _, name := range []string{ManagementSubscription, WorkloadSubscription} {
		f.Secret(name, "clientSecret", SecretOf(name))
		f.Identity(name)
	}
}

// InNewNamespace returns the same Fleet, creating its objects in a new namespace.
func (f *Fleet) InNewNamespace() *Fleet {
	f.t.Helper()
	moved := *f
	moved.Namespace = Create(f.t, f.API, "{apiVersion: v1, kind: Namespace, metadata: {generateName: org-}}").id.GetName()
	return &moved
}

func (f *Fleet) create(apiVersion, kind, name, rest string, patches ...string) Object {
	f.t.Helper()
	return Create(f.t, f.API, fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {namespace: %s, name: %q}\n%s", apiVersion, kind, f.Namespace, name, rest), patches...)
}

// Secret creates a Secret with one key.
func (f *Fleet) Secret(name, key, value string) Object {
	f.t.Helper()
	return f.create("v1", "Secret", name, fmt.Sprintf("stringData: {%s: %q}", key, value))
}

// Identity creates an AzureClusterIdentity for all namespaces, whose principal and Secret have its name.
func (f *Fleet) Identity(name string, patches ...string) Object {
	f.t.Helper()
	return f.create(infraGroup+"/v1beta1", "AzureClusterIdentity", name, fmt.Sprintf(
		"spec: {type: ServicePrincipal, tenantID: %s, clientID: %s, clientSecret: {name: %[2]s}, allowedNamespaces: {}}", Tenant, name), patches...)
}

// Env is the environment that gives azuresync the base zone. With it, a managed identity comes from the emulator.
func (f *Fleet) Env() []string {
	return []string{
		"AZURE_TENANT_ID=" + Tenant, "AZURE_SUBSCRIPTION_ID=" + BaseSubscription,
		"AZURE_CLIENT_ID=" + BaseSubscription, "AZURE_CLIENT_SECRET=" + SecretOf(BaseSubscription),
		"IDENTITY_ENDPOINT=" + f.Azure.IdentityEndpoint, "IDENTITY_HEADER=" + f.Azure.IdentityHeader,
	}
}

// AddBaseZone creates the zone of another base domain beside BaseZone.
func (f *Fleet) AddBaseZone(name string) azure.ZoneID {
	zone := azure.ZoneID{Group: BaseZone.Group, Name: name}
	f.Azure.PutZone(zone, nil)
	return zone
}

// Stanza returns an azuresync stanza for this Fleet alone, with more options.
func (f *Fleet) Stanza(kubeconfig string, options ...string) string {
	return strings.Join(append([]string{
		"azuresync " + Base + " {",
		"resource_group " + BaseZone.Group.Name,
		"management_cluster " + f.Label + "/mc",
		"lease " + f.Label + "/azuresync",
		"selector fleet=" + f.Label,
		"kubeconfig " + kubeconfig,
		fmt.Sprintf("cloud %s %s %s", f.Azure.ARMURL, f.Azure.AuthorityURL, f.CAFile),
	}, options...), "\n") + "\n}"
}
