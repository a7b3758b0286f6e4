package main

import (
	"fmt"
	"net"
	"time"
)

const (
	withoutAdmin, controlName = "without admin", "the control"

	// shortTurn is so short that the machine's drift, which is far above 3%, falls on all sides alike.
	shortTurn = 100 * time.Millisecond
)

// admin compares one Corefile with and without that stanza.
func (b *bench) admin(t *scope) []result {
	c, source := b.connect(t)
	return []result{
		b.costOfAdmin(t, "reused replies", source, c.clusterIPLoad(t)),
		b.costOfAdmin(t, "questions that go through the chain", source, newEndlessLoad(t, "unique", c.searchQuestion)),
	}
}

// costOfAdmin has a second server without the stanza, as a control: what it seems to cost is the noise.
func (b *bench) costOfAdmin(t *scope, title, source string, l load) result {
	r := result{title: "CPU per answer with admin: " + title, unit: "µs"}
	stanzas := map[string]string{oursName: "admin 127.0.0.1:{ready}"}
	for range b.rounds {
		// A process keeps its luck with the layout of its memory, so each round has new ones.
		t.within(func(t *scope) {
			var servers []*server
			for _, name := range []string{oursName, withoutAdmin, controlName} {
				x := b.ours[0]
				x.name, x.express = name, true
				s := b.launchCoreDNS(t, x, stanzas[name], kubeadmChain(x, source)).awaitWorld(t, b.world())
				l.warmUp(t, s)
				servers = append(servers, s)
			}
			// A server whose admin cannot listen starts all the same.
			conn, err := net.Dial("tcp", servers[0].ClientOf("{ready}").Addr)
			t.must(err)
			t.must(conn.Close())
			for i, cpu := range l.interleave(t, servers, int(2*b.duration/shortTurn)) {
				r.add(servers[i].name, cpu)
			}
		})
	}
	r.note = fmt.Sprintf("For %s, admin adds %s, and the control, which is the same server without it, %s.",
		title, r.percentAbove(oursName, withoutAdmin), r.percentAbove(controlName, withoutAdmin))
	return r.comparing(within(withoutAdmin, 1.03))
}

// interleave gives each server many short turns, and returns its CPU per answer.
// That is counted from the first turn to the last, so it includes what a server does between its own.
func (l load) interleave(t *scope, servers []*server, turns int) (cpuPerAnswer []float64) {
	totals := map[*server]*turn{}
	for _, s := range servers {
		totals[s] = &turn{cpu: -s.cpuTime(t)}
	}
	for i := range turns {
		for _, s := range inTurn(servers, i) {
			totals[s].answers += l.apply(t, s, shortTurn).answers
		}
	}
	for _, s := range servers {
		totals[s].cpu += s.cpuTime(t)
		cpuPerAnswer = append(cpuPerAnswer, totals[s].cpuPerAnswer())
	}
	return cpuPerAnswer
}

// percentAbove has a digit more than the table's ratios.
func (r result) percentAbove(name, base string) string {
	s := summarize(ratios(r.values(name), r.values(base)))
	return fmt.Sprintf("%+.1f%% (%+.1f to %+.1f)", 100*(s.median-1), 100*(s.low-1), 100*(s.high-1))
}
