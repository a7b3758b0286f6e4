package reconcile

import (
	"context"
	"io"
	stdlog "log"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/signin"
)

func TestMain(m *testing.M) {
	// With the race detector, Go 1.26 can crash when two threads fire one bubble's timers.
	runtime.GOMAXPROCS(1)
	stdlog.SetOutput(io.Discard)
	os.Exit(m.Run())
}

const (
	resync        = 5 * time.Minute
	deleteTimeout = 15 * time.Minute
	apiLink       = "azure-private-endpoint-operator.giantswarm.io/private-link-apiserver-ip"
)

var base = plan.ZoneID{Group: plan.GroupID{Subscription: "sub", Name: "dns"}, Name: "test"}

// rig is a Controller in virtual time, with the management cluster mc, which is paused and so gets no zone.
type rig struct {
	*testing.T
	cfg        Config
	fleet      *fakeFleet
	azure      *fakeAzure
	controller *Controller
	deposed    atomic.Bool
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, fleet: newFakeFleet(), azure: &fakeAzure{zones: map[plan.ZoneID]*plan.Actual{base: {}}, groups: map[plan.GroupID]plan.Labels{}}}
		r.cfg = Config{
			Settings:  intent.Settings{Base: base.Name, Management: keyOf("mc"), TTL: 300},
			BaseGroup: base.Group, Credentials: signin.Credentials{Base: azure.Credential{Managed: true}},
			Azure: r.azure, Lease: keyOf("lease"), Owner: "mc", Selector: labels.Everything(), Resync: resync, DeleteTimeout: deleteTimeout,
		}
		r.fleet.create("mc", "10.0.0.100", "mc")
		r.fleet.pause("mc", true)
		test(r)
	})
}

// start runs a Controller until the test ends or stop is called, and returns when it has nothing more to do at once.
func (r *rig) start(otherDomains ...Config) (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	controller := New(append([]Config{r.cfg}, otherDomains...), r.fleet, func() error {
		if r.deposed.Load() {
			return context.Canceled
		}
		return ctx.Err()
	})
	r.controller = controller
	var running sync.WaitGroup
	running.Go(func() { controller.Run(ctx) })
	r.Cleanup(running.Wait)
	synctest.Wait()
	return func() {
		cancel()
		running.Wait()
	}
}

func zoneOf(name string) plan.ZoneID {
	return plan.ZoneID{Group: plan.GroupID{Subscription: "sub", Name: name}, Name: base.FQDN(name)}
}

// expect checks, once all that is due has run, every delegation and every record named api.
func (r *rig) expect(lines ...string) {
	r.Helper()
	synctest.Wait()
	if got := r.azure.addresses(); !slices.Equal(got, slices.Sorted(slices.Values(lines))) {
		r.Fatalf("Azure has %q, want %q", got, lines)
	}
}

// expectReason checks the condition on a Cluster's infrastructure object. "gone" is for no Cluster.
func (r *rig) expectReason(name, want string) {
	r.Helper()
	synctest.Wait()
	got := "gone"
	if cluster := r.cluster(name); cluster != nil {
		got = cluster.Infra.Condition.Reason
	}
	if got != want {
		r.Fatalf("%s has the reason %q, want %q", name, got, want)
	}
}

func (r *rig) cluster(name string) *capi.Cluster { return r.fleet.Snapshot().Clusters[keyOf(name)] }

func failWith(kind azure.Kind) func(context.Context) error {
	return func(context.Context) error { return &azure.Error{Kind: kind} }
}

func hang(ctx context.Context) error {
	<-ctx.Done()
	return &azure.Error{Kind: azure.Unreachable}
}

func gaps(times []time.Time) (between []time.Duration) {
	for i := 1; i < len(times); i++ {
		between = append(between, times[i].Sub(times[i-1]))
	}
	return between
}
