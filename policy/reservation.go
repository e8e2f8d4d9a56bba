package policy

import (
	"context"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// Reservation is work in flight, admitted by a [Limiter]. It must be released.
// Its methods are safe for concurrent use, and do nothing after Release.
type Reservation struct {
	limiter  *Limiter
	permit   admit.Permit
	released bool
}

// Reserve blocks, as Wait does, until work may start, and charges it. The work
// costs one request unless costs say otherwise.
func (l *Limiter) Reserve(ctx context.Context, costs ...quota.Cost) (*Reservation, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return l.reserve(ctx, costs, wait)
}

// TryReserve is Reserve without the waiting: a refusal is a *[LimitedError].
func (l *Limiter) TryReserve(costs ...quota.Cost) (*Reservation, error) {
	return l.reserve(context.Background(), costs, failWithReason)
}

func (l *Limiter) reserve(ctx context.Context, stated []quota.Cost, how onRefusal) (*Reservation, error) {
	costs, err := checkCosts(stated)
	if err != nil {
		return nil, err
	}
	r := &Reservation{limiter: l}
	request := admit.NewRequest()
	request.Costs = costs
	err = l.admit(ctx, &r.permit, &request, how)
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Observe passes on what the server said. A refusal pauses the limiter.
func (r *Reservation) Observe(report quota.Report) {
	l := r.limiter
	r.whileHeld(func(now quota.Instant) {
		r.permit.Observe(now, l.lock.Clock().Now(), &report, admit.DefaultMaxPause)
		if report.Throttled {
			l.line.queues.Paused(&l.line.root, now)
			l.line.recheck()
		}
	})
}

// Settle states what the work really cost in one unit. The difference from the
// estimate is refunded or charged.
func (r *Reservation) Settle(unit string, n int64) error {
	cost, err := admit.NewCost(unit, n)
	if err == nil {
		r.whileHeld(func(now quota.Instant) { r.permit.Settle(now, cost) })
	}
	return err
}

// Release ends the work.
func (r *Reservation) Release() { r.Finish(nil) }

// Finish is Release with the work's outcome, for policies that learn from failures.
func (r *Reservation) Finish(err error) {
	r.whileHeld(func(now quota.Instant) {
		r.released = true
		r.permit.EndWith(now, err)
	})
}

// whileHeld calls f under the lock, unless the reservation has been released.
func (r *Reservation) whileHeld(f func(now quota.Instant)) {
	l := r.limiter
	l.lock.Lock()
	defer l.lock.UnlockOrCrash()
	if !r.released {
		f(l.lock.Now())
	}
}
