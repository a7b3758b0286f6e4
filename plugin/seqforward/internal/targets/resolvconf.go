package targets

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/coredns/coredns/plugin/pkg/transport"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var log = clog.NewWithPlugin("seqforward")

const (
	dnsPort = 53
	// These bound what a file that is no resolv.conf at all can cost.
	maxFileSize = 1 << 20
	maxWarnings = 10
)

// ResolvConf is a file's last good list of name servers. One goroutine uses it at a time.
type ResolvConf struct {
	Path    string
	servers []Target
	// seen is the file at the last look, and read is the version that was last acted on.
	seen, read version
}

type version struct {
	text    string
	problem string
}

// OpenResolvConf reads the file. That it names no server is no error here, since other arguments may.
func OpenResolvConf(path string) (*ResolvConf, error) {
	f := &ResolvConf{Path: path}
	if f.seen = f.look(); f.seen.problem != "" {
		return nil, errors.New(f.seen.problem)
	}
	f.read, f.servers = f.seen, f.parse(f.seen.text)
	return f, nil
}

// Targets returns the servers.
func (f *ResolvConf) Targets() []Target { return f.servers }

// Refresh reports whether the servers have changed. It acts on a new version
// only when it sees it for the second time, so that it takes no file half written.
func (f *ResolvConf) Refresh() (changed bool) {
	previous := f.seen
	if f.seen = f.look(); f.seen != previous || f.seen == f.read {
		return false
	}
	f.read = f.seen
	if f.read.problem != "" {
		log.Warningf("Keeping the last good servers of %s: %s", f.Path, f.read.problem)
		return false
	}
	servers := f.parse(f.read.text)
	if len(servers) == 0 {
		log.Warningf("Keeping the last good servers of %s: it has no usable nameserver line", f.Path)
		return false
	}
	changed, f.servers = !slices.Equal(servers, f.servers), servers
	return changed
}

func (f *ResolvConf) look() version {
	// To open a pipe would wait for a writer.
	if info, err := os.Stat(f.Path); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
		return version{problem: f.Path + " is a pipe"}
	}
	file, err := os.Open(f.Path)
	if err != nil {
		return version{problem: err.Error()}
	}
	defer file.Close()
	var text bytes.Buffer
	// This drops a byte order mark, and converts what Windows saved as UTF-16.
	if _, err := text.ReadFrom(transform.NewReader(io.LimitReader(file, maxFileSize), unicode.BOMOverride(transform.Nop))); err != nil {
		return version{problem: err.Error()}
	}
	return version{text: text.String()}
}

func (f *ResolvConf) parse(text string) []Target {
	servers, warnings := parseResolvConf(text)
	for _, warning := range warnings[:min(len(warnings), maxWarnings)] {
		log.Warningf("%s:%s", f.Path, warning)
	}
	return servers
}

// parseResolvConf returns the servers, and warnings that each start with a line number.
func parseResolvConf(text string) (servers []Target, warnings []string) {
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		words := strings.Fields(line)
		if len(words) == 0 || slices.Contains([]string{"search", "domain", "options", "sortlist", "lookup", "family"}, words[0]) {
			continue
		}
		addr, err := parseNameserver(words)
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("%d: skipping %.80q: %v", i+1, strings.TrimSpace(line), err))
			continue
		}
		if len(words) > 2 {
			warnings = append(warnings, fmt.Sprintf("%d: ignoring %.80q: a line names one server", i+1, strings.Join(words[2:], " ")))
		}
		servers = append(servers, Target{Scheme: transport.DNS, Addr: netip.AddrPortFrom(addr, dnsPort)})
	}
	return servers, warnings
}

func parseNameserver(words []string) (netip.Addr, error) {
	if words[0] != "nameserver" || len(words) < 2 {
		return netip.Addr{}, errors.New(`it is not "nameserver ADDRESS"`)
	}
	addr, err := netip.ParseAddr(words[1])
	if err != nil {
		return netip.Addr{}, errors.New("a server is an IP address, with no port")
	}
	if zone := addr.Zone(); zone != "" {
		if index, notIndex := strconv.Atoi(zone); notIndex == nil {
			_, err = net.InterfaceByIndex(index)
		} else {
			_, err = net.InterfaceByName(zone)
		}
		if err != nil {
			return netip.Addr{}, fmt.Errorf("there is no interface %s", zone)
		}
	}
	return addr.Unmap(), nil
}
