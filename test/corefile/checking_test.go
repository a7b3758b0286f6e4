package corefile

import (
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	miekg "github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

func TestValidateAsAUserRunsIt(t *testing.T) {
	t.Parallel()
	dns := coredns.New(t)
	dns.WriteFile("Corefile", ".:53 {\n    clusterrecords\n    import custom/*.override\n}\n")
	e2e.RunTool(t, dns.Dir, "", "-validate").Expect(t, 0, "Corefile:2: warning: clusterrecords: there is no service account", "Corefile: ok")

	dns.WriteFile("custom/a.override", "# mine\r\ncache 0\r\nkubernetes\r\n")
	dns.WriteFile("Other", ".:54 {\n}\nimport Corefile\n. {\n}\n")
	e2e.RunTool(t, dns.Dir, "", "-validate", "-conf", "Other", "-dns.port", "54").Expect(t, 1,
		"custom/a.override:2: error: cache: cache TTL can not be zero",
		`Corefile:2: error: clusterrecords: clusterrecords takes the place of "kubernetes" (custom/a.override:3)`,
		"Other:4: error: duplicate zone: dns://.:54 is already defined at Other:1", "Other: failed, 3 errors")

	e2e.RunToolWith(t, []string{"TTL=0"}, dns.Dir, ". {\ncache {$TTL}\n}", "-validate", "-conf", "stdin").Expect(t, 1, "stdin:2: error: cache")
	e2e.RunTool(t, dns.Dir, "", "-validate", "-conf", "absent").Expect(t, 1, "absent: error: no such file")
	e2e.RunTool(t, dns.Dir, "", "-validate", "Corefile").Expect(t, 1, "name the Corefile with -conf FILE")
	e2e.RunTool(t, dns.Dir, "", "-validate", "-revert").Expect(t, 1, "give only one of")
}

// bystanders are all that a Corefile can reach in these tests, and count what does.
type bystanders struct {
	resolver    *upstream.Server
	server      *httptest.Server
	connections atomic.Int64
}

func newBystanders(t *testing.T) *bystanders {
	b := &bystanders{resolver: upstream.Start(t, upstream.Answering("127.0.0.1"))}
	b.server = httptest.NewUnstartedServer(http.NotFoundHandler())
	b.server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			b.connections.Add(1)
		}
	}
	b.server.Config.ErrorLog = log.New(io.Discard, "", 0) // not all of its clients speak TLS
	b.server.StartTLS()
	t.Cleanup(b.server.Close)
	return b
}

// contacts first makes a contact of its own with each, so that all earlier ones have been counted.
func (b *bystanders) contacts(t *testing.T) (queries, connections int) {
	t.Helper()
	coredns.Client{T: t, Addr: b.resolver.Addr}.Ask("last.test A")
	response, err := b.server.Client().Get(b.server.URL)
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	return b.resolver.Queries() - 1, int(b.connections.Load()) - 1
}

func filesIn(t *testing.T, dir string) (paths []string) {
	t.Helper()
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return paths
}

// busyStanzas each contact a bystander, run a command or write a file, in set-up or at the start.
const busyStanzas = `
bind 127.0.0.1
on startup /bin/sh on.sh
dnstap tcp://{server}
secondary second.test {
    transfer from {resolver}
}
forward a.test one.test:{resolver-port} {
    resolver {resolver}
    policy sequential
}
seqforward b.test two.test:{resolver-port} {
    resolver {resolver}
}
clusterrecords cluster.local {
    kubeconfig kubeconfig
    startup_timeout 0
}
`

const moreBusyStanzas = `
bind 127.0.0.1
health {resolver}
ready {resolver}
prometheus {resolver}
pprof {resolver}
trace {server}
loop
kubernetes cluster.local {
    kubeconfig kubeconfig
}
grpc . {server}
nomad {
    address https://{server}
}
etcd {
    endpoint http://{server}
    credentials user password
}
route53 r.test:ID {
    aws_endpoint https://{server}
}
dnssec {
    key aws_secretsmanager name
}
tls {certificate} {
    keylog keys.log
}
sign db.test z.test {
    directory .
}
auto {
    directory .
}
dynupdate z.test {
    file db.test
    database updates.db
    allow key. * *
}
`

