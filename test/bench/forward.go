package main

import (
	"fmt"
	"strings"
)

const (
	// outsideNames are so many that none is asked twice at a time, and no server can join two questions.
	outsideNames = 200_000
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

func (b *bench) startUpstream(t *scope) *server {
	var zone strings.Builder
	for i := range outsideZones {
		fmt.Fprintf(&zone, "*.zone-%d A 192.0.2.%[1]d\n", i)
	}
	nsd := b.launchUpstream(t, "example.org.", zone.String())
	return nsd.awaitAnswer(t, outsideQuestion(0))
}

func (b *bench) forward(t *scope) []result {
	upstream := b.startUpstream(t)
	var servers []*server
	for _, x := range b.builds() {
		servers = append(servers, b.launchCoreDNS(t, x, x.forwarder+" . "+upstream.Addr))
	}
	if !b.noPeers {
		servers = append(servers,
			launch(t, "dnsmasq", fmt.Sprint(b.machine.serverCore), fmt.Sprintf(dnsmasqConfig, upstream.port()), nil,
				program("dnsmasq"), "--conf-file=conf", "--keep-in-foreground", "--pid-file=", "--log-facility=-"),
			launch(t, "dnsdist", fmt.Sprint(b.machine.serverCore), fmt.Sprintf(dnsdistConfig, upstream.Addr), nil,
				program("dnsdist"), "--config", "conf", "--supervised", "--disable-syslog"))
	}
	for _, s := range servers {
		s.awaitAnswer(t, outsideQuestion(0))
	}
	r := b.cpuPerAnswer(t, "forwarded, distinct names", entrants(servers, newLoad(t, "forward", outsideNames, outsideQuestion)))
	return []result{r.comparing(better(plainName, noTarget), better(stockName, 1.5), better("dnsmasq", 1), better("dnsdist", noTarget))}
}
