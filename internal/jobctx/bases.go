package jobctx

import (
	"context"
	"runtime"
	"sync"

	"github.com/sluice/sluice/internal/list"
)

// bases has a source for the Done channel of each base that has followers. It is shared by all
// schedulers because the sweep is: that is driven by the garbage collector, and must go on after a
// scheduler has been closed.
var bases struct {
	mu           sync.Mutex // nothing else is locked while it is held
	byDone       list.Map[<-chan struct{}, *baseSource]
	sweepPlanned bool
}

// baseSource is the source that ends when a base does.
type baseSource struct {
	source
	done <-chan struct{}

	// detach stops its context.AfterFunc. It is nil until that has been set up, and bases.mu guards it.
	detach func() bool
}

// followBase has f acted on when base, which must be able to end, does.
func followBase(base context.Context, f follower) {
	s, isNew := sourceOf(base.Done())
	for !s.add(f) { // it has just been closed
		s.forget()
		s, isNew = sourceOf(base.Done())
	}
	if isNew {
		s.attach(base)
	}
}

func sourceOf(done <-chan struct{}) (s *baseSource, isNew bool) {
	bases.mu.Lock()
	defer bases.mu.Unlock()
	if known := bases.byDone.Get(done); known != nil {
		return known, false
	}
	s = &baseSource{done: done}
	bases.byDone.Set(done, s)
	return s, true
}

func (s *baseSource) attach(base context.Context) {
	detach := context.AfterFunc(base, func() {
		s.end()
		s.forget()
	})
	bases.mu.Lock()
	defer bases.mu.Unlock()
	s.detach = detach
	planSweep()
}

// forget removes a source that has been closed, unless a newer one has taken its place.
func (s *baseSource) forget() {
	bases.mu.Lock()
	defer bases.mu.Unlock()
	if bases.byDone.Get(s.done) == s {
		bases.byDone.Delete(s.done)
	}
}

// planSweep has sweep called after the next garbage collection, which is when followers die. bases.mu
// must be held.
func planSweep() {
	if !bases.sweepPlanned {
		bases.sweepPlanned = true
		// An object with no pointer could be batched with others, and never be collected.
		garbage := new(*byte)
		runtime.AddCleanup(garbage, func(struct{}) { sweep() }, struct{}{})
	}
}

// sweep lets go of the bases that have no live follower.
func sweep() {
	for _, s := range beginSweep() {
		if s.closeIfDeserted() {
			s.detach()
			s.forget()
		}
	}
}

// beginSweep returns the sources that are attached and, if there is any, plans the next sweep.
func beginSweep() (attached []*baseSource) {
	bases.mu.Lock()
	defer bases.mu.Unlock()
	bases.sweepPlanned = false
	for _, s := range bases.byDone.All {
		if s.detach != nil {
			attached = append(attached, s)
		}
	}
	if attached != nil {
		planSweep()
	}
	return attached
}
