// Package test holds the end-to-end tests: the built binary, real sockets, and a real API server.
package test

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

var (
	projectRoot string
	binary      string
	// cluster is shared, so each test works in namespaces of its own.
	cluster *kubeapi.Cluster
)

func TestMain(m *testing.M) {
	if err := setUp(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	status := m.Run()
	if err := cluster.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

func setUp() (err error) {
	if projectRoot, err = filepath.Abs(".."); err != nil {
		return err
	}
	given := os.Getenv("FLEETDNS_BINARY")
	if binary = cmp.Or(given, filepath.Join(projectRoot, "coredns")); given == "" {
		if output, err := exec.Command("make", "-C", projectRoot).CombinedOutput(); err != nil {
			return fmt.Errorf("make: %w\n%s", err, output)
		}
	}
	cluster, err = kubeapi.Start(filepath.Join(projectRoot, ".cache"))
	return err
}

func start(t *testing.T, corefile string) *coredns.Process {
	t.Helper()
	return coredns.New(t).Start(binary, corefile)
}

// serverBlock returns a block for the root zone on {dns}, with ready and prometheus, around the lines.
func serverBlock(lines ...string) string {
	return ".:{dns} {\nbind 127.0.0.1\nerrors\nready 127.0.0.1:{ready}\nprometheus 127.0.0.1:{metrics}\n" + strings.Join(lines, "\n") + "\n}\n"
}

const usualZones = "cluster.local in-addr.arpa ip6.arpa"

// stanza returns a clusterrecords stanza that waits as long as it takes to sync, unless the options say otherwise.
func stanza(zones string, options ...string) string {
	return "clusterrecords " + zones + " {\nstartup_timeout 1m\n" + strings.Join(options, "\n") + "\n}"
}

func stockUser(t *testing.T) *kubeapi.User {
	t.Helper()
	return cluster.NewUser(t, kubeapi.StockRole...)
}

// outsideAddr is the address of example.org and of the names below it.
const outsideAddr = "192.0.2.1"

// startUpstream starts a resolver for the world outside the cluster, and returns its address.
func startUpstream(t *testing.T) string {
	t.Helper()
	return upstream.Start(t, answerFromOutside).Addr
}

func answerFromOutside(r *dns.Msg) *dns.Msg {
	m := new(dns.Msg).SetReply(r)
	m.RecursionAvailable = true
	switch q := r.Question[0]; {
	case strings.EqualFold(q.Name, "servfail.test."):
		m.Rcode = dns.RcodeServerFailure
	case q.Name == "1.2.0.192.in-addr.arpa." && q.Qtype == dns.TypePTR:
		m.Answer = []dns.RR{test.PTR(q.Name + " 300 IN PTR example.org.")}
	case !dns.IsSubDomain("example.org.", q.Name):
		m.Rcode = dns.RcodeNameError
	case q.Qtype == dns.TypeA:
		m.Answer = []dns.RR{test.A(q.Name + " 300 IN A " + outsideAddr)}
	}
	if len(m.Answer) == 0 && m.Rcode != dns.RcodeServerFailure {
		m.Ns = []dns.RR{test.SOA(". 300 IN SOA ns.test. admin.test. 1 1 1 1 300")}
	}
	return m
}

func zero(value float64) bool     { return value == 0 }
func positive(value float64) bool { return value > 0 }
