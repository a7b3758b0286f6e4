package validate

import (
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// These lists come from reading each plugin's set-up function. Read them again when CoreDNS is upgraded.
// Start-up hooks do not matter, since none is run.

// harmless are the plugins whose set-up contacts nothing, runs nothing and writes nothing,
// but for the cases in unsafeWith and in standIns. A plugin that is in no list is not set up.
var harmless = []string{
	"azuresync", "clusterrecords", "express", "seqforward",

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
