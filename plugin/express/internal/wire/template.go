package wire

import (
	"math/rand/v2"
	"slices"
)

// Template is a packed reply, with the places where the next client's must differ.
type Template struct {
	packet []byte
	// edits is nil for most replies, which keeps them small.
	edits *edits
	// nameEnd is where the question's name ends.
	nameEnd uint16
	// serialAt is where an SOA record has a serial that moves, or 0.
	serialAt uint16
}

type edits struct {
	echoes []echo
	// ttls are the offsets of the TTLs that count down.
	ttls []uint16
	// runs are the sets of records to shuffle. Each lists where its records start, and then where the last ends.
	runs [][]uint16
}

// echo is a label that repeats one of the question's, in the client's letter case.
type echo struct{ at, from uint16 }

// Variation is what has changed since a Template was made.
type Variation struct {
	// Age is taken off the TTLs, in seconds.
	Age    uint32
	Serial uint32
}

// HasSerial reports whether Append uses a Variation's Serial.
func (t *Template) HasSerial() bool { return t.serialAt != 0 }

// Rcode is NOERROR or NXDOMAIN.
func (t *Template) Rcode() int { return int(t.packet[3] & rcodeBits) }

// Size returns about how many bytes the Template refers to.
func (t *Template) Size() int {
	const sliceHeader = 24
	size := cap(t.packet)
	if e := t.edits; e != nil {
		size += 3*sliceHeader + 4*cap(e.echoes) + 2*cap(e.ttls)
		for _, run := range e.runs {
			size += sliceHeader + 2*cap(run)
		}
	}
	return size
}

// Append appends the reply to a query, whose key must be that of the query that the Template was made for.
func (t *Template) Append(dst, query []byte, v Variation) []byte {
	start := len(dst)
	dst = append(dst, t.packet...)
	reply := dst[start:]
	copy(reply, query[:2])
	copy(reply[HeaderLen:], query[HeaderLen:t.nameEnd])
	if t.HasSerial() {
		be.PutUint32(reply[t.serialAt:], v.Serial)
	}
	if t.edits == nil {
		return dst
	}

	for _, e := range t.edits.echoes {
		copy(labelAt(reply, int(e.at)), labelAt(query, int(e.from)))
	}
	for _, at := range t.edits.ttls {
		be.PutUint32(reply[at:], be.Uint32(reply[at:])-v.Age)
	}
	for _, run := range t.edits.runs {
		dst = shuffle(dst, start, run)
	}
	return dst
}

// shuffle puts the records of a run in random order, in the reply that takes up dst from start on.
func shuffle(dst []byte, start int, run []uint16) []byte {
	count, end := len(run)-1, len(dst)
	// The space behind the reply holds the records meanwhile.
	dst = append(dst, dst[start+int(run[0]):start+int(run[count])]...)
	records, to := dst[end:], dst[start+int(run[0]):]

	// The usual sets need no allocation.
	order := slices.Grow(make([]uint16, 0, 256), count)[:count]
	for i := 1; i < count; i++ {
		j := rand.IntN(i + 1)
		order[i], order[j] = order[j], uint16(i)
	}
	for _, i := range order {
		to = to[copy(to, records[run[i]-run[0]:run[int(i)+1]-run[0]]):]
	}
	return dst[:end]
}
