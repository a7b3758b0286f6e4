package workload

import (
	"fmt"
	"strings"
	"testing"
)

func TestKubeconfigs(t *testing.T) {
	for _, test := range []struct{ cluster, user, refusal string }{
		{"", "token: s3cret", ""},
		{"", "exec: {command: sh}", "runs a command"},
		{"", "auth-provider: {name: oidc}", "auth provider"},
		{"", "tokenFile: /token", "local file"},
		{"", "client-certificate: /crt", "local file"},
		{"", "client-key: /key", "local file"},
		{"certificate-authority: /ca", "", "local file"},
		{"proxy-url: 'x://u:s3cret@p'", "", "valid cluster"},
		{"", "client-key-data: s3cret!", "not a kubeconfig"},
	} {
		_, err := restConfig(fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
			clusters: [{name: c, cluster: {server: "https://127.0.0.1:1", %s}}], users: [{name: u, user: {%s}}]}`, test.cluster, test.user))
		if text := fmt.Sprint(err); (err == nil) != (test.refusal == "") || !strings.Contains(text, test.refusal) || strings.Contains(text, "s3cret") {
			t.Errorf("%v: got %v", test, err)
		}
	}
}
