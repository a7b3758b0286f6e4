package clusterrecords

import (
	"fmt"
	"math"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
)

const maxTTL = 3600

type option = corefile.Option[*config]

// Each entry ends with what -convert and -revert do with the option. The rules are in conversion.go.
var options = corefile.Convertible[*config]{
	"endpoint":   option{Usage: "URL", MinArgs: 1, MaxArgs: corefile.Many, Set: (*config).setEndpoint}.Unchanged(),
	"tls":        option{Usage: "CERT KEY CA", MinArgs: 3, MaxArgs: 3, Set: (*config).setTLS}.Unchanged(),
	"kubeconfig": option{Usage: "FILE [CONTEXT]", MinArgs: 1, MaxArgs: 2, Set: (*config).setKubeconfig}.Unchanged(),
	"manifests": option{Usage: "PATH...", MinArgs: 1, MaxArgs: corefile.Many, Set: (*config).addManifests}.
		Rewritten(corefile.Keep, revertManifests),

	"apiserver_qps": option{Usage: "NUMBER", MinArgs: 1, MaxArgs: 1, Set: (*config).setQPS}.
		Rewritten(warnOfLimit, warnOfNoLimit),
	"apiserver_burst": corefile.CountOption(func(cfg *config) *int { return &cfg.limits.Burst }).
		Rewritten(warnOfLimit, warnOfNoLimit),
	"apiserver_max_inflight": corefile.CountOption(func(cfg *config) *int { return &cfg.limits.MaxInflight }).
		Rewritten(warnOfLimit, warnOfNoLimit),
	"startup_timeout": option{Usage: "DURATION", MinArgs: 1, MaxArgs: 1, Set: (*config).setStartupTimeout}.
		Rewritten(dropSurplusArgs, revertStartupTimeout),
	"snapshot": option{Usage: "FILE [MAX_AGE]", MinArgs: 1, MaxArgs: 2, Set: (*config).setSnapshot}.
		DroppedByRevert(stockName + " has no such option, so a restart while the API server is down leaves cluster names without answers"),

	"namespaces": option{Usage: "NAMESPACE...", MinArgs: 1, MaxArgs: corefile.Many, Set: (*config).addNamespaces}.Unchanged(),
	"namespace_labels": option{Usage: "SELECTOR", MinArgs: 1, MaxArgs: corefile.Many, Set: (*config).setNamespaceLabels}.
		Rewritten(corefile.Keep, revertSelector),
	"labels": option{Usage: "SELECTOR", MinArgs: 1, MaxArgs: corefile.Many, Set: (*config).setLabels}.
		Rewritten(corefile.Keep, revertSelector),

	"pods":         option{Usage: "disabled|insecure|verified", MinArgs: 1, MaxArgs: 1, Set: (*config).setPods}.Unchanged(),
	"fallthrough":  option{Usage: "[ZONES...]", MaxArgs: corefile.Many, Set: (*config).setFallthrough}.Unchanged(),
	"multicluster": option{Usage: "ZONES...", MaxArgs: corefile.Many, Set: (*config).setMulticluster}.Unchanged(),
	"ttl": option{Usage: "SECONDS", MinArgs: 1, MaxArgs: 1, Set: (*config).setTTL}.
		Rewritten(dropSurplusArgs, corefile.Keep),
	"ignore": option{Usage: "empty_service", MaxArgs: 1, Set: (*config).setIgnore}.
		Rewritten(dropSurplusArgs, corefile.Keep),
	"search_shortcut": option{Usage: "[SUFFIX...]", MaxArgs: corefile.Many, Set: (*config).addSearchShortcut}.
		DroppedByRevert(stockName + " has no such option, so pods walk their whole search path again"),

	"endpoint_pod_names": corefile.FlagOption(func(cfg *config) *bool { return &cfg.answers.EndpointPodNames }).Unchanged(),
	"noendpoints":        corefile.FlagOption(func(cfg *config) *bool { return &cfg.answers.NoEndpoints }).Unchanged(),
	"zonal":              corefile.FlagOption(func(cfg *config) *bool { return &cfg.answers.Zonal }).Unchanged(),

	"upstream":     obsolete("upstream"),
	"resyncperiod": obsolete("resyncperiod"),
}

// obsolete is an option that stock refuses since 1.7.0. It is accepted only so that old Corefiles start.
func obsolete(word string) corefile.ConvertibleOption[*config] {
	drop := corefile.Drop("it has no effect, and stock CoreDNS refuses it")
	return option{MaxArgs: corefile.Many, Unlisted: true, Set: func(cfg *config, _ []string) error {
		cfg.warn(word, word+" is obsolete and has no effect; remove it")
		return nil
	}}.Rewritten(drop, drop)
}

func (cfg *config) setNamespaceLabels(args []string) (err error) {
	cfg.selectors.Namespaces, err = kubeclient.ParseSelector(args)
	return err
}

