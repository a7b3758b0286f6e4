package release

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	adminapi "github.com/fleetdns/fleetdns/plugin/admin/api"
	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

// trials has, for each plugin, a stanza and a check that the plugin then works.
var trials = map[string]func(t *testing.T) (stanza string, check func(*coredns.Process)){
	"clusterrecords": func(*testing.T) (string, func(*coredns.Process)) {
		return "clusterrecords cluster.local {\nmanifests " + filepath.Join(checkout, "docs/sample-cluster") + "\n}",
			func(dns *coredns.Process) { dns.Expect("web.shop.svc.cluster.local A", "10.96.0.20") }
	},
	"azuresync": func(t *testing.T) (string, func(*coredns.Process)) {
		api, err := kubeapi.Start(servers(t))
		check(t, err)
		t.Cleanup(func() { _ = api.Stop() })
		check(t, fleet.Install(api, "v1beta2"))
		f := fleet.New(t, api, "v1beta2", azure.Options{})
		f.PrivateCAPZ("prod", "10.0.0.1")
		return f.Stanza(api.NewUser(t, fleet.WriterRole...).Kubeconfig, "serve"), func(dns *coredns.Process) {
			dns.Await("api.prod."+fleet.Base+" A", "10.0.0.1")
			dns.AwaitMetric(func(n float64) bool { return n == 1 }, "coredns_azuresync_leader")
		}
	},
	"admin": func(t *testing.T) (string, func(*coredns.Process)) {
		return coredns.AdminStanza + "\nforward . " + upstream.Start(t, upstream.Answering("192.0.2.1")).Addr, func(dns *coredns.Process) {
			if got := dns.Explain(adminapi.Question{Name: "example.org"}); !strings.Contains(got.Reasons[0], "The plugin forward") {
				t.Errorf("the explanation is %+v", got)
			}
		}
	},
	"express": func(t *testing.T) (string, func(*coredns.Process)) {
		return "express\nforward . " + upstream.Start(t, upstream.Answering("192.0.2.1")).Addr, func(dns *coredns.Process) {
			defer dns.KeepAsking("example.org A", "192.0.2.1")()
			if runtime.GOOS == "linux" {
				dns.AwaitMetric(e2e.Positive, "coredns_express_packets_total")
			}
		}
	},
	"seqforward": func(t *testing.T) (string, func(*coredns.Process)) {
		return "seqforward . " + upstream.Start(t, upstream.Answering("192.0.2.1")).Addr,
			func(dns *coredns.Process) { dns.Expect("example.org A", "192.0.2.1") }
	},
}

// servers is where the end-to-end tests keep etcd and kube-apiserver.
func servers(t *testing.T) string {
	dir, err := filepath.Abs("../../.cache")
	check(t, err)
	return dir
}

// instruction matches what a README says, as in: put this line directly before `kubernetes` in
// plugin.cfg. That line must stay. Then comes the line, in a code block.
var instruction = regexp.MustCompile("(?s)directly\\s+(before|after)\\s+`(\\w+)`\\s+in\\s+plugin\\.cfg(.*?)```\\w*\n(\\S+)\n```")

// followReadme edits CoreDNS's plugin.cfg. The stock neighbour goes, unless the README says that it must stay.
func followReadme(t *testing.T, readme, config string) string {
	t.Helper()
	match := instruction.FindStringSubmatch(readme)
	if match == nil {
		t.Fatalf("the README has nothing that matches %s", instruction)
	}
	side, neighbour, remark, line := match[1], match[2], match[3], match[4]
	if !slices.Contains(strings.Fields(e2e.ReadFile(t, filepath.Join(checkout, "plugin.cfg"))), line) {
		t.Errorf("our own plugin.cfg lacks the line %s", line)
	}
	lines := strings.Split(config, "\n")
	at := slices.IndexFunc(lines, func(l string) bool { return strings.HasPrefix(l, neighbour+":") })
	switch {
	case at < 0:
		t.Fatalf("CoreDNS's plugin.cfg has no %s", neighbour)
	case !regexp.MustCompile(`must\s+stay`).MatchString(remark):
		lines[at] = line
	case side == "before":
		lines = slices.Insert(lines, at, line)
	default:
		lines = slices.Insert(lines, at+1, line)
	}
	return strings.Join(lines, "\n")
}

func TestPluginInStockCoreDNS(t *testing.T) {
	t.Parallel()
	stock := run(t, checkout, nil, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/coredns/coredns")
	readmes, _ := filepath.Glob(filepath.Join(checkout, "plugin/*/README.md"))
	if len(readmes) < len(trials) {
		t.Errorf("there are %d trials, and only the READMEs %s", len(trials), readmes)
	}
	var building sync.Mutex
	for _, readme := range readmes {
		name := filepath.Base(filepath.Dir(readme))
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if trials[name] == nil {
				t.Fatal("add this plugin to trials")
			}
			dir := t.TempDir()
			check(t, os.CopyFS(dir, os.DirFS(stock)))
			config := followReadme(t, e2e.ReadFile(t, readme), e2e.ReadFile(t, filepath.Join(stock, "plugin.cfg")))
			check(t, os.WriteFile(filepath.Join(dir, "plugin.cfg"), []byte(config), 0o600))

			// CoreDNS's go.mod needs a few modules that ours does not. Our sums spare look-ups for the rest.
			env := append(elsewhere(t), "GOPROXY="+cacheAsProxy(t)+","+goEnv(t, "GOPROXY"))
			sums := e2e.ReadFile(t, filepath.Join(stock, "go.sum")) + e2e.ReadFile(t, filepath.Join(checkout, "go.sum"))
			check(t, os.WriteFile(filepath.Join(dir, "go.sum"), []byte(sums), 0o600))
			run(t, dir, env, "go", "run", "directives_generate.go")
			run(t, dir, env, "go", "get")
			// As the main module, CoreDNS's packages are compiled anew. Builds side by side would each do that.
			building.Lock()
			output, err := command(dir, env, "go", "build", "-ldflags=-s -w", "-o", "coredns").CombinedOutput()
			building.Unlock()
			if err != nil {
				t.Fatalf("%v\n%s", err, output)
			}

			binary := filepath.Join(dir, "coredns")
			plugins := strings.Fields(run(t, dir, nil, binary, "-plugins"))
			for ours := range trials {
				if built := slices.Contains(plugins, ours); built != (ours == name) {
					t.Errorf("%s is built in: %v", ours, built)
				}
			}
			stanza, works := trials[name](t)
			works(coredns.New(t).Start(binary, ".:{dns} {\nbind 127.0.0.1\nerrors\nready 127.0.0.1:{ready}\nprometheus 127.0.0.1:{metrics}\n"+stanza+"\n}\n"))
		})
	}
}
