package main

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/miekg/dns"
	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
)

// explanations is the report of explain.
type explanations struct {
	replies[lookup]
	// Notes are about the asker.
	Notes []string `json:"notes,omitempty"`
}

// lookup is the questions that a resolver sends to one replica for a name.
type lookup struct {
	Search    []string `json:"search,omitempty"`
	Ndots     int      `json:"ndots,omitempty"`
	Questions []step   `json:"questions"`
	Found     bool     `json:"found"`
	// MuslStopsAt is a name before the last, after which musl would not go on as glibc does.
	MuslStopsAt string `json:"muslStopsAt,omitempty"`
}

type step struct {
	api.Question
	api.Explanation
}

func explain(ctx context.Context, c *cluster, o options, args []string) (report, error) {
	questions, err := parseQuestions(args)
	if err != nil {
		return nil, err
	}
	var r explanations
	var asker *core.Pod
	if o.from == "" {
		questions = questions[:1]
	} else if asker, err = c.pod(ctx, o.from); err != nil {
		return nil, fmt.Errorf("--from: %w", err)
	} else if r.Notes = bypasses(asker, args[0]); !asksClusterDNS(asker) {
		return r, nil
	}
	// A reverse name is never searched for.
	absolute := dns.IsFqdn(args[0]) || questions[0].name != dns.CanonicalName(args[0])
	replicas, err := findReplicas(ctx, c, o, dnsSelectors...)
	r.replies = askAll(replicas, func(r replica) (l lookup, err error) {
		if asker == nil {
			err = l.walk(ctx, r, questions, []string{""}, "")
			return l, err
		}
		s, err := call[api.Status](ctx, r, api.StatusPath, nil)
		if err != nil {
			return l, err
		}
		l.Search, l.Ndots = searchPath(asker, s, o.domain)
		suffixes := append(slices.Clone(l.Search), "")
		if absolute {
			suffixes = []string{""}
		} else if dns.CountLabel(questions[0].name) > l.Ndots {
			suffixes = append([]string{""}, l.Search...)
		}
		err = l.walk(ctx, r, questions, suffixes, asker.Status.PodIP)
		return l, err
	})
	if asker == nil && !absolute && !strings.Contains(args[0], ".svc.") && len(r.Replicas) > 0 && r.Replicas[0].Result.Questions[0].Rcode == nxdomain {
		r.Notes = []string{"The name was asked as it is written. For a pod's search path, add --from NAMESPACE/POD."}
	}
	return r, err
}

// asksClusterDNS is false if the kubelet gives the pod the node's resolv.conf.
func asksClusterDNS(pod *core.Pod) bool {
	return pod.Spec.DNSPolicy != core.DNSDefault && (pod.Spec.DNSPolicy != core.DNSClusterFirst || !pod.Spec.HostNetwork)
}

// bypasses has a sentence for each way in which the pod's lookup may never reach the cluster's DNS.
func bypasses(pod *core.Pod, name string) (notes []string) {
	switch spec := pod.Spec; {
	case spec.DNSPolicy == core.DNSDefault:
		notes = append(notes, "The pod has dnsPolicy Default, so it asks its node's resolvers and not the cluster's DNS.")
	case !asksClusterDNS(pod):
		notes = append(notes, "The pod has hostNetwork, so it asks its node's resolvers and not the cluster's DNS. For that it needs dnsPolicy ClusterFirstWithHostNet.")
	case spec.DNSPolicy == core.DNSNone && spec.DNSConfig != nil:
		notes = append(notes, fmt.Sprintf("The pod has dnsPolicy None and asks %s. These answers hold only if that leads to the cluster's DNS.", abridge(spec.DNSConfig.Nameservers, paragraph)))
	}
	for _, alias := range pod.Spec.HostAliases {
		if slices.Contains(alias.Hostnames, strings.ToLower(name)) {
			notes = append(notes, fmt.Sprintf("The pod's hostAliases give this name the address %s, so most programs ask no DNS.", alias.IP))
		}
	}
	return notes
}