func (cfg *config) setLabels(args []string) (err error) {
	cfg.selectors.Objects, err = kubeclient.ParseSelector(args)
	return err
}

func (cfg *config) setEndpoint(args []string) error {
	if len(args) > 1 {
		cfg.warn("endpoint", "endpoint: only the first URL is used")
	}
	withScheme := args[0]
	if !strings.Contains(withScheme, "://") {
		withScheme = "http://" + withScheme
	}
	if u, err := url.Parse(withScheme); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		// What comes before an @ may be a password.
		return fmt.Errorf("%q is not an http or https URL", args[0][strings.LastIndex(args[0], "@")+1:])
	}
	cfg.connection.Endpoint = args[0]
	return nil
}

func (cfg *config) setTLS(args []string) error {
	cfg.connection.CertFile, cfg.connection.KeyFile, cfg.connection.CAFile = args[0], args[1], args[2]
	return nil
}

func (cfg *config) setKubeconfig(args []string) error {
	if args[0] == "" {
		return corefile.ErrEmpty
	}
	cfg.connection.Kubeconfig, cfg.connection.Context = args[0], strings.Join(args[1:], "")
	return nil
}

func (cfg *config) addManifests(paths []string) error {
	for _, path := range paths {
		if path == "" {
			return corefile.ErrEmpty
		}
		if !filepath.IsAbs(path) {
			path = filepath.Join(cfg.root, path)
		}
		cfg.manifests = append(cfg.manifests, filepath.Clean(path))
	}
	return nil
}

func (cfg *config) setQPS(args []string) error {
	qps, err := strconv.ParseFloat(args[0], 32)
	if err != nil || qps < 0 || math.IsNaN(qps) || math.IsInf(qps, 0) {
		return fmt.Errorf("%q is not a number of 0 or more", args[0])
	}
	cfg.limits.QPS = float32(qps)
	return nil
}

func (cfg *config) setStartupTimeout(args []string) (err error) {
	cfg.startupTimeout, err = corefile.Duration(args[0], 0, corefile.Forever)
	return err
}

func (cfg *config) addNamespaces(names []string) error {
	if cfg.answers.Namespaces == nil {
		cfg.answers.Namespaces = map[string]struct{}{}
	}
	for _, name := range names {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return fmt.Errorf("%q is not a namespace's name; those have lower-case letters, digits and dashes, and are separated by spaces", name)
		}
		cfg.answers.Namespaces[name] = struct{}{}
	}
	return nil
}

func (cfg *config) setPods(args []string) error {
	mode, known := map[string]answer.PodMode{
		"disabled": answer.PodsDisabled, "insecure": answer.PodsInsecure, "verified": answer.PodsVerified,
	}[args[0]]
	if !known {
		return fmt.Errorf("%q is not one of disabled, insecure, verified", args[0])
	}
	cfg.answers.Pods = mode
	return nil
}

func (cfg *config) setTTL(args []string) error {
	ttl, err := corefile.Count(args[0], maxTTL)
	cfg.answers.TTL = uint32(ttl)
	return err
}

func (cfg *config) setFallthrough(args []string) (err error) {
	if len(args) == 0 {
		args = []string{"."}
	}
	cfg.fallthroughs, err = corefile.Zones(args)
	return err
}

func (cfg *config) addSearchShortcut(args []string) error {
	cfg.answers.SearchShortcut = true
	for _, arg := range args {
		suffixes, err := corefile.Zones([]string{arg})
		if err != nil {
			return err
		}
		if err := cfg.answers.CheckSearchSuffix(suffixes[0]); err != nil {
			return fmt.Errorf("%q %w", arg, err)
		}
		cfg.answers.SearchSuffixes = append(cfg.answers.SearchSuffixes, suffixes...)
	}
	return nil
}

func (cfg *config) setIgnore(args []string) error {
	switch {
	case len(args) == 0:
		cfg.warn("ignore", "ignore has no effect without empty_service")
	case args[0] == "empty_service":
		cfg.answers.IgnoreEmptyService = true
	default:
		return fmt.Errorf("%q cannot be ignored; only empty_service can", args[0])
	}
	return nil
}

func (cfg *config) setMulticluster(args []string) error {
	if len(args) == 0 {
		cfg.warn("multicluster", "multicluster has no effect without a zone")
	}
	wanted, err := corefile.Zones(args)
	if err != nil {
		return err
	}
	var own []string
	for i := range cfg.answers.Zones {
		zone := &cfg.answers.Zones[i]
		zone.Multicluster = wanted.Contains(zone.Name)
		own = append(own, zone.Name)
	}
	for _, name := range wanted {
		if !slices.Contains(own, name) {
			return fmt.Errorf("%q is not one of this plugin's zones, %s", name, strings.Join(own, " "))
		}
	}
	return nil
}
