package exchange

import (
	"fmt"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
)

func clientQuery(edits ...func(*dns.Msg)) *dns.Msg {
	m := new(dns.Msg).SetQuestion("Www.Example.org.", dns.TypeA)
	for _, edit := range edits {
		edit(m)
	}
	return m
}

func withEDNS(do bool, options ...dns.EDNS0) func(*dns.Msg) {
	return func(m *dns.Msg) { m.SetEdns0(4096, do).IsEdns0().Option = options }
}

func subnet(ip string) dns.EDNS0 {
	return &dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: 24, Address: net.ParseIP(ip)}
}

var cookie = &dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: "0123456789abcdef"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func unpack(t *testing.T, wire []byte) *dns.Msg {
	t.Helper()
	m := new(dns.Msg)
	if err := m.Unpack(wire); err != nil {
		t.Fatal(err)
	}
	return m
}

func TestWhatGoesUpstream(t *testing.T) {
	plain := unpack(t, must(NewQuery(clientQuery())).Append(nil, 7))
	if opt := plain.IsEdns0(); plain.Id != 7 || !plain.RecursionDesired || opt == nil || opt.UDPSize() != 1232 || opt.Do() {
		t.Errorf("for a client without EDNS:\n%s", plain)
	}

	query := must(NewQuery(clientQuery(withEDNS(true, cookie, subnet("192.0.2.0"), &dns.EDNS0_PADDING{Padding: []byte{0}}))))
	opt := unpack(t, query.Append(nil, 7)).IsEdns0()
	if opt.UDPSize() != 1232 || !opt.Do() || len(opt.Option) != 1 || opt.Option[0].Option() != dns.EDNS0SUBNET {
		t.Errorf("want DO and only the subnet, got %s", opt)
	}

	wire := query.WithoutEDNS().Append(nil, 7)
	if want := must(clientQuery(func(m *dns.Msg) { m.Id = 7 }).Pack()); !slices.Equal(wire, want) || !query.HasEDNS() {
		t.Errorf("without EDNS: got %x, want %x", wire, want)
	}
}

func TestWhichQuestionsAreIdentical(t *testing.T) {
	key := func(edit func(*dns.Msg)) string { return must(NewQuery(clientQuery(edit))).Key() }
	base := key(func(*dns.Msg) {})
	for name, edit := range map[string]func(*dns.Msg){
		"case": func(m *dns.Msg) { m.Question[0].Name = "wWW.example.ORG." }, "EDNS": withEDNS(false), "cookie": withEDNS(false, cookie),
	} {
		if key(edit) != base {
			t.Errorf("%s makes a question different", name)
		}
	}

	seen := map[string]string{base: "the plain question"}
	for name, edit := range map[string]func(*dns.Msg){
		"DO": withEDNS(true), "CD": func(m *dns.Msg) { m.CheckingDisabled = true }, "RD": func(m *dns.Msg) { m.RecursionDesired = false },
		"a subnet": withEDNS(false, subnet("192.0.2.0")), "another subnet": withEDNS(false, subnet("192.0.3.0")),
		"a local option": withEDNS(false, &dns.EDNS0_LOCAL{Code: dns.EDNS0LOCALSTART, Data: []byte("tenant")}),
		"class":          func(m *dns.Msg) { m.Question[0].Qclass = dns.ClassCHAOS },
		// These two types differ as 'A' and 'a' do.
		"type 65": func(m *dns.Msg) { m.Question[0].Qtype = 65 }, "type 97": func(m *dns.Msg) { m.Question[0].Qtype = 97 },
	} {
		if other, taken := seen[key(edit)]; taken {
			t.Errorf("%s is identical with %s", name, other)
		}
		seen[key(edit)] = name
	}
}

// replyWith packs a reply to clientQuery with count addresses of 16 bytes each.
func replyWith(count int, edits ...func(*dns.Msg)) []byte {
	m := new(dns.Msg).SetReply(clientQuery())
	m.Compress = true
	for i := range count {
		m.Answer = append(m.Answer, test.A(fmt.Sprintf("Www.Example.org. 300 IN A 192.0.2.%d", i)))
	}
	for _, edit := range edits {
		edit(m)
	}
	return must(m.Pack())
}

