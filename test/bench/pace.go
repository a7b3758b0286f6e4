package main

import (
	"fmt"
	"strings"
)

// calm asks at a rate at which nearly every packet finds the server idle, so that batches are of one.
func (b *bench) calm(t *scope) []result {
	c, servers := b.serveCluster(t)
	l := c.clusterIPLoad(t)
	servers = b.withPeers(t, servers, l)
	defer c.keepChanging(t)()
	for _, s := range servers {
		l.warmUp(t, s)
	}

	l.rate = steadyRate
	at := fmt.Sprintf(" at %d ClusterIP questions a second", steadyRate)
	cpu, latency := result{title: "CPU per answer" + at, unit: "µs"}, result{title: "Latency, p99," + at, unit: "µs"}
	for round := range b.rounds {
		for _, s := range inTurn(servers, round) {
			done := l.apply(t, s, b.duration)
			cpu.add(s.name, done.cpuPerAnswer())
			latency.add(s.name, percentile(done.latencies, 99))
		}
	}
	others := func(timesNSD float64) []comparison {
		return []comparison{better(plainName, noTarget), better(stockName, noTarget), better(nsdName, timesNSD), within(floorName, noTarget)}
	}
	return []result{cpu.comparing(others(1)...), latency.comparing(others(noTarget)...)}
}

// twoCores lets the server use the load's core as well, and gives it as many questions as it answers.
func (b *bench) twoCores(t *scope) []result {
	const answers = 100_000
	c, source := b.connect(t)
	l := c.clusterIPLoad(t)
	var servers []*server
	for _, x := range b.builds() {
		x.bothCores = true
		s := b.launchCoreDNS(t, x, kubeadmChain(x, source)).awaitWorld(t, c.world)
		l.warmUp(t, s)
		servers = append(servers, s)
	}

	defer c.keepChanging(t)()
	r := result{title: fmt.Sprintf("Time for %d ClusterIP answers on two cores", answers), unit: "s"}
	for round := range b.rounds {
		for _, s := range inTurn(servers, round) {
			r.add(s.name, b.duration.Seconds()*answers/float64(l.apply(t, s, b.duration).answers))
		}
	}
	var rates []string
	for _, s := range r.series {
		rates = append(rates, fmt.Sprintf("%s %.0f", s.name, answers/summarize(s.values).median))
	}
	r.note = "Answers a second on two cores, which the load shares: " + strings.Join(rates, ", ") + "."
	return []result{r.comparing(better(plainName, noTarget), better(stockName, noTarget))}
}
