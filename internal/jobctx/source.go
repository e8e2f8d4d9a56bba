package jobctx

import (
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/list"
)

// source is something that ends once, and the followers that it must then act on.
//
// Making a weak pointer costs as much as the rest of a job, so a source holds its latest followers strongly.
// A source that ends soon, such as a request's context, then never makes one.
type source struct {
	mu     sync.Mutex
	recent []follower
	older  []follower // those that were alive when recent was last emptied, held weakly
	closed bool       // it has ended or been given up, and takes no more followers

	first [1]follower // spares most sources an allocation
}

// mostRecent bounds the followers that a source keeps from being collected, to about 16 kB.
const mostRecent = 128

// add reports whether the source took the follower.
func (s *source) add(f follower) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	if s.recent == nil {
		s.recent = s.first[:0]
	}
	if len(s.recent) == mostRecent {
		s.emptyRecent()
	}
	s.recent = append(s.recent, f)
	return true
}

// emptyRecent goes newest first. The runtime keeps the weak pointers into each block of memory in a list
// sorted by address, so in that order each goes in at the front.
func (s *source) emptyRecent() {
	for _, f := range slices.Backward(s.recent) {
		if !f.dead() {
			s.older = list.AppendPruning(s.older, f.weakened(), follower.dead)
		}
	}
	clear(s.first[:])
	clear(s.recent)
	s.recent = s.recent[:0]
}

// end acts on every follower.
func (s *source) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.older {
		f.act()
	}
	for _, f := range s.recent {
		f.act()
	}
	clear(s.first[:])
	s.older = nil
	s.recent = nil
	s.closed = true
}

// closeIfDeserted drops the dead followers, and weakens the rest so that they can be dead by the next call. If none
// is left, it closes the source and returns true.
func (s *source) closeIfDeserted() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.older = slices.DeleteFunc(s.older, follower.dead)
	s.emptyRecent()
	if len(s.older) < cap(s.older)/8 { // give back the memory of a burst
		s.older = slices.Clone(s.older)
	}
	s.closed = len(s.older) == 0
	return s.closed
}
