package test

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
)

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	text, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, text)
	}
	return string(text)
}

func TestVersionAndFlags(t *testing.T) {
	t.Parallel()
	version := output(t, exec.Command(binary, "-version"))
	if !regexp.MustCompile(`^CoreDNS-\d+\.\d+\.\d+\n.*, fleetdns-\d+\.\d+\.\d+`).MatchString(version) {
		t.Errorf("want both versions, got %q", version)
	}
	usage := output(t, exec.Command(binary, "-h"))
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
		if err := os.CopyFS(filepath.Join(dns.Dir, dir), os.DirFS(filepath.Join(projectRoot, dir))); err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range []string{"go.mod", "go.sum", "Makefile"} {
		dns.WriteFile(name, readFile(t, filepath.Join(projectRoot, name)))
	}
	// Only the port changes, in case a developer's own "make run" has it.
	dns.WriteFile("Corefile", strings.Replace(readFile(t, filepath.Join(projectRoot, "Corefile")), ".:1053 {", ".:{dns} {\nhello", 1))
	dns.WriteFile("plugin.cfg", readFile(t, filepath.Join(projectRoot, "plugin.cfg"))+"hello:github.com/fleetdns/fleetdns/plugin/hello\n")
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

	help := output(t, makeIn("help"))
	for _, target := range []string{"run", "test", "help"} {
		if !strings.Contains(help, "make "+target+" ") {
			t.Errorf("make help does not list %s:\n%s", target, help)
		}
	}

	output(t, makeIn())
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

	dns.Run(makeIn("run", "UPSTREAM="+startUpstream(t)))
	dns.AwaitStart()
	dns.AwaitLog("hello is set up", 1)
	dns.Expect("web.shop.svc.cluster.local A", "10.96.0.20")
	dns.Expect("example.org A", outsideAddr)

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
