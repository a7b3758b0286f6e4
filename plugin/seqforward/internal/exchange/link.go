// Package exchange is what failover and the transports share: a query ready for the wire,
// the checks on its replies, and the interface between the two.
package exchange

import (
	"net"
	"time"

	"github.com/miekg/dns"
)

// Lifetime is how long a Link waits for a reply at the least. It outlasts the question,
// since even a reply that comes too late to be used shows that the upstream lives.
const Lifetime = 4500 * time.Millisecond

// Link is the way to one upstream.
type Link interface {
	// Send does not wait for the network. It may call the Receiver before it returns.
	Send(Request)
	// Datagrams reports whether requests go over UDP, unless they ask for TCP.
	Datagrams() bool
	// Close ends all requests, and returns when the Link's goroutines have ended.
	Close()
}

// Request is one sending of a Query.
type Request struct {
	Query    *Query
	Receiver Receiver
	// TCP asks a Link of Datagrams to use TCP.
	TCP bool
	// Fresh says that connections which are already open are suspect.
	Fresh bool
	// Probe exempts the request from limits on the number of connections.
	Probe bool
}

// Receiver takes the results of a Request, on any goroutine, and must not block.
// It gets at most one reply, perhaps after errors, and nothing at all for silence.
type Receiver interface {
	Receive(Result)
}

// Result is a reply that matches its Query, or an error.
type Result struct {
	Reply *dns.Msg
	Err   error
	// Unreachable marks an error that is about the upstream and not this one request:
	// a closed port, no route, a failed handshake.
	Unreachable bool
	// Local is our end of the socket, if known.
	Local net.Addr
}
