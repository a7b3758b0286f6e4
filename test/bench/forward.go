package main

import (
	"fmt"
	"os"
	"path/filepath"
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

const nsdConfig = `server:
  ip-address: 127.0.0.1
  port: {dns}
  server-count: 1
  username: ""
  chroot: ""
  zonesdir: "."
  database: ""
  pidfile: ""
  zonelistfile: "zone.list"
  xfrdfile: ""
  xfrdir: "."
  logfile: "/dev/stderr"
  minimal-responses: yes
  rrl-ratelimit: 0
  rrl-whitelist-ratelimit: 0
remote-control:
  control-enable: no
zone:
  name: example.org
  zonefile: %q
`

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
	zone.WriteString("$ORIGIN example.org.\n$TTL 300\n@ SOA ns admin 1 3600 600 86400 300\n@ NS ns\nns A 127.0.0.1\n")
	for i := range outsideZones {
		fmt.Fprintf(&zone, "*.zone-%d A 192.0.2.%[1]d\n", i)
	}
	file := filepath.Join(t.TempDir(), "zone")
	t.must(os.WriteFile(file, []byte(zone.String()), 0o600))
	nsd := launch(t, "nsd", b.machine.loadCore, fmt.Sprintf(nsdConfig, file), nil, program("nsd"), "-d", "-c", "conf")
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
			launch(t, "dnsmasq", b.machine.serverCore, fmt.Sprintf(dnsmasqConfig, upstream.port()), nil,
				program("dnsmasq"), "--conf-file=conf", "--keep-in-foreground", "--pid-file=", "--log-facility=-"),
			launch(t, "dnsdist", b.machine.serverCore, fmt.Sprintf(dnsdistConfig, upstream.Addr), nil,
				program("dnsdist"), "--config", "conf", "--supervised", "--disable-syslog"))
	}
	for _, s := range servers {
		s.awaitAnswer(t, outsideQuestion(0))
	}
	r := b.cpuPerAnswer(t, "forwarded, distinct names", entrants(servers, newLoad(t, "forward", outsideNames, outsideQuestion)))
	return []result{r.comparing(better(stockName, 1.4), better("dnsmasq", 1), better("dnsdist", noTarget))}
}
