package scheduler

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/jobctx"
	"github.com/sluice/sluice/quota"
)

// Observe passes on what the server said to the job whose context is ctx. Its
// readings go to the nearest Tracker up the job's path. A refusal pauses the job's
// own endpoint or key and that Tracker's, and all above them if it is global.
// Outside a running job, Observe does nothing.
func Observe(ctx context.Context, r quota.Report) {
	withAttempt(ctx, func(a *attempt, now quota.Instant) {
		a.observeLocked(now, &r)
		if r.Throttled {
			a.job.countRefusalLocked()
		}
	})
}

// Settle states what the job whose context is ctx really cost in one unit. The
// difference from its estimate is refunded or charged, to its policies and to its share
// (see [Weight]). It fails only for a negative cost or an empty unit. Outside a running
// job, it does nothing.
func Settle(ctx context.Context, unit string, n int64) error {
	cost, err := newCost(unit, n)
	if err == nil {
		withAttempt(ctx, func(a *attempt, now quota.Instant) { a.settleLocked(now, cost) })
	}
	return err
}

func newCost(unit string, n int64) (quota.Cost, error) {
	cost, err := admit.NewCost(unit, n)
	if err != nil {
		err = fmt.Errorf("scheduler: %w", err)
	}
	return cost, err
}

// withAttempt calls f under the lock, if ctx is that of a running job.
func withAttempt(ctx context.Context, f func(*attempt, quota.Instant)) {
	j := jobctx.JobOf[*job](ctx)
	if j == nil {
		return
	}
	s := j.node.s
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	if j.phase == running {
		f(j.attemptLocked(), s.lock.Now())
		s.workers.Dispatch()
	}
}

// settleLocked replaces the attempt's estimate in one unit with the real cost.
func (a *attempt) settleLocked(now quota.Instant, cost quota.Cost) {
	n := a.job.siteLocked()
	if a.hadTurn {
		n.s.queues.Settle(now, a.job, &a.permit, cost)
	} else {
		a.permit.Settle(now, cost)
	}
	n.s.queues.Charged(&n.Node)
}

// observeLocked passes a server's report to the attempt's policies.
func (a *attempt) observeLocked(now quota.Instant, report *quota.Report) {
	n := a.job.siteLocked()
	s := n.s
	a.permit.Observe(now, s.clock.Now(), report, s.maxPause)
	a.throttled.Store(report.Throttled)
	s.queues.Charged(&n.Node)
	if !report.Throttled {
		return
	}
	s.queues.Paused(&n.Node, now)
	if o := a.job.options; o != nil && o.member != nil {
		pool := o.member.pool
		s.queues.MembersPaused(&pool.Pool, &pool.waitsAt.Node)
	}
}

func (j *job) countRefusalLocked() {
	j.addTotalsLocked(totals{refused: 1})
	s := j.node.s
	s.history.At(s.lock.Latest()).Refused++
	j.emitLocked(Refused, nil)
	if j.options != nil && j.options.asBatch != nil {
		j.options.asBatch.emitLocked(Refused)
	}
}
