//go:build linux

package express

import (
	"bytes"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

// dial returns a connected socket, which takes a reply only from the address that it asked.
func dial(t *testing.T, client coredns.Client) *dns.Conn {
	t.Helper()
	conn, err := client.Dial()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return &dns.Conn{Conn: conn, UDPSize: dns.MaxMsgSize}
}

func pack(t *testing.T, m *dns.Msg) []byte {
	t.Helper()
	packet, err := m.Pack()
	if err != nil {
		t.Fatal(err)
	}
	return packet
}

func receive(t *testing.T, conn *dns.Conn) []byte {
	t.Helper()
	_ = conn.SetReadDeadline(time.Now().Add(time.Minute)) // it is open
	packet, err := conn.ReadMsgHeader(nil)
	if err != nil {
		t.Fatal(err)
	}
	return packet
}

func exchange(t *testing.T, conn *dns.Conn, packet []byte) []byte {
	t.Helper()
	if _, err := conn.Write(packet); err != nil {
		t.Fatal(err)
	}
	return receive(t, conn)
}

func TestDamagedQueriesGetTheSameBytes(t *testing.T) {
	t.Parallel()
	// whoami and the serial would differ, so only a Service's own name has an answer here.
	corefile := e2e.ServerBlock("express", sampleCluster("fallthrough"))
	with, without := dial(t, start(t, corefile).Client), dial(t, e2e.Start(t, withoutExpress(corefile)).Client)

	query := coredns.Query(web).SetEdns0(1232, true)
	query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: "0123456789abcdef"}}
	originals := [][]byte{pack(t, query), pack(t, coredns.Query(web))}

	random := rand.New(rand.NewPCG(1, 0))
	for range 3000 {
		packet := slices.Clone(originals[random.IntN(len(originals))])
		switch at := random.IntN(len(packet)); random.IntN(8) {
		case 0:
			packet = packet[:max(at, 12)]
		case 1:
			packet = slices.Insert(packet, at, bytes.Repeat([]byte{byte(random.Uint32())}, random.IntN(600))...)
		case 2:
			packet[2+random.IntN(10)] ^= 1 << random.IntN(8)
		default:
			packet[at] = byte(random.Uint32())
		}
		packet[2] &^= 0x80 // a response gets no reply to compare

		// The third time, the reply is reused if it ever will be.
		want := withoutSerial(exchange(t, without, packet))
		for range 3 {
			if got := withoutSerial(exchange(t, with, packet)); !bytes.Equal(got, want) {
				t.Fatalf("for %x\n got %x\nwant %x", packet, got, want)
			}
		}
	}
}

// withoutSerial zeroes an SOA record's serial, which is a second of each process's own.
func withoutSerial(packet []byte) []byte {
	timers := []byte{0, 0, 0x1c, 0x20, 0, 0, 0x07, 0x08} // 7200 and 1800
	if at := bytes.LastIndex(packet, timers); at > 0 {
		clear(packet[at-4 : at])
	}
	return packet
}

func TestSignedQueries(t *testing.T) {
	t.Parallel()
	const secret, wrongSecret = "c2VjcmV0IG9mIHRoZSB0ZXN0", "YW5vdGhlciBzZWNyZXQ="
	corefile := e2e.ServerBlock("express", sampleCluster(), "tsig {\nsecret key. "+secret+"\nrequire all\n}")
	for _, server := range []*coredns.Process{start(t, corefile), e2e.Start(t, withoutExpress(corefile))} {
		server.Expect(web, "REFUSED")
		for _, c := range []struct {
			key, secret string
			tsigError   uint16
		}{{"key.", secret, 0}, {"key.", wrongSecret, dns.RcodeBadSig}, {"other.", secret, dns.RcodeBadKey}} {
			client := dns.Client{Timeout: time.Minute, TsigSecret: map[string]string{c.key: c.secret}}
			reply, _, err := client.Exchange(coredns.Query(web).SetTsig(c.key, dns.HmacSHA256, 300, time.Now().Unix()), server.Addr)
			isGood := c.tsigError == 0
			if reply == nil || reply.IsTsig() == nil || reply.IsTsig().Error != c.tsigError || (err == nil) != isGood || (len(reply.Answer) == 1) != isGood {
				t.Errorf("%+v: got %v, %v", c, reply, err)
			}
		}
	}
}

func TestUpdatesReachThePluginThatTakesThem(t *testing.T) {
	t.Parallel()
	const secret = "c2VjcmV0IG9mIHRoZSB0ZXN0"
	server := coredns.New(t)
	server.WriteFile("zone", "example.org. 60 IN SOA ns.example.org. admin.example.org. 1 60 60 60 60\nexample.org. 60 IN NS ns.example.org.\n")
	server.Start(e2e.Binary, e2e.ServerBlock("express", sampleCluster())+
		"example.org:{dns} {\nbind 127.0.0.1\ntsig {\nsecret key. "+secret+"\n}\ndynupdate {\nfile zone\nallow key. * *\n}\n}\n")
	awaitLanes(t, server, server.Client)

	update := new(dns.Msg).SetUpdate("example.org.")
	update.Insert([]dns.RR{&dns.A{Hdr: dns.RR_Header{Name: "new.example.org.", Rrtype: dns.TypeA, Ttl: 60}, A: net.IPv4(192, 0, 2, 7)}})
	client := dns.Client{Timeout: time.Minute, TsigSecret: map[string]string{"key.": secret}}
	if reply, _, err := client.Exchange(update.SetTsig("key.", dns.HmacSHA256, 300, time.Now().Unix()), server.Addr); err != nil || reply.Rcode != dns.RcodeSuccess {
		t.Fatalf("got %v, %v", reply, err)
	}
	server.Expect("new.example.org A", "192.0.2.7")
}
