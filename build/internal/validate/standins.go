package validate

import (
	"crypto/sha256"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/coredns/coredns/plugin/pkg/parse"
	"github.com/coredns/coredns/plugin/pkg/transport"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// Stand-ins take the place of what only the pod or the network could supply, so that the rest of a stanza is still checked.
const (
	standInZone = "unset.invalid"
	standInAddr = "192.0.2.1"
)

// takeStandIns are the plugins whose arguments are all zones or upstreams, and which require no option.
// So stand-ins always suit them, and what they say of a stanza with stand-ins is true of the real one.
var takeStandIns = []string{"clusterrecords", "forward", "grpc", "kubernetes", "seqforward"}

// withStandIns returns a copy that can be set up here, and reports what it has replaced.
func (b *block) withStandIns(s conf.Stanza) conf.Stanza {
	for _, w := range s {
		if w.Unset != "" {
			b.notes.Add(w.Place, conf.Warning, "%s: $%s is not set here, so what depends on it is not checked", s.Name(), w.Unset)
		}
	}
	// forward takes the words after a stray brace for more upstreams, and would look them up.
	if s.Name() == "forward" && s.Mentions("{", "}") && !wellBraced(s) {
		b.notes.Add(s[0].Place, conf.Error, "forward: write FROM TO... and then one pair of braces, which opens on the same line")
		s = s[:1+len(s.Args())]
	}
	if s.Name() == "tsig" {
		s = b.withoutMissingSecrets(s)
	}
	settable, args := slices.Clone(s), len(s.Args())
	for i, w := range s {
		isArg := 0 < i && i <= args
		switch {
		case s.Name() == "bind" && (isArg || i > args+2 && s[i-1].Line == w.Line && s[i-1].Text != "{"):
			w.Text = b.standInInterface(w)
		case isArg && i > 1 && slices.Contains([]string{"forward", "seqforward", "grpc"}, s.Name()):
			w.Text = b.standInUpstream(s, w)
		case isArg && w.Unset != "":
			w.Text = standInZone
		default:
			continue
		}
		settable[i].Text, settable[i].Unset = w.Text, ""
	}
	return settable
}

var (
	// templateSyntax matches <IP>, $IP, ${IP}, {{ .IP }} and %IP%.
	templateSyntax = regexp.MustCompile(`[<>$]|\{\{|^%.+%$`)
	// capitals matches UPSTREAMNAMESERVER and __PILLAR__CLUSTER__DNS__.
	capitals = regexp.MustCompile(`^_*[A-Z][A-Z0-9_]{2,}(:\d+)?$`)
	// maskedAddress matches 192.168.xxx.xxx, and real addresses too.
	maskedAddress = regexp.MustCompile(`(?i)^[\dx]+(\.[\dx]+){3}(:\d+)?$`)
	// hostUpstream has a letter in the last label, so a mistyped address is not taken for a name.
	hostUpstream = regexp.MustCompile(`^((?:dns|tls|quic|https)://)?((?:[\w-]+\.)*[\w-]*[A-Za-z][\w-]*\.?)((?:%[\w.-]+|:\d+)*)$`)
)

// standInUpstream returns what to set up in an upstream's place, which may be its own text.
func (b *block) standInUpstream(s conf.Stanza, to conf.Word) string {
	scheme, host := parse.Transport(to.Text)
	isMasked := maskedAddress.MatchString(host) && strings.ContainsAny(host, "xX")
	isPlaceholder := (isMasked || capitals.MatchString(host) || templateSyntax.MatchString(host)) && isMissing(host)
	switch name := hostUpstream.FindStringSubmatch(to.Text); {
	case to.Unset != "":
	case isPlaceholder && name == nil:
		b.notes.Add(to.Place, conf.Error, "%s: %s looks like a placeholder for an upstream; write an address, or {$NAME} for an environment variable", s.Name(), to.Raw)
	case isPlaceholder:
		// It could be a host name. And NodeLocal DNSCache, for one, fills in its own as it starts.
		b.notes.Add(to.Place, conf.Warning, "%s: %s looks like a placeholder for an upstream; "+
			"unless something fills it in first, CoreDNS takes it for a host name and does not start", s.Name(), to.Raw)
	case scheme == transport.DNS && onlyThePodHas(host):
		b.notes.Add(to.Place, conf.Warning, "%s: %s names no server here; in the pod it must", s.Name(), host)
	case s.Name() != "forward" || isAddressOrFile(to.Text):
		return to.Text // seqforward leaves out its look-ups by itself, and grpc makes none
	case name == nil:
		b.notes.Add(to.Place, conf.Error, "forward: %q is not an IP address, a host name or a file", to.Text)
	default:
		b.notLookedUp(s, name[2])
		return name[1] + standInAddr + name[3]
	}
	return standInAddr
}

func wellBraced(s conf.Stanza) bool {
	args := len(s.Args())
	if args == 0 || args+3 > len(s) || s[args+1].Line != s[args].Line || s[len(s)-1].Text != "}" {
		return false
	}
	return !s[args+1:len(s)-1].Mentions("{", "}")
}

// onlyThePodHas reports whether an upstream is a file that is not here, or this machine's
// own resolv.conf while it has no network.
func onlyThePodHas(path string) bool {
	if _, err := netip.ParsePrefix(path); err == nil || !strings.ContainsAny(path, `/\`) || strings.Contains(path, "://") {
		return false
	}
	if path == "/etc/resolv.conf" {
		_, err := parse.HostPortOrFile(path)
		return err != nil
	}
	return isMissing(path)
}

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
}

// isAddressOrFile makes the test by which forward decides not to look a name up.
func isAddressOrFile(to string) bool {
	_, err := parse.HostPortOrFile(to)
	return err == nil || errors.Is(err, parse.ErrNoNameservers)
}

func (b *block) notLookedUp(s conf.Stanza, name string) {
	stakes := "as it must for CoreDNS to start"
	if s.Name() == "seqforward" {
		stakes = "without which that upstream is down"
	}
	b.notes.Add(s[0].Place, conf.NotChecked, "%s: whether %s resolves, %s", s.Name(), strings.TrimSuffix(name, "."), stakes)
}

var interfaceName = regexp.MustCompile(`^[A-Za-z][\w.-]{0,14}$`)

// standInInterface is like standInUpstream, for an argument of bind or of its option except.
func (b *block) standInInterface(name conf.Word) string {
	if name.Unset == "" {
		if _, err := net.InterfaceByName(name.Text); err == nil || !interfaceName.MatchString(name.Text) || name.Text == "localhost" {
			return name.Text
		}
		b.notes.Add(name.Place, conf.Warning, "bind: there is no interface %s here; the pod must have it", name.Text)
	}
	// Each name gets an address of its own, so that blocks still overlap where they would in the pod.
	sum := sha256.Sum256([]byte(name.Unset + "=" + name.Text))
	return netip.AddrFrom16([16]byte(sum[:16])).String()
}

// withoutMissingSecrets is needed because tsig calls every error a wrong number of arguments.
func (b *block) withoutMissingSecrets(s conf.Stanza) conf.Stanza {
	for _, option := range s.Options("secrets") {
		if len(option) == 2 && option[1].Unset == "" && isMissing(option[1].Text) {
			b.notes.Add(option[0].Place, conf.Warning, "tsig: %s is not here; the pod must have it", option[1].Text)
			s = s.Without(option)
		}
	}
	return s
}
