package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fleetdns/fleetdns/test/internal/command"
)

const (
	oursName, beforeName, stockName = "ours", "before", "stock"
	plainName                       = "ours without express"

	stockVersion = "v1.15.0"
)

// build is a CoreDNS binary, with the names of its plugins.
type build struct {
	name, path, version string
	env                 []string
	records, forwarder  string
	express, bothCores  bool
	// afterConverting, if set, edits what -convert gives.
	afterConverting func(corefile string) string
}

func (x build) String() string {
	return strings.Join(append([]string{x.name + ":", x.version}, x.env...), " ") + "."
}

// builds returns all that take part.
func (b *bench) builds() []build {
	all := slices.Clone(b.ours)
	if plain := all[0]; plain.express {
		plain.name, plain.express = plainName, false
		all = append(all, plain)
	}
	if !b.noPeers {
		all = append(all, b.stock)
	}
	return all
}

// buildsWithoutExpress is builds for a row in which ours does without express.
func (b *bench) buildsWithoutExpress() []build {
	all := slices.DeleteFunc(b.builds(), func(x build) bool { return x.name == plainName })
	for i := range all {
		all[i].express = false
	}
	return all
}

func (b *bench) findBuilds(ctx context.Context) (err error) {
	ours := build{name: oursName, path: b.binary, env: b.env, records: "clusterrecords", forwarder: "seqforward", express: !b.noExpress}
	if err := ours.readVersion(ctx); err != nil {
		return err
	}
	b.ours = []build{ours}
	if b.before != "" {
		before := ours
		before.name, before.path, before.env = beforeName, b.before, nil
		if err := before.readVersion(ctx); err != nil {
			return err
		}
		b.ours = append(b.ours, before)
	}
	if b.noPeers {
		return nil
	}
	b.stock = build{name: stockName, records: "kubernetes", forwarder: "forward"}
	if b.stock.path, err = installStock(ctx, filepath.Join(b.cache, "bench", "stock-"+stockVersion)); err != nil {
		return err
	}
	return b.stock.readVersion(ctx)
}

func (x *build) readVersion(ctx context.Context) error {
	text, err := command.Output(exec.CommandContext(ctx, x.path, "-version"))
	x.version = strings.TrimSuffix(strings.Join(strings.Fields(text), " "), ",")
	return err
}

// installStock builds CoreDNS from its own go.mod, with the flags of its own Makefile, so that nothing of this
// project reaches it. -trimpath changes no code, and lets it share compiled packages with our build.
func installStock(ctx context.Context, dir string) (string, error) {
	path := filepath.Join(dir, "coredns")
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	progress("Building stock CoreDNS %s into %s", stockVersion, dir)
	cmd := exec.CommandContext(ctx, "go", "install", "-pgo=off", "-tags=grpcnotrace", "-ldflags=-s -w", "github.com/coredns/coredns@"+stockVersion)
	cmd.Env = append(os.Environ(), "GOBIN="+dir, "CGO_ENABLED=0", "GOFLAGS=-trimpath", "GOEXPERIMENT=", "GOAMD64=", "GOARM64=")
	_, err := command.Output(cmd)
	return path, err
}

var debianPackages = map[string]string{
	"taskset": "util-linux", "dnsperf": "dnsperf", "nsd": "nsd", "dnsmasq": "dnsmasq-base", "dnsdist": "dnsdist", "unbound": "unbound",
}

// program returns the path of a program, or "". Debian keeps daemons outside an ordinary user's PATH.
func program(name string) string {
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	return ""
}

func checkPrograms(chosen []row, noPeers bool) error {
	needed := []string{"taskset"}
	for _, r := range chosen {
		needed = append(needed, r.programs...)
	}
	if noPeers {
		needed = slices.DeleteFunc(needed, func(name string) bool { return name != "taskset" && name != "dnsperf" })
	}
	slices.Sort(needed)
	missing := slices.DeleteFunc(slices.Compact(needed), func(name string) bool { return program(name) != "" })
	if len(missing) == 0 {
		return nil
	}
	var packages []string
	for _, name := range missing {
		packages = append(packages, debianPackages[name])
	}
	return fmt.Errorf("missing %s; on Debian: apt-get install %s (their services need not run)",
		strings.Join(missing, ", "), strings.Join(packages, " "))
}