func cut(packet []byte, bytes int) []byte { return packet[:len(packet)-bytes] }

func rcode(code int) func(*dns.Msg) { return func(m *dns.Msg) { m.Rcode = code } }
func noQuestion(m *dns.Msg)         { m.Question = nil }

// withLongAddress gives the last record an address of five bytes.
func withLongAddress(packet []byte) []byte {
	packet[len(packet)-5] = 5
	return append(packet, 0)
}

var packets = []struct {
	name             string
	packet           []byte
	datagram, stream string
}{
	{"sound", replyWith(2), "NOERROR 2", "NOERROR 2"},
	{"other case", replyWith(1, func(m *dns.Msg) { m.Question[0].Name = "www.example.org." }), "NOERROR 1", "NOERROR 1"},
	{"other name", replyWith(1, func(m *dns.Msg) { m.Question[0].Name = "xww.example.org." }), "", "unusable"},
	{"other type", replyWith(1, func(m *dns.Msg) { m.Question[0].Qtype = dns.TypeAAAA }), "", "unusable"},
	{"other class", replyWith(1, func(m *dns.Msg) { m.Question[0].Qclass = dns.ClassCHAOS }), "", "unusable"},
	{"other opcode", replyWith(1, func(m *dns.Msg) { m.Opcode = dns.OpcodeNotify }), "", "unusable"},
	{"two questions", replyWith(1, func(m *dns.Msg) { m.Question = append(m.Question, m.Question...) }), "", "unusable"},
	{"an echo", must(clientQuery().Pack()), "", "unusable"},
	{"a stump", []byte{0, 0, 0x80}, "", "unusable"},
	{"bare REFUSED", replyWith(0, noQuestion, rcode(dns.RcodeRefused)), "REFUSED 0", "REFUSED 0"},
	{"bare, with stale counts", replyWith(1, rcode(dns.RcodeServerFailure))[:headerLen], "SERVFAIL 0", "SERVFAIL 0"},
	{"FORMERR that counts an OPT", cut(replyWith(0, withEDNS(false), rcode(dns.RcodeFormatError)), 11), "FORMERR 0", "FORMERR 0"},
	{"an answer that counts an OPT", cut(replyWith(2, withEDNS(false)), 11), "NOERROR 2", "NOERROR 2"},
	{"a large one", cut(replyWith(50, withEDNS(false)), 11), "NOERROR 50 TC", "NOERROR 50"},
	{"bare NXDOMAIN", replyWith(0, noQuestion, rcode(dns.RcodeNameError)), "", "unusable"},
	{"data without a question", replyWith(1, noQuestion), "", "unusable"},
	{"TC", replyWith(2, func(m *dns.Msg) { m.Truncated = true }), "NOERROR 2 TC", "NOERROR 2 TC"},
	{"TC inside a record", cut(replyWith(2, func(m *dns.Msg) { m.Truncated = true }), 3), "NOERROR 1 TC", "unusable"},
	{"cut between records", cut(replyWith(50), 16), "NOERROR 49 TC", "unusable"},
	{"cut inside a record", cut(replyWith(50), 3), "NOERROR 49 TC", "unusable"},
	{"cut inside a name", cut(replyWith(50), 15), "NOERROR 49 TC", "unusable"},
	{"junk after the question", cut(replyWith(1), 3), "unusable", "unusable"},
	{"a bad record in a large reply", withLongAddress(replyWith(50)), "unusable", "unusable"},
}

func describe(result Result, isResponse bool) string {
	switch reply := result.Reply; {
	case !isResponse:
		return ""
	case result.Fault == Unusable:
		return "unusable"
	case reply.Truncated:
		return fmt.Sprint(dns.RcodeToString[reply.Rcode], " ", len(reply.Answer), " TC")
	default:
		return fmt.Sprint(dns.RcodeToString[reply.Rcode], " ", len(reply.Answer))
	}
}

