package seqforward

import (
	"testing"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
)

func TestPredecessorIsTheMostAlike(t *testing.T) {
	const upstream = "127.0.53.1:9"
	setUp := func(port, from, to string) *forwarder {
		c := caddy.NewTestController("dns", "")
		server := dnsserver.GetConfig(c)
		server.Zone, server.Port = ".", port
		return newForwarder(c, mustParse(t, "seqforward "+from+" "+to))
	}
	running := func(port, from string) *failover.Upstream {
		f := setUp(port, from, upstream)
		t.Cleanup(f.start())
		return f.list.Load().upstreams[0]
	}
	first, onAnotherPort, forAnotherZone := running("53", "a.test"), running("54", "a.test"), running("53", "b.test")

	for _, c := range []struct {
		port, from, to string
		want           *failover.Upstream
	}{
		{"53", "a.test", upstream, first},
		{"55", "a.test", upstream, onAnotherPort},
		{"53", "c.test", upstream, forAnotherZone},
		{"53", "a.test", "127.0.53.2:9", nil},
	} {
		if got := setUp(c.port, c.from, c.to).predecessors[c.to]; got != c.want {
			t.Errorf("%s to %s on port %s takes over from the wrong upstream", c.from, c.to, c.port)
		}
	}
}
