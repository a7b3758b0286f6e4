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
	// Tried, unless nil, has the ports from which the Query has gone unanswered. Send uses another, and adds it.
	Tried *Ports
}

// Ports are the local ports of a question's latest datagrams.
type Ports [2]uint16

// Add forgets the oldest.
func (p *Ports) Add(port uint16) { p[0], p[1] = port, p[0] }

// Has reports whether the port is among them.
func (p *Ports) Has(port uint16) bool { return p[0] == port || p[1] == port }

// Receiver takes the results of a Request, on any goroutine, and must not block.
// It gets at most one reply, perhaps after errors but never before, and nothing at all for silence.
type Receiver interface {
	Receive(Result)
}

// Result is a reply that matches its Query, or an error.
type Result struct {
	Reply *dns.Msg
	// Packet is Reply as it came. It is nil if Reply has been mended or changed.
	Packet []byte
	// Bare is set if the upstream left the question out of Reply.
	Bare bool
	// Fault says what Err means.
	Fault Fault
	Err   error
	// Local is our end of the socket, if known.
	Local net.Addr
}

// Fault is a kind of error.
type Fault uint8

// The faults.
const (
	// Lost is a request that came to nothing, and may well work if it is sent again.
	Lost Fault = iota
	// Unusable is a response to this request that holds no reply, and would be the same again.
	Unusable
	// Unreachable is about the upstream and not this one request: a closed port, no route, a failed handshake.
	Unreachable
	// Shortage is a request that never left, since we lack descriptors, ports or memory. It says nothing about the upstream.
	Shortage
	// Busy is a request that the upstream turned away for now.
	Busy
	// Forged is a request for which someone seems to be guessing the id. No reply to it is taken any more.
	Forged
)