func TestAccept(t *testing.T) {
	query := must(NewQuery(clientQuery()))
	for _, c := range packets {
		if datagram, stream := describe(query.Accept(c.packet, Datagram)), describe(query.Accept(c.packet, Stream)); datagram != c.datagram || stream != c.stream {
			t.Errorf("%s: %q as a datagram and %q from a stream, want %q and %q", c.name, datagram, stream, c.datagram, c.stream)
		}
	}
	if got := describe(query.Accept(replyWith(2), CutDatagram)); got != "NOERROR 2 TC" {
		t.Errorf("a datagram that filled its buffer: %q", got)
	}
}

func TestAddressTo(t *testing.T) {
	extended := &dns.EDNS0_EDE{InfoCode: dns.ExtendedErrorCodeStaleAnswer}
	packet := replyWith(1, withEDNS(false, cookie, extended))
	rename := func(m *dns.Msg) { m.Question[0].Name = "WWW.EXAMPLE.ORG." }

	reply, client := unpack(t, packet), clientQuery(rename)
	AddressTo(reply, client)
	if reply.Id != client.Id || reply.Question[0] != client.Question[0] || reply.Answer[0].Header().Name != "WWW.EXAMPLE.ORG." || len(reply.Extra) > 0 {
		t.Errorf("for a client without EDNS:\n%s", reply)
	}

	reply = unpack(t, packet)
	AddressTo(reply, clientQuery(withEDNS(false)))
	if options := reply.IsEdns0().Option; len(options) != 1 || options[0].Option() != dns.EDNS0EDE {
		t.Errorf("want only the extended error, got %v", options)
	}
}

func TestCapTTLs(t *testing.T) {
	const soa = "org. 900 IN SOA ns. admin. 1 2 3 4 900"
	reply := &dns.Msg{
		Answer: []dns.RR{test.A("a. 300 IN A 192.0.2.1"), test.A("b. 2 IN A 192.0.2.1")},
		Ns:     []dns.RR{test.SOA(soa)}, Extra: []dns.RR{test.A("c. 60 IN A 192.0.2.1"), test.OPT(1232, true)},
	}
	CapTTLs(reply, 5)
	got := fmt.Sprint(reply.Answer[0].Header().Ttl, reply.Answer[1].Header().Ttl, reply.Ns[0].Header().Ttl,
		reply.Ns[0].(*dns.SOA).Minttl, reply.Extra[0].Header().Ttl, reply.IsEdns0().Do())
	if want := "5 2 5 5 5 true"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}

	signed := &dns.Msg{Ns: []dns.RR{test.SOA(soa), &dns.RRSIG{Hdr: dns.RR_Header{Rrtype: dns.TypeRRSIG}}}}
	if CapTTLs(signed, 5); signed.Ns[0].Header().Ttl != 5 || signed.Ns[0].(*dns.SOA).Minttl != 900 {
		t.Errorf("a signed SOA became %s", signed.Ns[0])
	}
}

func TestFit(t *testing.T) {
	many := func(count int, format string) (records []dns.RR) {
		for i := range count {
			records = append(records, must(dns.NewRR(fmt.Sprintf(format, i))))
		}
		return records
	}
	const address, server, glue = "www.example.org. A 192.0.2.%d", "org. NS ns%d.example.org.", "ns%d.example.org. AAAA 2001:db8::1"
	soa, proof := many(1, "org. SOA ns. admin. %d 2 3 4 5"), many(1, "a%d.org. NSEC b.org. A")
	for name, c := range map[string]struct {
		reply dns.Msg
		want  string
	}{
		"fits compressed":    {dns.Msg{Answer: many(20, address), Ns: many(2, server), Extra: many(2, glue)}, "20 2 2"},
		"too much glue":      {dns.Msg{Answer: many(1, address), Ns: many(13, server), Extra: many(13, glue)}, "1 13 0"},
		"too many servers":   {dns.Msg{Answer: many(20, address), Ns: append(many(13, server), proof...), Extra: many(13, glue)}, "20 1 0"},
		"a denial":           {dns.Msg{Ns: append(many(40, server), soa...)}, "0 1 0"},
		"a referral":         {dns.Msg{Ns: many(13, server), Extra: many(13, glue)}, "0 13 13"},
		"too long an answer": {dns.Msg{Answer: many(40, address), Ns: many(2, server)}, "40 2 0"},
		"too long to cache":  {dns.Msg{Answer: many(255, address)}, "29 0 0"},
	} {
		reply := c.reply.SetReply(clientQuery())
		Fit(reply, clientQuery(), dns.MinMsgSize)
		if got := fmt.Sprint(len(reply.Answer), len(reply.Ns), len(reply.Extra)); got != c.want {
			t.Errorf("%s: the sections have %s records, want %s", name, got, c.want)
		}
	}
}

