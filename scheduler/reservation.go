package scheduler

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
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

// Sent tells the policies that the request has left. A window's margin is measured from
// here. After Observe, it has no effect.
func (r *Reservation) Sent() { r.progress(quota.Sent) }

// Unsent takes back Sent, for a request that turns out to be waiting for a connection.
// After Observe, it has no effect.
func (r *Reservation) Unsent() { r.progress(quota.Unsent) }

func (r *Reservation) progress(kind quota.EventKind) {
	r.withPayers(func(a *attempt, now quota.Instant) {
		if !r.answered {
			a.permit.Progress(now, kind)
		}
	})
}

// Observe passes on what the server said, as [Observe] does for a job. It returns
// how long the request's target is now paused for.
func (r *Reservation) Observe(report quota.Report) (pause time.Duration) {
	r.withPayers(func(a *attempt, now quota.Instant) {
		a.observeLocked(now, &report)
		if a.job != &r.own.job {
			return
		}
		r.answered = true
		if report.Throttled {
			a.job.countRefusalLocked()
		}
		if parent := r.parentAttemptLocked(); parent != nil {
			parent.throttled.Store(report.Throttled) // so that the job's Retry sees the refusal
		}
		pause = max(a.job.siteLocked().PausedUntil().Sub(now), 0)
	})
	return pause
}

// Now reads the scheduler's clock, which is the one that a report's times must be on.
func (r *Reservation) Now() time.Time { return r.s.clock.Now() }

// RunTimeout returns what the option of that name set, or 0.
func (r *Reservation) RunTimeout() time.Duration { return r.own.options.runTimeout }

// Settle states what the request really cost, as [Settle] does for a job.
func (r *Reservation) Settle(unit string, n int64) error {
	cost, err := newCost(unit, n)
	if err == nil {
		r.withPayers(func(a *attempt, now quota.Instant) { a.settleLocked(now, cost) })
	}
	return err
}

// BlameMember has the request count as a failure of the [Pool]'s member or the [Choice]'s candidate that it started at,
// even if it ends without an error. It is for an answer that another might have bettered, such as a 403.
func (r *Reservation) BlameMember() {
	r.withPayers(func(a *attempt, _ quota.Instant) {
		if a.job == &r.own.job {
			a.blamesMember = true
		}
	})
}

// Release ends the request and frees its slots.
func (r *Reservation) Release() { r.Finish(nil) }

// Finish is Release with the request's outcome. If err is not nil, policies, statistics and
// observers count the request as failed with it.
func (r *Reservation) Finish(err error) {
	r.s.lock.Lock()
	defer r.s.lock.UnlockOrCrash()
	r.endLocked(err, func(j *job) { j.resolveLocked(err) })
	r.s.workers.Dispatch()
}

// endLocked ends the request with err, unless it has been released. conclude must finish its own job.
func (r *Reservation) endLocked(err error, conclude func(*job)) {
	now := r.s.lock.Now()
	for a := range r.payersLocked {
		j := a.job
		if j == r.parent { // the job goes on, and hears that its request is over
			a.permit.Progress(now, quota.Lost)
			continue
		}
		a.permit.EndWith(now, err)
		a.releaseLocked(err)
		if j == &r.own.job {
			conclude(j)
		} else {
			j.retireLocked(nil)
		}
	}
}

// withPayers calls f, under the lock, for each attempt that pays for the request.
func (r *Reservation) withPayers(f func(*attempt, quota.Instant)) {
	r.s.lock.Lock()
	defer r.s.lock.UnlockOrCrash()
	now := r.s.lock.Now()
	for a := range r.payersLocked {
		f(a, now)
	}
	r.s.workers.Dispatch()
}

// payersLocked yields the attempts that pay for the request: one on its parent's path, if it has a
// parent, and then its own. It yields none once the request has been released.
func (r *Reservation) payersLocked(yield func(*attempt) bool) {
	if r.own.job.phase != running {
		return
	}
	onParentsPath := r.parentAttemptLocked()
	if r.surcharge != nil {
		onParentsPath = r.surcharge.job.attemptLocked()
	}
	if onParentsPath == nil || yield(onParentsPath) {
		yield(r.own.job.attemptLocked())
	}
}
