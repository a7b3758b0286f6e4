package kubewatch

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

// connectTimeout is how long a request may wait for a connection. The kernel's own retries
// grow so far apart that a server's return would go unseen for a quarter of a minute.
const connectTimeout = 5 * time.Second

var (
	errNoConnection = errors.New("timed out while connecting")
	errNoResponse   = errors.New("the API server did not respond in time")
)

// watchdog ends one request that takes too long to connect or to respond.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc

	timer *time.Timer
	conn  atomic.Pointer[net.Conn]
}

// newWatchdog returns one whose ctx is for the request. Call release when that is over.
func newWatchdog(ctx context.Context, respond time.Duration) *watchdog {
	d := new(watchdog)
	expect := func(conn *net.Conn, within time.Duration) {
		d.conn.Store(conn)
		d.timer.Reset(within)
	}
	d.ctx, d.cancel = context.WithCancelCause(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { expect(nil, connectTimeout) },
		GotConn: func(info httptrace.GotConnInfo) { expect(&info.Conn, respond) },
	}))
	d.timer = time.AfterFunc(math.MaxInt64, d.abandon)
	return d
}

// abandon ends the request and its connection. HTTP/2 would send the next request over
// the same one, whereas a new one may get past the fault, or reach another API server.
func (d *watchdog) abandon() {
	if conn := d.conn.Load(); conn == nil {
		d.cancel(errNoConnection)
	} else if d.ctx.Err() == nil {
		d.cancel(errNoResponse)
		_ = (*conn).Close()
	}
}

// watchedBody has the watchdog end a response that stalls half-way.
type watchedBody struct {
	io.Reader
	watchdog *watchdog
}

func (b watchedBody) Read(buffer []byte) (int, error) {
	b.watchdog.timer.Reset(respondTimeout)
	return b.Reader.Read(buffer)
}

// explain replaces the error of a request that was abandoned with the reason for that.
func (d *watchdog) explain(err error) error {
	if err != nil && d.ctx.Err() != nil {
		return context.Cause(d.ctx)
	}
	return err
}

func (d *watchdog) release() {
	d.timer.Stop()
	d.cancel(nil)
}
