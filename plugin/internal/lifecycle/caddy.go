package lifecycle

import (
	"bytes"
	"slices"
	"sync"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
)

// This file is all that counts on how caddy keeps its instances, which it does not promise to plugins.

// Check is coredns -validate, which sets a Corefile up in an instance that never starts.
type Check interface {
	// Blocks returns the server blocks of that instance.
	Blocks() []caddyfile.ServerBlock
	// NotLookedUp reports a host name that set-up would have looked up.
	NotLookedUp(name string)
}

// Checking returns the Check that c belongs to, if any. Set-up must then contact nothing.
// The key is a string because the main package cannot import this one.
func Checking(c *caddy.Controller) (Check, bool) {
	check, checking := c.Get("fleetdns/check").(Check)
	return check, checking
}

// readBlocks parses the Corefile again, since CoreDNS shows a plugin only its own tokens.
func readBlocks(c *caddy.Controller) []Block {
	if check, checking := Checking(c); checking {
		return BlocksOf(check.Blocks(), "")
	}
	path, _, parsed := Corefile(c)
	return BlocksOf(parsed, path)
}

// Corefile returns the one that c's instance is loading, or nothing if that is not running.
func Corefile(c *caddy.Controller) (path string, text []byte, parsed []caddyfile.ServerBlock) {
	instance := instanceOf(c)
	if instance == nil {
		return "", nil, nil
	}
	input := instance.Caddyfile()
	return input.Path(), input.Body(), PerInstance(c, parsedKey{}, func() []caddyfile.ServerBlock {
		// CoreDNS has just parsed this, so only an import that has changed meanwhile can fail.
		parsed, _ := caddyfile.Parse(input.Path(), bytes.NewReader(input.Body()), nil)
		return parsed
	})
}

type parsedKey struct{}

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
