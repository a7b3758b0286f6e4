package manifests

import (
	"fmt"
	stdlog "log"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
)

func service(name, addr string) string {
	return fmt.Sprintf("kind: Service\nmetadata: {name: %s}\nspec: {clusterIP: %s}\n", name, addr)
}

// logged returns a function that takes the warnings and errors logged since its last call.
func logged(t *testing.T) func() string {
	var output strings.Builder
	before := stdlog.Writer()
	stdlog.SetOutput(&output)
	t.Cleanup(func() { stdlog.SetOutput(before) })
	return func() string {
		defer output.Reset()
		var messages []string
		for line := range strings.Lines(output.String()) {
			if level, message, _ := strings.Cut(line, " plugin/clusterrecords: "); !strings.HasSuffix(level, "[INFO]") {
				messages = append(messages, strings.TrimSpace(message))
			}
		}
		return strings.Join(messages, "\n")
	}
}

func init() { clog.Discard() }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inFolder makes a new folder the working one, and writes files there: name, text, name, text...
func inFolder(t *testing.T, files ...string) {
	t.Chdir(t.TempDir())
	write(t, files...)
}

func write(t *testing.T, files ...string) {
	t.Helper()
	for i := 0; i < len(files); i += 2 {
		must(t, os.MkdirAll(filepath.Dir(files[i]), 0o700))
		must(t, os.WriteFile(files[i], []byte(files[i+1]), 0o600))
	}
}

func open(t *testing.T, paths ...string) *Source {
	t.Helper()
	s, err := New(index.New(), paths, slim.Selectors{})
	must(t, err)
	return s
}

// expect polls twice, which is what a change takes to settle.
func (s *Source) expect(t *testing.T, want string, broken int) {
	t.Helper()
	s.poll()
	s.poll()
	if got := s.served(); got != want || s.Broken() != broken {
		t.Errorf("serving %q with %d broken, want %q with %d", got, s.Broken(), want, broken)
	}
}

func (s *Source) served() string {
	var services []string
	for _, entry := range s.index.Snapshot().Local.Services() {
		target := entry.Alias
		if entry.Headless {
			target = fmt.Sprint(entry.Ready, "-endpoints")
		}
		for _, addr := range entry.ClusterIPs {
			target += addr.String()
		}
		services = append(services, entry.Name+"="+target)
	}
	return strings.Join(services, " ")
}

func TestFolderIsFollowed(t *testing.T) {
	inFolder(t,
		"m/a.yaml", service("a", "10.0.0.1"), "m/deep/b.YML", service("b", "10.0.0.2"),
		"m/README.md", "prose", "m/kustomization.yaml", "resources: [a.yaml]", "m/.a.yaml.swp", "junk", "m/.git/x.yaml", "junk")
	must(t, os.Symlink("..", "m/deep/loop"))
	s := open(t, "m")
	s.expect(t, "a=10.0.0.1 b=10.0.0.2", 0)

	write(t, "m/c.json", `{"kind": "Service", "metadata": {"name": "c"}, "spec": {"clusterIP": "10.0.0.3"}}`)
	must(t, os.RemoveAll("m/deep"))
	s.expect(t, "a=10.0.0.1 c=10.0.0.3", 0)

	write(t, "m/a.yaml", "kind: [", "m/d.yaml", service("d", "10.0.0.4"))
	s.expect(t, "a=10.0.0.1 c=10.0.0.3 d=10.0.0.4", 1)
	write(t, "m/a.yaml", service("a", "10.0.0.11"))
	s.expect(t, "a=10.0.0.11 c=10.0.0.3 d=10.0.0.4", 0)

	write(t, "m/a.yaml", "")
	s.expect(t, "a=10.0.0.11 c=10.0.0.3 d=10.0.0.4", 1)
	write(t, "m/a.yaml", "# none\n")
	s.expect(t, "c=10.0.0.3 d=10.0.0.4", 0)

	must(t, os.Rename("m", "away"))
	s.expect(t, "c=10.0.0.3 d=10.0.0.4", 1)
	must(t, os.Rename("away", "m"))
	s.expect(t, "c=10.0.0.3 d=10.0.0.4", 0)
}

func TestChangesInSeveralStepsLeaveNoGap(t *testing.T) {
	both := service("a", "10.0.0.1") + "---\n" + service("b", "10.0.0.2")
	inFolder(t, "m/all.yaml", both)
	s := open(t, "m")

	for _, step := range []func(){
		func() { write(t, "m/all.yaml", service("a", "10.0.0.1")) },
		func() { write(t, "m/all.yaml", both) },
		func() { must(t, os.Rename("m/all.yaml", "m/renamed.yaml")) },
		func() {},
		func() {},
	} {
		step()
		if s.poll(); s.served() != "a=10.0.0.1 b=10.0.0.2" {
			t.Fatalf("serving %q", s.served())
		}
	}
}

func TestConfigMapVolume(t *testing.T) {
	inFolder(t, "m/..v1/a.yaml", service("a", "10.0.0.1"), "m/..v2/a.yaml", service("a", "10.0.0.2"))
	must(t, os.Symlink("..v1", "m/..data"))
	must(t, os.Symlink("..data/a.yaml", "m/a.yaml"))
	s := open(t, "m")
	s.expect(t, "a=10.0.0.1", 0)

	must(t, os.Symlink("..v2", "m/..next"))
	must(t, os.Rename("m/..next", "m/..data"))
	s.expect(t, "a=10.0.0.2", 0)
}

func TestLaterPathWins(t *testing.T) {
	inFolder(t, "z/base.yaml", service("a", "10.0.0.1"), "override.txt", service("a", "10.0.0.2"))
	s := open(t, "z", "override.txt")
	s.expect(t, "a=10.0.0.2", 0)
	write(t, "override.txt", "# none")
	s.expect(t, "a=10.0.0.1", 0)
}

func TestImpliedNamespaces(t *testing.T) {
	inFolder(t, "all.yaml", `
- {kind: Namespace, metadata: {name: declared, labels: {hidden: "true"}}}
- {kind: Service, metadata: {name: a, namespace: declared}, spec: {clusterIP: None}}
- {kind: Service, metadata: {name: a, namespace: implied}, spec: {clusterIP: None}}`)
	for text, want := range map[string]string{
		"": "true true false", "!hidden": "false true false", "kubernetes.io/metadata.name=declared": "true false false",
	} {
		selector, err := labels.Parse(text)
		must(t, err)
		x := index.New()
		_, err = New(x, []string{"all.yaml"}, slim.Selectors{Namespaces: selector})
		must(t, err)
		s := x.Snapshot()
		if got := fmt.Sprint(s.HasNamespace("declared"), s.HasNamespace("implied"), s.HasNamespace("default")); got != want {
			t.Errorf("with %q, declared, implied and default exist: %s, want %s", text, got, want)
		}
	}
}
