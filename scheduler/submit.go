package scheduler

import (
	"context"

	"github.com/sluice/sluice/internal/lend"
	"github.com/sluice/sluice/quota"
)

// Submit queues job at a target and returns its future. Every failure, even one known at once,
// comes through the future.
//
// The job's context has ctx's values and ends when ctx does. Returning from the job does not end it.
// If ctx ends while the job waits, the job never runs.
//
// Submit blocks only at the queue limit, and while a new key's builder runs.
func Submit[T any](ctx context.Context, to Target, job func(context.Context) (T, error), opts ...JobOption) *Future[T] {
	f, invalid := newFuture(ctx, to.scheduler(), job, opts)
	f.job.submit(ctx, to, invalid)
	return f
}

func (j *job) submit(ctx context.Context, to Target, invalid error) {
	s := to.scheduler()
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	if j.acceptLocked(ctx, to, invalid) {
		s.contexts.Add(&j.ctx, true)
		j.enqueueLocked()
		s.workers.Dispatch()
	}
}

// Do is [Submit] and then waiting for the job to resolve. A job that can start at once runs on the
// caller's goroutine. If ctx ends, a waiting job is withdrawn; a running one is waited for.
func Do[T any](ctx context.Context, to Target, job func(context.Context) (T, error), opts ...JobOption) (T, error) {
	f, invalid := newFuture(ctx, to.scheduler(), job, opts)
	w := newWait(ctx)
	defer w.End()
	if a := f.job.submitForCaller(ctx, to, invalid, w); a != nil {
		a.run(takeNone)
	}
	r := f.ownResult(ctx)
	return r.Value, r.Err
}

// submitForCaller is submit for a caller who stays, and so watches the context itself. It returns
// an attempt if the job has started, for the caller to run.
func (j *job) submitForCaller(ctx context.Context, to Target, invalid error, w *lend.Wait) *attempt {
	s := to.scheduler()
	lends := w.Reaches(&s.lending)
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	if !j.acceptLocked(ctx, to, invalid) {
		return nil
	}
	if !lends {
		return j.startOrEnqueueLocked(nil)
	}
	w.BlockOnLocked(lendJob{j})
	return j.startOrEnqueueLocked(w)
}

// startOrEnqueueLocked starts an accepted job if it is the very next, and otherwise queues it and
// returns nil. w is the parent that waits for it, or nil.
func (j *job) startOrEnqueueLocked(w *lend.Wait) (a *attempt) {
	s := j.node.s
	s.workers.catchUpLocked()
	if s.queues.MayStartUnqueued(j) {
		s.room.letNextInLocked() // the job may have been given room that it does not need
		return j.startLocked()
	}
	j.enqueueLocked()
	if w != nil {
		w.PassLocked()
	}
	s.lock.Now()
	if s.queues.Next() == j {
		a = j.startLocked()
	}
	s.workers.Dispatch()
	return a
}

// acceptLocked gives a new job its node, and pins it there. If the job is invalid or cannot be
// queued, it resolves the job instead and returns false.
func (j *job) acceptLocked(ctx context.Context, to Target, invalid error) bool {
	s := to.scheduler()
	if o := j.options; o != nil {
		if o.Arrival == 0 { // a reservation that is retried keeps its age
			o.Arrival = s.queues.NextArrival()
			o.history = s.newHistoryLocked(ctx)
		}
		if o.queueTimeout > 0 {
			o.startQueueTimeout(s.lock.Now())
		}
	}
	err := invalid
	if err == nil {
		j.node, err = j.findRoomLocked(ctx, s, to)
	}
	if j.node == nil {
		j.node = &s.root.node // a failure must be counted somewhere
	}
	j.node.pinLocked()
	j.emitLocked(Submitted, nil)
	if err != nil {
		j.resolveLocked(err)
		s.room.letNextInLocked()
		return false
	}
	if j.options != nil && j.options.hasTenant {
		j.joinTenantLocked()
	}
	return true
}

func (o *jobOptions) startQueueTimeout(now quota.Instant) {
	if o.queueTimeout > 0 {
		o.StartBy = now.Add(o.queueTimeout)
	}
}

// findRoomLocked returns the job's node at a moment when there is room in the queue. With an error,
// it returns the node at which to count the failure, or nil. It may release the lock meanwhile.
func (j *job) findRoomLocked(ctx context.Context, s *Scheduler, to Target) (*node, error) {
	for {
		n, err := j.findNodeLocked(ctx, s, to)
		if err != nil || !s.room.fullLocked() {
			return n, err
		}

		j.node = n
		if err := s.queues.Hopeless(j, s.lock.Now()); err != nil {
			return n, err
		}
		roomKept, err := j.awaitRoomLocked(ctx, to)
		if err != nil {
			for n.transient { // a key may have been dropped meanwhile
				n = n.parent
			}
			return n, err
		}
		if roomKept {
			n, err = j.findNodeLocked(ctx, s, to)
			s.room.kept--
			return n, err
		}
	}
}

// findNodeLocked is findRoomLocked without regard to the queue limit.
func (j *job) findNodeLocked(ctx context.Context, s *Scheduler, to Target) (*node, error) {
	if s.state == closed { // so that no key is built
		return nil, ErrClosed
	}
	n, err := to.nodeLocked(&j.ctx)
	if err == nil {
		j.notePoolLocked(n, to)
		err = j.ctx.Err()
	}
	if err == nil && !s.takesLocked(ctx, j) {
		err = ErrClosed
	}
	return n, err
}