func TestPaddingKeepsTheOtherOptions(t *testing.T) {
	query := must(NewQuery(clientQuery(withEDNS(false, subnet("192.0.2.0")))))
	wire := query.Padded().Append(nil, 0)
	if options := unpack(t, wire).IsEdns0().Option; len(wire) != 128 || len(options) != 2 || options[1].Option() != dns.EDNS0PADDING {
		t.Errorf("%d bytes, with the options %v", len(wire), options)
	}
}

// FuzzReply checks that whatever is accepted is about the question, is whole or says that
// it is not, shares nothing with the buffer, and can be addressed to a client.
func FuzzReply(f *testing.F) {
	for _, c := range packets {
		f.Add(c.packet, uint8(Datagram), false)
		f.Add(c.packet, uint8(Stream), true)
	}
	f.Add(replyWith(0, withEDNS(false, subnet("192.0.2.0")), rcode(dns.RcodeBadCookie)), uint8(Datagram), false)
	query := must(NewQuery(clientQuery()))

	f.Fuzz(func(t *testing.T, packet []byte, framing uint8, edns bool) {
		buffer := slices.Clone(packet)
		result, _ := query.Accept(buffer, Framing(framing%3))
		reply := result.Reply
		if reply == nil {
			return
		}
		before := reply.String()
		if clear(buffer); reply.String() != before {
			t.Fatal("the reply points into the buffer")
		}
		if !reply.Response || len(reply.Question) != 1 || !strings.EqualFold(reply.Question[0].Name, "www.example.org.") || reply.Question[0].Qtype != dns.TypeA {
			t.Fatalf("accepted:\n%s", reply)
		}
		if isData := reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError; isData && !reply.Truncated && len(reply.Answer) != countAt(packet, answerCountAt) {
			t.Fatalf("a partial answer without TC:\n%s", reply)
		}

		client := clientQuery()
		if edns {
			withEDNS(false)(client)
		}
		IsDeliberate(reply)
		Fit(reply, client, dns.MinMsgSize)
		CapTTLs(reply, 5)
		AddressTo(reply.Copy(), client)
		if AddressTo(reply, client); !edns && (reply.IsEdns0() != nil || reply.Rcode > 0xf) {
			t.Fatalf("EDNS for a client without:\n%s", reply)
		}
	})
}

func TestTheUsualQueryIsPackedAsAnyOther(t *testing.T) {
	for _, name := range []string{".", "Www.test.", `a\.b\000.test.`, strings.Repeat("a.", 33), strings.Repeat("a.", 34), strings.Repeat("a.", 127), "a..b."} {
		for bits := range 16 {
			client := new(dns.Msg).SetQuestion(name, dns.TypeHTTPS).SetEdns0(4096, bits&1 != 0)
			client.RecursionDesired, client.AuthenticatedData, client.CheckingDisabled = bits&2 != 0, bits&4 != 0, bits&8 != 0
			got, gotErr := NewQuery(client)
			want, wantErr := packQuery(client)
			if (gotErr == nil) != (wantErr == nil) || !reflect.DeepEqual(got, want) {
				t.Errorf("%s with the flags %04b: got %v, %v, want %v, %v", name, bits, got, gotErr, want, wantErr)
			}
		}
	}
}
