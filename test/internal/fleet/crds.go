package fleet

import (
	"errors"
	"os"
	"slices"
	"strings"

	rbac "k8s.io/api/rbac/v1"
	extensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

const (
	clusterGroup = "cluster.x-k8s.io"
	infraGroup   = "infrastructure.cluster.x-k8s.io"
)

// Install adds small CRDs for Cluster, at the one version given, and for the infrastructure kinds.
// A CRD in one of the files takes the place of the small one.
func Install(api *kubeapi.Cluster, clusterVersion string, files ...string) error {
	crds := SmallCRDs(clusterVersion)
	for _, file := range files {
		crd := new(extensions.CustomResourceDefinition)
		text, err := os.ReadFile(file)
		if err := errors.Join(err, yaml.Unmarshal(text, crd)); err != nil {
			return err
		}
		crds = append(slices.DeleteFunc(crds, func(small *extensions.CustomResourceDefinition) bool { return small.Name == crd.Name }), crd)
	}
	return api.Install(crds...)
}

// SmallCRDs have only the fields that every object has, and take any spec.
func SmallCRDs(clusterVersion string) []*extensions.CustomResourceDefinition {
	return []*extensions.CustomResourceDefinition{
		smallCRD(clusterGroup, "Cluster", "clusters", anyStatus, clusterVersion),
		smallCRD(infraGroup, "AzureCluster", "azureclusters", anyStatus, "v1beta1"),
		smallCRD(infraGroup, "AzureClusterIdentity", "azureclusteridentities", anyStatus, "v1beta1"),
		smallCRD(infraGroup, "AzureASOManagedCluster", "azureasomanagedclusters", onlyReady, "v1beta1"),
		smallCRD(infraGroup, "AzureManagedCluster", "azuremanagedclusters", onlyReady, "v1beta1"),
		// This makes v1beta2 the group's preferred version, in which there is no AzureCluster.
		smallCRD(infraGroup, "VSphereCluster", "vsphereclusters", anyStatus, "v1beta1", "v1beta2"),
		smallCRD(infraGroup, "MetalCluster", "metalclusters", onlyReady, "v1alpha1"),
	}
}

type schema = extensions.JSONSchemaProps

var (
	anyStatus = schema{Type: "object", XPreserveUnknownFields: new(true)}
	onlyReady = schema{Type: "object", Properties: map[string]schema{"ready": {Type: "boolean"}}}
)

func smallCRD(group, kind, plural string, status schema, versions ...string) *extensions.CustomResourceDefinition {
	crd := &extensions.CustomResourceDefinition{
		TypeMeta:   meta.TypeMeta{APIVersion: extensions.SchemeGroupVersion.String(), Kind: "CustomResourceDefinition"},
		ObjectMeta: meta.ObjectMeta{Name: plural + "." + group},
		Spec: extensions.CustomResourceDefinitionSpec{
			Group: group, Scope: extensions.NamespaceScoped,
			Names: extensions.CustomResourceDefinitionNames{Kind: kind, Plural: plural, Singular: strings.ToLower(kind)},
		},
	}
	for i, version := range versions {
		crd.Spec.Versions = append(crd.Spec.Versions, extensions.CustomResourceDefinitionVersion{
			Name: version, Served: true, Storage: i == len(versions)-1,
			Subresources: &extensions.CustomResourceSubresources{Status: &extensions.CustomResourceSubresourceStatus{}},
			Schema: &extensions.CustomResourceValidation{
				OpenAPIV3Schema: &schema{Type: "object", Properties: map[string]schema{"spec": anyStatus, "status": status}},
			},
		})
	}
	return crd
}

// ServeOnlyRole is what the README says that "serve only" needs.
var ServeOnlyRole = []rbac.PolicyRule{
	kubeapi.Permit(clusterGroup, kubeapi.ListWatch, "clusters"),
	kubeapi.Permit(infraGroup, kubeapi.ListWatch, "azureclusters"),
}

// WriterRole is what the README says that any other stanza needs.
var WriterRole = []rbac.PolicyRule{
	kubeapi.Permit(clusterGroup, []string{"get", "list", "watch", "patch"}, "clusters"),
	kubeapi.Permit(infraGroup, []string{"get", "list", "watch", "patch"},
		"azureclusters", "azureasomanagedclusters", "azuremanagedclusters", "vsphereclusters", "metalclusters"),
	kubeapi.Permit(infraGroup, []string{"patch"}, "azureclusters/status", "vsphereclusters/status", "metalclusters/status"),
	kubeapi.Permit(infraGroup, kubeapi.ListWatch, "azureclusteridentities"),
	kubeapi.Permit("", []string{"get"}, "secrets", "namespaces"),
	kubeapi.Permit("", []string{"create", "patch"}, "events"),
	kubeapi.Permit("coordination.k8s.io", []string{"get", "create", "update"}, "leases"),
}
