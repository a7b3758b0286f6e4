package seqforward

import "sync"

// flights joins identical questions. It is around the whole of failover, so an upstream's
// health is judged once for each real exchange.
type flights struct {
	mu    sync.Mutex // guards byKey, and the fields of each flight until it has its result
	byKey map[flightKey]*flight
}

// flightKey keeps TCP clients apart, since the question of a UDP client may settle for a truncated reply.
type flightKey struct {
	key string
	tcp bool
}

// flight can go on after it has a result, which is then a stale reply. Those who join get that at once.
type flight struct {
	// done is made by the first to join, since most flights have no one but their leader.
	done      chan struct{}
	result    result
	hasResult bool
}

// enter returns the flight for a key. The caller leads it if it is new, and else may wait for its done.
func (f *flights) enter(key flightKey) (current *flight, leads bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if current = f.byKey[key]; current == nil {
		if f.byKey == nil {
			f.byKey = map[flightKey]*flight{}
		}
		current = new(flight)
		f.byKey[key] = current
		return current, true
	}
	if current.done == nil {
		if current.done = make(chan struct{}); current.hasResult {
			close(current.done)
		}
	}
	return current, false
}

// publish gives a flight its result, unless it has one.
func (f *flights) publish(led *flight, got result) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if led.hasResult {
		return
	}
	got.reply = nil // that is the leader's own
	led.result, led.hasResult = got, true
	if led.done != nil {
		close(led.done)
	}
}

func (f *flights) leave(key flightKey) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.byKey, key)
}
