// Package workload follows the Services of a workload cluster that ask for DNS records.
package workload

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/object"
)

const (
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

// restConfig reads a kubeconfig that a tenant may have written. One that runs a command or
// names a file would do so in this pod, and could send the pod's own tokens to any server.
func restConfig(kubeconfig []byte) (*rest.Config, error) {
	file, err := clientcmd.Load(kubeconfig)
	if err != nil {
		// The parser's message may quote a key.
		return nil, errors.New("it is not a kubeconfig")
	}
	for name, user := range file.AuthInfos {
		switch {
		case user.Exec != nil || user.AuthProvider != nil:
			return nil, fmt.Errorf("it is refused, since user %q runs a command or an auth provider", name)
		case user.TokenFile != "" || user.ClientCertificate != "" || user.ClientKey != "":
			return nil, fmt.Errorf("it is refused, since user %q names a local file", name)
		}
	}
	for name, cluster := range file.Clusters {
		if cluster.CertificateAuthority != "" {
			return nil, fmt.Errorf("it is refused, since cluster %q names a local file", name)
		}
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		// This message may quote a proxy's URL, with its password.
		return nil, errors.New("it has no current context with a valid cluster and user")
	}
	return config, nil
}
