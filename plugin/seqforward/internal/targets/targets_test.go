package targets

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coredns/coredns/plugin/pkg/dnstest"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
)

func init() { clog.Discard() }

// startResolver knows dual.test, and returns its address.
func startResolver(t *testing.T, knows bool) netip.AddrPort {
	server := dnstest.NewMultipleServer(func(w dns.ResponseWriter, r *dns.Msg) {
		m := new(dns.Msg).SetReply(r)
		switch q := r.Question[0]; {
		case !knows || q.Name != "dual.test.":
			m.Rcode = dns.RcodeNameError
		case q.Qtype == dns.TypeA:
			m.Answer = []dns.RR{test.CNAME("dual.test. 5 IN CNAME a.test."), test.A("a.test. 5 IN A 192.0.2.1")}
		default:
			m.Answer = []dns.RR{test.AAAA("dual.test. 5 IN AAAA 2001:db8::1")}
		}
		_ = w.WriteMsg(m)
	})
	t.Cleanup(server.Close)
	return netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), netip.MustParseAddrPort(server.Addr).Port())
}

func TestParse(t *testing.T) {
	resolvers := []netip.AddrPort{startResolver(t, false), startResolver(t, true)}
	for arg, want := range map[string]string{
		"192.0.2.1":                      "[192.0.2.1:53]",
		"dns://192.0.2.1:5353":           "[192.0.2.1:5353]",
		"2001:db8::1":                    "[[2001:db8::1]:53]",
		"[2001:db8::1]":                  "[[2001:db8::1]:53]",
		"[fe80::1%eth0]:54":              "[[fe80::1%eth0]:54]",
		"fe80::1%eth0":                   "[[fe80::1%eth0]:53]",
		"tls://192.0.2.1":                "[tls://192.0.2.1:853]",
		"tls://192.0.2.1%dns.test":       "[tls://192.0.2.1:853%dns.test]",
		"tls://192.0.2.1%dns.test:54":    "[tls://192.0.2.1:54%dns.test]",
		"tls://192.0.2.1:54%dns.test":    "[tls://192.0.2.1:54%dns.test]",
		"quic://[2001:db8::1%d.test]:54": "[quic://[2001:db8::1]:54%d.test]",
		"https://192.0.2.1":              "[https://192.0.2.1:443]",
		"dual.test:54":                   "[192.0.2.1:54 [2001:db8::1]:54]",
		"absent.test":                    "[absent.test:53]",
		"tls://absent.test.%sni.test":    "[tls://absent.test:853%sni.test]",
		"tls://dual.test%sni.test":       "[tls://192.0.2.1:853%sni.test tls://[2001:db8::1]:853%sni.test]",

		"grpc://192.0.2.1":            "the scheme must be dns, tls, https or quic",
		"https://192.0.2.1/dns-query": "an upstream has no path",
		"192.0.2.1:0":                 "the port must be a number from 1 to 65535",
		"192.0.2.1:dns":               "the port must be a number",
		"192.0.2.256":                 "is not an IP address, a host name or a file",
		"192.0.2.1,":                  "is not an IP address, a host name or a file",
		"tls://":                      "is not an IP address, a host name or a file",
		"/no/resolv.conf":             "open /no/resolv.conf: no such file",
	} {
		source, err := Parse(arg)
		if source.Name != nil {
			source.Name.Refresh(t.Context(), Through(resolvers), Self{Cluster: new(Cluster)})
		}
		if got := fmt.Sprint(List([]Source{source})); err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %s, %v; want %s", arg, got, err, want)
		}
	}
}

