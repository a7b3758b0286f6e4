package seqforward

import (
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/plugin/metadata"
	"github.com/coredns/coredns/plugin/pkg/dnstest"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"go.uber.org/goleak"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/store"
)

func TestMain(m *testing.M) {
	clog.Discard()
	goleak.VerifyTestMain(m)
}

// upstream is a server on UDP and TCP, which gives its own mark as the address of any name.
// A name that starts with "held" waits for release, "big" has 200 addresses, and "absent" none.
type upstream struct {
	addr    string
	release func()

	mu      sync.Mutex // guards the fields below
	rcode   int
	queries []string // "NAME NETWORK", probes left out
}

func startUpstream(t testing.TB, mark string) *upstream {
	released := make(chan struct{})
	u := &upstream{release: sync.OnceFunc(func() { close(released) })}
	server := dnstest.NewMultipleServer(func(w dns.ResponseWriter, r *dns.Msg) {
		name, m := strings.ToLower(r.Question[0].Name), new(dns.Msg).SetReply(r)
		u.mu.Lock()
		if m.Rcode = u.rcode; name != "." && name != "localhost." {
			u.queries = append(u.queries, name+" "+w.RemoteAddr().Network())
		}
		u.mu.Unlock()

		m.Answer = []dns.RR{test.A(r.Question[0].Name + " 300 IN A " + mark)}
		switch {
		case strings.HasPrefix(name, "held"):
			<-released
		case strings.HasPrefix(name, "big"):
			m.Answer = slices.Repeat(m.Answer, 200)
		case strings.HasPrefix(name, "absent") && m.Rcode == dns.RcodeSuccess:
			m.Rcode, m.Answer, m.Ns = dns.RcodeNameError, nil, []dns.RR{test.SOA("test. 300 IN SOA ns. admin. 1 2 3 4 300")}
		}
		if m.SetEdns0(1232, false); w.RemoteAddr().Network() == "udp" {
			m.Truncate(1232)
		}
		_ = w.WriteMsg(m)
	})
	t.Cleanup(server.Close)
	t.Cleanup(u.release)
	_, port, _ := net.SplitHostPort(server.Addr)
	u.addr = "127.0.0.1:" + port
	return u
}

func (u *upstream) failWith(rcode int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.rcode = rcode
}

// seen returns the distinct questions so far, since a slow machine may cause resends.
func (u *upstream) seen() string {
	u.mu.Lock()
	defer u.mu.Unlock()
	var distinct []string
	for _, query := range u.queries {
		if !slices.Contains(distinct, query) {
			distinct = append(distinct, query)
		}
	}
	return strings.Join(distinct, ", ")
}

// nowhere is a loopback address at which nothing listens.
const nowhere = "127.77.0.1:1"

// startHandler runs stanzas, each "FROM TO..." and then options after semicolons. No pause of a slow machine counts as silence.
func startHandler(t testing.TB, stanzas ...string) *handler {
	h := &handler{next: test.NextHandler(dns.RcodeNotZone, nil)}
	for _, stanza := range stanzas {
		head, options, _ := strings.Cut(stanza, ";")
		f := newForwarder(caddy.NewTestController("dns", ""), mustParse(t, fmt.Sprintf("seqforward %s {\nsilence 1m\n%s\n}", head, strings.ReplaceAll(options, ";", "\n"))))
		f.store = store.New(1 << 20)
		t.Cleanup(f.start())
		h.forwarders = append(h.forwarders, f)
	}
	return h
}

func query(name string) *dns.Msg { return new(dns.Msg).SetQuestion(name, dns.TypeA) }

type response struct {
	*dns.Msg
	status   int
	err      error
	upstream string
}

// String is the first record's data and TTL, or the rcode, whether written or returned.
func (r response) String() string {
	switch {
	case r.Msg == nil:
		return "returned " + dns.RcodeToString[r.status]
	case r.Rcode != dns.RcodeSuccess:
		return dns.RcodeToString[r.Rcode]
	default:
		return fmt.Sprint(dns.Field(r.Answer[0], 1), " ", r.Answer[0].Header().Ttl)
	}
}

func (h *handler) exchange(ctx context.Context, r *dns.Msg, tcp bool) (got response) {
	recorder := dnstest.NewRecorder(&test.ResponseWriter{TCP: tcp})
	ctx = metadata.ContextWithMetadata(ctx)
	got.status, got.err = h.ServeDNS(ctx, recorder, r)
	if got.Msg = recorder.Msg; metadata.ValueFunc(ctx, "forward/upstream") != nil {
		got.upstream = metadata.ValueFunc(ctx, "forward/upstream")()
	}
	return got
}

func (h *handler) expect(t *testing.T, name, want string) response {
	t.Helper()
	got := h.exchange(t.Context(), query(name), false)
	if got.String() != want {
		t.Errorf("%s: got %s (%v), want %s", name, got, got.err, want)
	}
	return got
}

