package failover

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// All tests here run in virtual time, so their sleeps cost nothing and their bounds are exact.
// A bubble also fails its test if it ends with a goroutine left.

func TestMain(m *testing.M) {
	// In Go 1.26 all timers of a bubble share one context of the race detector, which crashes
	// if two threads fire timers at once. It finds races on one thread just as well.
	runtime.GOMAXPROCS(1)

	// A fixed seed, unless -rapid.seed gives another.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

const ms = time.Millisecond

// packet is a request as a fake upstream sees it.
type packet struct {
	exchange.Request
	name string
	at   time.Time
}

// reaction is what a fake upstream does. The zero value answers NOERROR after a millisecond.
type reaction struct {
	delay     time.Duration
	rcode     int
	extended  uint16
	truncated bool
	drop      bool
	refuse    bool
	// reset breaks the connection of this one request.
	reset bool
	// short is a request that we cannot send. junk cannot be parsed, and bare has no question.
	short, junk, bare, forged bool
	// lag holds up the sender, as a pause of our process does.
	lag time.Duration
}

type behaviour func(packet) reaction

func always(r reaction) behaviour { return func(packet) reaction { return r } }

// onQuestions leaves probes, and names that start with "ok", to be answered at once.
func onQuestions(r reaction) behaviour {
	return func(p packet) reaction {
		if p.name == "." || p.name == "localhost." || strings.HasPrefix(p.name, "ok") {
			return reaction{}
		}
		return r
	}
}

var (
	healthy = always(reaction{})
	silent  = always(reaction{drop: true})
	closed  = always(reaction{refuse: true})
)

// fake is an upstream: its Link, and its Observer.
type fake struct {
	*Upstream
	streams bool

	mu        sync.Mutex // guards the fields below
	behaviour behaviour
	packets   []packet
	replies   []delivery
	changes   []noted
	reasons   map[Reason]int
	timers    []*time.Timer
}

type delivery struct {
	packet
	reaction
	arrivedAt time.Time
}

type noted struct {
	state State
	at    time.Time
}

func (f *fake) set(b behaviour) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.behaviour = b
}

type fakeLink struct{ *fake }

func (f fakeLink) Datagrams() bool { return !f.streams }

func (f fakeLink) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, timer := range f.timers {
		timer.Stop()
	}
}

func (f fakeLink) Send(request exchange.Request) { time.Sleep(f.react(request)) }

func (f *fake) react(request exchange.Request) (lag time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	p := packet{request, request.Query.Question.Name, time.Now()}
	f.packets = append(f.packets, p)
	r := f.behaviour(p)
	if r.drop || r.delay > exchange.Lifetime {
		return r.lag
	}

	result := exchange.Result{Err: errors.New("connection refused"), Fault: exchange.Unreachable}
	if !r.refuse {
		result = exchange.Result{Reply: &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: r.rcode, Truncated: r.truncated}}, Bare: r.bare}
	}
	switch {
	case r.reset:
		result = exchange.Result{Err: errors.New("connection reset")}
	case r.short:
		result = exchange.Result{Err: errors.New("too many open files"), Fault: exchange.Shortage}
	case r.forged:
		result = exchange.Result{Err: errors.New("forged"), Fault: exchange.Forged}
	case r.junk:
		result = exchange.Result{Err: errors.New("junk"), Fault: exchange.Unusable}
	}
	if r.extended != 0 {
		result.Reply.SetEdns0(1232, false).IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_EDE{InfoCode: r.extended}}
	}
	f.replies = append(f.replies, delivery{p, r, p.at.Add(r.delay + ms)})
	f.timers = append(f.timers, time.AfterFunc(r.delay+ms, func() { request.Receiver.Receive(result) }))
	return r.lag
}

func (f *fake) Changed(state State, _ string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changes = append(f.changes, noted{state, time.Now()})
}

func (f *fake) PassedOver(reason Reason) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reasons[reason]++
}

func (*fake) Replied(int, time.Duration) {}
func (*fake) Resent()                    {}
func (*fake) ProbeUnanswered()           {}

// sent returns the probes, or else the sends of clients' questions.
func (f *fake) sent(probes bool) []packet {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.packets), func(p packet) bool { return p.Probe != probes })
}

// history returns the changes of state that were reported, as words.
func (f *fake) history() string {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	var words []string
	for _, c := range f.changes {
		words = append(words, c.state.String())
	}
	return strings.Join(words, " ")
}

// await returns how long it takes until the upstream is in the state.
func (f *fake) await(t *testing.T, state State) time.Duration {
	t.Helper()
	start := time.Now()
	for ; f.State() != state; time.Sleep(10 * ms) {
		if time.Since(start) > 10*time.Minute {
			t.Fatalf("the upstream stays %s, want %s", f.State(), state)
		}
	}
	return time.Since(start)
}

