package validate

import (
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/autopath"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// These lists come from reading each plugin's set-up function. Read them again when CoreDNS is upgraded.
// Start-up hooks do not matter, since none is run.

// harmless are the plugins whose set-up contacts nothing, runs nothing and writes nothing,
// but for the cases in unsafeWith and in withStandIns. A plugin that is in no list is not set up.
var harmless = []string{
	"admin", "azuresync", "clusterrecords", "express", "seqforward",

	"acl", "any", "auto", "autopath", "bind", "bufsize", "cache", "cancel", "chaos", "debug", "dns64", "dnssec",
	"dnstap", "dynupdate", "erratic", "errors", "file", "forward", "geoip", "grpc", "grpc_server", "header", "health",
	"hosts", "https", "https3", "k8s_external", "kubernetes", "loadbalance", "local", "log", "loop", "metadata",
	"minimal", "multisocket", "nomad", "nsid", "on", "pprof", "prometheus", "proxyproto", "quic", "ready", "reload",
	"rewrite", "root", "secondary", "shed", "sign", "siit", "template", "timeouts", "tls", "trace", "transfer", "tsig",
	"view", "whoami",
}

// online are the plugins whose set-up uses the network.
var online = map[string]string{
	"azure":    "may ask Azure's metadata service for credentials",
	"clouddns": "would contact Google Cloud",
	"etcd":     "would connect to etcd",
	"route53":  "would contact AWS",
}

// unsafeWith holds the word that makes a harmless plugin's set-up do more than read.
var unsafeWith = map[string]struct{ word, effect string }{
	"dnssec":    {"aws_secretsmanager", "would contact AWS"},
	"dynupdate": {"database", "would lock the database"},
	"tls":       {"keylog", "would create the key log"},
}

// hazard returns why a stanza must not be set up, if there is a reason.
func hazard(s conf.Stanza) (reason string, found bool) {
	if effect, found := online[s.Name()]; found {
		return "its set-up " + effect, true
	}
	if unsafe, found := unsafeWith[s.Name()]; found && s.Mentions(unsafe.word) {
		return "with " + unsafe.word + " its set-up " + unsafe.effect, true
	}
	if !slices.Contains(harmless, s.Name()) {
		return "it is not known whether its set-up uses the network", true
	}
	if device := slices.IndexFunc(s, namesDevice); device >= 0 {
		return s[device].Text + " is a device or a pipe, which its set-up might read for ever", true
	}
	return "", false
}

func namesDevice(w conf.Word) bool {
	if !strings.Contains(w.Text, "/") || w.Text == os.DevNull {
		return false
	}
	info, err := os.Stat(w.Text)
	return err == nil && info.Mode()&(fs.ModeDevice|fs.ModeNamedPipe) != 0
}

// checkStartUp finds what passes set-up in stock plugins, and fails in their start-up hooks.
func (b *block) checkStartUp() {
	mayHaveRecords := len(b.Named("kubernetes", "clusterrecords")) > 0 || len(b.Unseen) > 0 || b.Partial()
	for _, s := range b.Named("k8s_external") {
		if !mayHaveRecords {
			b.notes.Add(s[0].Place, conf.Error, "k8s_external: it needs clusterrecords or kubernetes in its server block")
		}
	}
	for _, s := range b.Named("autopath") {
		for _, arg := range s.Args() {
			name, isPlugin := strings.CutPrefix(arg.Text, "@")
			handler := dnsserver.GetConfig(b.controller).Handler(name)
			if _, givesPaths := handler.(autopath.AutoPather); isPlugin && handler != nil && !givesPaths {
				b.notes.Add(arg.Place, conf.Error, "autopath: %s has no search paths to give; write @kubernetes or a file", name)
			}
		}
	}
	for _, s := range b.Named("health", "pprof", "prometheus", "ready") {
		for _, arg := range s.Args() {
			_, port, _ := net.SplitHostPort(arg.Text) // set-up has reported that error
			if _, err := net.LookupPort("tcp", port); err != nil && arg.Unset == "" {
				b.notes.Add(arg.Place, conf.Error, "%s: %q has no port from 0 to 65535", s.Name(), arg.Text)
			}
		}
	}
	for _, s := range b.Named("loadbalance") {
		if s.Mentions("weighted") {
			b.notes.Add(s[0].Place, conf.NotChecked, "loadbalance: its file of weights, which is read at the start, and stops that if it has a mistake")
		}
	}
	for _, s := range b.Named("kubernetes") {
		written, _ := s.Value("startup_timeout")
		if d, err := time.ParseDuration(written.Text); err == nil && d <= 0 {
			b.notes.Add(written.Place, conf.Error, "kubernetes: startup_timeout must be above 0, or CoreDNS crashes as it starts")
		}
	}
}

// absentPlugins are those that old Corefiles and guides still name.
var absentPlugins = map[string]string{
	"proxy":      "CoreDNS has removed this plugin; use forward, which takes the same zone and upstreams",
	"federation": "CoreDNS has removed this plugin; delete the stanza",
	"reverse":    "CoreDNS has removed this plugin; use template",
	"startup":    "CoreDNS has removed this plugin; use on startup",
	"shutdown":   "CoreDNS has removed this plugin; use on shutdown",
	"alternate":  "it is an external plugin that this binary lacks; the next and failover options of forward do much the same",
}

// explainUnknown says what is wrong with a stanza whose directive this binary lacks.
func explainUnknown(s conf.Stanza) string {
	name := s.Name()
	switch {
	case absentPlugins[name] != "":
		return absentPlugins[name]
	case templateSyntax.MatchString(name) || capitals.MatchString(name):
		return "it looks like a placeholder that was not filled in"
	case strings.ContainsAny(name, ".:") && s.Mentions("{"):
		return "it looks like a server block, which can stand neither inside another nor in a .override file; is a } missing above it?"
	}
	return "coredns -plugins lists those of this binary"
}

// explainOption returns what to add to a plugin's own error for an option.
func explainOption(s conf.Stanza, option conf.Option) string {
	if s.Name() == "kubernetes" && option != nil && (option.Name() == "upstream" || option.Name() == "resyncperiod") {
		return "; CoreDNS has removed this option, so delete the line, as -convert does"
	}
	return ""
}
