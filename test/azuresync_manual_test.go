package test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
)

var azuresyncStanza = regexp.MustCompile(`(?s)azuresync \S+ \{\n(.*?)\n\s*\}`)

func TestAzuresyncExamplesInTheDocs(t *testing.T) {
	t.Parallel()
	for d, doc := range []string{"plugin/azuresync/README.md", "docs/from-dns-operator-azure.md"} {
		examples := corefileExample.FindAllStringSubmatch(readFile(t, filepath.Join(projectRoot, doc)), -1)
		if len(examples) == 0 {
			t.Errorf("%s has no example", doc)
		}
		for i, example := range examples {
			t.Run(fmt.Sprint(doc, " ", i+1), func(t *testing.T) {
				s := newSite(t, azure.Options{})
				c := s.PrivateCAPZ(fmt.Sprint("example-", d, "-", i), "10.0.0.1")
				options := azuresyncStanza.FindStringSubmatch(example[1])[1]
				stanza := s.Stanza(s.user.Kubeconfig, strings.Replace(options, "org-example", s.Namespace, 1))
				corefile := azuresyncStanza.ReplaceAllLiteralString(onLoopback(example[1], stockUser(t).Kubeconfig, startUpstream(t)), stanza)
				// A question that comes before the first list passes on, and its answer is cached.
				dns := s.startOn(strings.Replace(corefile, "cache 30", "cache 1", 1))
				switch {
				case strings.Contains(options, "serve"):
					dns.Await("api."+c.Zone.Name+" A", "10.0.0.1")
				case strings.Contains(options, "dry_run"):
					dns.AwaitLog("+ api."+c.Zone.Name+" 300 A 10.0.0.1", 1)
				default:
					s.awaitReady(c)
				}
			})
		}
	}
}

func TestMakeDemo(t *testing.T) {
	t.Parallel()
	dns := coredns.New(t)
	_, port, _ := strings.Cut(dns.Addr, ":")
	// The binary is in use, and must not be built again.
	dns.Run(exec.Command("make", "-C", projectRoot, "--old-file=coredns", "demo", "PORT="+port, "UPSTREAM="+startUpstream(t)))
	// Were it only killed, its servers would stay.
	defer dns.AwaitExit()
	defer dns.Signal(syscall.SIGTERM)

	dns.AwaitLog("stop with Ctrl-C", 1)
	for _, name := range []string{"public zone public", "public zone private", "private zone private", "private zone mc", "public zone vsphere", "public zone aks"} {
		dns.AwaitLog("  "+name+"."+fleet.Base, 1)
	}
	dns.Await("api.public.k8s.example.com A", "192.0.2.10")
	dns.Expect("api.private.k8s.example.com A", "10.0.0.9")
	dns.Expect("web.default.svc.cluster.local A", "10.96.0.20")
	dns.Expect("example.org A", outsideAddr)
	if strings.Contains(dns.Log(), "WARNING") {
		t.Error("the demo warns")
	}
}
