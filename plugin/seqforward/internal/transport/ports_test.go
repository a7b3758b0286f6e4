package transport

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// socketsInAState returns a link whose slots hold sockets with the ports 1 to 8, in the given healths and else untested.
func socketsInAState(now time.Time, healths ...portHealth) *udp {
	u := new(udp)
	for i := range u.slots {
		s := &socket{port: uint16(i + 1), opened: now.Add(-time.Second)}
		if i < len(healths) {
			s.heard.Store(healths[i] == working || healths[i] == goneSilent)
			if healths[i] < untested {
				s.silentAt.Store(1)
			}
		}
		u.slots[i].socket.Store(s)
	}
	return u
}

func TestWhichPortIsChosen(t *testing.T) {
	resend := exchange.Request{Fresh: true, Tried: &exchange.Ports{1}}
	for name, c := range map[string]struct {
		healths []portHealth
		request exchange.Request
		want    string
	}{
		"a question goes past silent ports": {[]portHealth{neverHeard, goneSilent, working}, exchange.Request{}, "[3 4 5 6 7 8]"},
		"a resend takes one that works":     {[]portHealth{working, goneSilent, working, working}, resend, "[3 4]"},
		"or else one that did":              {[]portHealth{working, goneSilent, neverHeard}, resend, "[2]"},
		"or else any but its own":           {slices.Repeat([]portHealth{neverHeard}, socketCount), resend, "[2 3 4 5 6 7 8]"},
	} {
		now := time.Now()
		u := socketsInAState(now, c.healths...)
		var ports []uint16
		for range socketCount {
			_, s, _ := u.choose(&c.request, now)
			ports = append(ports, s.port)
		}
		slices.Sort(ports)
		if got := fmt.Sprint(slices.Compact(ports)); got != c.want {
			t.Errorf("%s: got the ports %s, want %s", name, got, c.want)
		}
	}
}

func TestEachDatagramOfABatchGetsItsOwnReply(t *testing.T) {
	t.Parallel()
	s := startServer(t, "udp")
	link := newLink(t, "udp", s.addr, nil).(*udp)
	const count = batchSize + 3
	eventually(t, "a batch is filled before its socket retires", func() bool {
		var pending []results
		request := func() *exchange.Request {
			pending = append(pending, make(results, 1))
			query := exchange.MustQuery(fmt.Sprintf("n%d.test.", len(pending)), dns.TypeA, true)
			return &exchange.Request{Query: query, Receiver: pending[len(pending)-1]}
		}
		first := request()
		socket, id, err := link.register(first, time.Now())
		if err != nil {
			t.Fatal(err)
		}
		o := newOutbox(socket)
		o.add(first, id)
		link.gatherer.replace(o)
		before := len(s.seen())
		for range count - 1 {
			link.Send(*request())
		}
		for i, got := range pending {
			got.expectAnswer(t, fmt.Sprintf("n%d.test.", i+1))
		}
		return !slices.ContainsFunc(s.seen()[before:][:batchSize], func(q seenQuery) bool { return q.from.Port() != socket.port })
	})
}

func TestConcurrentSendsAreAllAnswered(t *testing.T) {
	t.Parallel()
	link := newLink(t, "udp", startServer(t, "udp").addr, nil)
	var asking sync.WaitGroup
	for client := range 40 {
		asking.Go(func() {
			for i := range 20 {
				name := fmt.Sprintf("n%d.client%d.test.", i, client)
				if result := <-send(link, name); result.Reply == nil || result.Reply.Question[0].Name != name {
					t.Errorf("%s: got %+v", name, result)
				}
			}
		})
	}
	asking.Wait()
}

func TestUDPReplyToARetiredSocketCounts(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	addr := serveUDP(t, func(socket *net.UDPConn, query *dns.Msg, from netip.AddrPort) {
		<-release
		_, _ = socket.WriteToUDPAddrPort(pack(answerTo(query)), from)
	})
	link := newLink(t, "udp", addr, nil).(*udp)
	late := send(link, "late.test.")
	socket := link.slots[link.turn.Load()].socket.Load()
	eventually(t, "the socket retires", func() bool { return socket.hasRetired(time.Now().Add(-silentAfter)) })
	close(release)
	late.expectAnswer(t, "late.test.")
}

func TestWhichErrorsAreOurOwn(t *testing.T) {
	reachable := Config{Addr: netip.MustParseAddrPort("127.77.0.1:1")}
	// This host does not have that address, so the socket cannot be bound and nothing is sent.
	foreignSource := Config{Addr: reachable.Addr, Source: netip.MustParseAddr("192.0.2.1")}
	for _, c := range []struct {
		config Config
		errno  syscall.Errno
		want   exchange.Fault
	}{
		{reachable, syscall.EMFILE, exchange.Shortage},
		{reachable, syscall.EAGAIN, exchange.Shortage},
		{reachable, syscall.EADDRINUSE, exchange.Shortage},
		{reachable, syscall.EADDRNOTAVAIL, exchange.Shortage},
		{foreignSource, syscall.EADDRNOTAVAIL, exchange.Unreachable},
		{reachable, syscall.ECONNREFUSED, exchange.Unreachable},
		{reachable, syscall.ETIMEDOUT, exchange.Lost},
	} {
		if got := c.config.connectFailed(t.Context(), &net.OpError{Op: "dial", Err: c.errno}).Fault; got != c.want {
			t.Errorf("%v from %v: got fault %d, want %d", c.errno, c.config.Source, got, c.want)
		}
	}
}
