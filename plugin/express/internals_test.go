package express

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/hosts"
	"github.com/coredns/coredns/plugin/pkg/nonwriter"
	stock "github.com/coredns/coredns/request"
	"github.com/miekg/dns"
)

func TestAClientsWriterIsToldFromALookups(t *testing.T) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	behindAPlugin := func(w dns.ResponseWriter, r *dns.Msg) (direct bool) {
		_, _ = plugin.NextOrFailure("", plugin.HandlerFunc(func(_ context.Context, w dns.ResponseWriter, _ *dns.Msg) (int, error) {
			direct = writesToClient(w)
			return 0, nil
		}), t.Context(), stock.NewScrubWriter(r, w), r)
		return direct
	}
	server := &dns.Server{PacketConn: socket, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, r *dns.Msg) {
		if client, lookup := behindAPlugin(w, r), behindAPlugin(nonwriter.New(w), r); !client || lookup {
			t.Errorf("a client's writer reaches it: %t; a lookup's does: %t", client, lookup)
		}
		_ = w.WriteMsg(new(dns.Msg).SetReply(r))
	})}
	go func() { _ = server.ActivateAndServe() }()
	defer socket.Close()
	if _, _, err := (&dns.Client{Timeout: time.Minute}).Exchange(new(dns.Msg).SetQuestion("a.", dns.TypeA), socket.LocalAddr().String()); err != nil {
		t.Error(err)
	}
}

func TestAChangeOfTheHostsFileShowsWithItsNames(t *testing.T) {
	path := filepath.Join(t.TempDir(), "hosts")
	c := caddy.NewTestController("dns", "hosts "+path+" . {\nreload 1ms\n}")
	setUp, _ := caddy.DirectiveAction("dns", "hosts") // it is imported
	if err := setUp(c); err != nil {
		t.Fatal(err)
	}
	file := dnsserver.GetConfig(c).Plugin[0](nil).(hosts.Hosts).Hostsfile
	unchanged := watchHosts(file)
	if unchanged == nil || !unchanged() {
		t.Fatal("the plugin's table cannot be watched")
	}
	if err := os.WriteFile(path, []byte("192.0.2.1 new.test\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(time.Minute); len(file.LookupStaticHostV4("new.test.")) == 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	if unchanged() {
		t.Error("the new name has not ended the old table")
	}
}
