package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const projectConfig = "../../plugin.cfg"

func mustRead(t *testing.T, path string) []plugin {
	t.Helper()
	plugins, err := readConfig(path)
	if err != nil {
		t.Fatal(err)
	}
	return plugins
}

func writeConfig(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "plugin.cfg")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestStockLinesMatchPinnedCoreDNS(t *testing.T) {
	dir, err := exec.Command("go", "list", "-f", "{{.Module.Dir}}", "github.com/coredns/coredns/coremain").Output()
	if err != nil {
		t.Fatalf("locating the CoreDNS module: %v", err)
	}
	want := mustRead(t, filepath.Join(strings.TrimSpace(string(dir)), "plugin.cfg"))

	got := slices.DeleteFunc(mustRead(t, projectConfig), func(p plugin) bool {
		listed := slices.ContainsFunc(want, func(stock plugin) bool { return stock.directive == p.directive })
		return !listed && !strings.HasPrefix(p.importPath, stockPackages)
	})
	if !slices.Equal(got, want) {
		t.Errorf("the stock lines of plugin.cfg have drifted\n got %v\nwant %v", got, want)
	}
}

func TestCommittedListsAreCurrent(t *testing.T) {
	want, err := render(mustRead(t, projectConfig))
	if err != nil {
		t.Fatal(err)
	}
	got, err := os.ReadFile("../coredns/zplugins.go")
	if err != nil {
		t.Fatal(err)
	}
	if string(got) != string(want) {
		t.Error("build/coredns/zplugins.go does not match plugin.cfg: run make")
	}
}

func TestGenerate(t *testing.T) {
	config := writeConfig(t, "\ufeff# comment\r\n\r\nprometheus:metrics\r\n  mine : example.org/mine # why\r\nlog:log")
	output := filepath.Join(t.TempDir(), "z.go")
	if err := generate(config, output); err != nil {
		t.Fatal(err)
	}
	source, err := os.ReadFile(output)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`_ "example.org/mine"`,
		`_ "github.com/coredns/coredns/plugin/metrics"`,
		"\t\"prometheus\",\n\t\"mine\",\n\t\"log\",\n",
	} {
		if !strings.Contains(string(source), want) {
			t.Errorf("no %q in\n%s", want, source)
		}
	}
}

func TestBadLines(t *testing.T) {
	for text, want := range map[string]string{
		"log:log\nmine\n":              `plugin.cfg:2: "mine" is not of the form`,
		"mine:https://example.org/x\n": `plugin.cfg:1: "mine:https://example.org/x" is not of the form`,
		"log:log\n\nlog:other\n":       `plugin.cfg:3: "log" is listed twice`,
	} {
		if _, err := readConfig(writeConfig(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
