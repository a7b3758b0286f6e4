package manifests

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
)

// doubling nests 40 anchors, each of which uses the one before twice.
func doubling(first, format string) string {
	text := "a0: &a0 " + first + "\n"
	for i := range 40 {
		text += fmt.Sprintf("a%d: &a%[1]d "+format+"\n", i+1, i)
	}
	return text
}

func TestCostlyFilesAreOrdinaryBrokenOnes(t *testing.T) {
	const tooManyAliases = "aliases repeat more than "
	long := strings.Repeat("x", 100_000)
	listOf := func(alias string) string { return "{kind: List, items: [" + strings.Repeat(alias+", ", 2000) + "]}" }
	for name, test := range map[string]struct{ text, want string }{
		"equal keys":          {webYAML + strings.Repeat("a: 1\n", 2000), `f:1: invalid YAML: key "a" already set`},
		"equal keys, no kind": {"apiVersion: v1\nmetadata:\n" + strings.Repeat("a: 1\n", 2000), `f:1: invalid YAML: key "a" already set`},
		"aliased string":      {webYAML + "a: &a " + long + "\nb: [" + strings.Repeat("*a, ", 2000) + "]", "f:1: " + tooManyAliases},
		"aliased key":         {webYAML + "a: &a " + long + "\nb: [" + strings.Repeat("{*a : 1}, ", 2000) + "]", "f:1: " + tooManyAliases},
		"aliased Lists":       {"s: &s {kind: Service, metadata: {name: web}}\nl: &l " + listOf("*s") + "\n<<: " + listOf("*l"), "f:1: " + tooManyAliases},
		"doubling lists":      {webYAML + doubling("[]", "[*a%[2]d, *a%[2]d]"), tooManyAliases},
		"doubling merges":     {webYAML + doubling("{}", "{<<: [*a%[2]d, *a%[2]d]}"), tooManyAliases},
		"List in itself":      {"&a {kind: List, items: [*a]}", "f:1: invalid YAML: anchor 'a' value contains itself"},
		"merge of itself":     {"&a {kind: List, <<: *a}", "f:1: invalid YAML: anchor 'a' value contains itself"},
		"deep YAML":           {webYAML + "a: " + strings.Repeat("[", 1e6), "f:10: invalid YAML: exceeded max depth"},
		"deep JSON":           {`{"kind": "List", "items": ` + strings.Repeat("[", 1e6), "f:1: invalid JSON: "},
	} {
		if _, _, err := parseText(test.text); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %s", name, err, test.want)
		}
	}
}

func TestKeysThatLookLikePathsAreUnknownFields(t *testing.T) {
	for _, key := range []string{"ports[-1]", "ports[0]", "ports[9]", "ports.-1", "ports[0][-1]", "ports..", "other[-1]"} {
		entries, warnings, err := parseText(webYAML + "  " + key + ": 1\n")
		if err != nil || len(entries) != 1 || len(warnings) != 1 || !strings.Contains(warnings[0], "unknown field") {
			t.Errorf("%s: got %v, %q, %v", key, entries, warnings, err)
		}
	}
}

func TestHugeFilesAndPipesAreRefused(t *testing.T) {
	inFolder(t, "m/a.yaml", service("a", "10.0.0.1"), "m/b.yaml", service("b", "10.0.0.2"))
	s, messages := open(t, "m"), logged(t)

	must(t, os.Truncate("m/a.yaml", 2<<30))
	must(t, os.Remove("m/b.yaml"))
	must(t, syscall.Mkfifo("m/b.yaml", 0o600))
	must(t, os.Symlink("/dev/zero", "m/c.yaml"))
	s.expect(t, "a=10.0.0.1 b=10.0.0.2", 2)
	expectLines(t, messages(),
		"broken file: m/a.yaml: the file has 2147483648 bytes, and the limit is 1024 MiB",
		"broken file: m/b.yaml: it is a pipe, a socket or a device",
		"Skipping m/c.yaml: it is a pipe, a socket or a device")

	for path, want := range map[string]string{"m": "the limit is 1024 MiB", "m/b.yaml": "neither a file", "/dev/zero": "neither a file"} {
		if _, err := New(index.New(), []string{path}, slim.Selectors{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", path, err, want)
		}
	}
}

func TestEditThatCannotBeOpenedIsTriedAgain(t *testing.T) {
	inFolder(t, "a.yaml", service("a", "10.0.0.1"))
	s, messages := open(t, "a.yaml"), logged(t)
	write(t, "a.yaml", service("a", "10.0.0.22"))

	var usual syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &usual))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: usual.Max}))
	s.expect(t, "a=10.0.0.1", 1)
	s.expect(t, "a=10.0.0.1", 1)
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &usual))

	s.expect(t, "a=10.0.0.22", 0)
	expectLines(t, messages(), "open a.yaml: too many open files")
}

// leaveMemory sets Go's memory limit so that files may take so many bytes, and returns how to undo that.
func leaveMemory(t *testing.T, size float64) (undo func()) {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	usual := debug.SetMemoryLimit(int64((float64(stats.HeapAlloc) + size) / memoryShare))
	undo = func() { debug.SetMemoryLimit(usual) }
	t.Cleanup(undo)
	return undo
}

func TestFilesThatDoNotFitTheMemoryAreRefused(t *testing.T) {
	texts := map[string]string{
		"one long mapping": webYAML + "a: {" + strings.Repeat("a,", 1e6) + "}",
		"one large object": `{"kind": "EndpointSlice", "endpoints": [` + strings.Repeat("{},", 2e5) + "{}]}",
		"many objects":     `{"kind": "ServiceList", "items": [` + repeated(5e4, `{"metadata": {"name": "s%d"}},`) + "{}]}",
	}
	leaveMemory(t, 20*mebibyte)
	for name, text := range texts {
		if _, _, err := parseText(text); !errors.Is(err, errNoMemory) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestValuesThatAreNoObjectsTakeNoMemory(t *testing.T) {
	text := `{"kind": "List", "items": [` + strings.Repeat("1,", 1e6) + "1]}"
	leaveMemory(t, 20*mebibyte)
	if _, _, err := parseText(text); err == nil || !strings.Contains(err.Error(), "this is not a Kubernetes object") {
		t.Errorf("got %v", err)
	}
}

func TestEditThatDidNotFitIsTriedAgainLater(t *testing.T) {
	inFolder(t, "a.yaml", service("a", "10.0.0.1"))
	s, messages := open(t, "a.yaml"), logged(t)
	write(t, "a.yaml", `{"kind": "Service", "metadata": {"name": "b"}}`+strings.Repeat(" ", 2*mebibyte))

	undo := leaveMemory(t, 4*mebibyte)
	s.expect(t, "a=10.0.0.1", 1)
	expectLines(t, messages(), "a.yaml: there is not enough memory to read this file within Go's limit of")
	undo()
	s.expect(t, "a=10.0.0.1", 1)

	f := s.files.files["a.yaml"]
	f.retryAt = f.retryAt.Add(-time.Minute)
	s.expect(t, "b=", 0)
}
