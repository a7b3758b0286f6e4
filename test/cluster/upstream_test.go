//go:build cluster

package cluster_test

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
)

var (
	positiveReuse = regexp.MustCompile(`(?m)^coredns_express_reused_total\{.*\} [1-9]`)
	positiveHits  = regexp.MustCompile(`(?m)^coredns_cache_hits_total\{.*\} [1-9]`)
)

func TestOutsideNamesSurviveAnOutageOfTheUpstream(t *testing.T) {
	onFleetDNS(t)
	const name = "used." + cluster.OutsideZone
	pods := dnsPods(t)
	for _, pod := range pods {
		askPod(t, pod, name+" AAAA")
		for range 5 {
			askPod(t, pod, name+" A")
		}
		scrape := node.Kubectl(t, "get --raw /api/v1/namespaces/kube-system/pods/%s:9153/proxy/metrics", pod.Name)
		if !positiveReuse.MatchString(scrape) || !positiveHits.MatchString(scrape) {
			t.Errorf("%s has no hit in its cache, or reuses no reply", pod.Name)
		}
	}

	rule := []string{"INPUT", "-d", cluster.NodeAddr, "-p", "udp", "--dport", "53", "-j", "DROP"}
	node.Run(t, slices.Concat([]string{"iptables", "-I"}, rule)...)
	for _, pod := range pods {
		cluster.Await(t, pod.Name+" to answer stale", func() error {
			if !isStale(askPod(t, pod, name+" A")) {
				return errors.New("its answer is fresh")
			}
			return nil
		})
	}
	for range 5 {
		for _, library := range []string{cluster.Glibc, cluster.Musl} {
			must(t, sameSet(node.LookUp(t, library, strings.TrimSuffix(name, ".")), []string{cluster.OutsideAddr}))
		}
	}

	node.Run(t, slices.Concat([]string{"iptables", "-D"}, rule)...)
	for _, pod := range pods {
		cluster.Await(t, pod.Name+" to answer fresh", func() error {
			if isStale(askPod(t, pod, name+" A")) {
				return errors.New("its answer is stale")
			}
			return nil
		})
	}
}

func isStale(reply *dns.Msg) bool { return strings.Contains(reply.String(), "Stale Answer") }

// askPod fails the test unless one DNS pod says NOERROR.
func askPod(t *testing.T, pod core.Pod, question string) (reply *dns.Msg) {
	t.Helper()
	must(t, node.InNetwork(func() (err error) {
		reply, err = coredns.Client{Addr: pod.Status.PodIP + ":53"}.Try(coredns.Query(question).SetEdns0(1232, false))
		return err
	}))
	if reply.Rcode != dns.RcodeSuccess {
		t.Fatalf("%s answers\n%s", pod.Name, reply)
	}
	return reply
}
