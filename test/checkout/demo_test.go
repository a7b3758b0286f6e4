package checkout

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
)

func TestMakeDemo(t *testing.T) {
	t.Parallel()
	dns := coredns.New(t)
	_, port, _ := strings.Cut(dns.Addr, ":")
	// The binary is in use, and must not be built again.
	dns.Run(exec.Command("make", "-C", e2e.Root, "--old-file=coredns", "demo", "PORT="+port, "UPSTREAM="+e2e.StartUpstream(t)))
	// Were it only killed, its servers would stay.
	defer dns.AwaitExit()
	defer dns.Signal(syscall.SIGTERM)

	// The build and the start can each take much of one wait.
	dns.AwaitLog("Starting etcd", 1)
	dns.AwaitLog("stop with Ctrl-C", 1)
	for _, name := range []string{"public zone public", "public zone private", "private zone private", "private zone mc", "public zone vsphere", "public zone aks"} {
		dns.AwaitLog("  "+name+"."+fleet.Base, 1)
	}
	dns.Await("api.public.k8s.example.com A", "192.0.2.10")
	dns.Expect("api.private.k8s.example.com A", "10.0.0.9")
	dns.Expect("web.default.svc.cluster.local A", "10.96.0.20")
	if strings.Contains(dns.Log(), "WARNING") {
		t.Error("the demo warns")
	}
	// This comes last, since seqforward rightly warns if the test's upstream pauses for 250 ms.
	dns.Expect("example.org A", e2e.OutsideAddr)
}
