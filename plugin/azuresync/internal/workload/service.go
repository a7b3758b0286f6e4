// Package workload follows the Services of a workload cluster that ask for DNS records.
package workload

import (
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/object"
)

const (
	ingressNamespace = "kube-system"
	ingressSelector  = "app.kubernetes.io/name in (ingress-nginx,nginx-ingress-controller)"
	gatewayNamespace = "envoy-gateway-system"

	managedAnnotation = "giantswarm.io/external-dns"
)

var hostnameAnnotations = []string{"external-dns.alpha.kubernetes.io/hostname", "external-dns.kubernetes.io/hostname"}

// Service is a LoadBalancer Service that has opted in. Nothing in it has been validated.
type Service struct {
	object.Key
	// Names come from the hostname annotations.
	Names []string
	// Addresses are the load balancer's IP addresses and host names.
	Addresses []string
}

func parseService(u *unstructured.Unstructured) *Service {
	annotations := u.GetAnnotations()
	kind, _, _ := unstructured.NestedString(u.Object, "spec", "type")
	if annotations[managedAnnotation] != "managed" || kind != string(core.ServiceTypeLoadBalancer) {
		return nil
	}
	s := &Service{Key: object.KeyOf(u)}
	for _, key := range hostnameAnnotations {
		for name := range strings.SplitSeq(annotations[key], ",") {
			if name = strings.TrimSpace(name); name != "" && !slices.Contains(s.Names, name) {
				s.Names = append(s.Names, name)
			}
		}
	}

	var status core.LoadBalancerStatus
	fields, _, _ := unstructured.NestedMap(u.Object, "status", "loadBalancer")
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &status) // then it has no address, and keeps its records
	for _, ingress := range status.Ingress {
		for _, address := range []string{ingress.IP, ingress.Hostname} {
			if address != "" {
				s.Addresses = append(s.Addresses, address)
			}
		}
	}
	return s
}
