package scheduler

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/alarm"
	"github.com/sluice/sluice/internal/jobctx"
	"github.com/sluice/sluice/quota"
)

// Reservation is admission for one request that the caller makes itself, for code such as a
// transport, whose work does not end when a func returns. It must be released. Its methods are safe
// for concurrent use. Those that report on the request do nothing after Release.
type Reservation struct {
	s   *Scheduler
	own ticket

	// parent is the job that the request is made inside, or nil. The request counts on that job's
	// path too. The first one is paid for by the job's own attempt, and each later one by a surcharge.
	parent        *job
	parentAttempt int32
	surcharge     *ticket

	answered    bool
	steppedBack bool
}

// Reserve queues as a job would, and returns when the request may be made. Windows count it until
// it has been Sent, observed or released. [Retry] does not apply, and it is for the caller to
// enforce a [RunTimeout].
//
// A Tracker that holds the request only on a guess lets it go, even out of turn, once it has used
// half of the time to its deadline.
//
// Inside a job of the same scheduler, the job's admission pays for its first reservation, and every
// later one is charged to the job's path again, at the job's costs unless it states its own. They
// share the job's slots and go ahead of jobs that have not started, so they never wait for their
// own job. At a gate that the job is not in they wait as any job would, and the job lends nothing
// meanwhile. What they observe reaches the job's policies too.
func Reserve(ctx context.Context, to Target, opts ...JobOption) (*Reservation, error) {
	if j := jobctx.JobOf[*job](ctx); j != nil {
		if b, inBatch := j.task.(*batch); inBatch {
			return b.reserve(func() (*Reservation, error) { return reserve(ctx, to, opts) })
		}
	}
	return reserve(ctx, to, opts)
}

func reserve(ctx context.Context, to Target, opts []JobOption) (*Reservation, error) {
	s := to.scheduler()
	r := &Reservation{s: s}
	o := &r.own.options
	if err := o.init(opts); err != nil {
		return nil, err
	}
	o.Timing = admit.SentLater
	r.own.prepare(ctx)
	deadline, hasDeadline := ctx.Deadline()

	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	startBy := quota.Forever
	if hasDeadline && s.lock.RealTime() {
		startBy = admit.InstantOf(deadline)
	}
	if o.queueTimeout > 0 {
		startBy = min(startBy, s.lock.Now().Add(o.queueTimeout))
	}
	if startBy != quota.Forever {
		o.LastCall = halfway(s.lock.Now(), startBy)
	}
	return r.reserveLocked(ctx, to)
}

// Retry releases r, waits for backoff and reserves again with the same options, ahead of requests
// that are newer than r. to must belong to the same scheduler.
func (r *Reservation) Retry(ctx context.Context, to Target, backoff time.Duration) (*Reservation, error) {
	s := r.s
	must(to.scheduler() == s, "Retry: the target belongs to another scheduler")
	must(ctx != nil, "Retry: ctx is nil")
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()

	next := &Reservation{s: s}
	next.own.copyFrom(ctx, &r.own)
	next.own.options.KeepsAge = !r.steppedBack
	if r.own.startedAt >= r.own.options.LastCall {
		next.own.options.LastCall = quota.Forever // a request gets one last call
	}

	// The pin keeps Wait and Shutdown from taking the gap between the attempts for the end.
	next.own.pinned = &s.root.node
	next.own.pinned.pinLocked()
	defer next.own.unpinLocked()
	r.endLocked(errRetried, func(j *job) {
		j.countRetryLocked(nil)
		j.retireLocked(nil)
	})
	if backoff > 0 {
		s.workers.Dispatch()
		s.awaitBackoffLocked(ctx, to, backoff)
	}
	held, err := next.reserveLocked(ctx, to)
	if next.own.job.node == nil { // its surcharge failed, so it was never accepted
		r.own.job.emitLocked(Finished, err)
	}
	s.workers.Dispatch()
	return held, err
}

// retryingCaller is a caller of Retry in its backoff.
type retryingCaller struct {
	alarm alarm.Alarm
	end   func()
}

