package azuresync

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
)

type option = corefile.Option[*config]

var options = corefile.Options[*config]{
	"resource_group":       word("NAME", plan.CheckGroupName, func(cfg *config) *string { return &cfg.BaseGroup.Name }),
	"subscription":         word("ID", plan.CheckSubscription, func(cfg *config) *string { return &cfg.BaseGroup.Subscription }),
	"cluster_subscription": word("ID", plan.CheckSubscription, func(cfg *config) *string { return &cfg.Subscription }),
	"location":             word("NAME", checkLocation, func(cfg *config) *string { return &cfg.Location }),
	"owner":                word("ID", checkOwner, func(cfg *config) *string { return &cfg.Owner }),

	"management_cluster": object(func(cfg *config) *capi.Key { return &cfg.Management }),
	"identity":           object(func(cfg *config) *capi.Key { return &cfg.Identity }),
	"lease":              object(func(cfg *config) *capi.Key { return &cfg.Lease }),

	"resync":         duration(func(cfg *config) *time.Duration { return &cfg.Resync }),
	"delete_timeout": duration(func(cfg *config) *time.Duration { return &cfg.DeleteTimeout }),

	"cloud":              withArgs("public|usgov|china, or: cloud ARM_URL AUTHORITY_URL [CA_FILE]", 1, 3, (*config).setCloud),
	"kubeconfig":         withArgs("FILE [CONTEXT]", 1, 2, (*config).setKubeconfig),
	"selector":           withArgs("LABELS", 1, corefile.Many, (*config).setSelector),
	"managed_identity":   withArgs("[CLIENT_ID]", 0, 1, (*config).setManagedIdentity),
	"ttl":                withArgs("SECONDS", 1, 1, (*config).setTTL),
	"adopt":              withArgs("[OLD_OWNER...]", 0, corefile.Many, (*config).setAdopt),
	"tags":               withArgs("KEY=VALUE...", 1, corefile.Many, (*config).setTags),
	"link":               withArgs("VNET_ID...", 1, corefile.Many, (*config).setLinks),
	"ingress_namespaces": withArgs("NAME...|none", 1, corefile.Many, (*config).setIngressNamespaces),
	"serve":              withArgs("[only]", 0, 1, (*config).setServe),

	"keep_groups": corefile.FlagOption(func(cfg *config) *bool { return &cfg.KeepGroups }),
	"dry_run":     corefile.FlagOption(func(cfg *config) *bool { return &cfg.dryRun }),
	"release":     corefile.FlagOption(func(cfg *config) *bool { return &cfg.Release }),
}

// withArgs refuses an empty argument. From a variable that is not set, it would
// otherwise select every Cluster, or name the node's own identity.
func withArgs(usage string, least, most int, set func(*config, []string) error) option {
	return option{Usage: usage, MinArgs: least, MaxArgs: most, Set: func(cfg *config, args []string) error {
		if slices.Contains(args, "") {
			return corefile.ErrEmpty
		}
		return set(cfg, args)
	}}
}

func word(usage string, check func(string) error, field func(*config) *string) option {
	return withArgs(usage, 1, 1, func(cfg *config, args []string) error {
		*field(cfg) = args[0]
		return check(args[0])
	})
}

func object(field func(*config) *capi.Key) option {
	return withArgs("NAMESPACE/NAME", 1, 1, func(cfg *config, args []string) error {
		namespace, name, _ := strings.Cut(args[0], "/")
		if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
			return fmt.Errorf("%q is not an object's NAMESPACE/NAME", args[0])
		}
		*field(cfg) = capi.Key{Namespace: namespace, Name: name}
		return nil
	})
}

// maxDuration keeps sums of durations from overflowing.
const maxDuration = 365 * 24 * time.Hour

func duration(field func(*config) *time.Duration) option {
	return withArgs("DURATION", 1, 1, func(cfg *config, args []string) (err error) {
		*field(cfg), err = corefile.Duration(args[0], time.Second, maxDuration)
		return err
	})
}

var (
	checkOwner    = plan.Form(`^[0-9A-Za-z][-0-9A-Za-z_.]{0,252}$`, "an owner: use letters, digits, dots, hyphens and underscores")
	checkLocation = plan.Form(`^[A-Za-z][0-9A-Za-z ]*$`, "a location such as westeurope")
)

