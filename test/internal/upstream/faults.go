package upstream

import (
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"
)

// Slow takes so long over each question but the probes, as a resolver does whose cache is cold.
func Slow(delay time.Duration, behaviour Behaviour) Behaviour {
	return func(query *dns.Msg) *dns.Msg {
		if !IsProbe(query) {
			time.Sleep(delay)
		}
		return behaviour(query)
	}
}

// IsProbe reports whether a query is one that a forwarder makes up to test an upstream.
func IsProbe(query *dns.Msg) bool {
	name := query.Question[0].Name
	return name == "." || name == "localhost."
}

// OnlyZone is silent for all names outside the zone, probes too.
func OnlyZone(zone string, behaviour Behaviour) Behaviour {
	return func(query *dns.Msg) *dns.Msg {
		if !dns.IsSubDomain(zone, query.Question[0].Name) {
			return nil
		}
		return behaviour(query)
	}
}

// Blocking refuses every query with an extended error, as a filtering resolver does.
func Blocking(extendedError uint16) Behaviour {
	return func(query *dns.Msg) *dns.Msg {
		reply := new(dns.Msg).SetRcode(query, dns.RcodeRefused).SetEdns0(1232, false)
		reply.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_EDE{InfoCode: extendedError}}
		return reply
	}
}

// Fault is what goes wrong below a Behaviour, in the packet or on the way. Calling reply sends the Behaviour's reply.
type Fault func(w dns.ResponseWriter, query *dns.Msg, reply func())

func isTCP(w dns.ResponseWriter) bool {
	_, tcp := w.LocalAddr().(*net.TCPAddr)
	return tcp
}

// OverUDP has the fault only on UDP.
func OverUDP(fault Fault) Fault { return byTransport(fault, noFault) }

// OverTCP has the fault only on TCP.
func OverTCP(fault Fault) Fault { return byTransport(noFault, fault) }

func noFault(_ dns.ResponseWriter, _ *dns.Msg, reply func()) { reply() }

func byTransport(udp, tcp Fault) Fault {
	return func(w dns.ResponseWriter, query *dns.Msg, reply func()) {
		if isTCP(w) {
			tcp(w, query, reply)
		} else {
			udp(w, query, reply)
		}
	}
}

// Unparsable replies to an A question with the right id and question, and an address of five bytes.
func Unparsable(w dns.ResponseWriter, query *dns.Msg, reply func()) {
	if query.Question[0].Qtype != dns.TypeA {
		reply()
		return
	}
	packet, _ := Answering(Forged)(query).Pack() // it is well formed
	packet[len(packet)-5] = 5
	_, _ = w.Write(append(packet, 0))
}

// BareFormErr replies with a header of 12 bytes that says FORMERR.
func BareFormErr(w dns.ResponseWriter, query *dns.Msg, _ func()) {
	_ = w.WriteMsg(&dns.Msg{MsgHdr: dns.MsgHdr{Id: query.Id, Response: true, Rcode: dns.RcodeFormatError}})
}

// HangUp closes the connection with no reply. Use it with OverTCP.
func HangUp(w dns.ResponseWriter, _ *dns.Msg, _ func()) { _ = w.Close() }

// Delayed replies after a time.
func Delayed(delay time.Duration) Fault {
	return func(_ dns.ResponseWriter, _ *dns.Msg, reply func()) {
		time.Sleep(delay)
		reply()
	}
}

// DropsPorts never replies to one in so many source ports, as a firewall or a bad conntrack
// entry does. The first port that it sees is among them.
func DropsPorts(oneIn int) Fault {
	var mu sync.Mutex
	dropped := map[uint16]bool{}
	return func(w dns.ResponseWriter, _ *dns.Msg, reply func()) {
		port := netip.MustParseAddrPort(w.RemoteAddr().String()).Port()
		mu.Lock()
		drop, known := dropped[port]
		if !known {
			drop = len(dropped)%oneIn == 0
			dropped[port] = drop
		}
		mu.Unlock()
		if !drop {
			reply()
		}
	}
}

// FirstConnectionHangs never replies on the first TCP connection.
func FirstConnectionHangs() Fault {
	const ports = 1 << 16
	return OverTCP(DropsPorts(ports))
}
