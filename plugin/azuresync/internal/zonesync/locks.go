package zonesync

import (
	"context"
	"sync"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// locks are mutexes by name. Two names never share one, and one that is free takes no memory.
type locks struct {
	mu sync.Mutex // guards held
	// held has a channel for each name, which is closed when it becomes free.
	held map[string]chan struct{}
}

func (l *locks) lock(ctx context.Context, name string) (unlock func(), err error) {
	for {
		l.mu.Lock()
		free, taken := l.held[name]
		if !taken {
			break
		}
		l.mu.Unlock()
		select {
		case <-ctx.Done():
			return nil, plan.AzureError.With("timed out waiting for another Cluster's work on %s", name)
		case <-free:
		}
	}
	defer l.mu.Unlock()
	if l.held == nil {
		l.held = map[string]chan struct{}{}
	}
	free := make(chan struct{})
	l.held[name] = free
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.held, name)
		close(free)
	}, nil
}
