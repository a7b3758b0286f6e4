package apiwatch

import (
	"errors"

	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	mcs "sigs.k8s.io/mcs-api/pkg/apis/v1alpha1"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/internal/kubewatch"
)

var endpointSlices = kubewatch.Resource{
	GroupVersionResource: discovery.SchemeGroupVersion.WithResource("endpointslices"),
	Item:                 &discovery.EndpointSlice{}, List: &discovery.EndpointSliceList{},
}

// resources say where the API keeps each kind.
var resources = map[index.Kind]kubewatch.Resource{
	index.Namespaces: {
		GroupVersionResource: core.SchemeGroupVersion.WithResource("namespaces"),
		Item:                 &core.Namespace{}, List: &core.NamespaceList{},
		ClusterScoped: true,
	},
	index.Services: {
		GroupVersionResource: core.SchemeGroupVersion.WithResource("services"),
		Item:                 &core.Service{}, List: &core.ServiceList{},
	},
	index.Pods: {
		GroupVersionResource: core.SchemeGroupVersion.WithResource("pods"),
		Item:                 &core.Pod{}, List: &core.PodList{},
		Fields: "status.phase!=Succeeded,status.phase!=Failed,status.phase!=Unknown",
	},
	index.Slices:       endpointSlices,
	index.ImportSlices: endpointSlices,
	index.Imports: {
		GroupVersionResource: schema.GroupVersion(mcs.GroupVersion).WithResource("serviceimports"),
		Item:                 &mcs.ServiceImport{}, List: &mcs.ServiceImportList{},
	},
}

var codecs = func() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	utilruntime.Must(errors.Join(core.AddToScheme(scheme), discovery.AddToScheme(scheme), mcs.Install(scheme)))
	return serializer.NewCodecFactory(scheme).WithoutConversion()
}()