// awaitInFlight waits until so many distinct questions are under way.
func (h *handler) awaitInFlight(t *testing.T, count int) {
	t.Helper()
	flights := &h.forwarders[0].flights
	await(t, func() bool {
		flights.mu.Lock()
		defer flights.mu.Unlock()
		return len(flights.byKey) == count
	})
}

func await(t *testing.T, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the condition never held")
		}
	}
}

func TestWhichStanzaTakesAName(t *testing.T) {
	corp, rest := startUpstream(t, "192.0.2.1"), startUpstream(t, "192.0.2.2")
	h := startHandler(t, "corp.test "+corp.addr+"; except public.corp.test", "10.0.0.0/15 "+corp.addr, "test "+rest.addr+"; except other.test")
	h.expect(t, "Corp.Test.", "192.0.2.1 300")
	h.expect(t, "1.0.1.10.in-addr.arpa.", "192.0.2.1 300")
	h.expect(t, "www.public.corp.test.", "192.0.2.2 300")
	h.expect(t, "xcorp.test.", "192.0.2.2 300")
	h.expect(t, "a.OTHER.test.", "returned NOTZONE")
	h.expect(t, "example.org.", "returned NOTZONE")
}

func TestFallbackAnswers(t *testing.T) {
	first, second := startUpstream(t, "192.0.2.1"), startUpstream(t, "192.0.2.2")
	h := startHandler(t, ". "+first.addr+" "+second.addr+"; pin corp.test")
	if got := h.expect(t, "a.test.", "192.0.2.1 300"); got.upstream != first.addr || got.IsEdns0() != nil {
		t.Errorf("want no OPT, from %s; got from %s:\n%s", first.addr, got.upstream, got.Msg)
	}

	first.failWith(dns.RcodeRefused)
	if got := h.expect(t, "b.test.", "192.0.2.2 5"); got.upstream != second.addr {
		t.Errorf("the metadata names %s", got.upstream)
	}
	if soa := h.expect(t, "absent.test.", "NXDOMAIN").Ns[0].(*dns.SOA); soa.Hdr.Ttl != 5 || soa.Minttl != 5 {
		t.Errorf("a fallback's denial has %s", soa)
	}
	h.expect(t, "db.CORP.test.", "REFUSED")
	if got := second.seen(); got != "b.test. udp, absent.test. udp" {
		t.Errorf("the second upstream saw %s", got)
	}
}

func TestWhichTransportIsUsed(t *testing.T) {
	for options, want := range map[string]string{
		"":           "udp.test. udp, tcp.test. tcp, big.test. udp, big.test. tcp",
		"prefer_udp": "udp.test. udp, tcp.test. udp, big.test. udp, big.test. tcp",
		"force_tcp":  "udp.test. tcp, tcp.test. tcp, big.test. tcp",
	} {
		// On a slow machine a TCP question is sent again over UDP, so the order is tried until it is undisturbed.
		await(t, func() bool {
			u := startUpstream(t, "192.0.2.1")
			h := startHandler(t, ". "+u.addr+";"+options)
			h.exchange(t.Context(), query("udp.test."), false)
			h.exchange(t.Context(), query("tcp.test."), true)
			if big := h.expect(t, "big.test.", "192.0.2.1 300"); len(big.Answer) != 200 || big.Truncated {
				t.Fatalf("with %q: %d of 200 records, TC %v", options, len(big.Answer), big.Truncated)
			}
			t.Logf("with %q the upstream saw %s", options, u.seen())
			return u.seen() == want
		})
	}
}

func TestIdenticalQuestionsShareOneExchange(t *testing.T) {
	u := startUpstream(t, "192.0.2.1")
	h := startHandler(t, ". "+u.addr)

	var queries []*dns.Msg
	for i := range 30 {
		r := query([]string{"held.test.", "HELD.test.", "held.TEST."}[i%3])
		if i%2 == 0 {
			r.SetEdns0(512, false)
		}
		queries = append(queries, r)
	}
	responses := make([]response, len(queries))
	var asking sync.WaitGroup
	joinedBefore := valueOf(joinedCount)
	for i, r := range queries {
		asking.Go(func() { responses[i] = h.exchange(t.Context(), r, false) })
	}
	await(t, func() bool { return valueOf(joinedCount) == joinedBefore+29 })

	// One that leaves takes nothing from the others.
	gone, leave := context.WithCancel(t.Context())
	leave()
	if got := h.exchange(gone, query("held.test."), false); !errors.Is(got.err, context.Canceled) {
		t.Errorf("a client that has gone got %s", got)
	}
	u.release()
	asking.Wait()

	records := map[dns.RR]bool{}
	for i, got := range responses {
		r := queries[i]
		if got.Msg == nil || got.Id != r.Id || got.Question[0] != r.Question[0] || got.Answer[0].Header().Name != r.Question[0].Name ||
			(got.IsEdns0() == nil) != (r.IsEdns0() == nil) || got.upstream != u.addr || records[got.Answer[0]] {
			t.Fatalf("to\n%s\nthe reply is\n%s", r, got.Msg)
		}
		records[got.Answer[0]] = true
	}
	if u.mu.Lock(); len(u.queries) > 3 {
		t.Errorf("the upstream got %d packets", len(u.queries))
	}
	u.mu.Unlock()
}

