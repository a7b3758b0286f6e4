package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
)

// question is one with its right reply.
type question struct {
	// text is "NAME TYPE", as dnsperf reads it too.
	text  string
	rcode int
	edns  bool
	// records are those of all sections, in any order, as describe writes them.
	records []string
}

func (q question) name() string { return strings.Fields(q.text)[0] }

func addressRecord(name, addr string) string { return name + " A " + addr }

func addressQuestion(name string, addrs ...string) question {
	q := question{text: name + " A"}
	for _, addr := range addrs {
		q.records = append(q.records, "answer "+addressRecord(name, addr))
	}
	return q
}

// describe lists a reply's records, without what rightly differs between servers: order, TTLs, NS records and the SOA's data.
func describe(reply *dns.Msg) (records []string) {
	for section, list := range map[string][]dns.RR{"answer": reply.Answer, "authority": reply.Ns, "additional": reply.Extra} {
		for _, rr := range list {
			header := rr.Header()
			text := section + " " + header.Name + " " + dns.TypeToString[header.Rrtype]
			switch header.Rrtype {
			case dns.TypeOPT, dns.TypeNS:
			case dns.TypeSOA:
				records = append(records, text)
			default:
				records = append(records, text+" "+strings.TrimPrefix(rr.String(), header.String()))
			}
		}
	}
	slices.Sort(records)
	return records
}

func (q question) judge(reply *dns.Msg) error {
	got, want := describe(reply), slices.Sorted(slices.Values(q.records))
	if reply.Rcode != q.rcode || reply.Truncated || !slices.Equal(got, want) {
		return fmt.Errorf("%s: got %s %q (truncated: %v), want %s %q",
			q.text, dns.RcodeToString[reply.Rcode], got, reply.Truncated, dns.RcodeToString[q.rcode], want)
	}
	return nil
}

// withGlueOf forgives the glue that a reply lacks. NSD leaves out what would take a reply past 1,232 bytes.
func (q question) withGlueOf(reply *dns.Msg) question {
	got := describe(reply)
	q.records = slices.DeleteFunc(slices.Clone(q.records), func(record string) bool {
		return strings.HasPrefix(record, "additional ") && !slices.Contains(got, record)
	})
	return q
}

func (s *server) ask(q question) (*dns.Msg, error) {
	query := coredns.Query(q.text)
	if q.edns {
		query.SetEdns0(dns.DefaultMsgSize, false) // as dnsperf does
	}
	reply, err := s.Try(query)
	if err != nil {
		return nil, fmt.Errorf("%s did not answer %s: %w", s.name, q.text, err)
	}
	return reply, nil
}

func (s *server) verify(q question) error {
	_, err := s.timeAnswer(q)
	return err
}

// timeAnswer returns how long the right answer took, with the opening of a socket for it.
func (s *server) timeAnswer(q question) (time.Duration, error) {
	sent := time.Now()
	reply, err := s.ask(q)
	took := time.Since(sent)
	if err != nil {
		return 0, err
	}
	switch s.name {
	case nsdName:
		q = q.withGlueOf(reply)
	case floorName:
		q.rcode, q.records = dns.RcodeSuccess, nil
	}
	if err := q.judge(reply); err != nil {
		return 0, fmt.Errorf("%s answered wrongly: %w", s.name, err)
	}
	return took, nil
}
