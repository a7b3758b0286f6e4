package store

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"time"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// ring holds the newest entries, one after another in a buffer that wraps. Most are never read, and as objects
// they would cost the garbage collector a fifth of a forwarder's time. So nothing here has a pointer.
type ring struct {
	room int
	// data has records from oldest up to next. If they have wrapped, they go on from wrapAt to 0, and else that is 0.
	data                 []byte
	oldest, next, wrapAt int
	// index has the offset of each record that counts, by the hash of its key.
	index map[uint64]uint32

	seed      maphash.Seed
	epoch     time.Time
	onRemoved func(meter MeterID, wasEvicted bool)
}

// These are the offsets in a record, which ends with the key and the packet.
const (
	hashAt, originAt, cameAt              = 0, 8, 16
	ttlAt, meterAt, keyLenAt, packetLenAt = 24, 28, 32, 36
	kindAt, privateAt, aliasAt            = 40, 41, 42
	followsAt, slowAt, keyAt              = 43, 44, 45

	// indexShare of the room is left to the index, which is enough if all records are of the smallest kind.
	indexShare = 4
)

var le = binary.LittleEndian

func newRing(room int, onRemoved func(MeterID, bool)) ring {
	return ring{room: room - room/indexShare, index: map[uint64]uint32{}, seed: maphash.MakeSeed(), epoch: time.Now(), onRemoved: onRemoved}
}

func (r *ring) recordAt(offset int) (record, key, packet []byte) {
	record = r.data[offset:]
	packetAt := keyAt + int(le.Uint32(record[keyLenAt:]))
	end := packetAt + int(le.Uint32(record[packetLenAt:]))
	return record[:end], record[keyAt:packetAt], record[packetAt:end]
}

// get returns a copy, or nil.
func (r *ring) get(key string) *Entry {
	offset, found := r.index[maphash.String(r.seed, key)]
	if !found {
		return nil
	}
	record, itsKey, packet := r.recordAt(int(offset))
	if string(itsKey) != key {
		return nil
	}
	e := &Entry{
		Origin: Origin(le.Uint64(record[originAt:])), At: r.epoch.Add(time.Duration(le.Uint64(record[cameAt:]))),
		TTL: le.Uint32(record[ttlAt:]), Meter: MeterID(le.Uint32(record[meterAt:])), Kind: exchange.Kind(record[kindAt]),
		IsPrivate: record[privateAt] != 0, IsAlias: record[aliasAt] != 0, FollowsEarlier: record[followsAt] != 0,
		packed: bytes.Clone(packet),
	}
	if record[slowAt] != 0 {
		e.NoteTrouble(true, e.At)
	}
	return e
}

// put reports false for an entry that is larger than the ring.
func (r *ring) put(key string, e *Entry) bool {
	hash, length := maphash.String(r.seed, key), keyAt+len(key)+len(e.packed)
	if r.forget(hash, false); length > r.room {
		return false
	}
	r.makeRoom(length)
	record := r.data[r.next : r.next+length]
	le.PutUint64(record[hashAt:], hash)
	le.PutUint64(record[originAt:], uint64(e.Origin))
	le.PutUint64(record[cameAt:], uint64(e.At.Sub(r.epoch)))
	le.PutUint32(record[ttlAt:], e.TTL)
	le.PutUint32(record[meterAt:], uint32(e.Meter))
	le.PutUint32(record[keyLenAt:], uint32(len(key)))
	le.PutUint32(record[packetLenAt:], uint32(len(e.packed)))
	record[kindAt], record[privateAt], record[aliasAt] = byte(e.Kind), byteOf(e.IsPrivate), byteOf(e.IsAlias)
	record[followsAt], record[slowAt] = byteOf(e.FollowsEarlier), byteOf(e.Trouble.Load() != nil)
	copy(record[keyAt+copy(record[keyAt:], key):], e.packed)
	r.index[hash], r.next = uint32(r.next), r.next+length
	return true
}

func byteOf(flag bool) byte {
	if flag {
		return 1
	}
	return 0
}

// makeRoom frees so many bytes at next.
func (r *ring) makeRoom(length int) {
	if r.data == nil {
		r.data = make([]byte, r.room)
	}
	for {
		switch {
		case r.wrapAt == 0 && r.next+length <= r.room, r.wrapAt > 0 && r.next+length <= r.oldest:
			return
		case r.wrapAt == 0:
			r.wrapAt, r.next = r.next, 0
		case r.oldest == r.wrapAt:
			r.oldest, r.wrapAt = 0, 0
		default:
			record, _, _ := r.recordAt(r.oldest)
			hash := le.Uint64(record[hashAt:])
			if offset, found := r.index[hash]; found && int(offset) == r.oldest {
				r.forget(hash, true)
			}
			r.oldest += len(record)
		}
	}
}

func (r *ring) remove(key string) { r.forget(maphash.String(r.seed, key), false) }

// forget leaves the record's bytes until their turn comes.
func (r *ring) forget(hash uint64, wasEvicted bool) {
	if offset, found := r.index[hash]; found {
		delete(r.index, hash)
		r.onRemoved(MeterID(le.Uint32(r.data[offset+meterAt:])), wasEvicted)
	}
}

func (r *ring) keys() (keys []string) {
	for _, offset := range r.index {
		_, key, _ := r.recordAt(int(offset))
		keys = append(keys, string(key))
	}
	return keys
}

func (r *ring) size() int { return r.wrapAt + r.next - r.oldest }