func TestPanicDoesNotBlockTheQuestionForGood(t *testing.T) {
	u := startUpstream(t, "192.0.2.1")
	h := startHandler(t, ". "+u.addr+"; max_concurrent 1")
	f := h.forwarders[0]
	observers := f.list.Load().observers
	f.list.Load().observers = nil
	func() {
		defer func() {
			if recover() == nil {
				t.Error("there was no panic")
			}
		}()
		h.exchange(t.Context(), query("a.test."), false)
	}()
	f.list.Load().observers = observers
	h.expect(t, "a.test.", "192.0.2.1 300")
}

func TestMaxConcurrent(t *testing.T) {
	u := startUpstream(t, "192.0.2.1")
	h := startHandler(t, ". "+u.addr+"; max_concurrent 2")
	var asking sync.WaitGroup
	for _, name := range []string{"held1.test.", "held2.test."} {
		asking.Go(func() { h.expect(t, name, "192.0.2.1 300") })
	}
	h.awaitInFlight(t, 2)
	before := valueOf(stockMetrics().rejected)
	if got := h.expect(t, "a.test.", "returned REFUSED"); got.err == nil || valueOf(stockMetrics().rejected) != before+1 {
		t.Error("the refusal was not reported")
	}
	u.release()
	asking.Wait()
	h.expect(t, "a.test.", "192.0.2.1 300")
}

func TestStuckPinnedQuestionsLeaveRoom(t *testing.T) {
	t.Parallel()
	h := startHandler(t, ". "+nowhere+" "+startUpstream(t, "192.0.2.2").addr+"; max_concurrent 2; pin corp.test")
	h.expect(t, "a.test.", "192.0.2.2 5")

	stuck := make(chan response)
	go func() { stuck <- h.exchange(t.Context(), query("a.corp.test."), false) }()
	h.awaitInFlight(t, 1)
	h.expect(t, "b.corp.test.", "returned REFUSED")
	h.expect(t, "b.test.", "192.0.2.2 5")
	wantErr := regexp.MustCompile(`^no reply from ` + nowhere + ` \(down\): .* connection refused$`)
	if got := <-stuck; got.String() != "returned SERVFAIL" || !wantErr.MatchString(fmt.Sprint(got.err)) {
		t.Errorf("got %s: %v", got, got.err)
	}
}

func TestWhatIsNotForwarded(t *testing.T) {
	u := startUpstream(t, "192.0.2.1")
	h := startHandler(t, ". "+u.addr)
	for r, want := range map[*dns.Msg]error{
		new(dns.Msg).SetAxfr("a.test."):                          errTransfer,
		query("a.test.").SetTsig("key.", dns.HmacSHA256, 300, 0): errSigned,
	} {
		if got := h.exchange(t.Context(), r, true); !errors.Is(got.err, want) || got.Msg != nil || u.seen() != "" {
			t.Errorf("got %s, %v; want %v", got, got.err, want)
		}
	}
}

func valueOf(counter prometheus.Counter) float64 {
	var metric dto.Metric
	if err := counter.Write(&metric); err != nil {
		panic(err)
	}
	return metric.GetCounter().GetValue()
}

func TestFewLargeRepliesAreParsedAtATime(t *testing.T) {
	u := startUpstream(t, "192.0.2.1")
	h := startHandler(t, ". "+u.addr+"; force_tcp; cache")
	var writing, most atomic.Int32
	w := &hookedWriter{ResponseWriter: test.ResponseWriter{TCP: true}, onWrite: func() {
		if now := writing.Add(1); now > most.Load() {
			most.Store(now)
		}
		runtime.Gosched()
		writing.Add(-1)
	}}
	var asking sync.WaitGroup
	for i := range 100 {
		asking.Go(func() {
			if _, err := h.ServeDNS(t.Context(), w, query(fmt.Sprintf("big%d.test.", i%50))); err != nil {
				t.Error(err)
			}
		})
	}
	// The gate has two places, and gives up on one that a slow machine holds for long.
	if asking.Wait(); most.Load() == 0 || most.Load() > 10 {
		t.Errorf("%d were being written at once", most.Load())
	}
}

type hookedWriter struct {
	test.ResponseWriter
	onWrite func()
}

func (w *hookedWriter) WriteMsg(*dns.Msg) error {
	w.onWrite()
	return nil
}
