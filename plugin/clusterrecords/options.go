package clusterrecords

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
)

// option is a word inside the stanza's braces.
type option struct {
	usage            string
	minArgs, maxArgs int
	// set is nil for a word that is accepted only so that old Corefiles start.
	set func(cfg *config, args []string) error
}

const (
	many   = math.MaxInt
	maxTTL = 3600
)

var options = map[string]option{
	"endpoint":   {"URL", 1, many, (*config).setEndpoint},
	"tls":        {"CERT KEY CA", 3, 3, (*config).setTLS},
	"kubeconfig": {"FILE [CONTEXT]", 1, 2, (*config).setKubeconfig},
	"manifests":  {"PATH...", 1, many, (*config).addManifests},

	"apiserver_qps": {"NUMBER", 1, 1, (*config).setQPS},
	"apiserver_burst": {"COUNT", 1, 1, func(cfg *config, args []string) (err error) {
		cfg.limits.Burst, err = parseCount(args[0], math.MaxInt32)
		return err
	}},
	"apiserver_max_inflight": {"COUNT", 1, 1, func(cfg *config, args []string) (err error) {
		cfg.limits.MaxInflight, err = parseCount(args[0], math.MaxInt32)
		return err
	}},
	"startup_timeout": {"DURATION", 1, 1, (*config).setStartupTimeout},

	"namespaces": {"NAMESPACE...", 1, many, (*config).addNamespaces},
	"namespace_labels": {"SELECTOR", 1, many, func(cfg *config, args []string) (err error) {
		cfg.selectors.Namespaces, err = parseSelector(args)
		return err
	}},
	"labels": {"SELECTOR", 1, many, func(cfg *config, args []string) (err error) {
		cfg.selectors.Objects, err = parseSelector(args)
		return err
	}},

	"pods":               {"disabled|insecure|verified", 1, 1, (*config).setPods},
	"ttl":                {"SECONDS", 1, 1, (*config).setTTL},
	"fallthrough":        {"[ZONES...]", 0, many, (*config).setFallthrough},
	"ignore":             {"empty_service", 0, 1, (*config).setIgnore},
	"multicluster":       {"ZONES...", 0, many, (*config).setMulticluster},
	"endpoint_pod_names": {set: func(cfg *config, _ []string) error { cfg.answers.EndpointPodNames = true; return nil }},
	"noendpoints":        {set: func(cfg *config, _ []string) error { cfg.answers.NoEndpoints = true; return nil }},
	"zonal":              {set: func(cfg *config, _ []string) error { cfg.answers.Zonal = true; return nil }},

	"upstream":     {},
	"resyncperiod": {},
}

func (cfg *config) setEndpoint(args []string) error {
	if len(args) > 1 {
		cfg.at["endpoint"].warnf("endpoint: only the first URL is used")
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

var errEmptyPath = errors.New("the path is empty; is an environment variable not set?")

func (cfg *config) setKubeconfig(args []string) error {
	if args[0] == "" {
		return errEmptyPath
	}
	cfg.connection.Kubeconfig, cfg.connection.Context = args[0], strings.Join(args[1:], "")
	return nil
}

func (cfg *config) addManifests(paths []string) error {
	for _, path := range paths {
		if path == "" {
			return errEmptyPath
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
	if cfg.startupTimeout, err = time.ParseDuration(args[0]); err != nil || cfg.startupTimeout < 0 {
		return fmt.Errorf("%q is not a duration of 0 or more, such as 30s", args[0])
	}
	return nil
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
	ttl, err := parseCount(args[0], maxTTL)
	cfg.answers.TTL = uint32(ttl)
	return err
}

func (cfg *config) setFallthrough(args []string) (err error) {
	if len(args) == 0 {
		args = []string{"."}
	}
	cfg.fallthroughs, err = parseZones(args)
	return err
}

func (cfg *config) setIgnore(args []string) error {
	switch {
	case len(args) == 0:
		cfg.at["ignore"].warnf("ignore has no effect without empty_service")
	case args[0] == "empty_service":
		cfg.answers.IgnoreEmptyService = true
	default:
		return fmt.Errorf("%q cannot be ignored; only empty_service can", args[0])
	}
	return nil
}

func (cfg *config) setMulticluster(args []string) error {
	if len(args) == 0 {
		cfg.at["multicluster"].warnf("multicluster has no effect without a zone")
	}
	wanted, err := parseZones(args)
	if err != nil {
		return err
	}
	var own []string
	for i := range cfg.answers.Zones {
		zone := &cfg.answers.Zones[i]
		zone.Multicluster = inAny(zone.Name, wanted)
		own = append(own, zone.Name)
	}
	for _, name := range wanted {
		if !slices.Contains(own, name) {
			return fmt.Errorf("%q is not one of this plugin's zones, %s", name, strings.Join(own, " "))
		}
	}
	return nil
}

func parseCount(text string, most int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 || n > most {
		return 0, fmt.Errorf("%q is not a whole number from 0 to %d", text, most)
	}
	return n, nil
}

func parseSelector(words []string) (labels.Selector, error) {
	text := strings.Join(words, " ")
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%q is not a label selector such as \"tier in (web, db),team=a\": %w", text, err)
	}
	return selector, nil
}

// inAny reports whether a lower-case name is in one of the zones.
func inAny(name string, zones []string) bool {
	return slices.ContainsFunc(zones, func(zone string) bool { return answer.InZone(name, zone) })
}
