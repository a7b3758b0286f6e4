package tcpclients

import (
	"fmt"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const (
	subsystem = "tcp_clients"
	warnEvery = 10 * time.Second
)

// reason is why a connection was closed to make room.
type reason string

const (
	idle       reason = "idle"
	notReading reason = "not_reading"
	noRoom     reason = "no_room"
	hungUp     reason = "hung_up"
	overdue    reason = "overdue"
)

var closedCount = promauto.NewCounterVec(prometheus.CounterOpts{
	Namespace: plugin.Namespace, Subsystem: subsystem, Name: "closed_total",
	Help: "Connections of TCP and TLS clients that were closed to keep within the memory for them.",
}, []string{"reason"})

func registerGauges(p *pool) {
	gauge := func(name, help string, read func() int64) {
		promauto.NewGaugeFunc(prometheus.GaugeOpts{Namespace: plugin.Namespace, Subsystem: subsystem, Name: name, Help: help}, func() float64 {
			p.mu.Lock()
			defer p.unlock()
			return float64(read())
		})
	}
	gauge("open", "Open connections of TCP and TLS clients.", func() int64 { return int64(p.open) })
	gauge("used_bytes", "The memory that is counted for TCP and TLS clients.", p.counted)
	gauge("limit_bytes", "The memory that TCP and TLS clients may hold.", func() int64 { return p.budget })
	// So that the first closing shows as an increase.
	for _, why := range []reason{idle, notReading, noRoom, hungUp, overdue} {
		closedCount.WithLabelValues(string(why))
	}
}

// report sums up closings, for a log line at most every warnEvery.
type report struct {
	closed   int
	warnedAt time.Time
}

func (r *report) count(why reason) {
	r.closed++
	closedCount.WithLabelValues(string(why)).Inc()
}

// due returns the line to log now, if any.
func (r *report) due(now time.Time, open int, budget int64) string {
	if now.Sub(r.warnedAt) < warnEvery {
		return ""
	}
	r.warnedAt = now
	return fmt.Sprintf("TCP clients have filled the %d MiB that the memory limit allows them, so the longest idle are being closed: %d open, %d closed since the start",
		budget>>20, open, r.closed)
}