func (b *retryingCaller) Alarm() *alarm.Alarm { return &b.alarm }
func (b *retryingCaller) Wake(quota.Instant)  { b.end() }

// awaitBackoffLocked releases the lock until a time has passed. It returns early if ctx ends, to is
// cancelled or the scheduler is closed, and leaves it to the reservation that follows to report that.
func (s *Scheduler) awaitBackoffLocked(ctx context.Context, to Target, d time.Duration) {
	over := make(chan struct{})
	b := &retryingCaller{end: sync.OnceFunc(func() { close(over) })}
	if s.state == closed || onCancelLocked(to, func(error) { b.end() }) != nil {
		return
	}
	s.alarms.Set(b, s.lock.Now().Add(d))
	s.lock.Await(over, ctx.Done())
	s.alarms.Clear(b)
}

func (r *Reservation) reserveLocked(ctx context.Context, to Target) (*Reservation, error) {
	r.parent = r.s.enclosingLocked(ctx)
	if r.parent != nil {
		if err := r.chargeParentLocked(ctx, to); err != nil {
			return nil, err
		}
		r.own.shareWith(r.parent, true)
	}
	if err := r.own.awaitAdmissionLocked(ctx, to); err != nil {
		r.refundParentLocked()
		return nil, err
	}
	return r, nil
}

// chargeParentLocked pays for the request on the path of the job that makes it.
func (r *Reservation) chargeParentLocked(ctx context.Context, to Target) error {
	parent, o := r.parent, &r.own.options
	r.parentAttempt = parent.attemptNumberLocked()
	if parent.options != nil && parent.options.Costs != nil {
		costs := slices.Clone(parent.options.Costs)
		for _, cost := range o.Costs {
			costs = admit.WithCost(costs, cost)
		}
		o.Costs = costs
	}

	a := parent.attemptLocked()
	if !a.admissionUsed {
		a.admissionUsed = true
		a.permit.Progress(r.s.lock.Now(), quota.Unsent)
		return nil
	}
	if a.permit.Answered() { // so the job has no request under way while this one waits
		a.permit.Stall()
		defer func() {
			if r.parentAttemptLocked() != nil {
				a.permit.Unstall()
			}
		}()
	}
	surcharge := new(ticket)
	surcharge.copyFrom(ctx, &r.own)
	surcharge.options.KeepsAge = o.attempts > 0
	surcharge.shareWith(parent, false)
	surcharge.hideLocked(r.s)
	r.surcharge = surcharge
	if err := onCancelLocked(to, surcharge.job.withdrawLocked); err != nil {
		return err
	}
	return surcharge.awaitAdmissionLocked(ctx, pinnedNode{parent.siteLocked()})
}

// refundParentLocked undoes chargeParentLocked, for a request that was never admitted.
func (r *Reservation) refundParentLocked() {
	now := r.s.lock.Now()
	if r.surcharge != nil {
		j := &r.surcharge.job
		a := j.attemptLocked()
		a.permit.Void(now)
		a.releaseLocked(context.Canceled)
		j.retireLocked(nil)
		r.s.workers.Dispatch()
	} else if a := r.parentAttemptLocked(); a != nil {
		a.admissionUsed = false
		a.permit.Progress(now, quota.Sent) // the job counts again as one that has made no reservation
	}
}

// parentAttemptLocked returns the attempt that made the request, if that is still under way.
func (r *Reservation) parentAttemptLocked() *attempt {
	if r.parent == nil || r.parent.phase != running || r.parent.attemptNumberLocked() != r.parentAttempt {
		return nil
	}
	return r.parent.attemptLocked()
}

// attemptNumberLocked tells one attempt of a running job from the next.
func (j *job) attemptNumberLocked() int32 {
	if j.options == nil {
		return 1
	}
	return j.options.attempts
}

// pinnedNode is the target of a node that a running job keeps in the tree.
type pinnedNode struct{ node *node }

func (p pinnedNode) scheduler() *Scheduler                     { return p.node.s }
func (p pinnedNode) nodeLocked(context.Context) (*node, error) { return p.node, nil }
