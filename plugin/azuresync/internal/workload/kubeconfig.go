package workload

import (
	"errors"
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// restConfig reads a kubeconfig that a tenant may have written. One that runs a command or
// names a file would do so in this pod, and could send the pod's own tokens to any server.
func restConfig(kubeconfig []byte) (*rest.Config, error) {
	file, err := clientcmd.Load(kubeconfig)
	if err != nil {
		// The parser's message may quote a key.
		return nil, errors.New("it is not a kubeconfig")
	}
	for name, user := range file.AuthInfos {
		switch {
		case user.Exec != nil || user.AuthProvider != nil:
			return nil, fmt.Errorf("it is refused, since user %q runs a command or an auth provider", name)
		case user.TokenFile != "" || user.ClientCertificate != "" || user.ClientKey != "":
			return nil, fmt.Errorf("it is refused, since user %q names a local file", name)
		}
	}
	for name, cluster := range file.Clusters {
		if cluster.CertificateAuthority != "" {
			return nil, fmt.Errorf("it is refused, since cluster %q names a local file", name)
		}
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		// This message may quote a proxy's URL, with its password.
		return nil, errors.New("it has no current context with a valid cluster and user")
	}
	return config, nil
}
