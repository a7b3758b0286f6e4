//go:build container && linux

package container

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

// podResolvConf is what the kubelet writes for a pod in the namespace "dev", on a node with one search domain.
const podResolvConf = `search dev.svc.cluster.local svc.cluster.local cluster.local node.test
nameserver 127.0.0.1
options ndots:5
`

const searchedCluster = `kind: List
items:
- {kind: Service, metadata: {name: web, namespace: shop}, spec: {clusterIPs: [10.96.0.20, "fd00::20"]}}
- {kind: Service, metadata: {name: old, namespace: shop}, spec: {clusterIP: 10.96.0.21}}
- {kind: Service, metadata: {name: pay, namespace: shop}, spec: {type: ExternalName, externalName: pay.unlisted.test}}
- {kind: Service, metadata: {name: app, namespace: dev}, spec: {clusterIP: None}}
- kind: EndpointSlice
  metadata: {name: app, namespace: dev, labels: {kubernetes.io/service-name: app}}
  endpoints:
  - {addresses: [10.244.0.1], hostname: db-0, conditions: {ready: false}}
  - {addresses: [10.244.0.2], hostname: db-1}
`

// searchedCorefile has three servers. The first only logs what the pod asks, since the
// second's log would show its own lookups too. The third is the world outside.
const searchedCorefile = `.:53 {
    bind 127.0.0.1
    log . "ASKED {name} {type}"
    forward . 127.0.0.1:1053
}
.:1053 {
    bind 127.0.0.1
    loadbalance
    clusterrecords cluster.local {
        manifests cluster.yaml
        %s
    }
    seqforward . 127.0.0.1:2053 {
        silence 1500ms
    }
    cache 30
}
.:2053 {
    bind 127.0.0.1
    file world.zone .
}
`

const worldZone = `$TTL 300
.                   SOA   ns.test. admin.test. 1 1 1 1 300
dual.listed.test.   A     192.0.2.1
dual.listed.test.   AAAA  2001:db8::1
v4.listed.test.     A     192.0.2.2
v6.listed.test.     AAAA  2001:db8::3
alias.listed.test.  CNAME pay.unlisted.test.
pay.unlisted.test.  A     192.0.2.4
db-0.app.           A     203.0.113.66
`

// searches are what a pod looks up. Each resolves alike with and without the shortcut.
var searches = []struct {
	name, addrs string
	// These count questions.
	without, with int
}{
	{"web.shop.svc.cluster.local", "10.96.0.20 fd00::20", 10, 2},
	{"old.shop.svc.cluster.local", "10.96.0.21", 10, 2},
	{"pay.shop.svc.cluster.local", "192.0.2.4", 10, 2},
	{"dual.listed.test", "192.0.2.1 2001:db8::1", 10, 2},
	{"v4.listed.test", "192.0.2.2", 10, 2},
	{"v6.listed.test", "2001:db8::3", 10, 2},
	{"alias.listed.test", "192.0.2.4", 10, 2},

	{"pay.unlisted.test", "192.0.2.4", 10, 10},
	{"absent.listed.test", "", 10, 10},
	{"absent.shop.svc.cluster.local", "", 10, 10},
	{"web.shop", "10.96.0.20 fd00::20", 4, 4},
	{"db-1.app", "10.244.0.2", 2, 2},
	// A stranger has db-0.app, which is even listed.
	{"db-0.app.dev.svc.cluster.local.", "", 2, 2},
}

func TestContainerResolversTakeTheShortcut(t *testing.T) {
	dir := t.TempDir()
	resolvers := map[string][]string{
		"glibc": {"gcc", "-o", filepath.Join(dir, "glibc"), "testdata/lookup.c"},
		"musl":  {"musl-gcc", "-static", "-o", filepath.Join(dir, "musl"), "testdata/lookup.c"},
		"go":    {"go", "build", "-o", filepath.Join(dir, "go"), "./testdata/lookup"},
	}
	for resolver, build := range resolvers {
		e2e.Output(t, exec.Command(build[0], build[1:]...))
		for _, option := range []string{"", "search_shortcut listed.test db-0.app"} {
			t.Run(resolver+" "+option, func(t *testing.T) {
				server, inPod := startInPod(t, fmt.Sprintf(searchedCorefile, option))
				asked := 0
				for _, search := range searches {
					addrs := strings.Fields(e2e.Output(t, inPod(filepath.Join(dir, resolver), search.name)))
					if slices.Sort(addrs); strings.Join(addrs, " ") != search.addrs {
						t.Errorf("%s: got %q, want %q", search.name, addrs, search.addrs)
					}
					want := search.with
					if option == "" {
						want = search.without
					}
					asked += want
					server.AwaitLog("ASKED", asked)
					if got := strings.Count(server.Log(), "ASKED"); got != asked {
						t.Fatalf("%s took %d questions, want %d", search.name, want+got-asked, want)
					}
				}
			})
		}
	}
}

// startInPod runs the binary in network and mount namespaces that have a pod's
// resolv.conf and no way out. inPod makes commands that run there too.
func startInPod(t *testing.T, corefile string) (server *coredns.Process, inPod func(args ...string) *exec.Cmd) {
	t.Helper()
	server = coredns.New(t)
	for name, text := range map[string]string{
		"Corefile": corefile, "cluster.yaml": searchedCluster, "world.zone": worldZone,
		"resolv.conf": podResolvConf, "nsswitch.conf": "hosts: dns\n",
	} {
		server.WriteFile(name, text)
	}

	create, enter := []string{"--net", "--mount"}, []string{"--net", "--mount"}
	// Root can do without a user namespace, where those are turned off.
	if exec.Command("unshare", "--map-root-user", "true").Run() == nil {
		create, enter = append(create, "--map-root-user"), append(enter, "--user", "--preserve-credentials")
	}
	// glibc would rather ask the host's nscd, if there is one.
	const script = `ip link set lo up
mount --bind resolv.conf /etc/resolv.conf
mount --bind nsswitch.conf /etc/nsswitch.conf
if [ -d /var/run/nscd ]; then mount -t tmpfs none /var/run/nscd; fi
exec "$0" -conf Corefile`
	cmd := exec.Command("unshare", append(create, "sh", "-ec", script, e2e.Binary)...)
	cmd.Dir, cmd.Env = server.Dir, []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	server.Run(cmd)
	server.AwaitStart()

	return server, func(args ...string) *exec.Cmd {
		lookup := exec.Command("nsenter", slices.Concat(enter, []string{"--target", fmt.Sprint(cmd.Process.Pid)}, args)...)
		lookup.Env = []string{} // such as RES_OPTIONS would change the search
		return lookup
	}
}
