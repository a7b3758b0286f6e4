package fleet

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

// Cluster is a Cluster with its infrastructure object, both provisioned unless a patch says otherwise.
type Cluster struct {
	Object
	Infra           Object
	Namespace, Name string
	// Zone is where its public zone belongs.
	Zone azure.ZoneID
}

// OnCluster makes a patch for the Cluster. The builders apply all others to the infrastructure object.
func OnCluster(patch string) string { return onCluster + patch }

const onCluster = "# Cluster\n"

// VNet returns the id of the virtual network in a group.
func VNet(group azure.GroupID) string {
	return group.String() + "/providers/Microsoft.Network/virtualNetworks/vnet"
}

func publicBalancer(name string) string {
	return fmt.Sprintf("{type: Public, frontendIPs: [{name: api, publicIP: {name: pip-%s}}]}", name)
}

// PublicCAPZ creates a cluster whose API has a public IP, named pip-NAME, in the group NAME-rg.
func (f *Fleet) PublicCAPZ(name, addr string, patches ...string) Cluster {
	f.t.Helper()
	return f.azureCluster(name, f.CAPZSubscription, WorkloadSubscription, publicBalancer(name), addr, patches)
}

// PrivateCAPZ creates a cluster whose API has an internal load balancer.
func (f *Fleet) PrivateCAPZ(name, addr string, patches ...string) Cluster {
	f.t.Helper()
	return f.azureCluster(name, f.CAPZSubscription, WorkloadSubscription, fmt.Sprintf("{type: Internal, frontendIPs: [{name: api, privateIP: %q}]}", addr), "", patches)
}

func (f *Fleet) azureCluster(name, subscription, identity, balancer, publicAddr string, patches []string) Cluster {
	f.t.Helper()
	group := azure.GroupID{Subscription: subscription, Name: name + "-rg"}
	if _, exists := f.Azure.Group(group); !exists {
		f.Azure.PutGroup(group, "westeurope", nil)
	}
	if publicAddr != "" {
		f.Azure.PutPublicIP(group, "pip-"+name, publicAddr)
	}
	return f.cluster(name, "AzureCluster", "v1beta1", "unused.example.net", group, fmt.Sprintf(`
spec:
  subscriptionID: %s
  resourceGroup: %s
  location: westeurope
  identityRef: {kind: AzureClusterIdentity, namespace: %s, name: %s}
  networkSpec: {vnet: {name: vnet, id: %s}, apiServerLB: %s}
status:
  conditions: [{type: LoadBalancersReady, status: "True", lastTransitionTime: "2026-01-01T00:00:00Z"}]`,
		subscription, group.Name, f.Label, identity, VNet(group), balancer), patches)
}

// VSphere creates a cluster outside Azure. Its Services are those behind kubeconfig, if that is not empty.
func (f *Fleet) VSphere(name, host string, kubeconfig []byte, patches ...string) Cluster {
	f.t.Helper()
	if len(kubeconfig) > 0 {
		f.Secret(name+"-kubeconfig", "value", string(kubeconfig))
	}
	return f.Other("VSphereCluster", "v1beta2", name, host, append([]string{"spec: {server: vcenter.example.net}"}, patches...)...)
}

// AKS creates a cluster of Azure Service Operator's kind.
func (f *Fleet) AKS(name string, patches ...string) Cluster {
	f.t.Helper()
	return f.Other("AzureASOManagedCluster", "v1beta1", name, name+".hcp.example.net", patches...)
}

// Other creates a cluster of any kind but AzureCluster.
func (f *Fleet) Other(kind, version, name, host string, patches ...string) Cluster {
	f.t.Helper()
	return f.cluster(name, kind, version, host, azure.GroupID{Subscription: ManagementSubscription, Name: name}, "spec: {}", patches)
}

func (f *Fleet) cluster(name, kind, version, host string, group azure.GroupID, infra string, patches []string) Cluster {
	f.t.Helper()
	forCluster := func(patch string) bool { return strings.HasPrefix(patch, onCluster) }
	c := Cluster{Namespace: f.Namespace, Name: name, Zone: azure.ZoneID{Group: group, Name: name + "." + Base}}
	c.Infra = f.create(infraGroup+"/"+version, kind, name, infra, slices.DeleteFunc(slices.Clone(patches), forCluster)...)

	ref := "apiGroup: " + infraGroup
	if f.clusterVersion == "v1beta1" {
		ref = fmt.Sprintf("apiVersion: %s/%s, namespace: %s", infraGroup, version, f.Namespace)
	}
	patches = slices.DeleteFunc(slices.Clone(patches), func(patch string) bool { return !forCluster(patch) })
	c.Object = f.create(clusterGroup+"/"+f.clusterVersion, "Cluster", name, fmt.Sprintf(`
spec:
  controlPlaneEndpoint: {host: %q, port: 6443}
  infrastructureRef: {%s, kind: %s, name: %q}
status: {phase: Provisioned}`, host, ref, kind, c.Infra.id.GetName()),
		append([]string{"metadata: {labels: {fleet: " + f.Label + "}}"}, patches...)...)
	return c
}

// APIZone returns the private zone through which the management cluster reaches a cluster's API.
func (f *Fleet) APIZone(c Cluster) azure.ZoneID {
	return azure.ZoneID{Group: f.Management.Zone.Group, Name: c.Zone.Name, Private: true}
}

// IngressZone returns the private zone through which a cluster reaches the management cluster.
func (f *Fleet) IngressZone(c Cluster) azure.ZoneID {
	return azure.ZoneID{Group: c.Zone.Group, Name: f.Management.Zone.Name, Private: true}
}

// Service creates a LoadBalancer Service that asks for records, on a workload cluster's
// API server. In kube-system it is ingress-nginx's. hostname and addr may be empty.
func Service(t T, workload *kubeapi.Cluster, namespace, name, hostname, addr string, patches ...string) Object {
	t.Helper()
	patches = append([]string{Annotation("external-dns.alpha.kubernetes.io/hostname", hostname)}, patches...)
	if addr != "" {
		patches = append(patches, fmt.Sprintf("status: {loadBalancer: {ingress: [{ip: %q}]}}", addr))
	}
	return Create(t, workload, fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata:
  namespace: %s
  name: %s
  labels: {app.kubernetes.io/name: ingress-nginx}
  annotations: {giantswarm.io/external-dns: managed}
spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ports: [{port: 443}]}`, namespace, name), patches...)
}
