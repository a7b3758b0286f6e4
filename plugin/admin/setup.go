// Package admin is a CoreDNS plugin that tells on-call, over loopback, how the server stands, who asks what,
// and why a name gets its answer.
package admin

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/coredns/coredns/plugin/pkg/transport"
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
	// ports are those of plain DNS, in the order in which explain prefers them.
	ports []string
	// servers has one for each port, once that serves.
	servers sync.Map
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
	blocks := lifecycle.Blocks(c)
	for index, block := range blocks {
		config, keys := lifecycle.ConfigOf(c, index), strings.Join(block.Keys, " ")
		// A block that has no plugin to answer must go on failing as CoreDNS has it fail.
		if slices.ContainsFunc(slices.Collect(maps.Keys(block.Directives)), comesLater) {
			config.AddPlugin(func(next plugin.Handler) plugin.Handler { return &handler{block: keys, next: next} })
		}
		in.blocks = append(in.blocks, config)
	}
	for _, directive := range []string{"clusterrecords", "kubernetes", pluginName, ""} {
		for _, block := range blocks {
			if _, found := block.Directives[directive]; found || directive == "" {
				in.ports = append(in.ports, plainPorts(block)...)
			}
		}
	}
	in.awaitServers(blocks)
	in.loaded.follow(c)
	lifecycle.Run(c, in.start)
	return in
}

// comesLater reports whether a name is that of a directive behind admin.
func comesLater(name string) bool {
	return slices.Index(dnsserver.Directives, name) > slices.Index(dnsserver.Directives, pluginName)
}

func plainPorts(block lifecycle.Block) (ports []string) {
	for _, text := range block.Keys {
		if key := lifecycle.ParseKey(text); key.Transport == transport.DNS {
			ports = append(ports, key.Port)
		}
	}
	return ports
}

// awaitServers uses the one call in which CoreDNS gives a plugin a server. Of the blocks on a listener only the
// last that has set this hook gets the call. So on a port where express or shed has set it, only theirs are added to.
func (in *instance) awaitServers(blocks []lifecycle.Block) {
	taken := map[string]bool{}
	for index, config := range in.blocks {
		for _, port := range plainPorts(blocks[index]) {
			taken[port] = taken[port] || config.UDPDecorateWriterFunc != nil
		}
	}
	for index, config := range in.blocks {
		theirs := config.UDPDecorateWriterFunc
		if theirs == nil && slices.ContainsFunc(plainPorts(blocks[index]), func(port string) bool { return taken[port] }) {
			continue
		}
		config.UDPDecorateWriterFunc = func(server *dnsserver.Server) dns.DecorateWriter {
			in.servers.LoadOrStore(server.Addr[strings.LastIndex(server.Addr, ":")+1:], server)
			if theirs == nil {
				return nil
			}
			return theirs(server)
		}
	}
}

// server returns the one that explain asks, or nil.
func (in *instance) server() *dnsserver.Server {
	for _, port := range in.ports {
		if server, found := in.servers.Load(port); found {
			return server.(*dnsserver.Server)
		}
	}
	return nil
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
