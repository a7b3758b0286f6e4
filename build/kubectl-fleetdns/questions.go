package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/miekg/dns"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

type question struct {
	name  string
	qtype uint16
}

func (q question) String() string { return q.name + " " + dns.Type(q.qtype).String() }

func (q question) isForAddress() bool { return q.qtype == dns.TypeA || q.qtype == dns.TypeAAAA }

func addressType(ipv6 bool) uint16 {
	if ipv6 {
		return dns.TypeAAAA
	}
	return dns.TypeA
}

// parseQuestions reads NAME [TYPE]. With no type it asks as a program would: for A and AAAA, or for an address's PTR.
func parseQuestions(words []string) ([]question, error) {
	name, types := words[0], []uint16{dns.TypeA, dns.TypeAAAA}
	if reverse, err := dns.ReverseAddr(name); err == nil {
		name, types = reverse, []uint16{dns.TypePTR}
	}
	if _, ok := dns.IsDomainName(name); !ok {
		return nil, fmt.Errorf("%q is not a DNS name", name)
	}
	if len(words) > 1 {
		qtype, known := dns.StringToType[strings.ToUpper(words[1])]
		if !known || len(words) > 2 || qtype == dns.TypeAXFR || qtype == dns.TypeIXFR {
			return nil, fmt.Errorf("%q is not a type of record", strings.Join(words[1:], " "))
		}
		types = []uint16{qtype}
	}
	var questions []question
	for _, qtype := range types {
		questions = append(questions, question{dns.CanonicalName(name), qtype})
	}
	return questions, nil
}

// checklist is the questions of a comparison, each once.
type checklist struct {
	// wanted is true for the Services' own names and those of --names, which are reported if neither side has them.
	wanted map[question]bool
	// unasked are in the order in which they were added.
	unasked []question
	// aliased has the names of the Services with an EndpointSlice of the type FQDN.
	aliased map[string]bool
}

func (s *checklist) add(name string, wanted bool, types ...uint16) {
	for _, qtype := range types {
		q := question{dns.CanonicalName(name), qtype}
		_, valid := dns.IsDomainName(name)
		if _, known := s.wanted[q]; valid && !known {
			s.wanted[q], s.unasked = wanted, append(s.unasked, q)
		}
	}
}

func (s *checklist) addPointer(address string) {
	if reverse, err := dns.ReverseAddr(address); err == nil {
		s.add(reverse, false, dns.TypePTR)
	}
}

// Both sides would deny a URL or a list with commas, and so agree.
var hostOrAddress = regexp.MustCompile(`^([\w.*-]+|[[:xdigit:]:.]+)$`)

func (s *checklist) addFile(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for i, line := range regexp.MustCompile(`\r\n?|\n`).Split(string(text), -1) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		if !hostOrAddress.MatchString(words[0]) {
			return fmt.Errorf("%s:%d: %+q is not a host name or an address", path, i+1, words[0])
		}
		questions, err := parseQuestions(words)
		if err != nil {
			return fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
		for _, q := range questions {
			s.add(q.name, q.qtype != dns.TypeAAAA, q.qtype)
		}
	}
	return nil
}

// addCluster adds the names of the Kubernetes DNS specification, and some that must not exist.
func (s *checklist) addCluster(ctx context.Context, c *cluster, services []*core.Service, domain string) error {
	for _, service := range services {
		name := service.Name + "." + service.Namespace + ".svc." + domain
		s.add(name, service.Spec.ClusterIP != core.ClusterIPNone, dns.TypeA)
		s.add(name, false, dns.TypeAAAA)
		s.add("fleetdns-absent."+service.Namespace+".svc."+domain, false, dns.TypeA)
		if service.Spec.Type == core.ServiceTypeExternalName {
			s.add(name, false, dns.TypeCNAME)
			continue
		}
		s.add(name, false, dns.TypeSRV)
		for _, port := range service.Spec.Ports {
			if port.Name != "" {
				s.add("_"+port.Name+"._"+string(port.Protocol)+"."+name, false, dns.TypeSRV)
			}
		}
		for _, address := range service.Spec.ClusterIPs {
			s.addPointer(address)
		}
	}
	// The last two go to an upstream, and so show whether there is one.
	s.add("dns-version."+domain, false, dns.TypeTXT)
	s.add("example.org.svc."+domain, false, dns.TypeA)
	s.add("example.org."+domain, false, dns.TypeA)
	s.add("fleetdns-absent.example.org.", false, dns.TypeA)
	s.addPointer("192.0.2.255")

	slices, err := list[*discovery.EndpointSlice](ctx, c, "/apis/discovery.k8s.io/v1/endpointslices", meta.ListOptions{LabelSelector: discovery.LabelServiceName})
	for _, slice := range slices {
		s.addSlice(slice, domain)
	}
	return err
}

var dashes = strings.NewReplacer(".", "-", ":", "-")

func (s *checklist) addSlice(slice *discovery.EndpointSlice, domain string) {
	service := slice.Labels[discovery.LabelServiceName] + "." + slice.Namespace + ".svc." + domain
	if slice.AddressType == discovery.AddressTypeFQDN {
		s.aliased[service] = true
		return
	}
	qtype := addressType(slice.AddressType == discovery.AddressTypeIPv6)
	for i, endpoint := range slice.Endpoints {
		for _, address := range endpoint.Addresses {
			dashed := dashes.Replace(address)
			if strings.HasSuffix(dashed, "-") {
				dashed += "0"
			}
			s.add(ptr.Deref(endpoint.Hostname, dashed)+"."+service, false, qtype)
			// The PTR of an endpoint that is not ready would be the upstream's business.
			if ptr.Deref(endpoint.Conditions.Ready, true) {
				s.addPointer(address)
				if i == 0 {
					s.add(dashed+"."+slice.Namespace+".pod."+domain, false, qtype)
				}
			}
		}
	}
}
