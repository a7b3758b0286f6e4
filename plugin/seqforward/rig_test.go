package seqforward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/store"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/transport"
)

const (
	ms              = time.Millisecond
	private, public = "10.0.0.1", "192.0.2.1"
)

// replyOf returns the reply that a text such as "10.0.0.1", "10.0.0.1 0" (with a TTL) or "NXDOMAIN" stands for.
func replyOf(asked *dns.Msg, text string) *dns.Msg {
	what, ttl, _ := strings.Cut(text, " ")
	name, ttl := asked.Question[0].Name, cmp.Or(ttl, "60")
	reply := new(dns.Msg).SetReply(asked)
	soa := []dns.RR{test.SOA("test. 3600 IN SOA ns. admin. 1 2 3 4 " + ttl)}
	rcode, isRcode := dns.StringToRcode[what]
	switch {
	case what == "NXDOMAIN":
		reply.Rcode, reply.Ns = rcode, soa
	case what == "bare":
		reply.Rcode = dns.RcodeNameError
	case what == "blocked":
		reply.Rcode = dns.RcodeRefused
		exchange.AddExtendedError(reply, dns.ExtendedErrorCodeBlocked)
	case isRcode:
		reply.Rcode = rcode
	case what == "NODATA", strings.Contains(what, ":") != (asked.Question[0].Qtype == dns.TypeAAAA):
		reply.Ns = soa
	case strings.Contains(what, ":"):
		reply.Answer = []dns.RR{test.AAAA(name + " " + ttl + " IN AAAA " + what)}
	default:
		reply.Answer = []dns.RR{test.A(name + " " + ttl + " IN A " + what)}
	}
	return reply
}

// gist is the reverse of replyOf, without the TTL.
func gist(reply *dns.Msg) string {
	switch {
	case reply.Rcode != dns.RcodeSuccess:
		return dns.RcodeToString[reply.Rcode]
	case len(reply.Answer) == 0:
		return "NODATA"
	default:
		return dns.Field(reply.Answer[0], 1)
	}
}

// resolver is an upstream in virtual time, a millisecond away.
type resolver struct {
	mu sync.Mutex // guards the fields below
	// says has what replyOf takes, or "silent" or "closed". Its keys are a name's first label, "probes", and "" for all else.
	says  map[string]string
	delay time.Duration
	// asked counts the questions, but not the resends.
	asked  int
	timers []*time.Timer
}

// set takes pairs of a key and a text, in place of all before.
func (r *resolver) set(pairs ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.says = map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		r.says[pair[0]] = pair[1]
	}
}

func (r *resolver) questions() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.asked
}

func (*resolver) Datagrams() bool { return true }

func (r *resolver) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, timer := range r.timers {
		timer.Stop()
	}
}

func (r *resolver) Send(request exchange.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key, _, _ := strings.Cut(strings.ToLower(request.Query.Question.Name), ".")
	delay := ms
	if key == "" || key == "localhost" {
		key = "probes"
	} else if delay += r.delay; !request.Probe && !request.Fresh {
		r.asked++
	}
	result := exchange.Result{Err: errors.New("connection refused"), Fault: exchange.Unreachable}
	switch text := cmp.Or(r.says[key], r.says[""]); text {
	case "silent":
		return
	case "closed":
	default:
		asked := new(dns.Msg)
		_ = asked.Unpack(request.Query.Append(nil, 0))
		packet, _ := replyOf(asked, text).Pack()
		result, _ = request.Query.Accept(packet, exchange.Datagram)
	}
	r.timers = append(r.timers, time.AfterFunc(delay, func() { request.Receiver.Receive(result) }))
}

// site has a company's resolver, which knows db, and a public one, which does not.
type site struct {
	*testing.T
	*handler
	first, second *resolver
	store         *store.Store
	stop          func()
}

const firstAddr, secondAddr = "127.0.0.1:1", "127.0.0.2:1"

// inSite runs a test in virtual time, on a stanza with the options.
func inSite(t *testing.T, options string, test func(*site)) {
	t.Helper()
	// In Go 1.26 the race detector crashes if two threads fire a bubble's timers at once.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		s := &site{T: t, first: new(resolver), second: new(resolver), store: store.New(1 << 20), stop: func() {}}
		s.mend()
		s.second.set("", "198.51.100.2", "db", "NXDOMAIN", "absent", "NXDOMAIN")
		s.load(firstAddr+" "+secondAddr, options)
		defer func() { s.stop() }()
		test(s)
	})
}

func (s *site) mend() { s.first.set("", public, "db", private, "absent", "NXDOMAIN") }

// load starts a stanza, as a reload does.
func (s *site) load(upstreams, options string) {
	f := newForwarder(caddy.NewTestController("dns", ""), mustParse(s, "seqforward . "+upstreams+" {\n"+strings.ReplaceAll(options, ";", "\n")+"\n}"))
	f.store = s.store
	f.connect = func(link transport.Config) exchange.Link {
		return map[string]*resolver{firstAddr: s.first, secondAddr: s.second}[link.Addr.String()]
	}
	stop := f.start()
	s.stop()
	failover.Survey(f.list.Load().upstreams)
	s.handler, s.stop = &handler{forwarders: []*forwarder{f}}, stop
}

// lookUp returns a text such as "10.0.0.1 ttl=5 ede=3", and the time taken. The question is a label, and perhaps a type.
func (s *site) lookUp(ctx context.Context, question string, edits ...func(*dns.Msg)) (string, time.Duration) {
	label, qtype, _ := strings.Cut(question, " ")
	r := new(dns.Msg).SetQuestion(label+".test.", dns.StringToType[cmp.Or(qtype, "A")]).SetEdns0(1232, false)
	for _, edit := range edits {
		edit(r)
	}
	start := time.Now()
	got := s.exchange(ctx, r, false)
	if got.Msg == nil {
		// This is what the server does.
		got.Msg = new(dns.Msg).SetRcode(r, got.status)
		got.Extra = r.Extra
	}
	text := gist(got.Msg)
	for _, rr := range append(got.Answer, got.Ns...) {
		text += fmt.Sprint(" ttl=", rr.Header().Ttl)
	}
	if opt := got.IsEdns0(); opt != nil {
		for _, option := range opt.Option {
			text += fmt.Sprint(" ede=", option.(*dns.EDNS0_EDE).InfoCode)
		}
	}
	return text, time.Since(start)
}

// want checks an answer, and that it takes no longer than most.
func (s *site) want(question, want string, most time.Duration, edits ...func(*dns.Msg)) {
	s.Helper()
	if got, took := s.lookUp(s.Context(), question, edits...); got != want || took > most {
		s.Errorf("%s: got %s after %s, want %s within %s", question, got, took, want, most)
	}
}
