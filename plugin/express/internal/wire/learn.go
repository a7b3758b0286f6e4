package wire

import (
	"bytes"
	"slices"

	"github.com/miekg/dns"
)

// Rules say how the chain's reply to one question varies from one time to the next.
type Rules struct {
	// Shuffled is set behind loadbalance, which shuffles each section's addresses, and its MX records.
	Shuffled bool
	// Cached is set for a reply whose TTLs count down.
	Cached bool
	// SteadyAnswers is how many records at the start of such a reply keep their TTL.
	SteadyAnswers int
	// SerialMoves is set if the serial of an SOA record is supplied at each use.
	SerialMoves bool
}

// NewTemplate makes a Template of the chain's reply to a query that has a key, and takes those bytes over.
// It reports false for a reply that it could not reproduce exactly.
func NewTemplate(reply []byte, rules Rules) (t Template, ok bool) {
	if len(reply) < HeaderLen || len(reply) > dns.MaxMsgSize || !isAnswer(Header(reply)) {
		return Template{}, false
	}
	l, ok := readLayout(reply)
	if !ok {
		return Template{}, false
	}

	var e edits
	if e.echoes, ok = findEchoes(reply, l); !ok {
		return Template{}, false
	}
	if rules.Shuffled {
		if e.runs, ok = findRuns(l); !ok {
			return Template{}, false
		}
	}

	t = Template{packet: reply, nameEnd: l.nameEnd}
	for i, r := range l.records {
		if r.rrtype == dns.TypeOPT {
			// Options, such as an upstream's cookie or an extended error, are for one exchange.
			if hasOptions := r.end > r.data; hasOptions {
				return Template{}, false
			}
			continue
		}
		if rules.Cached && i >= rules.SteadyAnswers {
			e.ttls = append(e.ttls, r.ttlAt())
		}
		if rules.SerialMoves && r.rrtype == dns.TypeSOA {
			t.serialAt = r.end - soaNumbersLen
		}
	}
	if len(e.echoes)+len(e.ttls)+len(e.runs) > 0 {
		t.edits = &e
	}
	return t, true
}

// isAnswer leaves out failures.
func isAnswer(h dns.Header) bool {
	const rcodeBits = 0x000f
	rcode := h.Bits & rcodeBits
	return h.Qdcount == 1 && (rcode == dns.RcodeSuccess || rcode == dns.RcodeNameError)
}

// findEchoes finds the labels that repeat one of the question's which has a capital letter. The others
// are the same in all queries with this key. It reports false if it cannot tell which label is repeated.
func findEchoes(reply []byte, l layout) (echoes []echo, ok bool) {
	var asked []uint16
	for _, at := range l.labels {
		label := labelAt(reply, int(at))
		if !hasCapital(label) {
			continue
		}
		same := slices.IndexFunc(asked, func(from uint16) bool { return bytes.Equal(label, labelAt(reply, int(from))) })
		switch inQuestion := at < l.nameEnd; {
		case inQuestion && same >= 0:
			return nil, false
		case inQuestion:
			asked = append(asked, at)
		case same >= 0:
			echoes = append(echoes, echo{at: at, from: asked[same]})
		}
	}
	return echoes, true
}

// findRuns finds the sets that loadbalance shuffles, which it has also put side by side.
// It reports false if a compression pointer leads into one, since its records then cannot move.
func findRuns(l layout) (runs [][]uint16, ok bool) {
	for first := 0; first < len(l.records); {
		next := first + 1
		for next < len(l.records) && shuffledTogether(l.records[first], l.records[next]) {
			next++
		}
		if set := l.records[first:next]; len(set) > 1 {
			run := make([]uint16, 0, len(set)+1)
			for _, r := range set {
				run = append(run, r.start)
			}
			start, end := set[0].start, set[len(set)-1].end
			leadsIntoRun := func(target uint16) bool { return start <= target && target < end }
			if slices.ContainsFunc(l.pointerTargets, leadsIntoRun) {
				return nil, false
			}
			runs = append(runs, append(run, end))
		}
		first = next
	}
	return runs, true
}

func shuffledTogether(a, b record) bool {
	isAddress := func(r record) bool { return r.rrtype == dns.TypeA || r.rrtype == dns.TypeAAAA }
	bothMX := a.rrtype == dns.TypeMX && b.rrtype == dns.TypeMX
	return a.section == b.section && (bothMX || isAddress(a) && isAddress(b))
}
