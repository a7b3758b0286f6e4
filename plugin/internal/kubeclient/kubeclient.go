// Package kubeclient turns a stanza's connection options into a client-go configuration.
package kubeclient

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/coredns/caddy"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // for kubeconfigs that name this provider
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Options say how to reach an API server: by Kubeconfig if that is set, else by Endpoint,
// else as the pod's service account.
type Options struct {
	Kubeconfig, Context string

	Endpoint string
	// CertFile, KeyFile and CAFile go with Endpoint.
	CertFile, KeyFile, CAFile string
}

// ErrNotInPod is returned when the options name no server and there is no service account.
var ErrNotInPod error = notInPodError{}

type notInPodError struct{}

func (notInPodError) Error() string { return "not running in a pod" }

// Lacks tells coredns -validate that the pod has what is missing.
func (notInPodError) Lacks() string { return "pod" }

// Config reads the files that the options name. It contacts nothing.
func (o Options) Config() (*rest.Config, error) {
	config, err := o.load()
	if err != nil {
		return nil, err
	}
	config.UserAgent = fmt.Sprintf("%s/%s (%s/%s) fleetdns", caddy.AppName, caddy.AppVersion, runtime.GOOS, runtime.GOARCH)
	return config, nil
}

func (o Options) load() (*rest.Config, error) {
	switch {
	case o.Kubeconfig != "":
		rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: o.Kubeconfig}
		file, err := rules.Load()
		if err != nil {
			return nil, err
		}
		config, err := clientcmd.NewNonInteractiveClientConfig(*file, o.Context, &clientcmd.ConfigOverrides{}, rules).ClientConfig()
		if clientcmd.IsEmptyConfig(err) {
			return nil, fmt.Errorf("%s has no current context with a cluster", o.Kubeconfig)
		}
		return config, err
	case o.Endpoint != "":
		return &rest.Config{
			Host:            o.Endpoint,
			TLSClientConfig: rest.TLSClientConfig{CertFile: o.CertFile, KeyFile: o.KeyFile, CAFile: o.CAFile},
		}, nil
	default:
		config, err := rest.InClusterConfig()
		if errors.Is(err, rest.ErrNotInCluster) {
			return nil, ErrNotInPod
		}
		return config, err
	}
}

// Fingerprint is equal for options that give the same connection. It covers the content
// of their files, so that a reload takes up an edited kubeconfig, and it reveals none of it.
func (o Options) Fingerprint() string {
	switch {
	case o.Kubeconfig != "":
		o = Options{Kubeconfig: o.Kubeconfig, Context: o.Context}
	case o.Endpoint == "":
		o = Options{}
	}
	text := fmt.Appendf(nil, "%q", o)
	for _, path := range []string{o.Kubeconfig, o.CertFile, o.KeyFile, o.CAFile} {
		// A file that cannot be read is for Config to report.
		content, _ := os.ReadFile(path)
		text = fmt.Appendf(text, "%q", content)
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}

// Namespace returns that of the kubeconfig's context, or else "default".
func (o Options) Namespace() string {
	// A file that cannot be read is for Config to report.
	if file, err := clientcmd.LoadFromFile(o.Kubeconfig); err == nil {
		if context := file.Contexts[cmp.Or(o.Context, file.CurrentContext)]; context != nil && context.Namespace != "" {
			return context.Namespace
		}
	}
	return "default"
}
