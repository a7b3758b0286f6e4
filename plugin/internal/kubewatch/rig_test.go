package kubewatch

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
	"github.com/fleetdns/fleetdns/test/apitest"
)

var services = Resource{GroupVersionResource: core.SchemeGroupVersion.WithResource("services"), Item: &core.Service{}, List: &core.ServiceList{}}

// rig is a running Reflector of Services, with its server. It is also the Reflector's store and observer.
type rig struct {
	*apitest.Script
	t         *testing.T
	reflector *Reflector[string]

	mu        sync.Mutex // guards the fields below
	names     map[string]bool
	failures  []error
	stalls    int
	rollbacks []Rollback
}

func newRig(t *testing.T, options Options) *rig {
	script := apitest.NewScript(t)
	options.Resource = services
	r := follow(t, newClient(t, script.Server, Limits{}), options)
	r.Script = script
	return r
}

func newClient(t *testing.T, server *apitest.Server, limits Limits) *Client {
	scheme := runtime.NewScheme()
	if err := core.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	server.Config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := NewClient(server.Config, &http.Client{Transport: server.Config.Transport}, limits)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

// follow returns a rig that has no Script.
func follow(t *testing.T, client *Client, options Options) *rig {
	r := &rig{t: t}
	r.reflector = New(client, options, r, r)
	apitest.Go(t, func(ctx context.Context) { r.reflector.Run(kubeclient.Quiet(ctx, clog.NewWithPlugin("test"))) })
	return r
}

// newSyncedRig has listed the Service "a" at version 100, and has a watch open.
func newSyncedRig(t *testing.T) (*rig, apitest.Call) {
	r := newRig(t, Options{StartFromCache: true})
	r.Version.Store(100)
	r.Next(apitest.PagedList).Page(100, "", apitest.Service("a", 90))
	watch := r.openWatch(100)
	r.expect("a")
	return r, watch
}

func (r *rig) openWatch(version int) apitest.Call {
	r.t.Helper()
	watch := r.NextWatch(version)
	watch.Send("")
	return watch
}

// endOnTime ends a watch that has just opened, as an API server does.
func (r *rig) endOnTime(watch apitest.Call) {
	r.t.Helper()
	timeout, err := time.ParseDuration(watch.URL.Query().Get("timeoutSeconds") + "s")
	if err != nil {
		r.t.Fatal(err)
	}
	time.Sleep(timeout)
	watch.End()
}

// expect checks the names in the store, followed by "(stale)" if changes are not arriving.
func (r *rig) expect(want string) {
	r.t.Helper()
	synctest.Wait()
	time.Sleep(time.Nanosecond) // so that an outage has a length
	stale := r.reflector.DownFor() > 0
	r.mu.Lock()
	defer r.mu.Unlock()
	words := slices.Sorted(maps.Keys(r.names))
	if r.names == nil {
		words = []string{"unsynced"}
	} else if stale {
		words = append(words, "(stale)")
	}
	if got := strings.Join(words, " "); got != want {
		r.t.Fatalf("the store is %q, want %q", got, want)
	}
}

func (r *rig) expectReports(stalls int, rollbacks ...Rollback) {
	r.t.Helper()
	r.locked(func() {
		if got, want := fmt.Sprint(r.stalls, r.rollbacks), fmt.Sprint(stalls, rollbacks); got != want {
			r.t.Errorf("stalls and rollbacks are %s, want %s", got, want)
		}
	})
}

func (r *rig) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (*rig) Parse(object meta.Object) string { return object.GetName() }

func (r *rig) Replace(names []string) {
	r.locked(func() {
		r.names = map[string]bool{}
		for _, name := range names {
			r.names[name] = true
		}
	})
}

func (r *rig) Put(object meta.Object)    { r.locked(func() { r.names[object.GetName()] = true }) }
func (r *rig) Delete(object meta.Object) { r.locked(func() { delete(r.names, object.GetName()) }) }

func (r *rig) Failed(_ string, err error) { r.locked(func() { r.failures = append(r.failures, err) }) }
func (r *rig) Stalled(time.Duration)      { r.locked(func() { r.stalls++ }) }
func (*rig) Watching(time.Duration)       {}
func (r *rig) RolledBack(step Rollback)   { r.locked(func() { r.rollbacks = append(r.rollbacks, step) }) }
