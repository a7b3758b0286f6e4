package answer

import "slices"

// set finds duplicates. Most answers are small enough for it to allocate nothing.
type set[T comparable] struct {
	few  [16]T
	used int
	rest map[T]struct{}
}

// add reports whether value is new.
func (s *set[T]) add(value T) bool {
	if slices.Contains(s.few[:s.used], value) {
		return false
	}
	if s.used < len(s.few) {
		s.few[s.used] = value
		s.used++
		return true
	}
	if s.rest == nil {
		s.rest = map[T]struct{}{}
	}
	before := len(s.rest)
	s.rest[value] = struct{}{}
	return len(s.rest) > before
}
