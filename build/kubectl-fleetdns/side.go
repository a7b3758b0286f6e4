package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
	core "k8s.io/api/core/v1"
)

// side is one of the two servers of a comparison.
type side struct {
	name    string
	dial    func() (net.Conn, error)
	timeout time.Duration
}

// A namespace has no dot, whereas a label's prefix has.
var namespaceAndPod = regexp.MustCompile(`^[a-z0-9-]+/[a-z0-9.-]+$`)

// findSide reads ADDRESS[:PORT], NAMESPACE/POD or a selector. Of a selector's ready pods it takes the first
// by order, but never the side other, since two selectors may overlap.
func findSide(ctx context.Context, c *cluster, text, other string, order func(a, b *core.Pod) int) (side, error) {
	if _, err := netip.ParseAddr(text); err == nil {
		text = net.JoinHostPort(text, "53")
	}
	if _, _, err := net.SplitHostPort(text); err == nil {
		return side{text, func() (net.Conn, error) { return net.DialTimeout("tcp", text, c.timeout) }, c.timeout}, nil
	}
	if namespaceAndPod.MatchString(text) {
		pod, err := c.pod(ctx, text)
		return side{text, func() (net.Conn, error) { return c.forward(pod, dnsPort(pod)), nil }, c.timeout}, err
	}
	pods, err := c.pods(ctx, c.namespace, text)
	if err != nil {
		return side{}, err
	}
	pods = slices.DeleteFunc(pods, func(pod *core.Pod) bool { return !isReady(pod) || podName(pod) == other })
	if len(pods) == 0 {
		return side{}, fmt.Errorf("%q is no address and no NAMESPACE/POD, and as a selector it finds no ready pod of its own", text)
	}
	return findSide(ctx, c, podName(slices.MinFunc(pods, order)), other, order)
}

func oldestFirst(a, b *core.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }
func newestFirst(a, b *core.Pod) int { return oldestFirst(b, a) }

func isReady(pod *core.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c core.PodCondition) bool {
		return c.Type == core.PodReady && c.Status == core.ConditionTrue
	})
}

func dnsPort(pod *core.Pod) int {
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			if port.Name == "dns-tcp" || port.Name == "dns" {
				return int(port.ContainerPort)
			}
		}
	}
	return 53
}

const defaultDomain = "cluster.local."

// clusterDomain reads the domain from the PTR record of the API server's Service. No object of the API has it.
func (s side) clusterDomain(services []*core.Service) (string, error) {
	i := slices.IndexFunc(services, func(s *core.Service) bool { return s.Namespace == "default" && s.Name == "kubernetes" })
	if i < 0 {
		return defaultDomain, nil
	}
	reverse, _ := dns.ReverseAddr(services[i].Spec.ClusterIP)
	asker := session{side: s}
	defer asker.close()
	replies, err := asker.ask([]question{{reverse, dns.TypePTR}})
	if err != nil {
		return "", err
	}
	for _, rr := range replies[0].Answer {
		if domain, found := strings.CutPrefix(rdata(rr), "kubernetes.default.svc."); found {
			return domain, nil
		}
	}
	return defaultDomain, nil
}

// session is a TCP connection to a side, which is opened again when the server closes it.
type session struct {
	side
	conn *dns.Conn
}

// ask returns a reply for each question. It gives up after three tries in a row that bring none.
func (s *session) ask(questions []question) ([]*dns.Msg, error) {
	replies, open := make([]*dns.Msg, len(questions)), map[uint16]question{}
	for id, q := range questions {
		open[uint16(id)] = q
	}
	for fruitless := 0; ; {
		before := len(open)
		err := s.exchange(open, replies)
		if err == nil {
			return replies, nil
		}
		s.close()
		if len(open) < before {
			fruitless = 0
		} else if fruitless++; fruitless == 3 {
			return nil, fmt.Errorf("%s does not answer %s: %w", s.name, questions[slices.Index(replies, nil)], err)
		}
	}
}

// exchange sends the open questions at once, since a tunnel's round trip is long. It closes each that gets its reply.
func (s *session) exchange(open map[uint16]question, replies []*dns.Msg) error {
	if s.conn == nil {
		conn, err := s.dial()
		if err != nil {
			return err
		}
		s.conn = &dns.Conn{Conn: conn}
	}
	var queries []byte
	for _, id := range slices.Sorted(maps.Keys(open)) {
		query := new(dns.Msg).SetQuestion(open[id].name, open[id].qtype)
		query.Id = id
		packed, err := query.Pack()
		if err != nil {
			return err
		}
		queries = append(binary.BigEndian.AppendUint16(queries, uint16(len(packed))), packed...)
	}
	_ = s.conn.SetDeadline(time.Now().Add(s.timeout))
	if _, err := s.conn.Conn.Write(queries); err != nil {
		return err
	}
	for len(open) > 0 {
		reply, err := s.conn.ReadMsg()
		if err != nil {
			return err
		}
		if _, asked := open[reply.Id]; !asked || !reply.Response {
			return errors.New("it sent a message that is no reply")
		}
		replies[reply.Id] = reply
		delete(open, reply.Id)
		_ = s.conn.SetDeadline(time.Now().Add(s.timeout))
	}
	return nil
}

func (s *session) close() {
	if s.conn != nil {
		s.conn.Close()
		s.conn = nil
	}
}
