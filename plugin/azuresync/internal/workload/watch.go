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
	"sync"
	"time"

	core "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/mirror"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/object"
	"github.com/fleetdns/fleetdns/plugin/internal/kubewatch"
)

// Secrets fetches a Secret's data from the management cluster.
type Secrets func(context.Context, object.Key) (map[string][]byte, error)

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
	cluster, secret object.Key
	secrets         Secrets
	recheck         time.Duration
	gateways        *mirror.Mirror[Service]
	// ingress has a Mirror for each of the namespaces.
	namespaces []string
	ingress    []*mirror.Mirror[Service]
}

// NewWatch returns a Watch that looks for ingress controllers in the namespaces, and calls changed when Services
// would return something else. It looks for a new kubeconfig about once in each recheck.
func NewWatch(cluster object.Key, namespaces []string, secrets Secrets, recheck time.Duration, changed func()) *Watch {
	w := &Watch{
		cluster: cluster, secret: object.Key{Namespace: cluster.Namespace, Name: cluster.Name + "-kubeconfig"}, secrets: secrets, recheck: recheck,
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

func byName(items map[object.Key]*Service) (services []Service) {
	for _, service := range slices.SortedFunc(maps.Values(items), func(a, b *Service) int { return cmp.Compare(a.Name, b.Name) }) {
		services = append(services, *service)
	}
	return services
}

// Run follows the cluster until ctx ends.
func (w *Watch) Run(ctx context.Context) {
	mirror.Retry(ctx, func() {
		if err := w.connect(ctx); err != nil && ctx.Err() == nil {
			w.gateways.Fail(err)
		}
	})
}

func (w *Watch) kubeconfig(ctx context.Context) ([]byte, error) {
	data, err := w.secrets(ctx, w.secret)
	if err == nil && len(data["value"]) == 0 {
		err = fmt.Errorf("the Secret %s has no key \"value\"", w.secret)
	}
	return data["value"], err
}

// connect follows the cluster with the present kubeconfig, until there is another.
func (w *Watch) connect(ctx context.Context) error {
	kubeconfig, err := w.kubeconfig(ctx)
	if err != nil {
		return err
	}
	config, err := restConfig(kubeconfig)
	if err != nil {
		return fmt.Errorf("the kubeconfig in Secret %s: %w", w.secret, err)
	}
	// With a dialer of its own, the transport stays out of client-go's cache and can be closed.
	config.Dial = (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	config.UserAgent, config.WarningHandler = "fleetdns-azuresync", rest.NoWarnings{}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return fmt.Errorf("the kubeconfig in Secret %s has an unusable certificate or key", w.secret)
	}
	defer utilnet.CloseIdleConnectionsFor(httpClient.Transport)
	client, err := mirror.NewClient(config, httpClient)
	if err != nil {
		return errors.New("the kubeconfig in Secret " + w.secret.String() + " has an unusable server address")
	}

	ctx, cancel := context.WithCancel(ctx)
	var following sync.WaitGroup
	defer following.Wait()
	defer cancel()
	follow := func(m *mirror.Mirror[Service], namespace, selector string) {
		source := mirror.Source{Client: client, Kind: "Service", Cluster: "Cluster " + w.cluster.String()}
		source.Resource = kubewatch.Resource{GroupVersionResource: core.SchemeGroupVersion.WithResource("services"), Namespace: namespace, Labels: selector}
		following.Go(func() { m.Follow(ctx, source) })
	}
	for i, namespace := range w.namespaces {
		follow(w.ingress[i], namespace, ingressSelector)
	}
	follow(w.gateways, gatewayNamespace, "")
	w.awaitRotation(ctx, kubeconfig)
	return nil
}

// awaitRotation fetches the kubeconfig at each recheck, and more often while the cluster is out of reach with it.
func (w *Watch) awaitRotation(ctx context.Context, inUse []byte) {
	ctx, rotated := context.WithCancel(ctx)
	defer rotated()
	checked := time.Now()
	mirror.Retry(ctx, func() {
		if w.Services().Failure == "" && time.Since(checked) < w.recheck {
			return
		}
		checked = time.Now()
		// A connection that works is worth keeping when the Secret cannot be read.
		if latest, err := w.kubeconfig(ctx); err == nil && !bytes.Equal(latest, inUse) {
			rotated()
		}
	})
}
