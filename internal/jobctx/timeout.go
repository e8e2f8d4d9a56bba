package jobctx

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/list"
)

// Timeouts makes the contexts of attempts that have a timeout.
//
// Such a context ends at its deadline even if the attempt has returned by then. Package context
// counts on that: it sets no timer for a child whose parent has an earlier deadline.
//
// While the attempt runs, the scheduler's alarm calls [Context.Expire]. Afterwards Err reads the
// clock, and there is a timer only if Done has been called. That timer holds nothing but the
// followers, and is stopped once they are all dead.
type Timeouts[J Job] struct {
	Clock    clock.Clock
	RealTime bool  // whether the clock is the one that contexts' deadlines are on
	Cause    error // what context.Cause gives after a timeout

	mu     sync.Mutex
	timers []timer
}

// timer ends the source of a context whose attempt has returned.
type timer struct {
	source *source
	stop   func() bool
}

// timeout is the part of an attempt's context that a job's lacks.
type timeout[J Job] struct {
	owner    *Timeouts[J]
	ofJob    *Context[J] // the context of the attempt's job
	deadline time.Time
	visible  bool // whether Deadline may report it

	returned atomic.Bool // whether the attempt has
}

// Begin returns the context for an attempt, which starts now, at the job whose context is ofJob.
func (ts *Timeouts[J]) Begin(ofJob *Context[J], limit time.Duration) *Context[J] {
	t := &timeout[J]{owner: ts, ofJob: ofJob, deadline: ts.Clock.Now().Add(limit), visible: ts.RealTime}
	c := &Context[J]{job: ofJob.job, base: ofJob.base}
	c.ancestor.Store(ofJob)
	c.state.Store(&state[J]{timeout: t})
	return c
}

func (c *Context[J]) timeout() *timeout[J] {
	if s := c.state.Load(); s != nil {
		return s.timeout
	}
	return nil
}

// Expire ends the context of an attempt whose time is up, unless it has ended.
func (c *Context[J]) Expire() {
	if c.Err() == nil {
		c.end(c.timeout().ending())
	}
}

// AttemptReturned tells the context of an attempt that Expire will not be called.
func (c *Context[J]) AttemptReturned() {
	s := c.lockState()
	defer s.mu.Unlock()
	s.timeout.returned.Store(true)
	s.startTimerIfNeeded()
}

func (t *timeout[J]) ending() *ending { return newEnding(context.DeadlineExceeded, t.owner.Cause) }

func (t *timeout[J]) passedAfterAttempt() bool {
	return t.returned.Load() && !t.owner.Clock.Now().Before(t.deadline)
}

// startTimerIfNeeded is called, with the state's lock held, when Done is first called and when
// the attempt returns. The later of the two starts the timer.
func (s *state[J]) startTimerIfNeeded() {
	t := s.timeout
	if t == nil || !t.returned.Load() || !s.following || s.ending.Load() != nil {
		return
	}
	own := s.ownSource()
	own.add(channel(s.done).weakened())
	t.owner.keep(timer{own, admit.AfterOn(t.owner.Clock, admit.InstantOf(t.deadline), own.end)})
}

// keep notes a timer, and now and then stops those that nobody needs any more. The sweep cannot do
// that, since a timer that was made in a synctest bubble must not be stopped from outside it.
func (ts *Timeouts[J]) keep(t timer) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.timers = list.AppendPruning(ts.timers, t, func(t timer) bool {
		deserted := t.source.closeIfDeserted()
		if deserted {
			t.stop()
		}
		return deserted
	})
}
