package transport

import (
	"context"
	"sync"
	"time"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// suspectAfter is how long a session must have given no reply for a Fresh request to replace it.
// Probes come more often than this, so a session that only has a slow question stays.
const suspectAfter = 125 * time.Millisecond

// session is a connection that carries many requests at once.
type session interface {
	// roundTrip connects if need be. With an error it reports whether the session is of no more use.
	roundTrip(context.Context, exchange.Request) (result exchange.Result, broken bool)
	close()
}

// multiplexed sends all requests over one session, which it replaces when that is broken, old, idle or suspect.
type multiplexed struct {
	config     Config
	protocol   string
	newSession func(*Config, *workers) session
	workers    *workers

	mu      sync.Mutex // guards current and the fields of each lease
	current *lease
}

// lease counts a session's users, so that one which has been replaced closes after its last request.
type lease struct {
	session
	users           int
	opened, heardAt time.Time
	expiry          *time.Timer
}

func newMultiplexed(config Config, protocol string, newSession func(*Config, *workers) session) *multiplexed {
	return &multiplexed{config: config, protocol: protocol, newSession: newSession, workers: newWorkers()}
}

func (*multiplexed) Datagrams() bool { return false }

func (m *multiplexed) Send(request exchange.Request) { m.workers.run(request, m.exchange) }

func (m *multiplexed) Close() {
	m.workers.stop()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.retire()
}

func (m *multiplexed) exchange(ctx context.Context, request exchange.Request) exchange.Result {
	request.Query = request.Query.Padded()
	for retried := false; ; retried = true {
		l, reused := m.acquire(request.Fresh)
		m.config.Connection(m.protocol, reused)
		result, broken := l.roundTrip(ctx, request)
		m.release(l, result.Reply != nil, broken)
		// A session that the upstream has closed meanwhile says nothing about the upstream.
		if !broken || !reused || retried || ctx.Err() != nil {
			return result
		}
	}
}

func (m *multiplexed) acquire(fresh bool) (l *lease, reused bool) {
	m.mu.Lock()
	defer m.mu.Unlock()

	now := time.Now()
	if l = m.current; l != nil && (m.config.tooOld(l.opened, now) || fresh && now.Sub(l.heardAt) >= suspectAfter) {
		m.retire()
	}
	if reused = m.current != nil; !reused {
		m.current = &lease{session: m.newSession(&m.config, m.workers), opened: now, heardAt: now}
	}
	l = m.current
	if l.users++; l.expiry != nil {
		l.expiry.Stop()
	}
	return l, reused
}

func (m *multiplexed) release(l *lease, heard, broken bool) {
	m.mu.Lock()
	defer m.mu.Unlock()

	if heard {
		l.heardAt = time.Now()
	}
	if broken && l == m.current {
		m.retire()
	}
	switch l.users--; {
	case l.users > 0:
	case l != m.current:
		l.close()
	default:
		l.expiry = time.AfterFunc(m.config.Expire, func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			if l == m.current && l.users == 0 {
				m.retire()
			}
		})
	}
}

func (m *multiplexed) retire() {
	l := m.current
	if m.current = nil; l != nil && l.users == 0 {
		l.expiry.Stop()
		l.close()
	}
}
