// Package leader decides, by a Lease, which replica may write.
package leader

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"sync"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"

	"github.com/fleetdns/fleetdns/plugin/internal/errtext"
	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
)

// The first two are Kubernetes' usual values. Writes stop at renewDeadline, and no other replica starts before leaseDuration.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
	// releaseTimeout bounds how long an API server that is down can delay a shutdown.
	releaseTimeout = 2 * time.Second
)

var log = clog.NewWithPlugin("azuresync")

// identity is the same for the life of the process, so that a reload never competes with itself.
var identity = sync.OnceValue(func() string {
	host, _ := os.Hostname() // the random part is enough
	return host + "_" + rand.Text()[:8]
})

// Elector competes for a Lease.
type Elector struct {
	lease  types.NamespacedName
	leases *coordination.CoordinationV1Client

	mu sync.Mutex // guards the fields below
	// term is nil unless this replica leads.
	term    context.Context
	endTerm context.CancelFunc
	renewed time.Time
	// begun is closed when the next term begins.
	begun chan struct{}

	// failure is the last one logged. Only Run uses it.
	failure string
}

// New contacts nothing.
func New(config *rest.Config, lease types.NamespacedName) (*Elector, error) {
	config = rest.CopyConfig(config)
	config.Timeout = renewDeadline / 2 // so that one request that hangs does not cost the Lease
	leases, err := coordination.NewForConfig(config)
	return &Elector{lease: lease, leases: leases, begun: make(chan struct{})}, err
}

func (e *Elector) newLock() *resourcelock.LeaseLock {
	return &resourcelock.LeaseLock{
		LeaseMeta: meta.ObjectMeta{Namespace: e.lease.Namespace, Name: e.lease.Name},
		Client:    e.leases, LockConfig: resourcelock.ResourceLockConfig{Identity: identity()},
	}
}

// Run competes until ctx ends. It does not release the Lease.
func (e *Elector) Run(ctx context.Context) {
	ctx = kubeclient.Quiet(ctx, log)
	for ctx.Err() == nil {
		// Terms begin and end in the lock, which knows sooner than these callbacks would.
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Lock: observedLock{e.newLock(), e}, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
		})
		if e.end() && ctx.Err() == nil {
			log.Warningf("Lost the Lease %s, which could not be renewed: writing has stopped", e.lease)
		}
	}
}

// Release lets another replica take over at once. Call it after Run, and after the last write.
func (e *Elector) Release() {
	ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
	defer cancel()
	lock := e.newLock()
	// A renewal that was cancelled may still land between the two requests. After any other failure the Lease expires.
	_ = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		record, _, err := lock.Get(ctx)
		if err != nil || record.HolderIdentity != identity() {
			return err
		}
		record.HolderIdentity, record.LeaseDurationSeconds = "", 1
		return lock.Update(ctx, *record)
	})
}

// Lead calls work once for each term in which this replica leads, with a context that ends with the term, until ctx ends.
func (e *Elector) Lead(ctx context.Context, work func(context.Context)) {
	for ctx.Err() == nil {
		e.mu.Lock()
		term, begun := e.term, e.begun
		e.mu.Unlock()
		if term == nil {
			select {
			case <-ctx.Done():
			case <-begun:
			}
			continue
		}
		term, cancel := context.WithCancel(term)
		stop := context.AfterFunc(ctx, cancel)
		work(term)
		stop()
		cancel()
	}
}

var errNotLeading = errors.New("this replica no longer holds the Lease")

// Check returns nil while it is safe to write. It goes by the clock, so it also
// stops a process that was frozen and has yet to find out that it was replaced.
func (e *Elector) Check() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.term == nil || time.Since(e.renewed) > renewDeadline {
		return errNotLeading
	}
	return nil
}

func (e *Elector) held(since time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.renewed, e.failure = since, ""
	if e.term == nil {
		log.Infof("Holding the Lease %s as %s: this replica writes", e.lease, identity())
		e.term, e.endTerm = context.WithCancel(context.Background())
		close(e.begun)
		e.begun = make(chan struct{})
	}
}

func (e *Elector) end() (wasLeading bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if wasLeading = e.term != nil; wasLeading {
		e.endTerm()
		e.term = nil
	}
	return wasLeading
}

// observedLock tells an Elector what each request shows. client-go alone would go on
// leading until its deadline after it has seen that another replica holds the Lease.
type observedLock struct {
	resourcelock.Interface
	elector *Elector
}

func (l observedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	if !apierrors.IsNotFound(err) {
		l.report(ctx, err)
	}
	if err == nil && record.HolderIdentity != l.Identity() && l.elector.end() {
		log.Warningf("Lost the Lease %s to %q: writing has stopped", l.elector.lease, record.HolderIdentity)
	}
	return record, raw, err
}

func (l observedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, l.Interface.Create, record)
}

func (l observedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, l.Interface.Update, record)
}

func (l observedLock) write(ctx context.Context, send func(context.Context, resourcelock.LeaderElectionRecord) error, record resourcelock.LeaderElectionRecord) error {
	// Other replicas count from when they see the write, which is later than this.
	sent := time.Now()
	err := send(ctx, record)
	if err == nil {
		l.elector.held(sent)
	}
	l.report(ctx, err)
	return err
}

// report logs a failure once. It passes over the errors that are a normal part of an election.
func (l observedLock) report(ctx context.Context, err error) {
	if err == nil || ctx.Err() != nil || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return
	}
	if text := errtext.StableError(err).Error(); text != l.elector.failure {
		l.elector.failure = text
		log.Warningf("Cannot use the Lease %s, will keep trying: %s", l.elector.lease, text)
	}
}
