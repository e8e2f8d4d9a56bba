package scheduler

import (
	"errors"
	"time"

	"github.com/sluice/sluice/quota"
)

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

// StepBack makes the next Retry queue behind the requests that are waiting, so that one
// which keeps failing does not hold them up.
func (r *Reservation) StepBack() {
	r.s.lock.Lock()
	defer r.s.lock.UnlockOrCrash()
	r.steppedBack = true
}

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

// errRetried is what policies hear of a request that ends in Retry, which is given no error.
var errRetried = errors.New("the request failed, and is being retried")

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
