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

var standIns = map[string]func(*block, conf.Stanza) conf.Stanza{
	"forward":    (*block).standInUpstreams,
	"seqforward": (*block).standInUpstreams,
	"grpc":       (*block).standInUpstreams,
	"bind":       (*block).standInInterfaces,
	"tsig":       (*block).withoutMissingSecrets,
}

// withStandIns returns a copy, which the functions of standIns change in place.
func (b *block) withStandIns(s conf.Stanza) conf.Stanza {
	s = slices.Clone(s)
	if standIn, found := standIns[s.Name()]; found {
		s = standIn(b, s)
	}
	for i, arg := range s.Args() {
		if arg.Unset != "" {
			setText(&s[1+i], standInZone)
		}
	}
	return s
}

func setText(w *conf.Word, text string) { w.Text, w.Unset = text, "" }

func (b *block) standInUpstreams(s conf.Stanza) conf.Stanza {
	// forward takes the words after a stray brace for more upstreams, and would look them up.
	if s.Name() == "forward" && s.Mentions("{", "}") && !wellBraced(s) {
		b.notes.Add(s[0].Place, conf.Error, "forward: write FROM TO... and then one pair of braces, which opens on the same line")
		s = append(conf.Stanza{s[0]}, s.Args()...)
	}
	for i, to := range s.Args() {
		if i == 0 {
			continue
		}
		scheme, host := parse.Transport(to.Text)
		switch {
		case to.Unset != "":
		case isPlaceholder(to):
			b.reportPlaceholder(s, to)
		case scheme == transport.DNS && onlyThePodHas(host):
			b.notes.Add(to.Place, conf.Warning, "%s: %s names no server here; in the pod it must", s.Name(), host)
		case s.Name() == "forward" && !isAddressOrFile(to.Text):
			// seqforward leaves out its look-ups by itself, and grpc makes none.
			setText(&s[1+i], b.standInHost(s, to))
			continue
		default:
			continue
		}
		setText(&s[1+i], standInAddr)
	}
	return s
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

// hostUpstream has a letter in the last label, so a mistyped address is not taken for a name.
var hostUpstream = regexp.MustCompile(`^((?:dns|tls|quic|https)://)?((?:[\w-]+\.)*[\w-]*[A-Za-z][\w-]*\.?)((?:%[\w.-]+|:\d+)*)$`)

func (b *block) standInHost(s conf.Stanza, to conf.Word) string {
	match := hostUpstream.FindStringSubmatch(to.Text)
	if match == nil {
		b.notes.Add(to.Place, conf.Error, "%s: %q is not an IP address, a host name or a file", s.Name(), to.Text)
		return standInAddr
	}
	b.notLookedUp(s, match[2])
	return match[1] + standInAddr + match[3]
}

func (b *block) notLookedUp(s conf.Stanza, name string) {
	stakes := "as it must for CoreDNS to start"
	if s.Name() == "seqforward" {
		stakes = "without which that upstream is down"
	}
	b.notes.Add(s[0].Place, conf.NotChecked, "%s: whether %s resolves, %s", s.Name(), strings.TrimSuffix(name, "."), stakes)
}

var interfaceName = regexp.MustCompile(`^[A-Za-z][\w.-]{0,14}$`)

func (b *block) standInInterfaces(s conf.Stanza) conf.Stanza {
	names := s.Args()
	for _, except := range s.Options("except") {
		names = append(slices.Clip(names), except[1:]...)
	}
	isName := map[conf.ID]bool{}
	for _, name := range names {
		isName[name.ID()] = true
	}
	for i, name := range s {
		if !isName[name.ID()] {
			continue
		}
		if name.Unset == "" {
			if _, err := net.InterfaceByName(name.Text); err == nil || !interfaceName.MatchString(name.Text) || name.Text == "localhost" {
				continue
			}
			b.notes.Add(name.Place, conf.Warning, "bind: there is no interface %s here; the pod must have it", name.Text)
		}
		// Each name gets an address of its own, so that blocks still overlap where they would in the pod.
		sum := sha256.Sum256([]byte(name.Unset + "=" + name.Text))
		setText(&s[i], netip.AddrFrom16([16]byte(sum[:16])).String())
	}
	return s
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
