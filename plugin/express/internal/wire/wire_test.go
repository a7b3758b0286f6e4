package wire

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
)

func pack(t testing.TB, m *dns.Msg) []byte {
	t.Helper()
	packet, err := m.Pack()
	if err != nil {
		t.Fatal(err)
	}
	return packet
}

func unpack(t testing.TB, packet []byte) *dns.Msg {
	t.Helper()
	m := new(dns.Msg)
	if err := m.Unpack(packet); err != nil {
		t.Fatalf("%x: %v", packet, err)
	}
	return m
}

func query(name string, edits ...func(*dns.Msg)) *dns.Msg {
	m := new(dns.Msg).SetQuestion(name, dns.TypeA)
	for _, edit := range edits {
		edit(m)
	}
	return m
}

func withOptions(options ...dns.EDNS0) func(*dns.Msg) {
	return func(m *dns.Msg) { m.SetEdns0(1232, false).IsEdns0().Option = options }
}

func cookie(value string) dns.EDNS0 { return &dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: value} }

func TestKeys(t *testing.T) {
	// The queries of a row share a key, and no two rows do.
	rows := [][]*dns.Msg{
		{query("web.test."), query("web.test.")},
		{query("Web.test."), query("wEB.test.")},
		{query("web.Test."), query("web.TEST.")},
		{query("web.tes.t.")},
		{query(`w\200b.test.`)},
		{query(`w\232b.test.`)}, // the same letter in Latin-1's other case
		{query(".")},
		{query("web.test.", func(m *dns.Msg) { m.Question[0].Qtype = dns.TypeAAAA })},
		{query("web.test.", func(m *dns.Msg) { m.RecursionDesired = false })},
		{query("web.test.", func(m *dns.Msg) { m.CheckingDisabled = true })},
		{query("web.test.", func(m *dns.Msg) { m.AuthenticatedData = true })},
		{query("web.test.", withOptions())},
		{query("web.test.", func(m *dns.Msg) { m.SetEdns0(1232, true) })},
		{query("web.test.", func(m *dns.Msg) { m.SetEdns0(4096, false) })},
		{query("web.test.", withOptions(cookie("0123456789abcdef"))), query("web.test.", withOptions(cookie("fedcba9876543210")))},
	}
	rowOf := map[string]int{}
	for i, row := range rows {
		for j, m := range row {
			key, ok := AppendKey(nil, pack(t, m))
			if other, seen := rowOf[string(key)]; !ok || seen != (j > 0) || seen && other != i {
				t.Errorf("query %d of row %d: has a key: %v, seen: %v, in row %d", j, i, ok, seen, other)
			}
			rowOf[string(key)] = i
		}
	}
}

func TestUnusualQueriesHaveNoKey(t *testing.T) {
	plain := pack(t, query("web.test."))
	for what, packet := range map[string][]byte{
		"a response":      pack(t, query("web.test.", func(m *dns.Msg) { m.Response = true })),
		"NOTIFY":          pack(t, query("web.test.", func(m *dns.Msg) { m.Opcode = dns.OpcodeNotify })),
		"class CH":        pack(t, query("web.test.", func(m *dns.Msg) { m.Question[0].Qclass = dns.ClassCHAOS })),
		"loop's probe":    pack(t, query("web.test.", func(m *dns.Msg) { m.Question[0].Qtype = dns.TypeHINFO })),
		"a signature":     pack(t, query("web.test.", func(m *dns.Msg) { m.SetTsig("key.", dns.HmacSHA256, 300, 1) })),
		"NSID":            pack(t, query("web.test.", withOptions(&dns.EDNS0_NSID{Code: dns.EDNS0NSID}))),
		"a second option": pack(t, query("web.test.", withOptions(cookie("0123456789abcdef"), &dns.EDNS0_PADDING{}))),
		"EDNS version 1":  pack(t, query("web.test.", withOptions(), func(m *dns.Msg) { m.IsEdns0().SetVersion(1) })),
		"bytes behind":    append(slices.Clone(plain), 0),
		"a cut question":  plain[:len(plain)-1],
		"a pointer":       append(slices.Clone(plain[:HeaderLen]), 0xc0, 0, 0, 1, 0, 1),
		"a long name":     slices.Concat(plain[:HeaderLen], bytes.Repeat([]byte("\x01a"), 128), []byte{0, 0, 1, 0, 1}),
	} {
		if _, ok := AppendKey(nil, packet); ok {
			t.Errorf("%s has a key", what)
		}
	}
}

