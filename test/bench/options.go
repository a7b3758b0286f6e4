package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// maxScale keeps the cluster IPs of the growth row, which has ten times as many, inside their range.
const maxScale = 10

type options struct {
	rows                       []row
	rounds, slowRounds         int
	replicaCount               int
	duration                   time.Duration
	scale                      float64
	binary, before             string
	env                        []string
	noPeers, noExpress, reload bool
	cache                      string
	profileDir, chart          string
}

func parseOptions(args []string) (o options, err error) {
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	usual := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "replicas" })
	chosen := flags.String("rows", strings.Join(usual, ","), "the rows to run; replicas, which takes much time and memory, runs only if it is named")
	flags.IntVar(&o.replicaCount, "replicas", 50, "how many of each build the row replicas starts, if a third of the free memory holds them")
	seconds := flags.Float64("seconds", 2, "the length of each server's turn in a round")
	flags.IntVar(&o.rounds, "rounds", 5, "rounds of the rows that put load on a server")
	flags.IntVar(&o.slowRounds, "slow-rounds", 3, "rounds of memory and growth")
	flags.Float64Var(&o.scale, "scale", 1, "the size, where 1 is 10,000 Services and 200 Azure clusters")
	flags.StringVar(&o.binary, "binary", "coredns", "the `binary` under test")
	flags.StringVar(&o.before, "before", "", "another `binary` of ours, to compare in the same rounds")
	flags.Func("env", "a `NAME=VALUE` for the binary under test alone, such as GOGC=200; may be repeated", func(pair string) error {
		if !strings.Contains(pair, "=") {
			return errors.New("want NAME=VALUE")
		}
		o.env = append(o.env, pair)
		return nil
	})
	flags.BoolVar(&o.noPeers, "no-peers", false, "leave out stock, NSD, Unbound, dnsmasq and dnsdist")
	flags.BoolVar(&o.noExpress, "no-express", false, "run our binaries without express, which one given to -before may lack")
	flags.BoolVar(&o.reload, "reload-cluster", false, "load the large cluster anew, though the cache has it")
	flags.StringVar(&o.cache, "cache", ".cache", "the `folder` that keeps stock, the API server and the loaded cluster")
	flags.StringVar(&o.profileDir, "profile", "", "write a CPU profile of each load into this `folder`, and all of them as default.pgo")
	flags.StringVar(&o.chart, "chart", "", "draw the results in this SVG `file`")
	_ = flags.Parse(args) // it exits on an error
	o.duration = time.Duration(*seconds * float64(time.Second))

	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("%q is not a flag", flags.Arg(0))
	case min(o.rounds, o.slowRounds, o.replicaCount) < 1:
		return o, errors.New("-rounds, -slow-rounds and -replicas must be at least 1")
	case o.duration < 100*time.Millisecond:
		return o, errors.New("-seconds must be at least 0.1, since CPU time is counted in hundredths")
	case !(o.scale >= 0.01 && o.scale <= maxScale):
		return o, fmt.Errorf("-scale must be from 0.01 to %d", maxScale)
	}
	wanted := strings.Split(*chosen, ",")
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			return o, fmt.Errorf("there is no row %q; there are %s", name, strings.Join(names, ", "))
		}
	}
	o.rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !slices.Contains(wanted, r.name) })
	return o, o.resolvePaths()
}

// resolvePaths makes them absolute, since each server runs in a folder of its own. It also makes the folders
// for the output, so that a bad path fails before the run and not after it.
func (o *options) resolvePaths() (err error) {
	for _, path := range []*string{&o.binary, &o.before, &o.cache, &o.profileDir, &o.chart} {
		if *path == "" {
			continue
		}
		if *path, err = filepath.Abs(*path); err != nil {
			return err
		}
	}
	if o.chart != "" {
		err = os.MkdirAll(filepath.Dir(o.chart), 0o755)
	}
	if o.profileDir != "" {
		err = errors.Join(err, os.MkdirAll(o.profileDir, 0o755))
	}
	return err
}

// scaled returns a count at the chosen scale.
func (o *options) scaled(full int) int { return int(float64(full)*o.scale + 0.5) }
