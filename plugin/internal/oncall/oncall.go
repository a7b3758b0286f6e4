// Package oncall is how the plugins tell the admin plugin what they know, so that none imports another.
// Without admin nobody asks, and nothing is counted.
package oncall

import (
	"context"
	"fmt"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
)

// Plugin speaks for all of a plugin's running stanzas.
type Plugin interface {
	// Report adds how they stand.
	Report(*api.Status)
	// Flush drops the kept replies that have a name which is covered, and returns how many there were.
	Flush(covers func(name string) bool) int
}

// KeepsNothing gives a Plugin its Flush if all its replies are current.
type KeepsNothing struct{}

// Flush implements Plugin.
func (KeepsNothing) Flush(func(string) bool) int { return 0 }

// Plugins are those in the binary. Each adds itself from its init function.
var Plugins []Plugin

// Explainer takes one sentence for each reason of an answer.
type Explainer func(sentence string)

type explainerKey struct{}

// WithExplainer asks the plugins for their reasons.
func WithExplainer(ctx context.Context, e Explainer) context.Context {
	return context.WithValue(ctx, explainerKey{}, e)
}

// ExplainerOf returns nil for a client's question, so a client never learns a reason.
func ExplainerOf(ctx context.Context) Explainer {
	e, _ := ctx.Value(explainerKey{}).(Explainer)
	return e
}

// Sayf does nothing if e is nil.
func (e Explainer) Sayf(format string, args ...any) {
	if e != nil {
		e(fmt.Sprintf(format, args...))
	}
}