// rig is a list of fake upstreams, with the default options.
type rig struct {
	policy    Policy
	settings  Settings
	fakes     []*fake
	upstreams []*Upstream
}

func newRig() *rig {
	return &rig{
		policy:   Policy{Patience: 3500 * ms},
		settings: Settings{Silence: 250 * ms, MaxFails: 2, ProbeInterval: 500 * ms, Probe: exchange.MustQuery(".", dns.TypeNS, true)},
	}
}

func (r *rig) add(b behaviour, predecessor *Upstream) *fake {
	f := &fake{behaviour: b, reasons: map[Reason]int{}}
	f.Upstream = NewUpstream(fakeLink{f}, f, r.settings, predecessor)
	r.fakes, r.upstreams = append(r.fakes, f), append(r.upstreams, f.Upstream)
	return f
}

func (r *rig) close() {
	for _, u := range r.upstreams {
		u.Close()
	}
}

// scenario runs a test on count upstreams that were healthy at the start, a second ago.
func scenario(t *testing.T, count int, test func(*testing.T, *rig), options ...func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		for _, option := range options {
			option(r)
		}
		for range count {
			r.add(healthy, nil)
		}
		defer r.close()
		Survey(r.upstreams)
		time.Sleep(time.Second)
		test(t, r)
	})
}

type answer struct {
	// Reply and From are those of the turn that answered, or else of the first that has a reply.
	Reply     *dns.Msg
	From      int
	standings []Standing
	asked     []Asked
	allDown   bool

	name    string
	askedAt time.Time
	took    time.Duration
}

// String is like "NOERROR from 0".
func (a answer) String() string {
	switch {
	case a.Reply == nil:
		return "nothing"
	case a.Reply.Truncated:
		return fmt.Sprint("TC from ", a.From)
	default:
		return fmt.Sprint(dns.RcodeToString[a.Reply.Rcode], " from ", a.From)
	}
}

// request is a Question, with the upstreams that it may go to.
type request struct {
	Question
	upstreams []*Upstream
	// patient waits until the outcome is over, as for a later upstream's denial.
	patient bool
}

func (r *rig) ask(name string, edits ...func(*request)) answer {
	req, start := request{Question: Question{Query: exchange.MustQuery(name, dns.TypeA, true)}, upstreams: r.upstreams}, time.Now()
	for _, edit := range edits {
		edit(&req)
	}
	q := r.policy.Start(req.upstreams, req.Question, start)
	defer q.End()
	outcome := q.Outcome(start)
	isTaken := func(turn Turn) bool {
		return turn.Standing == Answered && exchange.Resolves(turn.Reply) && !req.patient
	}
	for !outcome.Over && !slices.ContainsFunc(outcome.Turns, isTaken) {
		q.Wait(time.Time{}, nil)
		outcome = q.Outcome(time.Now())
	}

	got := answer{asked: q.Asked(), allDown: q.FoundAllDown(), name: name, askedAt: start, took: time.Since(start)}
	for _, turn := range outcome.Turns {
		got.standings = append(got.standings, turn.Standing)
		if turn.Standing == Answered || got.Reply == nil && turn.Reply != nil {
			got.Reply, got.From = turn.Reply, turn.Position
		}
	}
	return got
}

func pinned(q *request)  { q.upstreams = q.upstreams[:1] }
func overTCP(q *request) { q.TCP = true }
func patient(q *request) { q.patient = true }

// load asks count questions, so many a second, with names from a format, and waits for them all.
func (r *rig) load(count, perSecond int, format string, edits ...func(*request)) []answer {
	answers := make([]answer, count)
	var asking sync.WaitGroup
	for i := range answers {
		asking.Go(func() { answers[i] = r.ask(fmt.Sprintf(format, i), edits...) })
		time.Sleep(time.Second / time.Duration(perSecond))
	}
	asking.Wait()
	return answers
}

// expect checks that each answer is the wanted one and took a time in the range.
func expect(t *testing.T, want string, least, most time.Duration, answers ...answer) {
	t.Helper()
	for _, a := range answers {
		if a.String() != want || a.took < least || a.took > most {
			t.Fatalf("%s: %s after %s, want %s after %s to %s", a.name, a, a.took, want, least, most)
		}
	}
}

func expectUnasked(t *testing.T, f *fake) {
	t.Helper()
	if count := len(f.sent(false)) + len(f.sent(true)); count > 0 {
		t.Errorf("an upstream that should have been left alone got %d packets", count)
	}
}

func expectHistory(t *testing.T, f *fake, want string) {
	t.Helper()
	if got := f.history(); got != want {
		t.Errorf("the upstream was reported as %q, want %q", got, want)
	}
}
