package scheduler

import (
	"cmp"
	"context"
	"errors"
	"slices"
)

// lifecycle is how far a scheduler has gone towards being closed.
type lifecycle uint8

const (
	open lifecycle = iota
	draining
	closed
)

// Wait blocks until no job is queued, running or in backoff, or ctx ends. It then does what
// [Scheduler.Flush] does. Given the context of one of the scheduler's own running jobs, it returns
// [ErrDeadlock].
func (s *Scheduler) Wait(ctx context.Context) error {
	if err := s.awaitIdle(ctx, open); err != nil {
		return err
	}
	return s.Flush(ctx)
}

// Flush waits until the servers of the scheduler's shared policies have heard of all that has
// happened so far: spends, unused grants, freed slots and pauses. It fails if ctx ends first or a
// server cannot be reached, and with no shared policy it does nothing.
func (s *Scheduler) Flush(ctx context.Context) error { return s.root.Flush(ctx) }

// Flush is [Scheduler.Flush], for the whole scheduler that the endpoint is in.
func (e *Endpoint) Flush(ctx context.Context) error { return e.node.s.lock.FlushReporters(ctx) }

// Shutdown refuses new jobs, except the children of running ones, and waits until the rest have
// resolved, and observers and the servers of shared policies have heard of it. If ctx ends first, it
// closes the scheduler and returns ctx's error. From inside a job it refuses new jobs and returns
// [ErrDeadlock] at once. It does not undo Pause.
func (s *Scheduler) Shutdown(ctx context.Context) error {
	err := s.awaitIdle(ctx, draining)
	if errors.Is(err, ErrDeadlock) {
		return err
	}
	_ = s.Close() // it never fails
	if err != nil {
		return err
	}
	s.workers.goroutines.Wait()
	return cmp.Or(s.Flush(ctx), s.flushFeeds(ctx))
}

// awaitIdle moves the scheduler on to a state, unless it is past that, and waits until no job is left.
func (s *Scheduler) awaitIdle(ctx context.Context, state lifecycle) error {
	if ctx == nil { // a panic under the lock would be taken for the library's own
		panic("scheduler: nil context")
	}
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	if state > s.state {
		s.state = state
		s.room.letAllInLocked()
		s.queues.Reconsider() // batches stop filling
		s.workers.Dispatch()
	}
	if s.enclosingLocked(ctx) != nil {
		return ErrDeadlock
	}
	if s.root.node.pins == 0 {
		return nil
	}
	if s.idle == nil {
		s.idle = make(chan struct{})
	}
	idle := s.idle
	s.lock.Await(idle, ctx.Done())
	if s.idle == idle { // it has not been closed
		return ctx.Err()
	}
	return nil
}

// takesLocked reports whether the scheduler still takes a job that is submitted with ctx. While it
// drains, it takes only what belongs to work that it has begun.
func (s *Scheduler) takesLocked(ctx context.Context, j *job) bool {
	if s.state != draining {
		return s.state == open
	}
	isRetry := j.options != nil && j.options.attempts > 0
	return isRetry || s.enclosingLocked(ctx) != nil
}

// Close fails every waiting job with [ErrClosed] and cancels the contexts of the running ones. It
// does not wait for them, so it is safe inside a job. It always returns nil.
func (s *Scheduler) Close() error {
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	s.state = closed
	s.room.letAllInLocked()
	// What is in backoff is known only by its alarm. It goes first, since a dispatch would queue any
	// that is due. The alarms of package lend stay, since they may be for a job of another scheduler.
	for _, owner := range slices.Collect(s.alarms.Owners) {
		switch owner := owner.(type) {
		case *job:
			s.alarms.Clear(owner)
			owner.failLocked(ErrClosed)
		case *retryingCaller:
			s.alarms.Clear(owner)
			owner.end()
		case *node:
			s.alarms.Clear(owner)
		}
	}
	waitingJobs{s}.Ended(s.root.node.Jobs(), ErrClosed)
	for _, a := range s.running.allLocked() {
		a.job.ctx.Cancel(ErrClosed)
	}
	return nil
}