func TestListDropsDuplicates(t *testing.T) {
	var sources []Source
	for arg := range strings.FieldsSeq("192.0.2.2 192.0.2.1 dns://192.0.2.2:53 tls://192.0.2.2:53 ::ffff:192.0.2.1") {
		source, err := Parse(arg)
		if err != nil {
			t.Fatal(err)
		}
		sources = append(sources, source)
	}
	if got, want := fmt.Sprint(List(sources)), "[192.0.2.2:53 192.0.2.1:53 tls://192.0.2.2:53]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestResolvConfAsPeopleWriteIt(t *testing.T) {
	loopback, err := net.InterfaceByIndex(1)
	if err != nil {
		t.Fatal(err)
	}
	servers, warnings := parseResolvConf(strings.Join([]string{
		"# comment", "; comment", "", "search a.test", "options ndots:5",
		"nameserver 192.0.2.1",
		"\tnameserver\t192.0.2.2 # why",
		"nameserver 192.0.2.3#why",
		"nameserver fe80::1%" + loopback.Name,
		"nameserver 192.0.2.4 192.0.2.5",
		"nameserver fe80::1%absent0",
		"nameserver 192.0.2.6:53",
		"NAMESERVER 192.0.2.7",
		"nameserver",
	}, "\r\n"))

	if got, want := fmt.Sprint(servers), "[192.0.2.1:53 192.0.2.2:53 192.0.2.3:53 [fe80::1%"+loopback.Name+"]:53 192.0.2.4:53]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	want := `10: ignoring "192.0.2.5": a line names one server
11: skipping "nameserver fe80::1%absent0": there is no interface absent0
12: skipping "nameserver 192.0.2.6:53": a server is an IP address, with no port
13: skipping "NAMESERVER 192.0.2.7": it is not "nameserver ADDRESS"
14: skipping "nameserver": it is not "nameserver ADDRESS"`
	if got := strings.Join(warnings, "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestFileThatIsNoResolvConfIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "resolv.conf")
	if err := os.WriteFile(path, []byte("nameserver 192.0.2.1\n"+strings.Repeat("x\n", 500_000)), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := OpenResolvConf(path); err == nil || !strings.Contains(err.Error(), "more than 1000 lines that cannot be used") {
		t.Errorf("got %v", err)
	}
}

func TestResolvConfIsReread(t *testing.T) {
	path := filepath.Join(t.TempDir(), "resolv.conf")
	write := func(text string) {
		t.Helper()
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("\ufeffnameserver 192.0.2.1")
	file, err := OpenResolvConf(path)
	if err != nil {
		t.Fatal(err)
	}
	expect := func(wantChanged bool, want string) {
		t.Helper()
		if file.Refresh() {
			t.Error("a change was taken at first sight")
		}
		if changed, got := file.Refresh(), fmt.Sprint(file.Targets()); changed != wantChanged || got != want {
			t.Errorf("got %s, changed %v; want %s, %v", got, changed, want, wantChanged)
		}
	}

	expect(false, "[192.0.2.1:53]")
	write("nameserver 192.0.2.2\nnameserver 192.0.2.1\n")
	expect(true, "[192.0.2.2:53 192.0.2.1:53]")
	write("")
	expect(false, "[192.0.2.2:53 192.0.2.1:53]")
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	expect(false, "[192.0.2.2:53 192.0.2.1:53]")
	write("nameserver 192.0.2.3\n")
	expect(true, "[192.0.2.3:53]")

	write("# written at 12:00\nnameserver 192.0.2.4\n")
	file.Refresh()
	write("# written at 12:01\nnameserver 192.0.2.4\n")
	if !file.Refresh() {
		t.Error("a comment that keeps changing held up a new server")
	}
}

func TestResolvConfLimits(t *testing.T) {
	servers := func(count int) string {
		var text strings.Builder
		for i := range count {
			fmt.Fprintf(&text, "nameserver 127.77.%d.%d\n", i/250, 1+i%250)
		}
		return text.String()
	}
	for _, c := range []struct{ text, want string }{
		{servers(256), "256 servers"},
		{servers(257), "names more than 256 servers"},
		{servers(40_000), "names more than 256 servers"},
		// The limit falls inside the address, which must not be read as 127.77.0.1.
		{strings.Repeat("\n", 1<<20-len("nameserver 127.77.0.1")) + "nameserver 127.77.0.123\n", "is larger than 1 MiB"},
	} {
		path := filepath.Join(t.TempDir(), "resolv.conf")
		if err := os.WriteFile(path, []byte(c.text), 0o600); err != nil {
			t.Fatal(err)
		}
		file, err := OpenResolvConf(path)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(len(file.Targets()), " servers")
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}
