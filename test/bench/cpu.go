package main

import "time"

// warmUp lets a server's heap and sockets settle before it is measured.
const warmUp = 300 * time.Millisecond

// warmUp also asks each name three times, unless there are too many for express to keep. The rows measure the steady state.
func (l load) warmUp(t *scope, s *server) {
	const mostKept = 40_000
	l.apply(t, s, warmUp)
	if l.used == nil && l.count <= mostKept {
		l.passes = 3
		l.apply(t, s, patience)
	}
}

// entrant is a server under a load.
type entrant struct {
	name   string
	server *server
	load   load
}

func entrants(servers []*server, l load) (all []entrant) {
	for _, s := range servers {
		all = append(all, entrant{s.name, s, l})
	}
	return all
}

// inTurn returns the entrants of a round. Each round starts with another, so that none always goes first.
func inTurn[T any](all []T, round int) []T {
	first := round % len(all)
	return append(all[first:len(all):len(all)], all[:first]...)
}

// cpuPerAnswer gives each entrant a turn in each round.
func (b *bench) cpuPerAnswer(t *scope, title string, all []entrant) result {
	r := result{title: "CPU per answer: " + title, unit: "µs"}
	for _, e := range all {
		e.load.warmUp(t, e.server)
	}
	for round := range b.rounds {
		for _, e := range inTurn(all, round) {
			r.add(e.name, e.load.apply(t, e.server, b.duration).cpuPerAnswer())
		}
	}
	for _, e := range all {
		b.profile(t, e.server, e.load.name, func(d time.Duration) { e.load.apply(t, e.server, d) })
	}
	return r
}
