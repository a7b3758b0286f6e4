//go:build cluster

package cluster_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// page is a file in docs/.
type page string

const (
	kubeadmPage       page = "install-kubeadm.md"
	helmPage          page = "install-helm.md"
	distributionsPage page = "distributions.md"
)

var heading = regexp.MustCompile(`(?m)^#+ `)

// fenced returns the blocks in a language between a heading and the next.
func (p page) fenced(t *testing.T, title, language string) (blocks []string) {
	t.Helper()
	block := regexp.MustCompile("(?ms)^```" + language + "\n(.*?)^```$")
	for _, section := range heading.Split(readFile(t, filepath.Join(node.Project, "docs", string(p))), -1) {
		if strings.HasPrefix(section, title+"\n") {
			for _, match := range block.FindAllStringSubmatch(section, -1) {
				blocks = append(blocks, match[1])
			}
		}
	}
	return blocks
}

// blocks returns the shell blocks under a heading. The count guards against a block that no test runs.
func (p page) blocks(t *testing.T, title string, count int) []string {
	t.Helper()
	blocks := p.fenced(t, title, "sh")
	if len(blocks) != count {
		t.Fatalf("%s has %d shell blocks under %q, want %d", p, len(blocks), title, count)
	}
	return blocks
}

// follow runs the one block under a heading.
func (p page) follow(t *testing.T, title string) {
	t.Helper()
	shell(t, p.blocks(t, title, 1)[0])
}

// shell is tryShell for a script that must succeed.
func shell(t *testing.T, script string) {
	t.Helper()
	if output, err := tryShell(t, script); err != nil {
		t.Fatalf("%s\n%v\n%s", script, err, output)
	}
}

// tryShell runs a script as the manual's reader would: in a checkout, with IMAGE and VERSION set, and answering yes.
func tryShell(t *testing.T, script string) (string, error) {
	t.Helper()
	// Unlike a pipe, a file lets the script leave jobs in the background.
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	must(t, err)
	defer output.Close()
	cmd := node.Command(t, "IMAGE="+ourImage, "VERSION=v"+newerKubernetes, "bash", "-c", script)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = checkout(), strings.NewReader("y\n"), output, output
	err = cmd.Run()
	return readFile(t, output.Name()), err
}

// checkout names a file in a stand-in for the project's folder, so that a developer's own site is safe.
func checkout(elem ...string) string { return node.Path("checkout", filepath.Join(elem...)) }

func layOutCheckout(t *testing.T) {
	t.Helper()
	must(t, os.MkdirAll(checkout(), 0o755))
	for _, name := range []string{"build", "coredns", "kubectl-fleetdns"} {
		must(t, os.RemoveAll(checkout(name)))
		must(t, os.Symlink(filepath.Join(node.Project, name), checkout(name)))
	}
}

// edit replaces what a pattern matches in a file of the checkout.
func edit(t *testing.T, name, pattern, replacement string) {
	t.Helper()
	text, old := readFile(t, checkout(name)), regexp.MustCompile(pattern)
	if !old.MatchString(text) {
		t.Fatalf("%s has no %q:\n%s", name, pattern, text)
	}
	must(t, os.WriteFile(checkout(name), []byte(old.ReplaceAllString(text, replacement)), 0o644))
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
