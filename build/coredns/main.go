// Command coredns is CoreDNS with the plugins that plugin.cfg lists.
package main

//go:generate go run ../plugingen ../../plugin.cfg zplugins.go

import (
	"log"
	"os"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/coremain"

	"github.com/fleetdns/fleetdns/build/internal/cli"
	"github.com/fleetdns/fleetdns/build/internal/heap"
	"github.com/fleetdns/fleetdns/build/internal/tcpclients"
)

const version = "0.1.0"

// commit is set by the Makefile, where git is at hand.
var commit string

func main() {
	if err := dnsserver.SetDirectives(directives); err != nil {
		log.Fatal(err)
	}

	// Our version takes the place of the commit, in -version and in coredns_build_info,
	// so that tools which read the CoreDNS version find it unchanged.
	coremain.GitCommit = "fleetdns-" + version
	if commit != "" {
		coremain.GitCommit += "+" + commit
	}
	if status, ran := cli.Run(); ran {
		os.Exit(status)
	}
	if err := heap.Tune(); err != nil {
		log.Printf("[WARNING] No memory limit is taken from the container: %v", err)
	}
	if err := tcpclients.Bound(); err != nil {
		log.Fatal(err)
	}
	coremain.Run()
}