// searchPath is what the kubelet writes in the pod's resolv.conf. The replica's node stands in for the pod's.
func searchPath(pod *core.Pod, s api.Status, domain string) (search []string, ndots int) {
	if i := slices.IndexFunc(s.Records, func(r api.Records) bool { return r.Zone != "clusterset.local." }); i >= 0 {
		domain = cmp.Or(domain, s.Records[i].Zone)
	}
	domain = dns.CanonicalName(cmp.Or(domain, defaultDomain))
	// A replica whose dnsPolicy is not Default also searches its own namespace.
	ofNode := slices.DeleteFunc(s.Search, func(d string) bool { return dns.IsSubDomain(domain, dns.Fqdn(d)) })
	domains, ndots := append([]string{pod.Namespace + ".svc." + domain, "svc." + domain, domain}, ofNode...), 5
	if pod.Spec.DNSPolicy == core.DNSNone {
		domains, ndots = nil, 1
	}
	config := cmp.Or(pod.Spec.DNSConfig, new(core.PodDNSConfig))
	for _, option := range config.Options {
		if option.Name == "ndots" && option.Value != nil {
			ndots, _ = strconv.Atoi(*option.Value) // as glibc reads it
		}
	}
	for _, domain := range append(domains, config.Searches...) {
		if domain = dns.CanonicalName(domain); domain != "." && !slices.Contains(search, domain) {
			search = append(search, domain)
		}
	}
	return search, min(ndots, 15)
}

// walk asks the questions under each suffix in turn, as glibc does, until one has a record.
func (l *lookup) walk(ctx context.Context, r replica, questions []question, suffixes []string, client string) error {
	var muslStopsAt string
	for _, suffix := range suffixes {
		name, answered := questions[0].name+suffix, false
		if _, fits := dns.IsDomainName(name); !fits {
			continue
		}
		l.MuslStopsAt = muslStopsAt
		for _, q := range questions {
			asked := api.Question{Name: name, Type: dns.Type(q.qtype).String(), Client: client}
			got, err := call[api.Explanation](ctx, r, api.ExplainPath, asked)
			if err != nil {
				return err
			}
			l.Questions = append(l.Questions, step{asked, got})
			answered = answered || len(got.Records) > 0
			l.Found = l.Found || len(got.Records) > 0 && (q.qtype == dns.TypeCNAME || !strings.Contains(got.Records[len(got.Records)-1], "\tCNAME\t"))
			if got.Rcode != nxdomain || suffix == "" {
				muslStopsAt = cmp.Or(muslStopsAt, name)
			}
		}
		if answered {
			break
		}
	}
	return nil
}

func (r explanations) ok() bool {
	return r.replies.ok() && len(r.Replicas) > 0 && !slices.ContainsFunc(r.Replicas, func(r reply[lookup]) bool { return !r.Result.Found })
}

// Two replicas seldom take the same time, or have the same TTL left.
var times = regexp.MustCompile(`\b[\d.hm]+ ?(µs|ms|s)\b`)

// print gives each lookup once, under all the replicas at which it goes that way.
func (r explanations) print() {
	var lookups [][]string
	alike := findings{}
	key := func(lines []string) string { return times.ReplaceAllString(strings.Join(lines, "\n"), "") }
	for _, reply := range r.Replicas {
		lines := reply.Result.lines()
		if alike.add(reply.Replica, key(lines)); len(alike[key(lines)]) == 1 {
			lookups = append(lookups, lines)
		}
	}
	for _, lines := range lookups {
		say("At %s:", abridge(alike[key(lines)], paragraph))
		for _, line := range lines {
			say("  %s", line)
		}
	}
	for _, note := range r.Notes {
		say("%s", note)
	}
	r.replies.print()
}

func (l lookup) lines() (lines []string) {
	if len(l.Search) > 0 {
		lines = append(lines, fmt.Sprintf("The pod has ndots:%d, and searches %s", l.Ndots, strings.Join(l.Search, " ")))
	}
	for i, s := range l.Questions {
		// The reason why a name has no A record is also that for AAAA.
		if last := l.Questions[max(0, i-1)]; i > 0 && last.Name == s.Name && last.Rcode == s.Rcode && len(last.Records)+len(s.Records) == 0 {
			continue
		}
		var records []string
		for _, record := range s.Records {
			fields := strings.SplitN(record, "\t", 4)
			records = append(records, strings.ReplaceAll(fields[len(fields)-1], "\t", " "))
		}
		slices.Sort(records)
		got := cmp.Or(answer{Rcode: s.Rcode, Records: records}.beside(answer{}), "no reply")
		lines = append(lines, fmt.Sprintf("%s %s: %s (%s)", s.Name, s.Type, got, millis(s.Millis)))
		for _, reason := range s.Reasons {
			lines = append(lines, "    "+reason)
		}
	}
	if l.MuslStopsAt != "" {
		lines = append(lines, "musl, as in Alpine, gives up after "+l.MuslStopsAt)
	}
	if l.Questions[0].Client != "" || len(l.Search) > 0 {
		lines = append(lines, "The lookup costs "+counted(len(l.Questions), "question.", "questions."))
	}
	return lines
}
