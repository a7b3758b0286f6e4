package checkout

import (
	"cmp"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

func TestVersionAndFlags(t *testing.T) {
	t.Parallel()
	version := e2e.Output(t, exec.Command(e2e.Binary, "-version"))
	if !regexp.MustCompile(`^CoreDNS-\d+\.\d+\.\d+\n.*, fleetdns-\d+\.\d+\.\d+`).MatchString(version) {
		t.Errorf("want both versions, got %q", version)
	}
	usage := e2e.Output(t, exec.Command(e2e.Binary, "-h"))
	for _, name := range []string{"conf", "dns.port", "p", "pidfile", "plugins", "quiet", "version", "log-format"} {
		if !regexp.MustCompile(`(?m)^  -` + name + `\s`).MatchString(usage) {
			t.Errorf("there is no flag -%s in\n%s", name, usage)
		}
	}
}

// TestFreshCheckout does what a newcomer does, in a copy of the sources: add a plugin, and make run.
func TestFreshCheckout(t *testing.T) {
	t.Parallel()
	dns := coredns.New(t)
	for _, dir := range []string{"build", "docs", "plugin"} {
		if err := os.CopyFS(filepath.Join(dns.Dir, dir), os.DirFS(filepath.Join(e2e.Root, dir))); err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range []string{"go.mod", "go.sum", "Makefile"} {
		dns.WriteFile(name, e2e.ReadFile(t, filepath.Join(e2e.Root, name)))
	}
	// Only the port changes, in case a developer's own "make run" has it.
	dns.WriteFile("Corefile", strings.Replace(e2e.ReadFile(t, filepath.Join(e2e.Root, "Corefile")), ".:1053 {", ".:{dns} {\nhello", 1))
	dns.WriteFile("plugin.cfg", e2e.ReadFile(t, filepath.Join(e2e.Root, "plugin.cfg"))+"hello:github.com/fleetdns/fleetdns/plugin/hello\n")
	dns.WriteFile("plugin/hello/hello.go", `package hello

import (
	"github.com/coredns/caddy"
	"github.com/coredns/coredns/plugin"
)

func init() { plugin.Register("hello", func(*caddy.Controller) error { println("hello is set up"); return nil }) }
`)
	makeIn := func(args ...string) *exec.Cmd {
		return exec.Command("make", append([]string{"-C", dns.Dir}, args...)...)
	}

	help := e2e.Output(t, makeIn("help"))
	for _, target := range []string{"run", "test", "help"} {
		if !strings.Contains(help, "make "+target+" ") {
			t.Errorf("make help does not list %s:\n%s", target, help)
		}
	}

	e2e.Output(t, makeIn())
	if runtime.GOOS == "linux" {
		built, err := elf.Open(filepath.Join(dns.Dir, "coredns"))
		if err != nil {
			t.Fatal(err)
		}
		defer built.Close()
		if built.Section(".interp") != nil {
			t.Error("the binary is not static")
		}
	}

	dns.Run(makeIn("run", "UPSTREAM="+e2e.StartUpstream(t)))
	dns.AwaitStart()
	dns.AwaitLog("hello is set up", 1)
	dns.Expect("web.shop.svc.cluster.local A", "10.96.0.20")
	dns.Expect("example.org A", e2e.OutsideAddr)

	suggestions := regexp.MustCompile(`dig @127.0.0.1 -p 1053 \+short (-x )?(\S+) ?(\w*)`).FindAllStringSubmatch(dns.Log(), -1)
	if len(suggestions) == 0 {
		t.Error("make run suggests no dig command")
	}
	for _, dig := range suggestions {
		qtype := cmp.Or(dig[3], "A")
		if dig[1] != "" {
			qtype = "PTR"
		}
		if reply := dns.Ask(dig[2] + " " + qtype); len(reply.Answer) == 0 {
			t.Errorf("%s gives %s", dig[0], coredns.Short(reply))
		}
	}
}