// reply answers in zone-file text, where "$" is the name as asked, and "%" is that without its first label.
// A record that starts with "+" is additional.
func reply(t testing.TB, q *dns.Msg, compress bool, records ...string) []byte {
	t.Helper()
	m := new(dns.Msg).SetReply(q)
	m.Compress = compress
	_, parent, _ := strings.Cut(q.Question[0].Name, ".")
	for _, text := range records {
		text, additional := strings.CutPrefix(text, "+")
		rr, err := dns.NewRR(strings.NewReplacer("$", q.Question[0].Name, "%", parent).Replace(text))
		switch {
		case err != nil:
			t.Fatal(err)
		case additional:
			m.Extra = append(m.Extra, rr)
		case rr.Header().Rrtype == dns.TypeSOA:
			m.Ns = append(m.Ns, rr)
		default:
			m.Answer = append(m.Answer, rr)
		}
	}
	return pack(t, m)
}

var sampleReplies = [][]string{
	{"$ 5 A 10.0.0.1"},
	{"% 5 SOA ns.% admin.% 7 1 1 1 5"},
	{"$ 5 CNAME web.shop.test.", "web.shop.test. 5 A 10.0.0.1", "web.shop.test. 5 A 10.0.0.2"},
	{"$ 5 SRV 0 0 80 a.web.%", "$ 5 SRV 0 0 80 long-one.web.%", "+a.web.% 5 A 10.0.0.1", "+long-one.web.% 5 AAAA fd00::1"},
	{`$ 5 TXT "Web" "TEST"`},
}

func TestATemplateGivesTheChainsBytesInAnyLetterCase(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, records := range sampleReplies {
		for _, compress := range []bool{false, true} {
			templates := map[string]*Template{}
			for range 200 {
				name := []byte("web.shop.test.")
				for i, c := range name {
					if c != '.' && random.IntN(3) == 0 {
						name[i] = c - 'a' + 'A'
					}
				}
				q := query(string(name))
				asked, want := pack(t, q), reply(t, q, compress, records...)
				key, _ := AppendKey(nil, asked)
				if templates[string(key)] == nil {
					template, ok := NewTemplate(want, Rules{})
					if !ok {
						t.Fatalf("no template for\n%s", unpack(t, want))
					}
					templates[string(key)] = &template
				}
				if got := templates[string(key)].Append([]byte("before"), asked, Variation{}); string(got) != "before"+string(want) {
					t.Fatalf("got\n%s\nwant\n%s", unpack(t, got[len("before"):]), unpack(t, want))
				}
			}
		}
	}
}

func TestTTLsAndTheSerialMove(t *testing.T) {
	q := query("web.test.")
	template, _ := NewTemplate(reply(t, q, true, "$ 30 CNAME x.%", "% 30 SOA ns.% admin.% 7 1 2 3 4"), Rules{Cached: true, SerialMoves: true})
	got := template.Append(nil, pack(t, q), Variation{Age: 12, Serial: 99})
	if want := reply(t, q, true, "$ 18 CNAME x.%", "% 18 SOA ns.% admin.% 99 1 2 3 4"); !bytes.Equal(got, want) {
		t.Errorf("got\n%s", unpack(t, got))
	}
}

func TestEachOrderOfAddressesIsAsLikely(t *testing.T) {
	q := query("Web.Test.")
	records := []string{
		"$ 5 SRV 0 0 80 a.%", "$ 5 SRV 0 0 80 long-one.%", "$ 5 SRV 0 0 80 c.%",
		"+a.% 5 A 10.0.0.1", "+long-one.% 5 AAAA fd00::1", "+c.% 5 A 10.0.0.3",
	}
	for _, compress := range []bool{false, true} {
		template, ok := NewTemplate(reply(t, q, compress, records...), Rules{Shuffled: true})
		if !ok {
			t.Fatal("no template")
		}
		other, counts := query("wEB.TesT."), map[string]int{}
		for range 6000 {
			counts[string(template.Append(nil, pack(t, other), Variation{}))]++
		}
		for _, order := range [][3]int{{3, 4, 5}, {3, 5, 4}, {4, 3, 5}, {4, 5, 3}, {5, 3, 4}, {5, 4, 3}} {
			want := reply(t, other, compress, append(records[:3:3], records[order[0]], records[order[1]], records[order[2]])...)
			// These bounds are ten standard deviations wide.
			if count := counts[string(want)]; count < 700 || count > 1300 {
				t.Errorf("the order %v came %d times in 6000 (compressed: %v)", order, count, compress)
			}
		}
	}
}

