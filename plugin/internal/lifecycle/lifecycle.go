// Package lifecycle ties a plugin's goroutines and shared state to the CoreDNS instance
// that uses them, through reloads that succeed and reloads that fail.
//
// Run says when a stanza starts and stops. A Registry is how anything outlives a reload: CoreDNS starts
// the new instance before it stops the old one, so a stanza can find there what its predecessor runs.
//
// A Corefile may have thousands of stanzas, so no call's cost grows with their number.
package lifecycle

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/coredns/caddy"
)

// Run calls start when c's instance starts, and the function that it returns exactly once:
// after a successor has taken over, when the instance is discarded by a reload that failed,
// or at the end of the process. What can fail belongs in set-up, before any plugin has started.
func Run(c *caddy.Controller, start func() (stop func())) {
	running := PerInstance(c, stanzasKey{}, func() *stanzas { return newStanzas(c) })
	c.OnStartup(func() error {
		running.add(start())
		return nil
	})
}

// Go starts run in a goroutine. stop ends its context, and waits for it to return.
func Go(run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var done sync.WaitGroup
	done.Go(func() { run(ctx) })
	return func() {
		cancel()
		done.Wait()
	}
}

// AfterAll calls wait once every stanza of the directive, in all server blocks, has been started by Run.
// So one that waits for something delays no other, and their waits overlap.
func AfterAll(c *caddy.Controller, directive string, wait func()) {
	waits := PerInstance(c, waitsKey(directive), func() *[]func() { return new([]func()) })
	*waits = append(*waits, wait)
	position := len(*waits)
	c.OnStartup(func() error {
		if isLast := position == len(*waits); isLast {
			var waiting sync.WaitGroup
			for _, wait := range *waits {
				waiting.Go(wait)
			}
			waiting.Wait()
		}
		return nil
	})
}

// PerInstance returns the value that all stanzas of c's Corefile share under a key. The first to ask creates it.
func PerInstance[K comparable, V any](c *caddy.Controller, key K, create func() V) V {
	value, found := c.Get(key).(V)
	if !found {
		value = create()
		c.Set(key, value)
	}
	return value
}

type (
	stanzasKey struct{}
	waitsKey   string
)

// stanzas are those of one instance that have started and not yet stopped.
type stanzas struct {
	mu    sync.Mutex // guards stops
	stops []func()
}

func newStanzas(c *caddy.Controller) *stanzas {
	s := new(stanzas)
	c.OnStartup(func() error {
		onDiscard(c, s.stop)
		return nil
	})

	// At the end of the process OnShutdown comes before health's lameduck period,
	// in which queries are still answered. So only a reload stops anything there.
	var reloading atomic.Bool
	c.OnRestart(func() error { reloading.Store(true); return nil })
	c.OnRestartFailed(func() error { reloading.Store(false); return nil })
	c.OnShutdown(func() error {
		if reloading.Load() {
			s.stop()
		}
		return nil
	})
	c.OnFinalShutdown(func() error { s.stop(); return nil })
	return s
}

func (s *stanzas) add(stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stops = append(s.stops, stop)
}

func (s *stanzas) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stop := range s.stops {
		stop()
	}
	s.stops = nil
}
