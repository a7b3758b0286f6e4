package lifecycle

import (
	"net"
	"slices"
	"sync"

	"github.com/coredns/coredns/core/dnsserver"
)

// Registry holds a plugin's running stanzas, for their successors and for metrics.
type Registry[T comparable] struct {
	mu      sync.Mutex
	running []T
}

// Add keeps a stanza in the registry until remove is called.
func (r *Registry[T]) Add(stanza T) (remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running = append(r.running, stanza)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.running = slices.DeleteFunc(r.running, func(other T) bool { return other == stanza })
	}
}

// All returns the stanzas, oldest first.
func (r *Registry[T]) All() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.running)
}

// ServerLabel returns a block's first listener, as the server label of CoreDNS's metrics spells it.
func ServerLabel(server *dnsserver.Config) string {
	return server.Transport + "://" + net.JoinHostPort(server.ListenHosts[0], server.Port)
}
