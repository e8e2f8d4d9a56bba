package policy

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// Limiter applies policies without a scheduler. It is safe for concurrent use.
//
// Allow, Consume and Wait count work that takes no time. A [Gate] or a [Tracker]
// must see work end, so with one of those use Reserve or TryReserve.
//
// Waiters are served in order, and no other call overtakes them. With a shared
// policy, even the calls that do not wait may take a trip to its server.
type Limiter struct {
	// These never change.
	canSpend     bool           // whether Allow can use admit.Lock.Spend, and so skip the permit
	needsRelease error          // why work cannot be counted as instant, if it cannot
	remotes      []admit.Remote // the rules of its shared policies

	// lock is shared with the policies, and guards the rest.
	lock      admit.Lock
	line      callerLine
	immediate admit.Permit // for work that takes no time
}

// NewLimiter returns a limiter that admits work when all of ps do.
func NewLimiter(ps ...Policy) *Limiter { return NewLimiterWithClock(clock.New(), ps...) }

// NewLimiterWithClock is [NewLimiter] on another clock.
func NewLimiterWithClock(c clock.Clock, ps ...Policy) *Limiter {
	if c == nil {
		panic("policy: NewLimiterWithClock: clock is nil")
	}
	l := new(Limiter)
	l.lock.Bind(c)
	root := &l.line.root
	must("NewLimiter", root.Attach(&l.lock, nil, Chain(ps...)))
	l.lock.Lock()
	defer l.lock.UnlockOrCrash()
	root.Enter()
	l.line.init(&l.lock)
	l.canSpend = root.CanSpend()
	for _, link := range root.Links() {
		if remote, ok := link.Meter.Rule.(admit.Remote); ok {
			l.remotes = append(l.remotes, remote)
		}
		if kind := link.Meter.Kind; kind.Holds {
			l.needsRelease = fmt.Errorf("%s: %w", kind.Name, ErrNeedsRelease)
		}
	}
	return l
}

// Allow reports whether one request may go now, and counts it if so. It panics
// where Consume would return [ErrNeedsRelease] or [ErrNoCost], since no answer
// would be right.
func (l *Limiter) Allow() bool {
	if l.canSpend {
		if ok, decided := l.lock.Spend(&l.line.root.Stage); decided {
			return ok
		}
	}
	err := l.admitImmediate(context.Background(), nil, failCheaply)
	if errors.Is(err, ErrNeedsRelease) || errors.Is(err, ErrNoCost) {
		panic("policy: Limiter.Allow: " + err.Error())
	}
	return err == nil
}

// Consume counts n requests if they may go now. If not, it counts none and
// returns a *[LimitedError], or [ErrCostTooHigh] if they never could.
func (l *Limiter) Consume(n int64) error {
	if n == 1 {
		return l.admitImmediate(context.Background(), nil, failWithReason)
	}
	costs, err := checkCosts([]quota.Cost{{Unit: quota.Requests, N: n}})
	if err != nil {
		return err
	}
	return l.admitImmediate(context.Background(), costs, failWithReason)
}

// Wait blocks until one request may go, and counts it. If ctx ends first, nothing
// is counted. A wait that is sure to pass ctx's deadline fails at once, with an
// error that matches both [context.DeadlineExceeded] and *[LimitedError].
//
// A window counts the request from this moment, with no margin for its
// journey. For calls to a server, [Limiter.Reserve] is safer.
func (l *Limiter) Wait(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return l.admitImmediate(ctx, nil, wait)
}

// Flush waits until the servers of the limiter's shared policies have heard of all that
// has happened so far: spends, refunds, freed slots and pauses. Call it before the process
// exits. It fails if ctx ends first or a server cannot be reached, and with no shared policy
// it does nothing.
func (l *Limiter) Flush(ctx context.Context) error { return l.lock.FlushReporters(ctx) }

// State returns a snapshot of each policy.
func (l *Limiter) State() []quota.State {
	l.lock.Lock()
	defer l.lock.UnlockOrCrash()
	return l.line.root.States(l.lock.Now())
}

// admitImmediate admits work that takes no time.
func (l *Limiter) admitImmediate(ctx context.Context, costs []quota.Cost, how onRefusal) error {
	if l.needsRelease != nil {
		return l.needsRelease
	}
	request := admit.NewRequest()
	request.Costs = costs
	request.Timing = admit.Immediate
	return l.admit(ctx, &l.immediate, &request, how)
}

// maxWithdrawal bounds how long a call that has failed waits for the servers of shared policies.
const maxWithdrawal = 250 * time.Millisecond

// admit charges a request to a permit, or returns why not.
func (l *Limiter) admit(ctx context.Context, p *admit.Permit, request *admit.Request, how onRefusal) error {
	withdrawals, err := l.decide(ctx, p, request, how)
	if len(withdrawals) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), maxWithdrawal)
		defer cancel()
		_ = admit.Await(ctx, withdrawals) // err is the answer either way
	}
	return err
}

// decide is the part of admit that holds the lock.
//
// A call that fails may have left a place in a fleet's queue, or a grant that another policy kept it
// from using. Those must go back before the call returns, since the process may exit next.
func (l *Limiter) decide(ctx context.Context, p *admit.Permit, request *admit.Request, how onRefusal) (withdrawals []admit.Delivery, err error) {
	l.lock.Lock()
	defer l.lock.UnlockOrCrash()
	err = l.line.admit(ctx, p, request, how)
	if err == nil || l.line.root.Waiting > 0 {
		return nil, err
	}
	for _, remote := range l.remotes {
		if delivery := remote.Withdraw(l.lock.Now()); delivery != nil {
			withdrawals = append(withdrawals, delivery)
		}
	}
	return withdrawals, err
}

// checkCosts validates the costs that a caller stated, and keeps the last in each unit.
func checkCosts(stated []quota.Cost) (costs []quota.Cost, err error) {
	for _, cost := range stated {
		checked, err := admit.NewCost(cost.Unit, cost.N)
		if err != nil {
			return nil, err
		}
		checked.Estimated = cost.Estimated
		costs = admit.WithCost(costs, checked)
	}
	return costs, nil
}
