package tcpclients

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
)

func init() { clog.Discard() }

// rig is a server on a real socket, whose pool has a clock that only the test moves.
// It holds a question for "held." until release, and answers one for "endless." for as long as it can.
type rig struct {
	t       *testing.T
	addr    string
	pool    *pool
	elapsed atomic.Int64
	held    chan struct{}
	release func()
}

func newRig(t *testing.T, budget int64) *rig {
	released := make(chan struct{})
	r := &rig{t: t, held: make(chan struct{}, 16), release: sync.OnceFunc(func() { close(released) })}
	r.pool = newPool(budget, func() time.Time { return time.Unix(0, r.elapsed.Load()) })
	bare, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r.addr = bare.Addr().String()
	started := make(chan struct{})
	server := &dns.Server{
		Listener: newListener(bare, r.pool, false), NotifyStartedFunc: func() { close(started) },
		ReadTimeout: time.Hour, IdleTimeout: func() time.Duration { return time.Hour },
	}
	server.Handler = dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		switch query.Question[0].Name {
		case "held.":
			r.held <- struct{}{}
			<-released
		case "endless.":
			for range 30 {
				reply.Answer = append(reply.Answer, test.A("endless. 5 IN A 192.0.2.1"))
			}
			for err := error(nil); err == nil; {
				err = w.WriteMsg(reply)
			}
		}
		_ = w.WriteMsg(reply)
	})
	go func() { _ = server.ActivateAndServe() }()
	<-started
	t.Cleanup(func() {
		r.release()
		_ = server.Shutdown()
		r.await("an empty pool", func(p *pool) bool {
			return p.used == 0 && p.open == 0 && p.readers.length+p.busy.length+p.parked.length == 0 && p.parked.cost == 0
		})
	})
	return r
}

func (r *rig) pass(d time.Duration) { r.elapsed.Add(int64(d)) }

func (r *rig) await(what string, holds func(*pool) bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		r.pool.mu.Lock()
		done := holds(r.pool)
		r.pool.unlock()
		if done {
			return
		}
	}
	r.t.Fatalf("still waiting for %s", what)
}

func (r *rig) awaitIdle(count int) {
	r.t.Helper()
	r.await("idle connections", func(p *pool) bool { return p.newcomers.length+p.readers.length == count })
}

type client struct {
	*dns.Conn
	t *testing.T
}

func (r *rig) dial() client {
	conn, err := dns.Dial("tcp", r.addr)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	return client{conn, r.t}
}

func (c client) send(name string) client {
	c.t.Helper()
	if err := c.WriteMsg(new(dns.Msg).SetQuestion(name, dns.TypeA)); err != nil {
		c.t.Fatal(err)
	}
	return c
}

func (c client) sendBytes(data ...byte) client {
	c.t.Helper()
	if _, err := c.Conn.Conn.Write(data); err != nil {
		c.t.Fatal(err)
	}
	return c
}

func (c client) expectReply() client {
	c.t.Helper()
	if _, err := c.ReadMsg(); err != nil {
		c.t.Fatal(err)
	}
	return c
}

func (c client) expectClosed() {
	c.t.Helper()
	_, err := io.Copy(io.Discard, c.Conn.Conn)
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
		c.t.Fatal("the connection is still open")
	}
}

func TestLongestIdleIsClosedAndNoQuestionIsLost(t *testing.T) {
	r := newRig(t, 4*plainCost)
	busy := r.dial().send("held.")
	<-r.held
	var idlers []client
	for i := range 3 {
		idlers = append(idlers, r.dial())
		r.awaitIdle(i + 1)
	}
	// A part of a question does nothing for the second. A whole one makes the first the newest.
	idlers[1].sendBytes(0, 40, 1)
	r.await("the part", func(p *pool) bool { return p.newcomers.first.account.behind.account.read == 3 })
	r.pass(silentAfter)
	idlers[0].send("a.").expectReply()
	r.dial().send("a.").expectReply() // the busy one is parked for this

	for _, longestIdle := range idlers[1:] {
		r.dial().send("a.").expectReply()
		longestIdle.expectClosed()
	}
	idlers[0].send("a.").expectReply()
	r.release()
	busy.expectReply()
}

