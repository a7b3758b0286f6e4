package coredns

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
)

// Client asks one server.
type Client struct {
	T    testing.TB
	Addr string
	// TCP is used in place of UDP.
	TCP bool
	// From is a source address, such as 127.0.0.2.
	From string
}

// Query makes a message of a question such as "example.org A". An address stands for its reverse name.
func Query(question string) *dns.Msg {
	name, qtype, _ := strings.Cut(question, " ")
	if reverse, err := dns.ReverseAddr(name); err == nil {
		name = reverse
	}
	return new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.StringToType[qtype])
}

// Dial returns a connected socket, for a caller that writes its own packets.
func (c Client) Dial() (net.Conn, error) {
	if c.TCP {
		var dialer net.Dialer
		if c.From != "" {
			dialer.LocalAddr = &net.TCPAddr{IP: net.ParseIP(c.From)}
		}
		return dialer.Dial("tcp", c.Addr)
	}
	return c.udpDialer().Dial("udp", c.Addr)
}

func (c Client) udpDialer() *net.Dialer {
	return &net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(c.From)}}
}

// Try sends a message once, and returns the reply.
func (c Client) Try(query *dns.Msg) (*dns.Msg, error) {
	client := dns.Client{Timeout: 10 * time.Second}
	if c.TCP {
		client.Net = "tcp"
	} else if c.From != "" {
		client.Dialer = c.udpDialer()
	}
	reply, _, err := client.Exchange(query, c.Addr)
	return reply, err
}

// Exchange is Try where there must be a reply.
func (c Client) Exchange(query *dns.Msg) *dns.Msg {
	c.T.Helper()
	reply, err := c.Try(query)
	if err != nil {
		c.T.Fatalf("%v: %v", query.Question, err)
	}
	return reply
}

// Ask returns the reply to a question.
func (c Client) Ask(question string) *dns.Msg {
	c.T.Helper()
	return c.Exchange(Query(question))
}

// Short returns what "dig +short" would print, sorted, or else the rcode or NODATA.
func Short(reply *dns.Msg) []string {
	switch {
	case reply.Rcode != dns.RcodeSuccess:
		return []string{dns.RcodeToString[reply.Rcode]}
	case len(reply.Answer) == 0:
		return []string{"NODATA"}
	}
	var data []string
	for _, rr := range reply.Answer {
		data = append(data, strings.TrimPrefix(rr.String(), rr.Header().String()))
	}
	slices.Sort(data)
	return data
}

// Check compares the Short reply to a question with want, in any order.
func (c Client) Check(question string, want ...string) error {
	reply, err := c.Try(Query(question))
	if err != nil {
		return fmt.Errorf("%s: %w", question, err)
	}
	if got := Short(reply); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		return fmt.Errorf("%s: got %q, want %q", question, got, want)
	}
	return nil
}

// Expect fails the test unless Check passes now.
func (c Client) Expect(question string, want ...string) {
	c.T.Helper()
	if err := c.Check(question, want...); err != nil {
		c.T.Error(err)
	}
}

// Await waits until Check passes.
func (c Client) Await(question string, want ...string) {
	c.T.Helper()
	Eventually(c.T, func() error { return c.Check(question, want...) })
}

// Transfer returns the records of a zone transfer.
func (c Client) Transfer(zone string) (records []dns.RR) {
	c.T.Helper()
	envelopes, err := (&dns.Transfer{ReadTimeout: patience}).In(new(dns.Msg).SetAxfr(zone), c.Addr)
	if err != nil {
		c.T.Fatal(err)
	}
	for envelope := range envelopes {
		if envelope.Error != nil {
			c.T.Fatalf("transferring %s: %v", zone, envelope.Error)
		}
		records = append(records, envelope.RR...)
	}
	return records
}

// KeepAsking repeats Expect in the background until the returned function is called.
func (c Client) KeepAsking(question string, want ...string) (stop func()) {
	quit, result := make(chan struct{}), make(chan error, 1)
	go func() {
		defer close(result)
		for {
			if err := c.Check(question, want...); err != nil {
				result <- err
				return
			}
			select {
			case <-quit:
				return
			case <-time.After(time.Millisecond):
			}
		}
	}()
	return func() {
		c.T.Helper()
		close(quit)
		if err := <-result; err != nil {
			c.T.Errorf("in the background: %v", err)
		}
	}
}
