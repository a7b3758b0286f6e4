package snapshot

import (
	"os"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

func TestOrigin(t *testing.T) {
	newCA := func() []byte {
		bundle, _, err := cert.GenerateSelfSignedCertKey("api.test", nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		return bundle
	}
	ours, next := newCA(), newCA()
	caFile := newFile(t).Path
	if err := os.WriteFile(caFile, ours, 0o600); err != nil {
		t.Fatal(err)
	}
	originOf := func(host, token string, tls rest.TLSClientConfig, labels, namespaceLabels string) Origin {
		origin, err := NewOrigin(&rest.Config{Host: host, BearerToken: token, TLSClientConfig: tls}, labels, namespaceLabels)
		if err != nil {
			t.Fatal(err)
		}
		return origin
	}
	const host = "https://api.test:443"
	trusting := func(bundles ...[]byte) rest.TLSClientConfig {
		return rest.TLSClientConfig{CAData: slices.Concat(bundles...)}
	}
	saved := originOf(host, "first", trusting(ours), "", "")

	for name, c := range map[string]struct {
		origin  Origin
		refusal string
	}{
		"a new token":            {originOf(host, "second", trusting(ours), "", ""), ""},
		"the CA in a file":       {originOf(host, "", rest.TLSClientConfig{CAFile: caFile}, "", ""), ""},
		"a CA being changed":     {originOf(host, "", trusting(next, ours), "", ""), ""},
		"another spelling":       {originOf("https://me:secret@API.test:443/", "", trusting(ours), "", ""), ""},
		"another CA":             {originOf(host, "first", trusting(next), "", ""), "another cluster"},
		"no CA":                  {originOf(host, "first", trusting(), "", ""), "another cluster"},
		"another path":           {originOf(host+"/clusters/b", "first", trusting(ours), "", ""), "another cluster"},
		"other labels":           {originOf(host, "first", trusting(ours), "a", ""), `other selectors, with labels "" and not "a"`},
		"other namespace labels": {originOf(host, "first", trusting(ours), "", "a"), "other selectors, with namespace_labels"},
	} {
		if err := c.origin.admits(saved); (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: got %v, want %q", name, err, c.refusal)
		}
	}
}
