// Package kubeclient turns a stanza's connection options into a client-go configuration.
package kubeclient

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"strings"

	"github.com/coredns/caddy"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/go-logr/logr/funcr"
	"k8s.io/apimachinery/pkg/labels"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // for kubeconfigs that name this provider
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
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
	// client-go shares a transport among configurations that name the same files, with what it once
	// read from them. It never shares one that has a proxy function, so that gets what they hold now.
	if config.Proxy == nil {
		config.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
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

// Fingerprint is equal for options that give the same connection. It covers the content of their files, and
// of those that a kubeconfig names, so that a reload takes up an edit. It reveals none of it.
func (o Options) Fingerprint() string {
	switch {
	case o.Kubeconfig != "":
		o = Options{Kubeconfig: o.Kubeconfig, Context: o.Context}
	case o.Endpoint == "":
		o = Options{}
	}
	// What cannot be read is for Config to report.
	paths := []string{o.Kubeconfig}
	if config, err := o.load(); err == nil {
		paths = append(paths, config.CAFile, config.CertFile, config.KeyFile)
		// A pod's token changes every hour, and client-go follows that.
		if o.Kubeconfig != "" {
			paths = append(paths, config.BearerTokenFile)
		}
	}
	text := fmt.Appendf(nil, "%q", o)
	for _, path := range paths {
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

// Quiet returns a context in which client-go logs only at CoreDNS's debug level.
// The plugins report failures themselves, once and in plain words.
func Quiet(ctx context.Context, log clog.P) context.Context {
	return klog.NewContext(ctx, funcr.New(func(_, line string) { log.Debug(line) }, funcr.Options{}))
}

// ParseSelector reads a label selector that a Corefile has split into words.
func ParseSelector(words []string) (labels.Selector, error) {
	text := strings.Join(words, " ")
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%q is not a label selector such as \"tier in (web, db),team=a\": %w", text, err)
	}
	return selector, nil
}
