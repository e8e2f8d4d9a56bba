package scheduler

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// Sent tells the policies that the request has left. A rolling window's margin is
// measured from here. After Observe, it has no effect.
func (r *Reservation) Sent() { r.progress(quota.Sent) }

// Unsent takes back Sent, for a request that turns out to be waiting for a connection.
// After Observe, it has no effect.
func (r *Reservation) Unsent() { r.progress(quota.Unsent) }

func (r *Reservation) progress(kind quota.EventKind) {
	r.whileHeld(func(run *run, now quota.Instant) {
		if !r.answered {
			run.permit.Progress(now, kind)
		}
	})
}

// Observe passes on what the server said, as [Observe] does for a job. It returns
// how long the request's target is now paused for.
func (r *Reservation) Observe(report quota.Report) (pause time.Duration) {
	s := r.s
	r.whileHeld(func(run *run, now quota.Instant) {
		s.observeLocked(run, now, &report)
		if run.job != &r.own.job {
			return
		}
		r.answered = true
		s.countRefusalLocked(run.job, &report)
		if host := r.hostRunLocked(); host != nil {
			host.throttled.Store(report.Throttled)
		}
		pause = max(run.job.node.stage.PausedUntil().Sub(now), 0)
	})
	return pause
}

// Now reads the scheduler's clock, which is the one that a report's times must be on.
func (r *Reservation) Now() time.Time { return r.s.clock.Now() }

// RunTimeout returns what the option of that name set, or 0.
func (r *Reservation) RunTimeout() time.Duration { return r.own.terms.runTimeout }

// StepBack makes the next Retry queue behind the requests that are waiting, so that one
// which keeps failing does not hold them up.
func (r *Reservation) StepBack() {
	r.s.lock.Lock()
	defer r.s.lock.Unlock()
	r.steppedBack = true
}

// Settle states what the request really cost, as [Settle] does for a job.
func (r *Reservation) Settle(unit string, n int64) error {
	cost, err := newCost(unit, n)
	if err == nil {
		r.whileHeld(func(run *run, now quota.Instant) { r.s.settleLocked(run, now, cost) })
	}
	return err
}

// Release ends the request and frees its slots.
func (r *Reservation) Release() { r.Finish(nil) }

// Finish is Release with the request's outcome. If err is not nil, statistics and
// observers count the request as failed with it.
func (r *Reservation) Finish(err error) {
	r.s.lock.Lock()
	defer r.s.lock.Unlock()
	r.releaseLocked(r.s.nowLocked(), err, false)
	r.s.kickLocked()
}

func (r *Reservation) releaseLocked(now quota.Instant, err error, retrying bool) {
	s := r.s
	r.eachRunLocked(now, func(run *run, now quota.Instant) {
		j := run.job
		switch {
		case j == r.host:
			run.permit.Progress(now, quota.Lost)
		case j == &r.own.job && !retrying:
			s.finishLocked(run, now, err, false)
		default:
			run.permit.End(now)
			s.vacateLocked(run)
			if j == &r.own.job {
				s.countRetryLocked(j, nil)
			}
			j.state.Store(resolved)
			j.node.unpinLocked()
		}
	})
}

func (r *Reservation) whileHeld(f func(*run, quota.Instant)) {
	r.s.lock.Lock()
	defer r.s.lock.Unlock()
	r.eachRunLocked(r.s.nowLocked(), f)
	r.s.kickLocked()
}

// eachRunLocked calls f for each run that pays for the request, unless it has been released.
func (r *Reservation) eachRunLocked(now quota.Instant, f func(*run, quota.Instant)) {
	s := r.s
	if r.own.job.state.Load() != running {
		return
	}
	if r.extra != nil {
		f(s.runs[r.extra.job.slot], now)
	} else if host := r.hostRunLocked(); host != nil {
		f(host, now)
	}
	f(s.runs[r.own.job.slot], now)
}

// hostRunLocked returns the run of the job that made the request, if that attempt
// is still under way.
func (r *Reservation) hostRunLocked() *run {
	if r.host == nil || r.host.state.Load() != running || r.host.attempt() != r.attempt {
		return nil
	}
	return r.s.runs[r.host.slot]
}