func TestRepliesThatAreNotKept(t *testing.T) {
	q := query("web.test.")
	edited := func(edit func(*dns.Msg)) []byte {
		m := new(dns.Msg).SetReply(q)
		m.Answer = []dns.RR{test.A("web.test. 5 A 10.0.0.1")}
		edit(m)
		return pack(t, m)
	}
	for what, packet := range map[string][]byte{
		"a failure":                 edited(func(m *dns.Msg) { m.Rcode = dns.RcodeServerFailure }),
		"one with an EDNS option":   edited(withOptions(cookie("0123456789abcdef"))),
		"one of an unknown type":    reply(t, q, true, "$ 5 DNAME other.test."),
		"an ambiguous echo":         reply(t, query("Web.Web."), false, "$ 5 A 10.0.0.1"),
		"a pointer into a shuffled": reply(t, q, true, "$ 5 MX 1 a.mail.test.", "$ 5 MX 1 b.mail.test."),
		"a huge one":                reply(t, q, false, slices.Repeat([]string{"$ 5 A 10.0.0.1"}, 3000)...),
	} {
		if _, ok := NewTemplate(packet, Rules{Shuffled: true}); ok {
			t.Errorf("%s is kept", what)
		}
	}
}

func TestTheCNAMEBeforeACachedReplyKeepsItsTTL(t *testing.T) {
	q := query("web.test.")
	template, _ := NewTemplate(reply(t, q, true, "$ 5 CNAME x.%", "x.% 30 A 10.0.0.1"), Rules{Cached: true, SteadyAnswers: 1})
	if got := template.Append(nil, pack(t, q), Variation{Age: 12}); !bytes.Equal(got, reply(t, q, true, "$ 5 CNAME x.%", "x.% 18 A 10.0.0.1")) {
		t.Errorf("got\n%s", unpack(t, got))
	}
}

func TestReuseAllocatesNothing(t *testing.T) {
	q := query("Web.test.", withOptions(cookie("0123456789abcdef")))
	template, _ := NewTemplate(reply(t, q, false, sampleReplies[3]...), Rules{Shuffled: true, Cached: true})
	asked, buffer := pack(t, q), make([]byte, 0, dns.MaxMsgSize)
	if count := testing.AllocsPerRun(100, func() {
		AppendKey(buffer, asked)
		template.Append(buffer, asked, Variation{})
	}); count > 0 {
		t.Errorf("%v allocations", count)
	}
}

// FuzzKey checks that whatever has a key is a query that CoreDNS reads in the same way.
func FuzzKey(f *testing.F) {
	f.Add(pack(f, query("Web.test.")))
	f.Add(pack(f, query("web.test.", withOptions(cookie("0123456789abcdef")))))
	f.Fuzz(func(t *testing.T, packet []byte) {
		key, ok := AppendKey(nil, packet)
		if !ok {
			return
		}
		m := unpack(t, packet)
		if dns.DefaultMsgAcceptFunc(Header(packet)) != dns.MsgAccept || m.IsTsig() != nil || len(key) > MaxKeyLen {
			t.Fatalf("this has the key %x:\n%s", key, m)
		}
		if again, _ := AppendKey(nil, pack(t, m)); !bytes.Equal(again, key) || m.Question[0].Name != Name(packet) {
			t.Fatalf("the key is %x, and %x once the query has been read and written:\n%s", key, again, m)
		}
	})
}

// FuzzTemplate checks that a template gives its own reply back, with at most the records in another order.
func FuzzTemplate(f *testing.F) {
	for _, records := range sampleReplies {
		f.Add(reply(f, query("Web.shop.Test."), true, records...))
		f.Add(reply(f, query("web.shop.test."), false, records...))
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		template, ok := NewTemplate(packet, Rules{Cached: true})
		if !ok {
			return
		}
		if got := template.Append(nil, packet, Variation{}); !bytes.Equal(got, packet) {
			t.Fatalf("got %x", got)
		}
		if template, ok = NewTemplate(packet, Rules{Shuffled: true, SerialMoves: true}); ok {
			if got := template.Append(nil, packet, Variation{}); len(got) != len(packet) {
				t.Fatalf("shuffled, got %x", got)
			}
		}
	})
}
