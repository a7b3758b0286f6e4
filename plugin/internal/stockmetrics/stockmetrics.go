// Package stockmetrics lets a plugin move the metrics of a stock plugin, which does not export them.
package stockmetrics

import (
	"errors"

	"github.com/coredns/coredns/plugin/pkg/log"
	"github.com/prometheus/client_golang/prometheus"
)

// Adopt returns the registered collector that twin describes, which is twin itself in a build without the stock plugin.
// That works only if name, help and labels are stock's to the letter, and only after stock's init has run.
func Adopt[C prometheus.Collector](twin C) C {
	err := prometheus.Register(twin)
	if registered, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if stock, ok := registered.ExistingCollector.(C); ok {
			return stock
		}
	}
	if err != nil {
		log.Warningf("A stock plugin's metric will not be filled: %v", err)
	}
	return twin
}
