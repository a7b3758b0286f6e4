// Package lifecycle ties a plugin's goroutines and shared state to the CoreDNS instance
// that uses them, through reloads that succeed and reloads that fail.
package lifecycle

import (
	"bytes"
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"

	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
)

// Run calls start when c's instance starts, and the function that it returns exactly once:
// after a successor has taken over, when the instance is discarded by a reload that failed,
// or at the end of the process. What can fail belongs in set-up, before any plugin has started.
func Run(c *caddy.Controller, start func() (stop func())) {
	stop := func() {}
	c.OnStartup(func() error {
		stop = sync.OnceFunc(start())
		onDiscard(c, stop)
		return nil
	})

	// At the end of the process OnShutdown comes before health's lameduck period,
	// in which queries are still answered. So only a reload stops anything there.
	var reloading atomic.Bool
	c.OnRestart(func() error { reloading.Store(true); return nil })
	c.OnRestartFailed(func() error { reloading.Store(false); return nil })
	c.OnShutdown(func() error {
		if reloading.Load() {
			stop()
		}
		return nil
	})
	c.OnFinalShutdown(func() error { stop(); return nil })
}

// onDiscard calls stop if the reload that is starting c's instance fails. Only the running
// instance hears of that, and it may not use this plugin at all, so the hook is added to it from here.
func onDiscard(c *caddy.Controller, stop func()) {
	own := instanceOf(c)
	if own == nil {
		return
	}
	for _, running := range caddy.Instances() {
		if running == own {
			continue
		}
		// The hook stays on the running instance, and must not keep the discarded one in memory.
		once := sync.OnceFunc(func() {
			if !slices.Contains(caddy.Instances(), own) {
				stop()
			}
		})
		running.OnRestartFailed = append(running.OnRestartFailed, func() error { once(); return nil })
	}
}

// instanceOf returns c's instance, which the controller does not reveal, or nil if it is not running.
func instanceOf(c *caddy.Controller) *caddy.Instance {
	mark := new(int)
	c.Set(mark, true)
	for _, instance := range caddy.Instances() {
		instance.StorageMu.Lock()
		_, marked := instance.Storage[mark]
		delete(instance.Storage, mark)
		instance.StorageMu.Unlock()
		if marked {
			return instance
		}
	}
	return nil
}

// AfterAll calls wait once every stanza of the directive, in all server blocks, has been started by Run.
// So one that waits for something delays no other, and their waits overlap.
func AfterAll(c *caddy.Controller, directive string, wait func()) {
	key := waitsKey(directive)
	waits, _ := c.Get(key).([]func())
	waits = append(waits, wait)
	c.Set(key, waits)
	c.OnStartup(func() error {
		if all := c.Get(key).([]func()); len(all) == len(waits) {
			var waiting sync.WaitGroup
			for _, wait := range all {
				waiting.Go(wait)
			}
			waiting.Wait()
		}
		return nil
	})
}

type waitsKey string

// Sibling returns the place of another directive in c's server block, if it is there.
// Unlike the list of handlers, this is known during set-up, when an error has no side effects yet.
func Sibling(c *caddy.Controller, directive string) (corefile.Place, bool) {
	if check, checking := Checking(c); checking {
		file, line, found := check.Sibling(directive)
		return corefile.Place{File: file, Line: line}, found
	}
	instance := instanceOf(c)
	if instance == nil {
		return corefile.Place{}, false
	}
	input := instance.Caddyfile()
	blocks, err := caddyfile.Parse(input.Path(), bytes.NewReader(input.Body()), nil)
	if err != nil || c.ServerBlockIndex >= len(blocks) || len(blocks[c.ServerBlockIndex].Tokens[directive]) == 0 {
		return corefile.Place{}, false
	}
	token := blocks[c.ServerBlockIndex].Tokens[directive][0]
	return corefile.Place{File: cmp.Or(token.File, input.Path()), Line: token.Line}, true
}
