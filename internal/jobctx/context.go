package jobctx

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Job is a pointer to what a context belongs to.
type Job interface {
	comparable

	// Finished reports whether the job has its result. It is called with no lock held.
	Finished() bool
}

// Context is the context of a job, or of one attempt that has a timeout. It is safe for concurrent
// use, and must not be copied. Every waiting job has one, so each word here counts.
type Context[J Job] struct {
	job      J
	base     context.Context
	ancestor atomic.Pointer[Context[J]] // the nearest, or nil; read it through liveAncestor
	state    atomic.Pointer[state[J]]   // nil until the context is waited on or has ended

	watch *watch[J] // while a Watcher has it, whose lock guards this
}

// state is the part of a context that is made on demand.
type state[J Job] struct {
	ending  atomic.Pointer[ending] // nil until the context is known to have ended; set under mu
	timeout *timeout[J]            // nil except in the context of an attempt

	mu        sync.Mutex
	done      chan struct{} // nil until it is needed
	following bool          // whether done has been made to follow the other sources
	cancelled *source       // ends when this context is cancelled or times out; nil until something follows it
}

// ending is why a context ended.
type ending struct {
	err error

	// cause is a cancelled context that has no values. context.Cause looks for a context of its own
	// package through Value, so only such a context can tell it the cause.
	cause context.Context
}

func newEnding(err, cause error) *ending {
	holder, cancel := context.WithCancelCause(context.Background())
	cancel(cause)
	return &ending{err, holder}
}

// Deadline implements [context.Context].
func (c *Context[J]) Deadline() (deadline time.Time, ok bool) {
	deadline, ok = c.base.Deadline()
	t := c.timeout()
	if t == nil || !t.visible || ok && deadline.Before(t.deadline) {
		return deadline, ok
	}
	return t.deadline, true
}

// Value implements [context.Context].
func (c *Context[J]) Value(key any) any {
	if _, ok := key.(innermostKey); ok {
		return c
	}
	if e := c.knownEnding(); e != nil {
		if holder := e.cause.Value(key); holder != nil {
			return holder
		}
	}
	return c.base.Value(key)
}

// Err implements [context.Context].
func (c *Context[J]) Err() error {
	isPlain := c.state.Load() == nil && c.ancestor.Load() == nil
	if isPlain && c.base.Err() == nil {
		return nil
	}
	e := c.findEnding()
	if e == nil {
		return nil
	}
	// The source that ended may not have reached this context's channel yet, and Err must not
	// be ahead of Done.
	return c.end(e).err
}

// findEnding returns why the context has ended, or nil if it has not.
func (c *Context[J]) findEnding() *ending {
	for link := c; link != nil; link = link.liveAncestor() {
		if e := link.knownEnding(); e != nil {
			return e
		}
	}
	if err := c.base.Err(); err != nil {
		return newEnding(err, context.Cause(c.ordinaryBase()))
	}
	if t := c.timeout(); t != nil && t.passedAfterAttempt() {
		return t.ending()
	}
	return nil
}

func (c *Context[J]) knownEnding() *ending {
	if s := c.state.Load(); s != nil {
		return s.ending.Load()
	}
	return nil
}

// Done implements [context.Context].
func (c *Context[J]) Done() <-chan struct{} {
	s := c.lockState()
	done := s.channel()
	first := !s.following
	if first {
		s.following = true
		s.startTimerIfNeeded()
	}
	s.mu.Unlock()

	if first && c.Err() == nil && c.canEndAbove() {
		c.followAbove(channel(done))
	}
	return done
}

// channel returns the Done channel. The state's lock must be held.
func (s *state[J]) channel() chan struct{} {
	if s.done == nil {
		s.done = make(chan struct{})
		if s.ending.Load() != nil {
			close(s.done)
		}
	}
	return s.done
}

// Await blocks until ready is closed or ctx ends. For most jobs' contexts it waits on the sources
// themselves, which spares it the cost of Done.
func Await[J Job](ctx context.Context, ready <-chan struct{}) {
	var cancelled <-chan struct{}
	if c, ok := ctx.(*Context[J]); ok && c.liveAncestor() == nil && c.timeout() == nil {
		s := c.lockState()
		cancelled = s.channel()
		s.mu.Unlock()
		ctx = c.base
	}
	select {
	case <-ready:
	case <-cancelled:
	case <-ctx.Done():
	}
}

// AfterFunc lets package context follow this one without a goroutine.
func (c *Context[J]) AfterFunc(f func()) (stop func() bool) {
	c.Done() // which starts the timer of a timeout, if that is needed
	call := &callback{f: f}
	c.followOwn(call)
	c.followAbove(call)
	return call.stop
}

// Cancel ends the context with context.Canceled and a cause, unless it has ended. The job must not
// have finished, since its descendants may then have dropped it.
func (c *Context[J]) Cancel(cause error) {
	if c.Err() == nil {
		c.end(newEnding(context.Canceled, cause))
	}
}

// end records why the context has ended and tells its followers, unless that has been done. It
// returns the ending that stands.
func (c *Context[J]) end(e *ending) *ending {
	s := c.lockState()
	defer s.mu.Unlock()
	if !s.ending.CompareAndSwap(nil, e) {
		return s.ending.Load()
	}
	if s.done != nil {
		closeOnce(s.done)
	}
	if s.cancelled != nil {
		s.cancelled.end()
	}
	return e
}

// lockState returns the state, locked. It makes one if there is none.
func (c *Context[J]) lockState() *state[J] {
	s := c.state.Load()
	if s == nil {
		c.state.CompareAndSwap(nil, new(state[J]))
		s = c.state.Load()
	}
	s.mu.Lock()
	return s
}

// followOwn has f acted on when this context is cancelled or times out.
func (c *Context[J]) followOwn(f follower) {
	s := c.lockState()
	defer s.mu.Unlock()
	if s.ending.Load() != nil {
		f.act()
		return
	}
	added := s.ownSource().add(f)
	if !added { // a timeout's timer has ended the source
		f.act()
	}
}

// ownSource needs the state's lock.
func (s *state[J]) ownSource() *source {
	if s.cancelled == nil {
		s.cancelled = new(source)
	}
	return s.cancelled
}

// canEndAbove reports whether an ancestor or the base can still end.
func (c *Context[J]) canEndAbove() bool { return c.base.Done() != nil || c.liveAncestor() != nil }

// followAbove has f acted on when an ancestor or the base ends.
func (c *Context[J]) followAbove(f follower) {
	for ancestor := c.liveAncestor(); ancestor != nil; ancestor = ancestor.liveAncestor() {
		ancestor.followOwn(f)
	}
	if c.base.Done() != nil {
		followBase(c.ordinaryBase(), f)
	}
}
