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

var options = corefile.Options[*config]{
	"endpoint":   {Usage: "URL", MinArgs: 1, MaxArgs: corefile.Many, Set: (*config).setEndpoint},
	"tls":        {Usage: "CERT KEY CA", MinArgs: 3, MaxArgs: 3, Set: (*config).setTLS},
	"kubeconfig": {Usage: "FILE [CONTEXT]", MinArgs: 1, MaxArgs: 2, Set: (*config).setKubeconfig},
	"manifests":  {Usage: "PATH...", MinArgs: 1, MaxArgs: corefile.Many, Set: (*config).addManifests},

	"apiserver_qps": {Usage: "NUMBER", MinArgs: 1, MaxArgs: 1, Set: (*config).setQPS},
	"apiserver_burst": {Usage: "COUNT", MinArgs: 1, MaxArgs: 1, Set: func(cfg *config, args []string) (err error) {
		cfg.limits.Burst, err = corefile.Count(args[0], math.MaxInt32)
		return err
	}},
	"apiserver_max_inflight": {Usage: "COUNT", MinArgs: 1, MaxArgs: 1, Set: func(cfg *config, args []string) (err error) {
		cfg.limits.MaxInflight, err = corefile.Count(args[0], math.MaxInt32)
		return err
	}},
	"startup_timeout": {Usage: "DURATION", MinArgs: 1, MaxArgs: 1, Set: (*config).setStartupTimeout},

	"namespaces": {Usage: "NAMESPACE...", MinArgs: 1, MaxArgs: corefile.Many, Set: (*config).addNamespaces},
	"namespace_labels": {Usage: "SELECTOR", MinArgs: 1, MaxArgs: corefile.Many, Set: func(cfg *config, args []string) (err error) {
		cfg.selectors.Namespaces, err = kubeclient.ParseSelector(args)
		return err
	}},
	"labels": {Usage: "SELECTOR", MinArgs: 1, MaxArgs: corefile.Many, Set: func(cfg *config, args []string) (err error) {
		cfg.selectors.Objects, err = kubeclient.ParseSelector(args)
		return err
	}},

	"pods":               {Usage: "disabled|insecure|verified", MinArgs: 1, MaxArgs: 1, Set: (*config).setPods},
	"ttl":                {Usage: "SECONDS", MinArgs: 1, MaxArgs: 1, Set: (*config).setTTL},
	"fallthrough":        {Usage: "[ZONES...]", MaxArgs: corefile.Many, Set: (*config).setFallthrough},
	"ignore":             {Usage: "empty_service", MaxArgs: 1, Set: (*config).setIgnore},
	"multicluster":       {Usage: "ZONES...", MaxArgs: corefile.Many, Set: (*config).setMulticluster},
	"search_shortcut":    {Usage: "[SUFFIX...]", MaxArgs: corefile.Many, Set: (*config).addSearchShortcut},
	"endpoint_pod_names": {Set: func(cfg *config, _ []string) error { cfg.answers.EndpointPodNames = true; return nil }},
	"noendpoints":        {Set: func(cfg *config, _ []string) error { cfg.answers.NoEndpoints = true; return nil }},
	"zonal":              {Set: func(cfg *config, _ []string) error { cfg.answers.Zonal = true; return nil }},

	"upstream":     obsolete("upstream"),
	"resyncperiod": obsolete("resyncperiod"),
}

// obsolete is an option that is accepted only so that old Corefiles start.
func obsolete(word string) corefile.Option[*config] {
	return corefile.Option[*config]{MaxArgs: corefile.Many, Unlisted: true, Set: func(cfg *config, _ []string) error {
		cfg.warn(word, word+" is obsolete and has no effect; remove it")
		return nil
	}}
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
	cfg.startupTimeout, err = corefile.Duration(args[0], 0)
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
