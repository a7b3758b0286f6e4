package failover

import (
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// instant is a Link that replies before Send returns, and an Observer that does nothing.
type instant struct{ reply *dns.Msg }

func (i instant) Send(r exchange.Request)  { r.Receiver.Receive(exchange.Result{Reply: i.reply}) }
func (instant) Datagrams() bool            { return true }
func (instant) Close()                     {}
func (instant) Changed(State, string)      {}
func (instant) Replied(int, time.Duration) {}
func (instant) Resent()                    {}
func (instant) ProbeUnanswered()           {}
func (instant) PassedOver(Reason)          {}

// usualQuestion returns a function that asks a question which the first of three upstreams answers.
func usualQuestion(t testing.TB) func() {
	r, link := newRig(), instant{new(dns.Msg)}
	for range 3 {
		r.upstreams = append(r.upstreams, NewUpstream(link, link, r.settings, nil))
	}
	t.Cleanup(r.close)
	Survey(r.upstreams)
	question := Question{Query: exchange.MustQuery("a.test.", dns.TypeA, true)}
	return func() {
		q := r.policy.Start(r.upstreams, question, time.Now())
		for !q.Outcome(time.Now()).Over {
			q.Wait(time.Time{}, nil)
		}
		q.End()
	}
}

func BenchmarkUsualQuestion(b *testing.B) {
	ask := usualQuestion(b)
	b.ReportAllocs()
	for b.Loop() {
		ask()
	}
}

// The race detector has the pool drop some, which are made again.
func TestUsualQuestionAllocatesLittle(t *testing.T) {
	if count := testing.AllocsPerRun(100, usualQuestion(t)); count > 1 {
		t.Errorf("%v allocations", count)
	}
}
