package targets

import (
	"cmp"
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
	maxBadLines = 1000
	maxWarnings = 10
	// maxServers is far above the three that libc reads. Each server has a goroutine and metrics of its own.
	maxServers = 256
)

// ResolvConf is a file's last good list of name servers. One goroutine uses it at a time.
type ResolvConf struct {
	Path    string
	servers []Target
	// seen is what the last look found, and read what was last acted on. An edit of a comment changes neither.
	seen, read string
}

// OpenResolvConf reads the file. That it names no server is no error here, since other arguments may.
func OpenResolvConf(path string) (*ResolvConf, error) {
	servers, warnings, err := readResolvConf(path)
	logWarnings(path, warnings)
	version := fmt.Sprint(servers, warnings, err)
	return &ResolvConf{Path: path, servers: servers, seen: version, read: version}, err
}

// Targets returns the servers.
func (f *ResolvConf) Targets() []Target { return f.servers }

// Refresh reports whether the servers have changed. It acts on a new version
// only when it sees it for the second time, so that it takes no file half written.
func (f *ResolvConf) Refresh() (changed bool) {
	servers, warnings, err := readResolvConf(f.Path)
	previous := f.seen
	if f.seen = fmt.Sprint(servers, warnings, err); f.seen != previous || f.seen == f.read {
		return false
	}
	f.read = f.seen
	logWarnings(f.Path, warnings)
	if len(servers) == 0 {
		log.Warningf("Keeping the last good servers of %s: %v", f.Path, cmp.Or(err, errors.New("it has no usable nameserver line")))
		return false
	}
	changed, f.servers = !slices.Equal(servers, f.servers), servers
	return changed
}

func readResolvConf(path string) (servers []Target, warnings []string, err error) {
	// To open a pipe would wait for a writer.
	if info, err := os.Stat(path); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
		return nil, nil, fmt.Errorf("%s is a pipe", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	limited := &io.LimitedReader{R: file, N: maxFileSize + 1}
	// This drops a byte order mark, and converts what Windows saved as UTF-16.
	text, err := io.ReadAll(transform.NewReader(limited, unicode.BOMOverride(transform.Nop)))
	switch servers, warnings = parseResolvConf(string(text)); {
	case err != nil:
		return nil, nil, err
	case limited.N == 0:
		return nil, nil, fmt.Errorf("%s is larger than %d MiB, the limit for a resolv.conf", path, maxFileSize>>20)
	case len(servers) > maxServers:
		return nil, nil, fmt.Errorf("%s names more than %d servers, the limit for a resolv.conf", path, maxServers)
	case len(warnings) > maxBadLines:
		return nil, nil, fmt.Errorf("%s has more than %d lines that cannot be used, the limit for a resolv.conf", path, maxBadLines)
	}
	return servers, warnings, nil
}

func logWarnings(path string, warnings []string) {
	for _, warning := range warnings[:min(len(warnings), maxWarnings)] {
		log.Warningf("%s:%s", path, warning)
	}
	if len(warnings) > maxWarnings {
		log.Warningf("%s: %d more lines cannot be used", path, len(warnings)-maxWarnings)
	}
}

// parseResolvConf returns the servers, and warnings that each start with a line number.
// It stops once it is past maxServers or maxBadLines.
func parseResolvConf(text string) (servers []Target, warnings []string) {
	number := 0
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)) {
		if number++; len(servers) > maxServers || len(warnings) > maxBadLines {
			break
		}
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		words := strings.Fields(line)
		if len(words) == 0 || slices.Contains([]string{"search", "domain", "options", "sortlist", "lookup", "family"}, words[0]) {
			continue
		}
		addr, err := parseNameserver(words)
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("%d: skipping %.80q: %v", number, strings.TrimSpace(line), err))
			continue
		}
		if len(words) > 2 {
			warnings = append(warnings, fmt.Sprintf("%d: ignoring %.80q: a line names one server", number, strings.Join(words[2:], " ")))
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
