package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/fleetdns/fleetdns/test/internal/command"
)

const nsdName, floorName = "NSD", "the floor"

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
  minimal-responses: %s
  ipv4-edns-size: 4096
  rrl-ratelimit: 0
  rrl-whitelist-ratelimit: 0
remote-control:
  control-enable: no
zone:
  name: %s
  zonefile: %q
`

// writeZone adds the SOA and NS records.
func writeZone(t *scope, origin, records string) (file string) {
	file = filepath.Join(t.TempDir(), "zone")
	zone := "$ORIGIN " + origin + "\n$TTL 300\n@ SOA ns admin 1 3600 600 86400 300\n@ NS ns.invalid.\n" + records
	t.must(os.WriteFile(file, []byte(zone), 0o600))
	return file
}

// launchUpstream serves a zone on the load's core: with NSD, or without peers with the file plugin, which is slower.
func (b *bench) launchUpstream(t *scope, origin, records string) *server {
	if !b.noPeers {
		return launchNSD(t, b.machine.loadCore, origin, records, false)
	}
	corefile := fmt.Sprintf(".:{dns} {\nbind 127.0.0.1\nminimal\nfile %s %s\n}\n", writeZone(t, origin, records), origin)
	return launch(t, "the upstream", fmt.Sprint(b.machine.loadCore), corefile, b.binary, "-conf", "conf")
}

// launchFloor starts the echo server, whose replies have no records.
func (b *bench) launchFloor(t *scope) *server {
	path := filepath.Join(t.TempDir(), "echo")
	_, err := command.Output(exec.CommandContext(t.ctx, "go", "build", "-o", path, "github.com/fleetdns/fleetdns/test/bench/echo"))
	t.must(err)
	return launch(t, floorName, fmt.Sprint(b.machine.serverCore), "127.0.0.1:{dns}", path).awaitAnswer(t, outsideQuestion(0))
}

// launchNSD serves a zone. Minimal replies are NSD's cheapest, but have no glue. The others have the zone's NS record as well.
func launchNSD(t *scope, core int, origin, records string, glue bool) *server {
	minimal := "yes"
	if glue {
		minimal = "no"
	}
	return launch(t, nsdName, fmt.Sprint(core), fmt.Sprintf(nsdConfig, minimal, origin, writeZone(t, origin, records)), program("nsd"), "-d", "-c", "conf")
}

// zoneText has the records of each Service, of its port, and of its endpoints.
func (w world) zoneText() string {
	var zone strings.Builder
	for i := range w.services {
		s := nthService(i)
		for _, record := range s.addressQuestion().records {
			fmt.Fprintln(&zone, strings.TrimPrefix(record, "answer "))
		}
		for _, addr := range s.addrs() {
			fmt.Fprintln(&zone, addressRecord(s.endpointName(addr), addr))
		}
		if i%headlessEvery != 0 {
			fmt.Fprintf(&zone, "_http._tcp.%s SRV 0 100 %d %[1]s\n", s.fqdn(), servicePort)
			continue
		}
		for _, record := range s.srvQuestion().records {
			if srv, found := strings.CutPrefix(record, "answer "); found {
				fmt.Fprintln(&zone, srv)
			}
		}
	}
	return zone.String()
}

// withPeers adds the floor, and NSD with the world's records unless peers are left out.
func (b *bench) withPeers(t *scope, servers []*server, l load) []*server {
	servers = append(servers, b.launchFloor(t))
	if b.noPeers {
		return servers
	}
	wantsGlue := strings.HasSuffix(l.question(0).text, " SRV")
	return append(servers, launchNSD(t, b.machine.serverCore, "cluster.local.", b.world().zoneText(), wantsGlue).awaitWorld(t, b.world()))
}
