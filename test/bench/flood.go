package main

import (
	"bytes"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/ipv4"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

const (
	// crowdSize is the pods of a large Deployment.
	crowdSize = 400
	// quietRate is each quiet client's, in questions a second. Such a question is lost if it is not answered within quietPatience.
	quietRate     = 50
	quietPatience = 2 * time.Second
	// kubeadmMemory is Go's limit in a container of 170Mi.
	kubeadmMemory = "GOMEMLIMIT=136MiB"

	// counter stands in a flood's name for a number that never repeats.
	counter      = "0000000000"
	fallbackAddr = "198.51.100.1"
)

// flood is what some clients send, without waiting for replies.
type flood struct {
	title, name string
	// rate is in packets a second. With 0 it is as many as one core can send.
	rate         int
	sources      int
	unanswerable bool
}

var floods = []flood{
	{title: "one cached name", name: "name-0.zone-0.example.org."},
	{title: "denials", name: "n" + counter + ".team-0.svc.cluster.local."},
	{title: "distinct outside names", name: "n" + counter + ".zone-0.example.org."},
	{title: "unanswerable names", name: "n" + counter + ".void.test.", unanswerable: true},
	{title: "500 unanswerable names a second", name: "n" + counter + ".void.test.", unanswerable: true, rate: 500},
}

// fairness has two quiet clients ask for cluster and outside names beside each flood, with kubeadm's memory and max_concurrent.
func (b *bench) fairness(t *scope) []result { return b.beside(t, 1, "one source") }

func (b *bench) crowd(t *scope) []result {
	return b.beside(t, crowdSize, fmt.Sprint(crowdSize, " sources"))
}

func (b *bench) beside(t *scope, sources int, who string) (results []result) {
	c, source := b.connect(t)
	fast, picky := b.startUpstream(t).Addr, upstream.Start(t, answerAllButVoid("")).Addr
	second := upstream.Start(t, answerAllButVoid(fallbackAddr)).Addr
	peak := result{title: "Peak RSS under the floods from " + who, unit: "MiB"}
	peaks := map[string]float64{}

	for _, f := range floods {
		f.sources, f.title = sources, f.title+" from "+who
		r, first := result{title: "Quiet clients' loss beside " + f.title, unit: "%"}, fast
		if f.unanswerable {
			first = picky
		}
		var notes []string
		for _, x := range b.builds() {
			t.within(func(t *scope) {
				x.env = append([]string{kubeadmMemory}, x.env...)
				forward := fmt.Sprintf("%s %s {\npolicy sequential\nmax_concurrent 1000\n}", first, second)
				s := b.launchConverted(t, x, kubeadm.stockLines(t, source, forward)).awaitWorld(t, c.world)
				got := f.measure(t, s, c.world, 3*b.duration)
				r.add(x.name, 100*float64(got.lost.Load()+got.fromSecond.Load())/float64(got.asked.Load()))
				peaks[x.name] = max(peaks[x.name], s.peakRSS(t))
				notes = append(notes, fmt.Sprintf("%s %.0f a second, with %d of %d answers from the second upstream",
					x.name, got.floodRate, got.fromSecond.Load(), got.asked.Load()))
			})
		}
		r.note = "The flood of " + f.title + ": " + strings.Join(notes, "; ") + "."
		results = append(results, r.comparing(atMost(1), beside(plainName), beside(stockName)))
	}
	for _, x := range b.builds() {
		peak.add(x.name, peaks[x.name])
	}
	return append(results, peak.comparing(atMost(170), beside(plainName), beside(stockName)))
}

// answerAllButVoid is silent for void.test. It gives other names the address, or with "" the one that outsideQuestion expects.
func answerAllButVoid(addr string) upstream.Behaviour {
	return func(query *dns.Msg) *dns.Msg {
		name := query.Question[0].Name
		if strings.HasSuffix(name, ".void.test.") {
			return nil
		}
		if addr != "" {
			return upstream.Answering(addr)(query)
		}
		var number, zone int
		_, _ = fmt.Sscanf(name, "name-%d.zone-%d.", &number, &zone) // any other name is in zone 0
		return upstream.Answering(fmt.Sprint("192.0.2.", zone))(query)
	}
}

// quietOutcome counts the quiet clients' questions.
type quietOutcome struct {
	asked, lost, fromSecond atomic.Int64
	floodRate               float64
}

// measure starts the flood and the quiet clients together, so that what is lost before the flooder is noticed counts.
func (f flood) measure(t *scope, s *server, w world, d time.Duration) *quietOutcome {
	got := new(quietOutcome)
	var asking sync.WaitGroup
	for client, from := range []string{"127.0.0.3", "127.0.0.4"} {
		for i := range int(d.Seconds() * quietRate) {
			q := nthWithClusterIP(i % w.withClusterIP()).addressQuestion()
			if i%2 == 0 {
				q = outsideQuestion(1 + i + client)
			}
			asking.Go(func() {
				time.Sleep(time.Duration(i) * time.Second / quietRate)
				got.ask(s.Addr, from, q)
			})
		}
	}
	sent, err := f.send(s.Addr, d)
	asking.Wait()
	t.must(err)
	got.floodRate = float64(sent) / d.Seconds()
	return got
}

func (o *quietOutcome) ask(server, from string, q question) {
	o.asked.Add(1)
	client := dns.Client{Timeout: quietPatience, Dialer: &net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(from)}}}
	switch reply, _, err := client.Exchange(coredns.Query(q.text), server); {
	case err == nil && q.judge(reply) == nil:
	case err == nil && coredns.Short(reply)[0] == fallbackAddr:
		o.fromSecond.Add(1)
	default:
		o.lost.Add(1)
	}
}

// send returns how many packets it has sent.
func (f flood) send(server string, d time.Duration) (sent int, err error) {
	writers := make([]*ipv4.PacketConn, f.sources)
	for i := range writers {
		conn, err := coredns.Client{Addr: server, From: addrAfter(127, 1, i+1)}.Dial()
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		writers[i] = ipv4.NewPacketConn(conn.(*net.UDPConn))
	}
	packet, err := coredns.Query(f.name + " A").Pack()
	if err != nil {
		return 0, err
	}

	batch := make([]ipv4.Message, max(64/f.sources, 8))
	if f.rate > 0 {
		batch = batch[:1]
	}
	for i := range batch {
		batch[i].Buffers = [][]byte{bytes.Clone(packet)}
	}
	counterAt := bytes.Index(packet, []byte(counter))
	for turn, start := 0, time.Now(); time.Since(start) < d; turn++ {
		for i := 0; counterAt >= 0 && i < len(batch); i++ {
			_ = fmt.Appendf(batch[i].Buffers[0][:counterAt], "%010d", sent+i) // in place
		}
		n, err := writers[turn%len(writers)].WriteBatch(batch, 0)
		if err != nil {
			return sent, err
		}
		if sent += n; f.rate > 0 {
			time.Sleep(time.Until(start.Add(time.Duration(sent) * time.Second / time.Duration(f.rate))))
		}
	}
	return sent, nil
}
