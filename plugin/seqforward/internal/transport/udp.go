package transport

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// socketCount keeps the ports several, as socketLife keeps them short-lived. A port for each query would be
// safest against forged replies (RFC 5452, section 9.2), but costs a socket and a conntrack entry each.
const socketCount = 8

// udp shares a few connected sockets among all requests. Being connected, each gets
// datagrams only from the upstream's address and port.
type udp struct {
	config  Config
	tcp     *pool
	readers *workers

	gatherer gatherer
	turn     atomic.Uint32
	slots    [socketCount]slot
}

type slot struct {
	opening sync.Mutex // is held to replace the socket
	socket  atomic.Pointer[socket]
}

func newUDP(config Config) *udp {
	return &udp{config: config, tcp: newStreamPool(config, "tcp"), readers: newWorkers()}
}

func (*udp) Datagrams() bool { return true }

func (u *udp) Close() {
	u.tcp.Close()
	u.readers.stop()
}

func (u *udp) Send(request exchange.Request) {
	if request.TCP {
		u.tcp.Send(request)
		return
	}
	now, busy := time.Now(), false
	// A resend or a probe needs a port of its own choice.
	if !request.Fresh && !request.Probe {
		var joined bool
		if joined, busy = u.gatherer.join(&request, now); joined {
			u.config.Connection("udp", true)
			return
		}
	}
	s, id, err := u.register(&request, now)
	if err != nil {
		request.Receiver.Receive(u.config.connectFailed(u.readers.ctx, err))
		return
	}
	o := newOutbox(s)
	o.add(&request, id)
	if busy {
		u.gatherer.gather(o)
	} else {
		o.flush()
	}
}

// register gives the request an id on a socket, which it opens if need be.
func (u *udp) register(request *exchange.Request, now time.Time) (*socket, uint16, error) {
	slot, s, found := u.choose(request, now)
	// Probes decide whether the upstream is dead, so they must not all go from ports that are being dropped.
	needsNewPort := found < untested && request.Probe && request.Fresh
	if !needsNewPort {
		if id, ok := u.addTo(s, request, now); ok {
			return s, id, nil
		}
	}

	slot.opening.Lock()
	defer slot.opening.Unlock()
	if newer := slot.socket.Load(); newer != s {
		if id, ok := u.addTo(newer, request, now); ok {
			return newer, id, nil
		}
	}
	s, id, err := u.open(request, now)
	if err == nil {
		slot.socket.Store(s)
		return s, id, nil
	}
	// While no socket can be had, those that are open do the work.
	for i := range u.slots {
		s := u.slots[i].socket.Load()
		if id, ok := u.addTo(s, request, now); ok {
			return s, id, nil
		}
	}
	return nil, 0, err
}

// choose takes the slots in turn, but goes past a socket whose port a firewall may be dropping.
// A resend is one of few, so it looks for a port that is known to work.
func (u *udp) choose(request *exchange.Request, now time.Time) (best *slot, s *socket, found portHealth) {
	wanted := untested
	if isResend(request) {
		wanted = working
	}
	turn := u.turn.Add(1)
	for i := range uint32(socketCount) {
		slot := &u.slots[(turn+i)%socketCount]
		candidate := slot.socket.Load()
		if health := candidate.health(request, now); best == nil || health > found {
			best, s, found = slot, candidate, health
		}
		if found >= wanted {
			break
		}
	}
	return best, s, found
}

func isResend(request *exchange.Request) bool { return request.Fresh && !request.Probe }

func (u *udp) addTo(s *socket, request *exchange.Request, now time.Time) (id uint16, ok bool) {
	if s == nil {
		return 0, false
	}
	if id, ok = s.add(request, now); ok {
		u.config.Connection("udp", true)
	}
	return id, ok
}

func (u *udp) open(request *exchange.Request, now time.Time) (*socket, uint16, error) {
	u.config.Connection("udp", false)
	conn, err := u.config.dialUDP()
	if err != nil {
		return nil, 0, err
	}
	s := newSocket(conn, now)
	id, _ := s.add(request, now) // a new socket takes it
	if !u.readers.spawn(func() { s.read(u.readers.ctx) }) {
		_ = conn.Close()
		return nil, 0, errClosed
	}
	return s, id, nil
}
