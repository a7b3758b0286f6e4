package azuresync

import (
	"context"
	"sync"
)

// runner works until its context ends.
type runner interface{ Run(context.Context) }

// shared holds what equal stanzas run together, across server blocks and reloads.
type shared[T runner] struct {
	mu      sync.Mutex // guards running, and the counts in it
	running map[string]*running[T]
}

type running[T runner] struct {
	value   T
	holders int
	stop    func()
}

// hold returns what runs under the key, which is fresh if nothing did. The last release stops it, and reports so.
func (s *shared[T]) hold(key string, fresh T) (value T, release func() (stopped bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.running[key]
	if r == nil {
		r = &running[T]{value: fresh, stop: background(fresh.Run)}
		if s.running == nil {
			s.running = map[string]*running[T]{}
		}
		s.running[key] = r
	}
	r.holders++

	return r.value, func() bool {
		s.mu.Lock()
		r.holders--
		last := r.holders == 0
		if last {
			delete(s.running, key)
		}
		s.mu.Unlock()
		if last {
			r.stop()
		}
		return last
	}
}

// background starts run. stop ends its context, and waits for it.
func background(run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var done sync.WaitGroup
	done.Go(func() { run(ctx) })
	return func() {
		cancel()
		done.Wait()
	}
}
