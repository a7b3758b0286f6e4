package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

// loaders is enough writers at a time to keep the API server busy.
const loaders = 16

// largeCluster is a real API server that holds a world.
type largeCluster struct {
	*kubeapi.Durable
	world
}

func (b *bench) clusterData() string {
	return filepath.Join(b.cache, "bench", fmt.Sprintf("cluster-%d-v%d", b.world().services, worldVersion))
}

// ensureClusterData leaves etcd's data in the cache. It gets its name only when it is complete.
func (b *bench) ensureClusterData(ctx context.Context) error {
	data := b.clusterData()
	if _, err := os.Stat(data); err == nil && !b.reload {
		return nil
	}
	progress("Loading %d Services into %s", b.world().services, data)
	if err := os.MkdirAll(filepath.Dir(data), 0o755); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(filepath.Dir(data), "loading-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	api, err := kubeapi.StartDurable(b.cache, dir, serviceRange)
	if err != nil {
		return err
	}
	if err := errors.Join(largeCluster{api, b.world()}.fill(ctx), api.Stop()); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(data), os.Rename(dir, data))
}

func (c largeCluster) fill(ctx context.Context) error {
	for i := range c.namespaces() {
		if err := c.Create(ctx, &core.Namespace{ObjectMeta: meta.ObjectMeta{Name: namespaceName(i)}}); err != nil {
			return err
		}
	}
	var group sync.WaitGroup
	errs := make([]error, loaders)
	for loader := range loaders {
		group.Go(func() {
			for i := loader; i < c.services && errs[loader] == nil; i += loaders {
				errs[loader] = c.add(ctx, nthService(i))
			}
		})
	}
	group.Wait()
	return errors.Join(append(errs, c.add(ctx, wideService))...)
}

func (c largeCluster) add(ctx context.Context, s service) error {
	for _, object := range s.objects() {
		if err := c.Create(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

// provideCluster sets b.cluster, which runs on a copy of the data, so that every run starts alike.
func (b *bench) provideCluster() (stop func() error) {
	var dir string
	var api *kubeapi.Durable
	b.cluster = sync.OnceValues(func() (_ *largeCluster, err error) {
		if dir, err = os.MkdirTemp("", "fleetdns-bench-"); err != nil {
			return nil, err
		}
		if err := os.CopyFS(dir, os.DirFS(b.clusterData())); err != nil {
			return nil, err
		}
		if api, err = kubeapi.StartDurable(b.cache, dir, serviceRange); err != nil {
			return nil, err
		}
		return &largeCluster{api, b.world()}, nil
	})
	return func() (err error) {
		if api != nil {
			err = api.Stop()
		}
		return errors.Join(err, os.RemoveAll(dir))
	}
}

// chainHead is what kubeadm puts before the cache.
const chainHead = "errors\nprometheus 127.0.0.1:{metrics}\nloadbalance"

// kubeadmChain lacks only the forwarder, which no cluster name reaches, and plugins that see no queries.
func kubeadmChain(x build, source string) string {
	return chainHead + "\n" + recordsStanza(x.records, source) + "\ncache 30 {\ndisable success cluster.local\ndisable denial cluster.local\n}"
}

// recordsStanza waits for its data as long as it takes, so that no start or reload serves SERVFAIL.
func recordsStanza(plugin, source string) string {
	return fmt.Sprintf(`%s cluster.local in-addr.arpa ip6.arpa {
	%s
	startup_timeout %s
	pods insecure
	fallthrough in-addr.arpa ip6.arpa
	ttl 30
}`, plugin, source, patience)
}

// serveCluster starts each build on the large cluster, one after the other.
func (b *bench) serveCluster(t *scope) (c *largeCluster, servers []*server) {
	c, source := b.connect(t)
	for _, x := range b.builds() {
		servers = append(servers, b.launchCoreDNS(t, x, kubeadmChain(x, source)).awaitWorld(t, c.world))
	}
	return c, servers
}

// connect returns the large cluster, and the option that leads to it with stock's role.
func (b *bench) connect(t *scope) (c *largeCluster, source string) {
	c, err := b.cluster()
	t.must(err)
	return c, "kubeconfig " + c.NewUser(t, kubeapi.StockRole...).Kubeconfig
}

// awaitWorld waits for an answer that needs the last Service and its slice.
func (s *server) awaitWorld(t *scope, w world) *server {
	return s.awaitAnswer(t, nthService(w.services-1).endpointQuestion(0))
}
