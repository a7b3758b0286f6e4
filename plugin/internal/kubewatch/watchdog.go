package kubewatch

import (
	"context"
	"errors"
	"net"
	"net/http/httptrace"
	"sync"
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

	mu    sync.Mutex // guards the fields below
	conn  net.Conn
	timer *time.Timer
}

// newWatchdog returns one whose ctx is for the request. Call release when that is over.
func newWatchdog(ctx context.Context, respond time.Duration) *watchdog {
	d := new(watchdog)
	d.ctx, d.cancel = context.WithCancelCause(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { d.expect(nil, connectTimeout, errNoConnection) },
		GotConn: func(info httptrace.GotConnInfo) { d.expect(info.Conn, respond, errNoResponse) },
	}))
	return d
}

func (d *watchdog) expect(conn net.Conn, within time.Duration, otherwise error) {
	d.responded()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.conn, d.timer = conn, time.AfterFunc(within, func() { d.abandon(otherwise) })
}

// responded ends the wait. The request may go on.
func (d *watchdog) responded() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.timer != nil {
		d.timer.Stop()
	}
}

// abandon ends the request and its connection. HTTP/2 would send the next request over
// the same one, whereas a new one may get past the fault, or reach another API server.
func (d *watchdog) abandon(cause error) {
	d.mu.Lock()
	conn := d.conn
	d.mu.Unlock()
	if conn != nil && d.ctx.Err() == nil {
		defer conn.Close()
	}
	d.cancel(cause)
}

// explain replaces the error of a request that was abandoned with the reason for that.
func (d *watchdog) explain(err error) error {
	if err != nil && d.ctx.Err() != nil {
		return context.Cause(d.ctx)
	}
	return err
}

func (d *watchdog) release() {
	d.responded()
	d.cancel(nil)
}