func TestNewClientIsNotClosedBeforeItCanAsk(t *testing.T) {
	r := newRig(t, plainCost)
	first := r.dial()
	r.awaitIdle(1)
	second := r.dial().send("a.")
	r.await("the second to wait", func(p *pool) bool { return p.waiting == 1 })
	r.pass(idleAfter)
	first.send("a.").expectReply()
	r.await("the second to get in", func(p *pool) bool {
		r.pass(idleAfter)
		return p.report.closed == 1
	})
	second.expectReply()
}

func TestBusyClientGivesWayAfterItsAnswer(t *testing.T) {
	r := newRig(t, plainCost)
	busy := r.dial().send("held.")
	<-r.held
	next := r.dial().send("a.")
	r.await("the next to wait", func(p *pool) bool { return p.waiting == 1 })
	r.release()
	busy.expectReply().expectClosed()
	next.expectReply()
}

func TestBusyClientGivesWayBesideOneThatIsNeverIdleForLong(t *testing.T) {
	r := newRig(t, 2*plainCost)
	busy := r.dial().send("held.")
	<-r.held
	chatty := r.dial().send("a.").expectReply()
	r.awaitIdle(1)
	next := r.dial().send("a.")
	r.await("the next to starve", func(p *pool) bool {
		// Both have only just asked, however long this takes.
		p.enqueue(p.readers.first, &p.readers)
		p.enqueue(p.busy.first, &p.busy)
		r.pass(idleAfter / 2)
		return p.starving == 1
	})
	r.release()
	busy.expectReply().expectClosed()
	next.expectReply()
	chatty.send("a.").expectReply()
}

func TestClaimedLengthCounts(t *testing.T) {
	r := newRig(t, 6*plainCost)
	first := r.dial().sendBytes(0xff).sendBytes(0xff, 1)
	r.await("the claim", func(p *pool) bool { return p.used == plainCost+dns.MaxMsgSize-smallMessage })
	r.dial().sendBytes(0xff, 0xff).expectClosed() // there is no room, and no one is idle yet
	r.await("all of it", func(p *pool) bool { return p.newcomers.first.account.read == 3 })
	r.pass(silentAfter)
	second := r.dial().sendBytes(0xff, 0xff)
	first.expectClosed()

	query := new(dns.Msg).SetQuestion("a.", dns.TypeA)
	packed, _ := query.Pack()
	second.sendBytes(append(packed, make([]byte, dns.MaxMsgSize-len(packed))...)...).expectReply()
	r.await("the claim to end", func(p *pool) bool { return p.used == plainCost })
}

func TestClientThatDoesNotReadIsClosedAfterTheIdle(t *testing.T) {
	r := newRig(t, 2*plainCost)
	deaf := r.dial().send("endless.")
	// Until its question has been read, it would pass for the idle one.
	r.await("a reply", func(p *pool) bool { return p.writers.length == 1 })
	idler := r.dial()
	r.awaitIdle(1)
	r.await("a stall", func(p *pool) bool {
		stalled := p.longestIn(&p.writers, stalledAfter) != nil
		r.pass(stalledAfter)
		return stalled
	})
	r.dial().send("a.").expectReply()
	idler.expectClosed()

	r.dial().send("a.").expectReply()
	deaf.expectClosed()
}

// hold fills the one place and both parking places.
func (r *rig) hold() (held []client) {
	for range 1 + parkedBudgets {
		held = append(held, r.dial().send("held."))
		<-r.held
		r.pass(parkAfter)
	}
	return held
}

func TestWaitingQuestionsKeepNobodyOutAndAreAnswered(t *testing.T) {
	r := newRig(t, 2*plainCost)
	held := r.hold()
	r.dial().send("a.").expectReply()
	r.release()
	for _, c := range held {
		c.expectReply()
	}
}

func TestOnlyAnOverdueQuestionIsClosedWhenParkingIsFull(t *testing.T) {
	r := newRig(t, plainCost)
	held := r.hold()
	next := r.dial().send("a.")
	r.await("the next to wait", func(p *pool) bool { return p.waiting == 1 && p.report.closed == 0 })
	r.pass(overdueAfter)
	next.expectReply()
	held[0].expectClosed()
	r.release()
	held[1].expectReply()
}

func TestWarningsAreSpaced(t *testing.T) {
	var r report
	lines := 0
	for second := range 25 {
		if r.due(time.Unix(int64(second), 0), 1, leastBudget) != "" {
			lines++
		}
	}
	if lines != 3 {
		t.Errorf("got %d lines in 25 s, want 3", lines)
	}
}
