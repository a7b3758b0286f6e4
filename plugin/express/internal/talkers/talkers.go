// Package talkers finds the heaviest sources in a stream of questions, and their commonest names, in fixed memory.
package talkers

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// Whatever has more than its part in so many of the stream is sure to be found.
const (
	trackedSources = 32
	trackedNames   = 8
)

// Tally counts questions. The zero Tally is empty. It is not safe for concurrent use.
type Tally struct {
	sources frequent[netip.Addr, names]
}

type names struct {
	// parents catch a flood of made-up names below one domain.
	whole, parents frequent[string, struct{}]
}

// Add counts a question so many times.
func (t *Tally) Add(source netip.Addr, name string, count int) {
	asked := t.sources.add(source, count, trackedSources)
	if name == "" {
		return
	}
	name = strings.ToLower(name)
	asked.whole.add(name, count, trackedNames)
	if parent, isLast := dns.NextLabel(name, 0); !isLast {
		asked.parents.add("*."+name[parent:], count, trackedNames)
	}
}

// Talker is a source of questions.
type Talker struct {
	Source netip.Addr
	// Count is never more than the true one.
	Count int
	// Names are the commonest first. One that starts with "*." stands for many names below a domain.
	Names []string
}

// Heaviest returns at most so many sources, the heaviest first, each with at most so many names.
func (t *Tally) Heaviest(sources, names int) (talkers []Talker) {
	for _, source := range t.sources.top(sources) {
		talkers = append(talkers, Talker{Source: source.key, Count: source.sure(), Names: source.detail.commonest(names)})
	}
	return talkers
}

func (n *names) commonest(most int) (list []string) {
	whole, parents := n.whole.top(most), n.parents.top(most)
	chosen := whole
	if namesSayLittle := 2*total(whole) < total(parents); namesSayLittle {
		chosen = parents
	}
	for _, name := range chosen {
		list = append(list, name.key)
	}
	return list
}

func total(counters []counter[string, struct{}]) (sum int) {
	for _, c := range counters {
		sum += c.sure()
	}
	return sum
}

// frequent is the Space-Saving summary of Metwally, Agrawal and El Abbadi (2005).
type frequent[K comparable, D any] []counter[K, D]

type counter[K comparable, D any] struct {
	key K
	// inherited is the part of count that was taken over from the key that this one replaced.
	count, inherited int
	detail           D
}

func (c counter[K, D]) sure() int { return c.count - c.inherited }

// add returns the key's detail. If all counters are in use, a new key takes over the lowest.
func (f *frequent[K, D]) add(key K, count, counters int) *D {
	lowest := 0
	for i := range *f {
		c := &(*f)[i]
		if c.key == key {
			c.count += count
			return &c.detail
		}
		if c.count < (*f)[lowest].count {
			lowest = i
		}
	}
	if len(*f) < counters {
		lowest, *f = len(*f), append(*f, counter[K, D]{})
	}
	c := &(*f)[lowest]
	*c = counter[K, D]{key: key, count: c.count + count, inherited: c.count}
	return &c.detail
}

// top returns the highest counters, without those that are small beside the first.
func (f frequent[K, D]) top(most int) []counter[K, D] {
	const negligible = 20
	sorted := slices.SortedStableFunc(slices.Values(f), func(a, b counter[K, D]) int { return cmp.Compare(b.sure(), a.sure()) })
	sorted = sorted[:min(most, len(sorted))]
	for len(sorted) > 1 && negligible*sorted[len(sorted)-1].sure() < sorted[0].sure() {
		sorted = sorted[:len(sorted)-1]
	}
	return sorted
}