func TestToolsBindContactRunAndWriteNothing(t *testing.T) {
	t.Parallel()
	prepare := func() (*bystanders, *coredns.Process, *strings.Replacer) {
		others, dns := newBystanders(t), coredns.New(t)
		dns.WriteFile("db.test", "@ 60 IN SOA ns admin 1 1 1 1 1\n")
		dns.WriteFile("on.sh", ": > ran-on\n")
		dns.WriteFile("kubeconfig", fmt.Sprintf(`{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
			"clusters": [{"name": "c", "cluster": {"server": %q, "insecure-skip-tls-verify": true}}],
			"users": [{"name": "u", "user": {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never",
				"command": "/bin/sh", "args": ["-c", ": > ran-exec"]}}}]}`, others.server.URL))
		_, port, _ := net.SplitHostPort(others.resolver.Addr)
		cert, key := e2e.NewCertificate(t, "dns.test")
		return others, dns, strings.NewReplacer("{resolver}", others.resolver.Addr, "{resolver-port}", port,
			"{server}", others.server.Listener.Addr().String(), "{certificate}", cert+" "+key)
	}

	// The resolver holds the Corefile's ports, without SO_REUSEPORT, so to bind one would fail.
	others, dns, fill := prepare()
	corefile := fill.Replace(".:{resolver-port} {" + busyStanzas + "}\nmore.test:{resolver-port} {" + moreBusyStanzas + "}\n")
	before := filesIn(t, dns.Dir)
	// Should a cloud plugin be set up after all, it too reaches only the bystander.
	env := []string{
		"HOME=" + dns.Dir, "AWS_ENDPOINT_URL=" + others.server.URL, "AWS_EC2_METADATA_DISABLED=true",
		"AWS_REGION=test", "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test",
	}
	run := func(flag string) e2e.ToolRun {
		return e2e.RunToolWith(t, env, dns.Dir, corefile, flag, "-conf", "stdin", "-pidfile", "pid")
	}
	run("-validate").Expect(t, 0, "not checked: etcd", "not checked: route53", "not checked: dnssec", "not checked: tls", "not checked: dynupdate",
		"not checked: forward: whether one.test resolves", "not checked: seqforward: whether two.test resolves", "7 not checked")
	run("-convert").Expect(t, 0, "forward becomes seqforward")
	run("-revert").Expect(t, 0, "seqforward becomes forward")
	if queries, connections := others.contacts(t); queries != 0 || connections != 0 {
		t.Errorf("there were %d queries and %d connections", queries, connections)
	}
	if after := filesIn(t, dns.Dir); !slices.Equal(after, before) {
		t.Errorf("the files were %q, and now are %q", before, after)
	}

	t.Run("whereas a real start does all that", func(t *testing.T) {
		held := coredns.New(t)
		held.Launch(e2e.Binary, fill.Replace(".:{resolver-port} {\nbind 127.0.0.1\n}"))
		held.AwaitLog("address already in use", 1)

		others, dns, fill := prepare()
		dns.Start(e2e.Binary, fill.Replace(".:{dns} {"+busyStanzas+"}"))
		coredns.Eventually(t, func() error {
			files := filesIn(t, dns.Dir)
			if others.resolver.Queries() == 0 || others.connections.Load() == 0 || !slices.Contains(files, "ran-on") || !slices.Contains(files, "ran-exec") {
				return fmt.Errorf("%d queries, %d connections, and the files %q", others.resolver.Queries(), others.connections.Load(), files)
			}
			return nil
		})
	})
}

func TestStockStartsOnWhatRevertPrints(t *testing.T) {
	t.Parallel()
	ns, user := e2e.NewNamespace(t, nil), e2e.StockUser(t)
	web := ns.Service("web")
	first, second := e2e.StartPair(t)
	stub := upstream.Start(t, upstream.Answering(e2e.OutsideAddr))
	ours := strings.ReplaceAll(fmt.Sprintf(`(records) {
    clusterrecords cluster.local {
        kubeconfig %s
        startup_timeout 0
        labels tier!=hidden
        search_shortcut example.org
        upstream }
}
.:{dns} {
    bind 127.0.0.1
    import records
    seqforward . %s %s {
        pin corp.test
        failover SERVFAIL
        patience 2s
        silence 1s
        fallback_ttl 30
    }
    forward stub.test %s
}
files.test:{dns} {
    bind 127.0.0.1
    clusterrecords {
        manifests /etc/coredns/cluster
    }
    k8s_external lb.test
}
`, user.Kubeconfig, first.Addr, second.Addr, stub.Addr), "\n", "\r\n") + `.:{dns2} {
    bind 127.0.0.1
    reload
    azuresync k8s.test {
        resource_group dns
    }
}`

	refused := coredns.New(t)
	refused.Launch(e2e.StockBinary(t), ours)
	refused.AwaitLog("Unknown directive 'clusterrecords'", 1)

	// The placeholders for ports are no ports to the binary.
	toPorts, toPlaceholders := strings.NewReplacer("{dns}", "1001", "{dns2}", "1002"), strings.NewReplacer(":1001 ", ":{dns} ", ":1002 ", ":{dns2} ")
	reverted := e2e.MustRun(t, "-revert", "\ufeff"+toPorts.Replace(ours)).Expect(t, 0,
		"dropped: pin corp.test", "dropped: silence 1s", "dropped: fallback_ttl 30", "dropped: upstream", "dropped: clusterrecords",
		"dropped: search_shortcut example.org", "dropped: k8s_external", "dropped: azuresync", "with release",
		"dropped: this server block", "left with nothing to answer from")

	dns := coredns.New(t).Start(e2e.StockBinary(t), toPlaceholders.Replace(reverted.Stdout))
	dns.Await(ns.FQDN("web")+" A", web.Spec.ClusterIP)
	dns.Expect("a.stub.test A", e2e.OutsideAddr)
	for i := range 20 {
		dns.Expect(fmt.Sprint("name", i, ".test A"), e2e.FirstSays)
	}
	first.Set(upstream.Failing(miekg.RcodeServerFailure))
	dns.Expect("failing.test A", e2e.SecondSays)
	dns.Expect("db.corp.test A", "SERVFAIL")
	dns.ClientOf("{dns2}").Expect("api.k8s.test A", "REFUSED")
}
