package azuresync

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/coredns/caddy"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/reconcile"
	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
)

const podNamespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

// config is a stanza, with the defaults and the environment filled in.
type config struct {
	reconcile.Config
	cloud      azure.Environment
	caFile     string
	connection kubeclient.Options

	dryRun, serve, serveOnly bool

	at corefile.Places
}

// parse reads no file, so what is wrong with the words is found wherever it runs.
func parse(c *caddy.Controller, getenv func(string) string) (*config, error) {
	cfg := &config{cloud: azure.Stock["public"], at: corefile.Places{pluginName: corefile.Here(c)}}
	cfg.Selector, cfg.Resync, cfg.DeleteTimeout, cfg.TTL = labels.Everything(), 5*time.Minute, 15*time.Minute, 300
	cfg.IngressNamespaces = []string{"kube-system"}
	here := cfg.at[pluginName]

	args := c.RemainingArgs()
	switch {
	case len(args) != 1:
		return nil, here.Errorf("%s takes one base domain, not %d; write: %[1]s BASE_DOMAIN { ... }", pluginName, len(args))
	case args[0] == "":
		return nil, here.Errorf("%w", corefile.ErrEmpty)
	}
	cfg.Base = plan.Fold(args[0])
	if err := plan.CheckName(cfg.Base); err != nil {
		return nil, here.Errorf("the base domain: %w", err)
	}
	if err := options.ParseBlock(c, cfg, cfg.at); err != nil {
		return nil, err
	}
	if err := cfg.checkTogether(); err != nil {
		return nil, err
	}

	cfg.Owner, cfg.Cloud = cmp.Or(cfg.Owner, cfg.Management.Name), cfg.cloud.Name
	cfg.Former = slices.DeleteFunc(cfg.Former, func(owner string) bool { return owner == cfg.Owner })
	if !cfg.serveOnly {
		cfg.readEnvironment(getenv)
	}
	return cfg, nil
}

func (cfg *config) checkTogether() error {
	for _, word := range []string{"adopt", "dry_run", "release"} {
		if cfg.serveOnly && cfg.at.Has(word) {
			return cfg.at[word].Errorf("%s has no meaning with \"serve only\" (%s), which writes nothing", word, cfg.at["serve"])
		}
	}
	if cfg.Adopt && cfg.Release {
		return cfg.at["release"].Errorf("release lets go of what adopt (%s) takes over; keep one of them", cfg.at["adopt"])
	}
	for _, word := range []string{"resource_group", "management_cluster"} {
		if !cfg.serveOnly && !cfg.at.Has(word) {
			return cfg.at[pluginName].Errorf("%s is required; write: %[1]s %s", word, options[word].Usage)
		}
	}
	return nil
}

// readEnvironment takes dns-operator-azure's variables. What they lack is no error here, since no credential may stop DNS.
func (cfg *config) readEnvironment(getenv func(string) string) {
	// A Secret made from a file often ends in a newline.
	value := func(name string) string { return strings.TrimSpace(getenv(name)) }

	cfg.BaseGroup.Subscription = cmp.Or(cfg.BaseGroup.Subscription, value("AZURE_SUBSCRIPTION_ID"))
	cfg.CAPZSubscription = cmp.Or(value("AZURE_SUBSCRIPTION_ID"), cfg.BaseGroup.Subscription)
	cfg.Subscription = cmp.Or(cfg.Subscription, value("CLUSTER_AZURE_SUBSCRIPTION_ID"))
	cfg.Location = cmp.Or(cfg.Location, value("CLUSTER_AZURE_LOCATION"))
	cfg.ManagedClientID = value("CLUSTER_AZURE_CLIENT_ID")

	base := &cfg.Credentials.Base
	base.Tenant, base.TokenFile = value("AZURE_TENANT_ID"), value("AZURE_FEDERATED_TOKEN_FILE")
	if !base.Managed {
		base.ClientID, base.Secret = value("AZURE_CLIENT_ID"), value("AZURE_CLIENT_SECRET")
		cfg.Credentials.SecretFile = value("AZURE_CLIENT_SECRET_FILE")
		cfg.Credentials.CertificateFile, base.Password = value("AZURE_CLIENT_CERTIFICATE_PATH"), getenv("AZURE_CLIENT_CERTIFICATE_PASSWORD")
	}
}

// readFiles completes the options that come from files.
func (cfg *config) readFiles() error {
	if cfg.caFile != "" && !cfg.serveOnly {
		content, err := os.ReadFile(cfg.caFile)
		if err == nil && len(content) == 0 {
			err = fmt.Errorf("%s is empty", cfg.caFile)
		}
		if err != nil {
			return cfg.at["cloud"].Errorf("cloud: %w", err)
		}
		cfg.cloud.CA = string(content)
	}
	if cfg.Lease.Name == "" {
		namespace, _ := os.ReadFile(podNamespaceFile) // outside a pod there is none
		cfg.Lease = capi.Key{Name: pluginName, Namespace: cmp.Or(strings.TrimSpace(string(namespace)), cfg.connection.Namespace())}
	}
	return nil
}

// writerKey is equal for stanzas that would write alike. The environment cannot change while the process runs.
func (cfg *config) writerKey() string {
	same := cfg.Config
	same.Selector, same.Azure = nil, nil
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%#v %q %q %t %s", same, cfg.Selector, cfg.cloud, cfg.dryRun, cfg.connection.Fingerprint())))
}

// connect contacts nothing.
func (cfg *config) connect() (*capi.Fleet, *rest.Config, error) {
	var client *capi.Client
	connection, err := cfg.connection.Config()
	if err == nil {
		client, err = capi.NewClient(connection)
	}
	switch {
	case errors.Is(err, kubeclient.ErrNotInPod):
		return nil, nil, cfg.at[pluginName].Errorf("%w, so name the management cluster with kubeconfig", err)
	case err != nil && cfg.at.Has("kubeconfig"):
		return nil, nil, cfg.at["kubeconfig"].Errorf("kubeconfig: %w", err)
	case err != nil:
		return nil, nil, cfg.at[pluginName].Errorf("%w", err)
	case cfg.serveOnly:
		return capi.NewFleet(client, capi.Addresses), connection, nil
	}
	return capi.NewFleet(client, capi.Everything), connection, nil
}

// fleetKey is equal for stanzas that can share their watches.
func (cfg *config) fleetKey() string { return fmt.Sprint(cfg.serveOnly, cfg.connection.Fingerprint()) }
