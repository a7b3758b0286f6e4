package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/miekg/dns"
)

// mixLookups is how many Services the mix looks up, and how many outside names.
const mixLookups = 1000

// distribution is what a Corefile has beside errors, prometheus, kubernetes and forward.
// Plugins that see no questions are left out. NODES stands for a hosts file.
type distribution struct{ name, lines string }

const (
	kubeadmLines = "loop\nloadbalance\ncache 30 {\ndisable success cluster.local\ndisable denial cluster.local\n}\n"
	usualLines   = "loop\nloadbalance\ncache 30\n"
	logErrors    = "log . {\nclass error\n}\n"
)

var kubeadm = distribution{"kubeadm", kubeadmLines}

var otherDistributions = []distribution{
	{"EKS, kOps and RKE2", usualLines},
	{"AKS", usualLines + `template ANY ANY internal.cloudapp.net {
match "^(?:[^.]+\.){4,}internal\.cloudapp\.net\.$"
rcode NXDOMAIN
fallthrough
}
template ANY ANY reddog.microsoft.com {
rcode NXDOMAIN
}`},
	{"k3s", usualLines + "hosts NODES {\nttl 60\nreload 15s\nfallthrough\n}"},
	{"OpenShift", logErrors + "bufsize 1232\ncache 900 {\ndenial 9984 30\n}"},
	{"Talos", kubeadmLines + logErrors},
	{"kubeadm with rewrite and acl", kubeadmLines + `rewrite name suffix .legacy.example.com. .team-0.svc.cluster.local. answer auto
acl secret.svc.cluster.local {
allow net 10.244.1.0/24
block
}
acl {
block type ANY AXFR
}`},
}

// stockLines returns a server block's lines for stock CoreDNS.
func (d distribution) stockLines(t *scope, source, forward string) string {
	nodes := filepath.Join(t.TempDir(), "NodeHosts")
	t.must(os.WriteFile(nodes, []byte("192.0.2.1 node-1\n192.0.2.2 node-2\n"), 0o600))
	return fmt.Sprintf("errors\nprometheus 127.0.0.1:{metrics}\n%s\nforward . %s\n%s",
		recordsStanza("kubernetes", source), forward, strings.Replace(d.lines, "NODES", nodes, 1))
}

// bothFamilies returns the questions for A and AAAA. The names have no IPv6 address, so the second gets the zone's SOA.
func bothFamilies(a question, zone string) []question {
	return []question{a, {text: a.text + "AAA", rcode: a.rcode, records: []string{"authority " + zone + " SOA"}}}
}

func denied(name string) []question {
	return bothFamilies(question{text: name + " A", rcode: dns.RcodeNameError, records: []string{"authority cluster.local. SOA"}}, "cluster.local.")
}

// firstStep is what a pod asks first for a name, in the i'th lookup.
func (w world) firstStep(name string, i int) string {
	return name + namespaceName(i%w.namespaces()) + ".svc.cluster.local."
}

// outsideLookup is a pod's eight questions for an outside name.
func (w world) outsideLookup(i int) (all []question) {
	last := outsideQuestion(i)
	for _, step := range []string{w.firstStep(last.name(), i), last.name() + "svc.cluster.local.", last.name() + "cluster.local."} {
		all = append(all, denied(step)...)
	}
	return append(all, bothFamilies(last, "example.org.")...)
}

// serviceLookup is for a Service of the pod's own namespace, or every second time for one of another.
func (w world) serviceLookup(i int) []question {
	s := nthWithClusterIP(i * 7 % w.withClusterIP())
	found := bothFamilies(s.addressQuestion(), "cluster.local.")
	if i%2 == 0 {
		return found
	}
	return append(denied(w.firstStep(s.name+"."+s.namespace+".", i)), found...)
}

func listLoad(t *scope, name string, lookups ...func(int) []question) load {
	var all []question
	for i := range mixLookups {
		for _, lookup := range lookups {
			all = append(all, lookup(i)...)
		}
	}
	return newLoad(t, name, len(all), func(i int) question { return all[i] })
}

// serveDistribution starts each build but the one without express.
func (b *bench) serveDistribution(t *scope, d distribution, upstream *server) (servers []*server) {
	c, source := b.connect(t)
	for _, x := range b.builds() {
		if x.name != plainName {
			servers = append(servers, b.launchConverted(t, x, d.stockLines(t, source, upstream.Addr)).awaitWorld(t, c.world))
		}
	}
	return servers
}

// mix asks what pods ask: A and AAAA along the search path, half for Services and half for outside names.
func (b *bench) mix(t *scope) []result {
	const onKubeadm = "ours on kubeadm's"
	c, _ := b.connect(t)
	upstream, l := b.startUpstream(t), listLoad(t, "mix", c.serviceLookup, c.outsideLookup)
	usual := b.serveDistribution(t, kubeadm, upstream)
	defer c.keepChanging(t)()

	results := []result{b.cpuPerAnswer(t, "the mix on kubeadm", entrants(usual, l)).comparing(better(stockName, 2.5))}
	for i, d := range otherDistributions {
		t.within(func(t *scope) {
			l.name = fmt.Sprint("mix-", i+1)
			all := append(entrants(b.serveDistribution(t, d, upstream), l), entrant{onKubeadm, &server{name: onKubeadm, Process: usual[0].Process, pid: usual[0].pid}, l})
			results = append(results, b.cpuPerAnswer(t, "the mix on "+d.name, all).comparing(better(stockName, 2.5), within(onKubeadm, 1.15)))
		})
	}
	return results
}

// mixOverTCP asks as node-local caches do.
func (b *bench) mixOverTCP(t *scope) []result {
	c, _ := b.connect(t)
	l := listLoad(t, "tcp", c.serviceLookup, c.outsideLookup)
	l.connections = 32
	servers := b.serveDistribution(t, kubeadm, b.startUpstream(t))
	for _, s := range servers {
		s.TCP = true
	}
	defer c.keepChanging(t)()
	return []result{b.cpuPerAnswer(t, "the mix over 32 TCP connections", entrants(servers, l)).comparing(better(stockName, 2.3))}
}

// shortcut sets the two questions that a lookup takes with search_shortcut against the floor for the eight of the search path.
func (b *bench) shortcut(t *scope) []result {
	c, source := b.connect(t)
	short := listLoad(t, "shortcut", func(i int) []question {
		target := outsideQuestion(i)
		first := c.firstStep(target.name(), i)
		both := bothFamilies(question{text: first + " A", records: target.records}, "example.org.")
		for i := range both {
			both[i].records = append(both[i].records, "answer "+first+" CNAME "+target.name())
		}
		return both
	})
	walk, upstream := listLoad(t, "walk", c.outsideLookup), b.startUpstream(t)

	var all []entrant
	for _, x := range b.ours {
		x.afterConverting = strings.NewReplacer("pods insecure", "pods insecure\nsearch_shortcut example.org").Replace
		all = append(all, entrant{x.name, b.launchConverted(t, x, kubeadm.stockLines(t, source, upstream.Addr)).awaitWorld(t, c.world), short})
	}
	all = append(all, entrant{floorName, b.launchFloor(t), walk})
	defer c.keepChanging(t)()

	r := b.cpuPerAnswer(t, "", all)
	r.title = "CPU per lookup of an outside name, with search_shortcut"
	for i, s := range r.series {
		for round := range s.values {
			s.values[round] *= float64(all[i].load.count / mixLookups)
		}
	}
	return []result{r.comparing(better(floorName, 3))}
}
