// Package admin is a CoreDNS plugin that tells on-call, over loopback, how the server stands, who asks what,
// and why a name gets its answer.
package admin

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
	"github.com/fleetdns/fleetdns/plugin/internal/oncall"
)

const pluginName = "admin"

var log = clog.NewWithPlugin(pluginName)

func init() {
	plugin.Register(pluginName, setup)
	corefile.RegisterWithoutCounterpart(pluginName, "answers stay the same, but of kubectl fleetdns only compare still works")
}

// instance is the plugin in one Corefile, all of whose server blocks it speaks for.
type instance struct {
	address netip.AddrPort
	at      corefile.Place
	blocks  []*dnsserver.Config
	loaded  loadedCorefile
	// server takes the questions of the stanza's own block. It is nil until that serves.
	server atomic.Pointer[dnsserver.Server]
}

type instanceKey struct{}

func setup(c *caddy.Controller) error {
	for c.Next() {
		at := corefile.Here(c)
		address, err := parse(c, at)
		if err != nil {
			return plugin.Error(pluginName, err)
		}
		// A snippet may bring the stanza into several blocks.
		if first := lifecycle.PerInstance(c, instanceKey{}, func() *instance { return newInstance(c, address, at) }); first.address != address {
			return plugin.Error(pluginName, at.Errorf("the stanza at %s already serves all server blocks, on %s; remove one", first.at, first.address))
		}
	}
	return nil
}

func parse(c *caddy.Controller, at corefile.Place) (netip.AddrPort, error) {
	text := api.DefaultAddress
	if c.NextArg() && c.Val() != "{" {
		text = c.Val()
	}
	if c.Val() == "{" || c.NextArg() {
		return netip.AddrPort{}, at.Errorf("unexpected %q; write: %s [ADDRESS]", c.Val(), pluginName)
	}
	address, err := netip.ParseAddrPort(strings.Replace(text, "localhost:", "127.0.0.1:", 1))
	if err != nil || !address.Addr().IsLoopback() || address.Port() == 0 {
		return address, at.Errorf("%q is not a loopback address with a port, such as %s. %s shows who asks what and has no login, "+
			"so it listens nowhere else; kubectl fleetdns reaches it by port-forward", text, api.DefaultAddress, pluginName)
	}
	return address, nil
}

func newInstance(c *caddy.Controller, address netip.AddrPort, at corefile.Place) *instance {
	in := &instance{address: address, at: at}
	if _, checking := lifecycle.Checking(c); checking {
		return in
	}
	for index, block := range lifecycle.Blocks(c) {
		config, keys := lifecycle.ConfigOf(c, index), strings.Join(block.Keys, " ")
		config.AddPlugin(func(next plugin.Handler) plugin.Handler { return &handler{block: keys, next: next} })
		in.blocks = append(in.blocks, config)
	}
	in.awaitServer(dnsserver.GetConfig(c))
	in.loaded.follow(c)
	lifecycle.Run(c, in.start)
	return in
}

// awaitServer uses the one call in which CoreDNS gives a plugin the server. Of the blocks on
// a listener only the last that has set this hook gets the call, so it joins theirs if there are any.
func (in *instance) awaitServer(own *dnsserver.Config) {
	label := lifecycle.ServerLabel(own)
	hooked := slices.DeleteFunc(slices.Clone(in.blocks), func(config *dnsserver.Config) bool { return config.UDPDecorateWriterFunc == nil })
	if !slices.ContainsFunc(hooked, func(config *dnsserver.Config) bool { return lifecycle.ServerLabel(config) == label }) {
		hooked = append(hooked, own)
	}
	for _, config := range hooked {
		theirs := config.UDPDecorateWriterFunc
		config.UDPDecorateWriterFunc = func(server *dnsserver.Server) dns.DecorateWriter {
			if server.Addr == label {
				in.server.Store(server)
			}
			if theirs == nil {
				return nil
			}
			return theirs(server)
		}
	}
}

// The listener and the counts outlive a reload.
var (
	instances lifecycle.Registry[netip.AddrPort, *instance]
	listeners lifecycle.Registry[netip.AddrPort, listener]
	watchers  lifecycle.Registry[struct{}, struct{}]
)

func (in *instance) start() (stop func()) {
	remove := instances.Add(in, in.address)
	_, stopWatching := watchers.Share(struct{}{}, struct{}{}, func(_ struct{}, ctx context.Context) { oncall.Watch(ctx) })
	_, stopListening := listeners.Share(in.address, listener{in.address}, listener.run)
	return func() {
		stopListening()
		stopWatching()
		remove()
	}
}
