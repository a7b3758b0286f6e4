package reconcile

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/signin"
)

// Config is a stanza's options.
type Config struct {
	intent.Settings
	BaseGroup   plan.GroupID
	Credentials signin.Credentials

	Owner    string
	Selector labels.Selector

	Resync, DeleteTimeout time.Duration

	Adopt           bool
	Former          []string
	DryRun, Release bool
}

func (cfg Config) claim(key capi.Key) plan.Claim {
	return plan.Claim{Owner: cfg.Owner, Cluster: key, Adopt: cfg.Adopt, Former: cfg.Former}
}

// isActive reports whether anything may be done for a Cluster.
func (cfg Config) isActive(cluster *capi.Cluster) bool {
	// A deleted Cluster can get no finalizer any more, so without one nothing may be written for it before its clean-up.
	unguarded := cluster.AwaitsHook() && !cluster.Has(capi.Finalizer)
	return cfg.Selector.Matches(cluster.Labels) && !cluster.IsPaused() && !unguarded
}

// Fleet is what a Controller needs of a capi.Fleet.
type Fleet interface {
	signin.Kubernetes
	objectWriter
	Snapshot() *capi.Snapshot
	Reread(context.Context, capi.Key, *capi.Infra) (*capi.Cluster, error)
	EventSink() *coreclient.EventSinkImpl
}

type objectWriter interface {
	AddFinalizer(context.Context, capi.Object) error
	RemoveFinalizers(ctx context.Context, object capi.Object, finalizers ...string) error
	Annotate(ctx context.Context, object capi.Object, key, text string) error
	SetCondition(context.Context, capi.Object, capi.Condition) error
}

// Cloud is what a Controller needs of an azure.Cloud.
type Cloud interface {
	signin.Cloud
	Forget(idle time.Duration)
}
