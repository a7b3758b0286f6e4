// Package targets reads the addresses of upstreams: from a stanza's arguments, host names and resolv.conf.
package targets

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/coredns/coredns/plugin/pkg/transport"
	"github.com/miekg/dns"
)

// Target is one upstream.
type Target struct {
	// Scheme is dns, tls, https or quic.
	Scheme string
	// Addr has only a port while Hostname has no address.
	Addr netip.AddrPort
	// ServerName is what followed a % in an encrypted upstream's address.
	ServerName string
	// Hostname is the name that resolved to Addr, if any.
	Hostname string
}

// Encrypted reports whether the target is reached through TLS, in any form.
func (t Target) Encrypted() bool { return t.Scheme != transport.DNS }

// Resolved reports false for the target that stands in for a name without an address.
func (t Target) Resolved() bool { return t.Addr.IsValid() }

// HostPort returns the address, or while there is none the name, with the port.
func (t Target) HostPort() string {
	if t.Resolved() {
		return t.Addr.String()
	}
	return net.JoinHostPort(t.Hostname, strconv.Itoa(int(t.Addr.Port())))
}

// String differs for targets that are not the same upstream.
func (t Target) String() string {
	switch {
	case !t.Encrypted():
		return t.HostPort()
	case t.ServerName != "":
		return fmt.Sprintf("%s://%s%%%s", t.Scheme, t.HostPort(), t.ServerName)
	default:
		return fmt.Sprintf("%s://%s", t.Scheme, t.HostPort())
	}
}

// Origin is equal for the upstreams that share a rank, which are the addresses of one host name.
func (t Target) Origin() string {
	if t.Hostname != "" {
		t.Addr = netip.AddrPortFrom(netip.Addr{}, t.Addr.Port())
	}
	return t.String()
}

// Source is what one TO argument stands for: an address, a file or a host name.
type Source struct {
	Targets []Target
	File    *ResolvConf
	Name    *Name
}

// List returns the targets of all sources in order, each once.
func List(sources []Source) (list []Target) {
	seen := map[string]bool{}
	for _, source := range sources {
		found := source.Targets
		if source.File != nil {
			found = source.File.Targets()
		} else if source.Name != nil {
			found = source.Name.Targets()
		}
		for _, target := range found {
			if !seen[target.String()] {
				seen[target.String()] = true
				list = append(list, target)
			}
		}
	}
	return list
}

var defaultPorts = map[string]string{
	transport.DNS: transport.Port, transport.TLS: transport.TLSPort, transport.HTTPS: transport.HTTPSPort, transport.QUIC: transport.QUICPort,
}

// Parse reads one TO argument. It looks up no name.
func Parse(arg string) (Source, error) {
	scheme, rest, hasScheme := strings.Cut(arg, "://")
	if !hasScheme {
		scheme, rest = transport.DNS, arg
	}
	switch {
	case defaultPorts[scheme] == "":
		return Source{}, fmt.Errorf("%q: the scheme must be dns, tls, https or quic", arg)
	case scheme != transport.DNS && strings.Contains(rest, "/"):
		return Source{}, fmt.Errorf("%q: an upstream has no path; https always uses /dns-query", arg)
	}

	target := Target{Scheme: scheme}
	if target.Encrypted() {
		rest, target.ServerName = cutServerName(rest)
	}
	host, port, portErr := splitPort(rest, defaultPorts[scheme])
	addr, addrErr := netip.ParseAddr(host)
	switch {
	case addrErr != nil && !target.Encrypted() && looksLikeFile(rest):
		file, err := OpenResolvConf(rest)
		return Source{File: file}, err
	case portErr != nil:
		return Source{}, fmt.Errorf("%q: %w", arg, portErr)
	case addrErr == nil:
		target.Addr = netip.AddrPortFrom(addr.Unmap(), port)
		return Source{Targets: []Target{target}}, nil
	case !IsHostname(host):
		return Source{}, fmt.Errorf("%q is not an IP address, a host name or a file", arg)
	}
	target.Hostname, target.Addr = strings.TrimSuffix(host, "."), netip.AddrPortFrom(netip.Addr{}, port)
	return Source{Name: &Name{Unresolved: target}}, nil
}

// ParseResolver reads IP or IP:PORT.
func ParseResolver(arg string) (netip.AddrPort, error) {
	host, port, portErr := splitPort(arg, transport.Port)
	addr, err := netip.ParseAddr(host)
	if portErr != nil || err != nil {
		return netip.AddrPort{}, fmt.Errorf("%q is not IP or IP:PORT", arg)
	}
	return netip.AddrPortFrom(addr, port), nil
}

// cutServerName takes the name out of HOST%NAME:PORT, [HOST%NAME]:PORT or HOST:PORT%NAME.
func cutServerName(address string) (rest, name string) {
	at := strings.LastIndex(address, "%")
	if at < 0 {
		return address, ""
	}
	rest, name = address[:at], address[at+1:]
	if end := strings.IndexAny(name, "]:"); end >= 0 {
		rest, name = rest+name[end:], name[:end]
	}
	return rest, strings.ToLower(name)
}

var errPort = errors.New("the port must be a number from 1 to 65535")

func splitPort(address, defaultPort string) (host string, port uint16, err error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		host, portText = strings.Trim(address, "[]"), defaultPort
	}
	number, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || number == 0 {
		return host, 0, errPort
	}
	return host, uint16(number), nil
}

func looksLikeFile(text string) bool {
	info, err := os.Stat(text)
	return strings.ContainsAny(text, `/\`) || err == nil && !info.IsDir()
}

// IsHostname refuses a last label of digits, so that a mistyped address is not looked up.
func IsHostname(host string) bool {
	_, valid := dns.IsDomainName(host)
	host = strings.TrimSuffix(host, ".")
	last := host[strings.LastIndex(host, ".")+1:]
	return valid && strings.Trim(last, "0123456789") != "" && !strings.ContainsAny(host, `:,;%{}/\`)
}
