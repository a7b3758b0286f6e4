package clusterrecords

import (
	"fmt"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

func TestExternalNameWithATargetInAnotherBlock(t *testing.T) {
	t.Parallel()
	server, manifests := coredns.New(t), ""
	for _, name := range []string{"failing", "refusing", "elsewhere", "bound"} {
		manifests += fmt.Sprintf("---\nkind: Service\nmetadata: {name: %s}\nspec: {type: ExternalName, externalName: db.%[1]s.test}\n", name)
	}
	server.WriteFile("services.yaml", manifests)
	forwarding := func(key string, rcode int) string {
		return key + " {\nbind 127.0.0.1\n" + e2e.SeqForward(upstream.Start(t, upstream.Failing(rcode)).Addr) + "\n}\n"
	}
	server.Start(e2e.Binary, e2e.ServerBlock(e2e.ClusterRecords("cluster.local", "manifests services.yaml"))+
		forwarding("Failing.test:{dns}", dns.RcodeServerFailure)+
		forwarding("dns://refusing.test.:{dns}", dns.RcodeRefused)+
		strings.Replace(forwarding("bound.test:{dns}", dns.RcodeServerFailure), "bind 127.0.0.1", "bind 127.0.0.2", 1)+
		forwarding("elsewhere.test:{dns2}", dns.RcodeServerFailure))

	server.Expect("failing.default.svc.cluster.local A", "SERVFAIL")
	server.Expect("refusing.default.svc.cluster.local A", "SERVFAIL")
	// No block on this port and address forwards these names.
	server.Expect("elsewhere.default.svc.cluster.local A", "db.elsewhere.test.")
	server.Expect("bound.default.svc.cluster.local A", "db.bound.test.")
}
