package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

// patience is how long anything is awaited. Stock backs off for up to a minute after an outage.
const patience = 3 * time.Minute

// scope stands in for a test, so that the rigs can be used. Only Error may be called from another goroutine.
type scope struct {
	testing.TB // nil: only the methods below exist

	ctx      context.Context
	failed   *atomic.Bool
	cleanups []func()
}

// runScope runs f and its clean-ups, and reports whether it passed.
func runScope(ctx context.Context, f func(*scope)) bool {
	root, done := &scope{ctx: ctx, failed: new(atomic.Bool)}, make(chan struct{})
	go func() {
		defer close(done)
		root.within(f)
	}()
	<-done
	return !root.Failed()
}

// within ends all that f started as soon as f returns.
func (t *scope) within(f func(*scope)) {
	ctx, cancel := context.WithCancel(t.ctx)
	inner := &scope{ctx: ctx, failed: t.failed}
	defer func() {
		cancel()
		for _, cleanup := range slices.Backward(inner.cleanups) {
			cleanup()
		}
	}()
	f(inner)
}

func (t *scope) Helper()                           {}
func (t *scope) Context() context.Context          { return t.ctx }
func (t *scope) Cleanup(f func())                  { t.cleanups = append(t.cleanups, f) }
func (t *scope) Failed() bool                      { return t.failed.Load() }
func (t *scope) Logf(format string, args ...any)   { progress(format, args...) }
func (t *scope) Errorf(format string, args ...any) { t.Error(fmt.Sprintf(format, args...)) }
func (t *scope) Fatalf(format string, args ...any) { t.Fatal(fmt.Sprintf(format, args...)) }

func (t *scope) Error(args ...any) {
	t.failed.Store(true)
	fmt.Fprintln(os.Stderr, args...)
}

func (t *scope) Fatal(args ...any) {
	t.Error(args...)
	runtime.Goexit()
}

func (t *scope) TempDir() string {
	dir, err := os.MkdirTemp("", "fleetdns-bench-")
	t.must(err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (t *scope) must(err error) {
	if err != nil {
		t.Fatal(err)
	}
}

// await repeats check until it returns nil, and otherwise fails with its last error.
func (t *scope) await(interval, limit time.Duration, check func() error) {
	for deadline := time.Now().Add(limit); ; time.Sleep(interval) {
		err := check()
		if err == nil {
			return
		}
		if t.ctx.Err() != nil || time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}
