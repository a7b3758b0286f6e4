package upstream

import (
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
)

// Forged is the address in the replies that no resolver may accept.
const Forged = "203.0.113.66"

// garbles turn a well-formed reply, which has one A record with no compression, into something else.
var garbles = []func(reply []byte) []byte{
	func([]byte) []byte { return nil },
	func(r []byte) []byte { return r[:1] },
	func(r []byte) []byte { return r[:11] },
	func(r []byte) []byte { return r[:15] },                                  // ends in the question
	func(r []byte) []byte { return r[:len(r)-2] },                            // ends in the address
	func(r []byte) []byte { r[0] ^= 0x80; return r },                         // another id
	func(r []byte) []byte { r[2] &^= 0x80; return r },                        // a query
	func(r []byte) []byte { r[13] = '!'; return r },                          // another name
	func(r []byte) []byte { r[5] = 0; return r },                             // no question
	func(r []byte) []byte { r[5] = 2; return r },                             // two
	func(r []byte) []byte { r[12], r[13] = 0xc0, 12; return r },              // a name that points at itself
	func(r []byte) []byte { r[12] = 0x80; return r },                         // an unknown kind of label
	func(r []byte) []byte { r[len(r)-6] = 0xff; return r },                   // more data than there is
	func(r []byte) []byte { r[len(r)-5] = 5; return append(r, 0) },           // an address of five bytes
	func(r []byte) []byte { return append(r[:12], make([]byte, 60_000)...) }, // larger than any buffer
}

// Garbles is how many kinds of bad reply there are.
var Garbles = len(garbles)

// StartGarbling starts a resolver on UDP and TCP, and returns its address. To a name whose first
// label has N letters it sends the Nth kind of bad reply. Over UDP the good one follows,
// unless the second label is "only". Other names, such as the root, get just the good one.
func StartGarbling(t testing.TB, good Behaviour) string {
	t.Helper()
	addr := "127.0.0.1:" + coredns.FreePort(t)
	serve(t, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		labels := dns.SplitDomainName(query.Question[0].Name)
		if len(labels) < 2 || len(labels[0]) > Garbles || query.Question[0].Qtype != dns.TypeA {
			_ = w.WriteMsg(good(query))
			return
		}
		forged, _ := Answering(Forged)(query).Pack() // it is well formed
		_, _ = w.Write(garbles[len(labels[0])-1](forged))
		if isTCP(w) {
			_ = w.Close()
		} else if !strings.EqualFold(labels[1], "only") {
			_ = w.WriteMsg(good(query))
		}
	}), addr)
	return addr
}
