package main

import (
	"fmt"
	"strings"
)

const (
	// cachedNames are what a large cluster's pods may have in use.
	cachedNames = 10_000
	// outsideZones each have an address of their own, so that a reply to another question shows.
	outsideZones = 250
)

func outsideQuestion(i int) question {
	zone := i % outsideZones
	return addressQuestion(fmt.Sprintf("name-%d.zone-%d.example.org.", i, zone), fmt.Sprint("192.0.2.", zone))
}

// dnsmasqConfig reads no file of the machine's, and like the others has no cache.
const dnsmasqConfig = `no-resolv
no-poll
no-hosts
bind-interfaces
listen-address=127.0.0.1
port={dns}
server=127.0.0.1#%s@127.0.0.1
cache-size=0
dns-forward-max=1000
`

// dnsdistConfig turns off the security poll, which would leave the machine, and with setUp the health checks.
const dnsdistConfig = `setSecurityPollSuffix("")
setLocal("127.0.0.1:{dns}")
newServer({address="%s", source="127.0.0.1"}):setUp()
`

const dnsdistCache = `getPool(""):setCache(newPacketCache(100000))`

// unboundConfig forwards every name, and so never asks a root server. Its caches hold the whole load, and like ours it validates nothing.
const unboundConfig = `server:
  interface: 127.0.0.1
  port: {dns}
  outgoing-interface: 127.0.0.1
  do-ip6: no
  do-not-query-localhost: no
  username: ""
  chroot: ""
  directory: ""
  pidfile: ""
  use-syslog: no
  num-threads: 1
  module-config: "iterator"
  msg-cache-size: 32m
  rrset-cache-size: 64m
remote-control:
  control-enable: no
forward-zone:
  name: "."
  forward-addr: 127.0.0.1@%s
`

func (b *bench) startUpstream(t *scope) *server {
	var zone strings.Builder
	for i := range outsideZones {
		fmt.Fprintf(&zone, "*.zone-%d A 192.0.2.%[1]d\n", i)
	}
	nsd := b.launchUpstream(t, "example.org.", zone.String())
	return nsd.awaitAnswer(t, outsideQuestion(0))
}

func (b *bench) launchDnsdist(t *scope, config string) *server {
	return launch(t, "dnsdist", fmt.Sprint(b.machine.serverCore), config, program("dnsdist"), "--config", "conf", "--supervised", "--disable-syslog")
}

// forward has no cache in any server. Ours still keeps each reply, for serve_stale, so no name may come again in a later turn.
func (b *bench) forward(t *scope) []result {
	upstream := b.startUpstream(t)
	var servers []*server
	for _, x := range b.builds() {
		servers = append(servers, b.launchCoreDNS(t, x, x.forwarder+" . "+upstream.Addr))
	}
	if !b.noPeers {
		servers = append(servers,
			launch(t, "dnsmasq", fmt.Sprint(b.machine.serverCore), fmt.Sprintf(dnsmasqConfig, upstream.port()),
				program("dnsmasq"), "--conf-file=conf", "--keep-in-foreground", "--pid-file=", "--log-facility=-"),
			b.launchDnsdist(t, fmt.Sprintf(dnsdistConfig, upstream.Addr)))
	}
	r := b.cpuPerOutsideAnswer(t, "forwarded, distinct names", servers, newEndlessLoad(t, "forward", outsideQuestion))
	return []result{r.comparing(better(plainName, noTarget), better(stockName, 1.6), better("dnsmasq", 1), better("dnsdist", 1))}
}

// cached gives stock's cache room for all the names, and ours what -convert makes of that.
func (b *bench) cached(t *scope) []result {
	upstream := b.startUpstream(t)
	var servers []*server
	for _, x := range b.builds() {
		servers = append(servers, b.launchConverted(t, x, "forward . "+upstream.Addr+"\ncache {\nsuccess 100000\n}"))
	}
	if !b.noPeers {
		servers = append(servers,
			launch(t, "Unbound", fmt.Sprint(b.machine.serverCore), fmt.Sprintf(unboundConfig, upstream.port()), program("unbound"), "-d", "-c", "conf"),
			b.launchDnsdist(t, fmt.Sprintf(dnsdistConfig, upstream.Addr)+dnsdistCache))
	}
	r := b.cpuPerOutsideAnswer(t, "cached outside names", servers, newLoad(t, "cached", cachedNames, outsideQuestion))
	return []result{r.comparing(better(plainName, noTarget), better(stockName, noTarget), better("Unbound", 1), better("dnsdist", 1))}
}

func (b *bench) cpuPerOutsideAnswer(t *scope, title string, servers []*server, l load) result {
	for _, s := range servers {
		s.awaitAnswer(t, outsideQuestion(0))
	}
	return b.cpuPerAnswer(t, title, entrants(servers, l))
}
