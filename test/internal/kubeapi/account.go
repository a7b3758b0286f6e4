package kubeapi

import (
	"os"
	"path/filepath"
	"testing"

	authentication "k8s.io/api/authentication/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	kubeconfig "k8s.io/client-go/tools/clientcmd/api"
)

// Account is what a pod is given to act as its ServiceAccount.
type Account struct {
	URL, CA, Namespace, Token string
}

// Account requests a token for a ServiceAccount, as a kubelet does.
func (c *Cluster) Account(t testing.TB, namespace, name string) Account {
	t.Helper()
	request := new(authentication.TokenRequest)
	account := &core.ServiceAccount{ObjectMeta: meta.ObjectMeta{Namespace: namespace, Name: name}}
	if err := c.SubResource("token").Create(t.Context(), account, request); err != nil {
		t.Fatal(err)
	}
	return Account{URL: c.env.Config.Host, CA: string(c.env.Config.CAData), Namespace: namespace, Token: request.Status.Token}
}

// Kubeconfig writes a file for a process that is not in a pod, and returns its path.
func (a Account) Kubeconfig(t testing.TB) string {
	t.Helper()
	const name = "pod"
	path := filepath.Join(t.TempDir(), "kubeconfig")
	text, err := clientcmd.Write(kubeconfig.Config{
		Clusters:       map[string]*kubeconfig.Cluster{name: {Server: a.URL, CertificateAuthorityData: []byte(a.CA)}},
		AuthInfos:      map[string]*kubeconfig.AuthInfo{name: {Token: a.Token}},
		Contexts:       map[string]*kubeconfig.Context{name: {Cluster: name, AuthInfo: name, Namespace: a.Namespace}},
		CurrentContext: name,
	})
	if err == nil {
		err = os.WriteFile(path, text, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}
