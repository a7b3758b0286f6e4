package tcpclients

import (
	"net"
	"testing"
	"time"
)

func TestClientThatHasGoneFreesItsPlace(t *testing.T) {
	r := newRig(t, plainCost)
	held := r.hold()
	_ = held[1].Close()
	r.await("the hang-up", func(p *pool) bool { return inspect(p.parked.last.Conn).hungUp })
	r.dial().send("a.").expectReply()
	r.release()
	held[0].expectReply()
	held[2].expectReply()
}

// The listener has no server, as if that had no CPU to read with.
func TestClientThatHasAskedIsNotIdle(t *testing.T) {
	bare, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{t: t, addr: bare.Addr().String()}
	r.pool = newPool(2*plainCost, func() time.Time { return time.Unix(0, r.elapsed.Load()) })
	l := newListener(bare, r.pool, false)
	defer l.Close()
	accept := func() *conn {
		accepted, err := l.Accept()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = accepted.Close() })
		return accepted.(*conn)
	}

	r.dial().send("a.")
	silent := r.dial()
	asker, _ := accept(), accept()
	r.await("the question", func(*pool) bool { return asker.hasUnread() })
	r.pass(silentAfter)
	r.dial()
	accept()
	silent.expectClosed()
	if _, err := asker.Read(make([]byte, 2)); err != nil {
		t.Error(err)
	}
}
