package leader

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// observedLock tells an Elector what each request shows. client-go alone would go on
// leading until its deadline after it has seen that another replica holds the Lease.
type observedLock struct {
	resourcelock.Interface
	elector *Elector
}

func (l observedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	l.report(ctx, err)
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

// report passes over the errors that are a normal part of an election.
func (l observedLock) report(ctx context.Context, err error) {
	leaseMissing := apierrors.IsNotFound(err) && !namesNamespace(err)
	if err != nil && ctx.Err() == nil && !leaseMissing && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		l.elector.failed(err)
	}
}

func namesNamespace(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && status.Status().Details != nil && status.Status().Details.Kind == "namespaces"
}
