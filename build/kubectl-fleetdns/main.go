// Command kubectl-fleetdns is the kubectl plugin for whoever is on call. See docs/kubectl.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
)

const usage = `Usage:
  kubectl fleetdns status                          Is anything wrong with a replica?
  kubectl fleetdns explain NAME [TYPE]             What is the answer, and why?
  kubectl fleetdns top                             Who asks, and for what?
  kubectl fleetdns flush NAME                      Forget what the upstreams said of a name.
  kubectl fleetdns compare --old SIDE --new SIDE   Do two servers give the same answers?

The exit status is 0 if all is well, 1 for a finding, and 2 if the command could not do its work.

Flags:
%s
kubectl's own flags work too, such as --kubeconfig, --context, -n, --as and --request-timeout (10s).
`

// options are the flags of all commands.
type options struct {
	output, selector string
	admin            []string
	adminPort        int

	from string
	zone bool

	old, new, names, domain string
	rate                    int
	settle                  time.Duration
}

// A report is what a command found. Its exported fields are the output of -o json.
type report interface {
	print()
	// ok is false if the exit status must be 1.
	ok() bool
}

type command struct {
	run              func(ctx context.Context, c *cluster, o options, args []string) (report, error)
	minArgs, maxArgs int
	flags            []string
}

var replicaFlags = []string{"selector", "admin", "admin-port"}

var commands = map[string]command{
	"status":  {status, 0, 0, replicaFlags},
	"explain": {explain, 1, 2, append(replicaFlags, "from", "cluster-domain")},
	"top":     {top, 0, 0, replicaFlags},
	"flush":   {flush, 1, 1, append(replicaFlags, "zone")},
	"compare": {compare, 0, 0, []string{"old", "new", "names", "cluster-domain", "rate", "settle"}},
}

func (o *options) flags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.StringVarP(&o.output, "output", "o", "table", "the `FORMAT`: table or json")
	flags.StringVarP(&o.selector, "selector", "l", "", "the pods' `LABELS`, in place of those of the usual installs")
	flags.StringSliceVar(&o.admin, "admin", nil, "reach the servers at `ADDRESS,...` directly, in place of pods")
	flags.IntVar(&o.adminPort, "admin-port", int(netip.MustParseAddrPort(api.DefaultAddress).Port()), "the `PORT` of the stanza admin")
	flags.StringVar(&o.from, "from", "", "explain: look the name up as `NAMESPACE/POD` does")
	flags.BoolVar(&o.zone, "zone", false, "flush: also drop all names below the name")
	flags.StringVar(&o.old, "old", "", "compare: the present server, a `SIDE`: ADDRESS[:PORT], NAMESPACE/POD or a selector")
	flags.StringVar(&o.new, "new", "", "compare: the `SIDE` that is to take its place")
	flags.StringVar(&o.names, "names", "", "compare: a `FILE` of further questions, with NAME [TYPE] on each line")
	flags.IntVar(&o.rate, "rate", 5000, "compare: the most questions a second to each side")
	flags.DurationVar(&o.settle, "settle", 35*time.Second, "compare: how long to ask again where the sides differ")
	flags.StringVar(&o.domain, "cluster-domain", "", "compare, explain: the cluster's `DOMAIN`, if not the one that the server gives")
	return flags
}

func main() {
	// client-go logs what it also returns.
	klog.SetLogger(logr.Discard())
	ok, err := run(context.Background(), os.Args[1:])
	if err != nil {
		note("error: %v", err)
		os.Exit(2)
	}
	if !ok {
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) (ok bool, err error) {
	var o options
	own, all := o.flags(), pflag.NewFlagSet("", pflag.ContinueOnError)
	rules, overrides := clientcmd.NewDefaultClientConfigLoadingRules(), new(clientcmd.ConfigOverrides)
	all.AddFlagSet(own)
	all.StringVar(&rules.ExplicitPath, clientcmd.RecommendedConfigPathFlag, "", "")
	clientcmd.BindOverrideFlags(overrides, all, clientcmd.RecommendedConfigOverrideFlags(""))
	help := all.BoolP("help", "h", false, "")
	if err := all.Parse(args); err != nil {
		return false, err
	}
	if *help || all.NArg() == 0 || all.Arg(0) == "help" {
		fmt.Printf(usage, own.FlagUsages())
		return true, nil
	}

	name, args := all.Arg(0), all.Args()[1:]
	cmd, known := commands[name]
	switch {
	case !known:
		return false, fmt.Errorf("there is no command %q: see kubectl fleetdns --help", name)
	case len(args) < cmd.minArgs:
		return false, fmt.Errorf("%s needs a NAME", name)
	case len(args) > cmd.maxArgs:
		return false, fmt.Errorf("%s does not take %q", name, strings.Join(args[cmd.maxArgs:], " "))
	case o.output != "table" && o.output != "json":
		return false, fmt.Errorf("-o takes table or json, not %q", o.output)
	}
	own.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && flag.Name != "output" && !slices.Contains(cmd.flags, flag.Name) {
			err = fmt.Errorf("%s does not take --%s", name, flag.Name)
		}
	})
	timeout, badTimeout := clientcmd.ParseTimeout(overrides.Timeout)
	if err := errors.Join(err, badTimeout); err != nil {
		return false, err
	}

	config := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	found, err := cmd.run(ctx, newCluster(config, overrides.Context.Namespace, cmp.Or(timeout, 10*time.Second)), o, args)
	if err != nil {
		return false, err
	}
	if o.output == "json" {
		return found.ok(), printJSON(found)
	}
	found.print()
	return found.ok(), nil
}
