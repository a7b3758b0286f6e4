package e2e

import (
	"regexp"
	"strings"
)

// ServerBlock returns a block for the root zone on {dns}, with ready and prometheus, around the lines.
func ServerBlock(lines ...string) string {
	return ".:{dns} {\nbind 127.0.0.1\nerrors\nready 127.0.0.1:{ready}\nprometheus 127.0.0.1:{metrics}\n" + strings.Join(lines, "\n") + "\n}\n"
}

// UsualZones are those of kubeadm's Corefile.
const UsualZones = "cluster.local in-addr.arpa ip6.arpa"

// ClusterRecords returns a clusterrecords stanza that waits as long as it takes to sync, unless the options say otherwise.
func ClusterRecords(zones string, options ...string) string {
	return "clusterrecords " + zones + " {\nstartup_timeout 1m\n" + strings.Join(options, "\n") + "\n}"
}

// OnLoopback rewrites a Corefile so that it listens on free loopback ports, forwards only to
// upstream, and takes its cluster from kubeconfig unless it has manifests.
// A snapshot moves to the working directory. All else stays.
func OnLoopback(corefile, kubeconfig, upstream string) string {
	replace := func(pattern, with string) {
		corefile = regexp.MustCompile("(?m)"+pattern).ReplaceAllString(corefile, with)
	}

	replace(`^\s*(bind|endpoint|tls|kubeconfig) .*$`, "")
	replace(`^([^\s#:]+)(:\d+)? \{$`, "$1:{dns} {\nbind 127.0.0.1")
	replace(`^\s*(health|ready)\b[^{\n]*`, "$1 127.0.0.1:{$1} ")
	replace(`^\s*admin\b.*`, "admin 127.0.0.1:{admin}")
	replace(`^\s*prometheus\b.*`, "prometheus 127.0.0.1:{metrics}")
	replace(`^(\s*(?:seq)?forward\s+\S+)[^{\n]*`, "$1 "+upstream+" ")
	replace(`^(\s*snapshot) \S+`, "$1 snapshot")
	replace(`manifests docs/`, "manifests "+Root+"/docs/")
	if !strings.Contains(corefile, "manifests ") {
		replace(`^(\s*clusterrecords\b[^{\n]*)$`, "$1 {\n}")
		replace(`^\s*clusterrecords\b.*\{$`, "$0\nstartup_timeout 1m\nkubeconfig "+kubeconfig)
	}
	return corefile
}

// CorefileExample finds the Corefiles in a page of the manual.
var CorefileExample = regexp.MustCompile("(?s)```corefile\n(.*?)```")

// SeqForward returns a stanza for the root zone, with a silence that no pause of a busy machine reaches.
func SeqForward(to string, options ...string) string {
	return "seqforward . " + to + " {\nsilence 1500ms\n" + strings.Join(options, "\n") + "\n}"
}
