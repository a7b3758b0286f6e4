// Package workload follows the Services of a workload cluster that ask for DNS records.
package workload

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/mirror"
	"github.com/fleetdns/fleetdns/plugin/internal/kubewatch"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

const (
	ingressSelector  = "app.kubernetes.io/name in (ingress-nginx,nginx-ingress-controller)"
	gatewayNamespace = "envoy-gateway-system"

	managedAnnotation = "giantswarm.io/external-dns"
)

var hostnameAnnotations = []string{"external-dns.alpha.kubernetes.io/hostname", "external-dns.kubernetes.io/hostname"}

// Service is a LoadBalancer Service that has opted in. Nothing in it has been validated.
type Service struct {
	mirror.Key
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
	s := &Service{Key: mirror.KeyOf(u)}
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

// Secrets fetches a Secret's data from the management cluster.
type Secrets func(context.Context, mirror.Key) (map[string][]byte, error)

// Services is what is known of a workload cluster.
type Services struct {
	// Ingress and Gateways are in order of their namespaces in the option, and then of their names.
	Ingress, Gateways []Service
	// Synced says that all have been whole lists.
	Synced bool
	// Failure is why changes are not arriving, if they are not.
	Failure string
}

// Watch follows one workload cluster.
type Watch struct {
	cluster, secret mirror.Key
	secrets         Secrets
	recheck         time.Duration
	gateways        *mirror.Mirror[Service]
	// ingress has a Mirror for each of the namespaces.
	namespaces []string
	ingress    []*mirror.Mirror[Service]
}

// NewWatch returns a Watch that looks for ingress controllers in the namespaces, and calls changed when Services
// would return something else. It looks for a new kubeconfig about once in each recheck.
func NewWatch(cluster mirror.Key, namespaces []string, secrets Secrets, recheck time.Duration, changed func()) *Watch {
	w := &Watch{
		cluster: cluster, secret: mirror.Key{Namespace: cluster.Namespace, Name: cluster.Name + "-kubeconfig"}, secrets: secrets, recheck: recheck,
		gateways: mirror.New(parseService, changed), namespaces: namespaces,
	}
	for range namespaces {
		w.ingress = append(w.ingress, mirror.New(parseService, changed))
	}
	return w
}

// Services returns the present state.
func (w *Watch) Services() Services {
	gateways := w.gateways.State()
	s, err := Services{Gateways: byName(gateways.Items), Synced: gateways.Synced}, gateways.Err
	for _, m := range w.ingress {
		ingress := m.State()
		s.Ingress, s.Synced, err = append(s.Ingress, byName(ingress.Items)...), s.Synced && ingress.Synced, cmp.Or(ingress.Err, err)
	}
	if err != nil {
		s.Failure = err.Error()
	}
	return s
}

func byName(items map[mirror.Key]*Service) (services []Service) {
	for _, service := range slices.SortedFunc(maps.Values(items), func(a, b *Service) int { return cmp.Compare(a.Name, b.Name) }) {
		services = append(services, *service)
	}
	return services
}

// Run follows the cluster until ctx ends. It fetches the kubeconfig at each recheck, and more often while the cluster is out of reach.
func (w *Watch) Run(ctx context.Context) {
	var inUse []byte
	var checked time.Time
	disconnect := func() {}
	for ctx.Err() == nil {
		mirror.Retry(ctx, 30*time.Second, func() (connected bool) {
			if w.Services().Failure == "" && time.Since(checked) < w.recheck {
				return false
			}
			checked = time.Now()
			data, err := w.secrets(ctx, w.secret)
			// A connection that works is worth keeping when the Secret cannot be read.
			if latest := data["value"]; inUse != nil && (len(latest) == 0 || bytes.Equal(latest, inUse)) {
				return false
			}
			disconnect()
			var follow func(context.Context)
			if inUse = nil; err == nil {
				follow, err = w.connect(data["value"])
			}
			if err == nil {
				inUse, disconnect = data["value"], lifecycle.Go(follow)
			} else if ctx.Err() == nil {
				w.gateways.Fail(err)
			}
			return err == nil
		})
	}
	disconnect()
}

// connect returns the function that follows the cluster with a kubeconfig.
func (w *Watch) connect(kubeconfig []byte) (func(context.Context), error) {
	if len(kubeconfig) == 0 {
		return nil, fmt.Errorf("the Secret %s has no key \"value\"", w.secret)
	}
	config, err := restConfig(kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig in Secret %s: %w", w.secret, err)
	}
	// With a dialer of its own, the transport stays out of client-go's cache and can be closed.
	config.Dial = (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	config.UserAgent, config.WarningHandler = "fleetdns-azuresync", rest.NoWarnings{}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig in Secret %s has an unusable certificate or key", w.secret)
	}
	client, err := mirror.NewClient(config, httpClient)
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig in Secret %s has an unusable server address", w.secret)
	}

	return func(ctx context.Context) {
		var following sync.WaitGroup
		follow := func(m *mirror.Mirror[Service], namespace, selector string) {
			source := mirror.Source{Client: client, Kind: "Service", Cluster: "Cluster " + w.cluster.String()}
			source.Resource = kubewatch.Resource{GroupVersionResource: core.SchemeGroupVersion.WithResource("services"), Namespace: namespace, Labels: selector}
			following.Go(func() { m.Follow(ctx, source) })
		}
		for i, namespace := range w.namespaces {
			follow(w.ingress[i], namespace, ingressSelector)
		}
		follow(w.gateways, gatewayNamespace, "")
		following.Wait()
		utilnet.CloseIdleConnectionsFor(httpClient.Transport)
	}, nil
}
