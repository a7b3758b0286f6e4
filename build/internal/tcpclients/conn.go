package tcpclients

import (
	"bufio"
	"net"
	"sync"
	"time"
)

// readAhead lets one system call bring a usual question together with its length.
const readAhead = 512

// listener hands a connection on only once the pool has room for it. Later ones wait in the kernel meanwhile.
type listener struct {
	net.Listener
	clients   *pool
	encrypted bool

	closed  chan struct{}
	closing sync.Once
}

func newListener(bare net.Listener, clients *pool, encrypted bool) *listener {
	return &listener{Listener: bare, clients: clients, encrypted: encrypted, closed: make(chan struct{})}
}

func (l *listener) Accept() (net.Conn, error) {
	bare, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: bare, input: bufio.NewReaderSize(bare, readAhead), clients: l.clients, encrypted: l.encrypted}
	if !l.clients.admit(c, l.closed) {
		_ = bare.Close() // nothing has been read or written
		return nil, net.ErrClosed
	}
	return c, nil
}

func (l *listener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return l.Listener.Close()
}

// conn tells the pool what a connection is doing. The server reads a question, answers it, and only then
// reads again. So a connection has a question under way whenever it is not being read.
type conn struct {
	net.Conn
	input     *bufio.Reader
	clients   *pool
	encrypted bool
	frames    frames
	account   account
}

func (c *conn) baseCost() int64 {
	if c.encrypted {
		return tlsCost
	}
	return plainCost
}

func (c *conn) Read(buffer []byte) (int, error) {
	if !c.clients.beginRead(c) {
		return 0, net.ErrClosed
	}
	n, err := c.input.Read(buffer)
	// The server allocates what a length claims as soon as it has read it, so the room is found first.
	complete, claimed := true, 0
	if !c.encrypted {
		complete = c.frames.advance(buffer[:n])
		claimed = c.frames.claimed()
	}
	if !c.clients.endRead(c, n, claimed, complete) {
		return 0, net.ErrClosed
	}
	return n, err
}

func (c *conn) Write(reply []byte) (int, error) {
	c.clients.beginWrite(c, len(reply))
	defer c.clients.endWrite(c)
	return c.Conn.Write(reply)
}

func (c *conn) Close() error {
	c.clients.leave(c)
	return c.Conn.Close()
}

// socketState is what the kernel knows of a connection, which on a busy server is ahead of what its goroutine does.
type socketState struct {
	// received is in bytes, since the connection began.
	received  uint64
	silentFor time.Duration
	hungUp    bool
}

// frames follows a stream of DNS messages, each of which starts with its length in two bytes.
type frames struct {
	lengthBytes, length, missing int
}

// advance reports whether the data ends with the end of a message.
func (f *frames) advance(data []byte) (complete bool) {
	for len(data) > 0 {
		if f.isAtEnd() {
			*f = frames{}
		}
		used := 1
		if f.lengthBytes < 2 {
			f.lengthBytes++
			f.length = f.length<<8 | int(data[0])
			f.missing = f.length
		} else {
			used = min(f.missing, len(data))
			f.missing -= used
		}
		data = data[used:]
	}
	return f.isAtEnd()
}

func (f *frames) isAtEnd() bool { return f.lengthBytes == 2 && f.missing == 0 }

// claimed returns the length of the latest message, or 0 if that is not known yet.
func (f *frames) claimed() int {
	if f.lengthBytes < 2 {
		return 0
	}
	return f.length
}
