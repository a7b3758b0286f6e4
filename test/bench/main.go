// Command bench measures the built binary beside its peers. It needs Linux and two cores, and talks only to
// loopback. Run it with "make bench", and see its flags with "make bench BENCH=-h".
//
// It exits with 1 if an answer was lost or wrong, or a row could not run. A missed target is only reported.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// row is one measure, which can be chosen by its name.
type row struct {
	name    string
	measure func(*bench, *scope) []result
	// programs are needed beside the CoreDNS binaries.
	programs    []string
	usesCluster bool
}

var onlyDnsperf, dnsperfAndNSD = []string{"dnsperf"}, []string{"dnsperf", "nsd"}

// rows run in this order. Freshness and replicas are the last to use the large cluster, since they change the endpoints.
var rows = []row{
	{"forward", (*bench).forward, []string{"dnsperf", "nsd", "dnsmasq", "dnsdist"}, false},
	{"cached", (*bench).cached, []string{"dnsperf", "nsd", "unbound", "dnsdist"}, false},
	{"clusterip", (*bench).clusterIP, dnsperfAndNSD, true},
	{"headless", (*bench).headless, dnsperfAndNSD, true},
	{"srv", (*bench).srv, dnsperfAndNSD, true},
	{"nxdomain", (*bench).nxdomain, dnsperfAndNSD, true},
	{"mix", (*bench).mix, dnsperfAndNSD, true},
	{"tcp", (*bench).mixOverTCP, dnsperfAndNSD, true},
	{"shortcut", (*bench).shortcut, dnsperfAndNSD, true},
	{"unique", (*bench).unique, onlyDnsperf, true},
	{"admin", (*bench).admin, onlyDnsperf, true},
	{"calm", (*bench).calm, dnsperfAndNSD, true},
	{"cores", (*bench).twoCores, onlyDnsperf, true},
	{"fairness", (*bench).fairness, []string{"nsd"}, true},
	{"crowd", (*bench).crowd, []string{"nsd"}, true},
	{"endpoint", (*bench).endpoint, onlyDnsperf, true},
	{"memory", (*bench).memory, onlyDnsperf, true},
	{"freshness", (*bench).freshness, onlyDnsperf, true},
	{"replicas", (*bench).replicas, nil, true},
	{"growth", (*bench).growth, nil, false},
	{"azure", (*bench).azure, nil, false},
	{"azure-fleet", (*bench).azureFleet, nil, false},
	{"azure-start", (*bench).azureStart, nil, false},
}

// bench is what the rows share.
type bench struct {
	options
	machine machine
	// ours are the binary under test and then, if there is one, that of -before.
	ours  []build
	stock build
	// cluster starts the large cluster on first use.
	cluster  func() (*largeCluster, error)
	profiles []string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// A closed output must not end the run before its clean-up. The signal is no reason to stop, since a closed socket sends it too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	b := new(bench)
	if b.options, err = parseOptions(os.Args[1:]); err != nil {
		return err
	}
	if err := b.prepare(ctx); err != nil {
		return err
	}
	stopCluster := b.provideCluster()
	defer func() { err = errors.Join(err, stopCluster()) }()

	started, setting := time.Now(), b.setting()
	fmt.Printf("%s\n\n%s", strings.Join(setting, "\n"), tableHeader)
	var results []result
	var failed []string
	for _, r := range b.rows {
		var found []result
		passed := runScope(ctx, func(t *scope) { found = r.measure(b, t) })
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if !passed {
			failed = append(failed, r.name)
			fmt.Printf("| %s | | | | | FAILED |\n", r.name)
			continue
		}
		fmt.Print(tableLines(found))
		results = append(results, found...)
	}
	fmt.Printf("\n%s%s\nThe rows took %s.\n", tableLegend, notes(results), time.Since(started).Round(time.Second))

	if len(failed) > 0 {
		return fmt.Errorf("failed: %s", strings.Join(failed, ", "))
	}
	if err := b.mergeProfiles(ctx); err != nil || b.chart == "" {
		return err
	}
	return os.WriteFile(b.chart, []byte(drawChart(results, setting)), 0o644)
}

// prepare does all that may use both cores, and then confines this process and its children to the load's.
func (b *bench) prepare(ctx context.Context) (err error) {
	if err := checkPrograms(b.rows, b.noPeers); err != nil {
		return err
	}
	if b.machine, err = inspectMachine(); err != nil {
		return err
	}
	if err := b.findBuilds(ctx); err != nil {
		return err
	}
	if slices.ContainsFunc(b.rows, func(r row) bool { return r.usesCluster }) {
		if err := b.ensureClusterData(ctx); err != nil {
			return fmt.Errorf("loading the large cluster: %w", err)
		}
	}
	return pinSelf(b.machine.loadCore)
}

// setting says what the figures depend on.
func (b *bench) setting() []string {
	lines := []string{b.machine.String(), fmt.Sprintf("%d Services. %d rounds of %s; %d for memory and growth.",
		b.world().services, b.rounds, b.duration, b.slowRounds)}
	for _, x := range b.buildsWithoutExpress() {
		lines = append(lines, x.String())
	}
	return lines
}

func progress(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
