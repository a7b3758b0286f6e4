package transport

import (
	"context"
	"slices"
	"sync"
	"time"

	coretransport "github.com/coredns/coredns/plugin/pkg/transport"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// suspectAfter is how long a shared session must have given no reply for a Fresh request to replace it.
// Probes come more often than this, so a session that only has a slow question stays.
const suspectAfter = 125 * time.Millisecond

// session is one connection.
type session interface {
	// roundTrip connects if need be, and reports whether the session is of no more use.
	// The result has no Local address if there was no connection.
	roundTrip(context.Context, exchange.Request) (result exchange.Result, broken bool)
	close()
}

// pool is a link over connections. It replaces those that are broken, old, idle or suspect.
type pool struct {
	config   Config
	protocol string
	// isShared is set if one session carries all requests at once. If not, each has a session to itself.
	isShared   bool
	newSession func(*Config, *workers) session
	workers    *workers

	mu sync.Mutex // guards available and the fields of each lease
	// available can take a request. It is a stack, so that the connections which a burst left over expire.
	available []*lease
}

// lease counts a session's users, so that one which has been retired closes after its last request.
type lease struct {
	session
	users           int
	isRetired       bool
	opened, heardAt time.Time
	expiry          *time.Timer
}

func (*pool) Datagrams() bool { return false }

func (p *pool) Send(request exchange.Request) { p.workers.run(request, p.exchange) }

func (p *pool) Close() {
	p.workers.stop()
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.available) > 0 {
		p.retire(p.available[0])
	}
}

func (p *pool) exchange(ctx context.Context, request exchange.Request) exchange.Result {
	if p.config.Scheme != coretransport.DNS {
		request.Query = request.Query.Padded()
	}
	l, reused := p.acquire(request.Fresh, true)
	result, hungUp := p.use(ctx, l, request)
	if reused && hungUp && ctx.Err() == nil {
		// The upstream may close an idle connection at any time (RFC 7766, section 6.2.4).
		l, _ = p.acquire(true, true)
		result, _ = p.use(ctx, l, request)
	}
	if result.Local != nil || p.isShared || ctx.Err() != nil {
		return result
	}
	// An upstream that takes no more connections still serves those that it has.
	if l, found := p.acquire(false, false); found {
		if second, hungUp := p.use(ctx, l, request); !hungUp {
			return second
		}
	}
	return result
}

// acquire returns an open session if one will do, and else a new one if mayOpen is set.
func (p *pool) acquire(fresh, mayOpen bool) (l *lease, reused bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	for len(p.available) > 0 && (p.isShared || !fresh) {
		top := len(p.available) - 1
		l = p.available[top]
		if tooOld := p.config.MaxAge > 0 && now.Sub(l.opened) >= p.config.MaxAge; tooOld || fresh && now.Sub(l.heardAt) >= suspectAfter {
			p.retire(l)
			continue
		}
		if !p.isShared {
			p.available = slices.Delete(p.available, top, top+1)
		}
		l.users++
		p.config.Connection(p.protocol, true)
		return l, true
	}
	if !mayOpen {
		return nil, false
	}
	p.config.Connection(p.protocol, false)
	return p.open(now), false
}

// open returns a new session, which has one user. The caller holds the lock.
func (p *pool) open(now time.Time) *lease {
	l := &lease{session: p.newSession(&p.config, p.workers), users: 1, opened: now, heardAt: now}
	l.expiry = time.AfterFunc(p.config.Expire, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if l.users == 0 {
			p.retire(l)
		}
	})
	if p.isShared {
		p.available = append(p.available, l)
	}
	return l
}

// use sends the request, and gives the session back. hungUp is set if that failed before any response came.
func (p *pool) use(ctx context.Context, l *lease, request exchange.Request) (result exchange.Result, hungUp bool) {
	result, broken := l.roundTrip(ctx, request)

	p.mu.Lock()
	defer p.mu.Unlock()
	if result.Reply != nil {
		l.heardAt = time.Now()
	}
	if !p.isShared {
		p.available = append(p.available, l)
	}
	l.users--
	isSurplus := p.config.Expire == 0 || p.config.MaxIdle > 0 && len(p.available) > p.config.MaxIdle
	if broken || l.isRetired || l.users == 0 && isSurplus {
		p.retire(l)
	} else if l.users == 0 {
		l.expiry.Reset(p.config.Expire)
	}
	return result, broken && result.Err != nil && result.Fault != exchange.Unusable && result.Fault != exchange.Shortage
}

// retire closes a session as soon as it has no user. The caller holds the lock.
func (p *pool) retire(l *lease) {
	p.available = slices.DeleteFunc(p.available, func(other *lease) bool { return other == l })
	if l.isRetired = true; l.users == 0 {
		l.expiry.Stop()
		l.close()
	}
}