func (cfg *config) setCloud(args []string) error {
	if len(args) == 1 {
		var known bool
		if cfg.cloud, known = azure.Stock[args[0]]; !known {
			return errors.New("write public, usgov or china, or: cloud ARM_URL AUTHORITY_URL [CA_FILE]")
		}
		cfg.caFile = ""
		return nil
	}
	for i, name := range []string{"ARM_URL", "AUTHORITY_URL"} {
		// The URL is not quoted, since it may hold a password.
		if u, err := url.Parse(args[i]); err != nil || u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "" {
			return fmt.Errorf("%s must be an https URL, with no user or query", name)
		}
	}
	cfg.cloud = azure.Environment{ARMURL: strings.TrimSuffix(args[0], "/"), AuthorityURL: args[1]}
	cfg.caFile = cmp.Or(args[2:]...)
	return nil
}

func (cfg *config) setKubeconfig(args []string) error {
	cfg.connection.Kubeconfig, cfg.connection.Context = args[0], cmp.Or(args[1:]...)
	return nil
}

func (cfg *config) setSelector(args []string) (err error) {
	cfg.Selector, err = kubeclient.ParseSelector(args)
	return err
}

func (cfg *config) setManagedIdentity(args []string) error {
	cfg.Credentials.Base = azure.Credential{Managed: true, ClientID: cmp.Or(args...)}
	return nil
}

func (cfg *config) setTTL(args []string) (err error) {
	if cfg.TTL, err = strconv.ParseInt(args[0], 10, 32); err != nil || cfg.TTL < 1 {
		return fmt.Errorf("%q is not a whole number from 1 to %d", args[0], math.MaxInt32)
	}
	return nil
}

func (cfg *config) setAdopt(owners []string) error {
	for _, owner := range owners {
		if err := checkOwner(owner); err != nil {
			return err
		}
	}
	cfg.Adopt, cfg.Former = true, append(cfg.Former, owners...)
	return nil
}

func (cfg *config) setTags(pairs []string) error {
	if cfg.Tags == nil {
		cfg.Tags = plan.Labels{}
	}
	for _, pair := range pairs {
		key, value, isPair := strings.Cut(pair, "=")
		if !isPair {
			return fmt.Errorf(`%q is not KEY=VALUE; if a value has spaces, put quotes around the whole, as in "team=Blue Team"`, pair)
		}
		if strings.HasPrefix(value, `"`) {
			return fmt.Errorf(`the quote in %s would be part of the value; put quotes around the whole, as in "team=Blue Team"`, pair)
		}
		if err := plan.CheckDNSTag(key, value); err != nil {
			return err
		}
		for other := range cfg.Tags {
			if strings.EqualFold(other, key) {
				return fmt.Errorf("the key %s is given twice; Azure ignores its case", key)
			}
		}
		cfg.Tags[key] = value
	}
	if len(cfg.Tags) > plan.MaxTags {
		return fmt.Errorf("there are %d tags, and a zone has room for %d beside azuresync's own", len(cfg.Tags), plan.MaxTags)
	}
	return nil
}

func (cfg *config) setLinks(ids []string) error {
	for _, id := range ids {
		if err := plan.CheckVNet(id); err != nil {
			return err
		}
		if !slices.ContainsFunc(cfg.Links, func(other string) bool { return strings.EqualFold(other, id) }) {
			cfg.Links = append(cfg.Links, id)
		}
	}
	return nil
}

func (cfg *config) setIngressNamespaces(names []string) error {
	cfg.IngressNamespaces = nil
	for _, name := range names {
		switch {
		case name == "none" && len(names) > 1:
			return errors.New("none must stand alone")
		case len(validation.IsDNS1123Label(name)) > 0:
			return fmt.Errorf("%q is not the name of a namespace; put spaces between several", name)
		case name != "none" && !slices.Contains(cfg.IngressNamespaces, name):
			cfg.IngressNamespaces = append(cfg.IngressNamespaces, name)
		}
	}
	return nil
}

func (cfg *config) setServe(args []string) error {
	if cfg.serve, cfg.serveOnly = true, len(args) > 0; cfg.serveOnly && args[0] != "only" {
		return fmt.Errorf("unexpected %q; write: serve [only]", args[0])
	}
	return nil
}
