package kubeclient

import (
	"os"
	"path/filepath"
	"testing"
)

const kubeconfig = `current-context: a
contexts: [{name: a, context: {cluster: a}}, {name: b, context: {cluster: b}}]
clusters: [{name: a, cluster: {server: "https://a.test"}}, {name: b, cluster: {server: "https://b.test"}}]
`

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestWhichServerIsChosen(t *testing.T) {
	path := write(t, filepath.Join(t.TempDir(), "config"), kubeconfig)
	for options, want := range map[Options]string{
		{Endpoint: "http://c.test"}:                   "http://c.test",
		{Kubeconfig: path, Endpoint: "http://c.test"}: "https://a.test",
		{Kubeconfig: path, Context: "b"}:              "https://b.test",
	} {
		if config, err := options.Config(); err != nil || config.Host != want {
			t.Errorf("%+v: got %v, %v; want %s", options, config, err, want)
		}
	}
}

func TestFingerprint(t *testing.T) {
	path := write(t, filepath.Join(t.TempDir(), "config"), kubeconfig)
	before := Options{Kubeconfig: path}.Fingerprint()
	if (Options{Kubeconfig: path, Endpoint: "http://unused.test"}).Fingerprint() != before {
		t.Error("an option without effect changed the fingerprint")
	}
	if (Options{Kubeconfig: path, Context: "b"}).Fingerprint() == before {
		t.Error("another context has the same fingerprint")
	}
	if write(t, path, kubeconfig+"users: []\n"); (Options{Kubeconfig: path}).Fingerprint() == before {
		t.Error("an edited file has the same fingerprint")
	}
}
