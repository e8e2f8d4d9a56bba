package promises_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

var (
	errScripted = errors.New("scripted failure")

	// Allow returns no error, so the trace has these in place of one.
	errNotAllowed  = errors.New("not allowed")
	errAllowPanics = errors.New("panic in Allow")
)

// played is the player's record of a job.
type played struct {
	*jobSpec
	id             int
	parent         int // the job that it was submitted inside, or none
	beat           int // in which it was submitted
	mayWaitForRoom bool
	attempts       int   // how many have started
	items          []int // if it is a batch

	ctx    context.Context
	endCtx context.CancelFunc                    // nil unless the script can cancel ctx
	future atomic.Pointer[scheduler.Future[int]] // nil unless Submit has returned one
}

// An attempt is what later steps can do to a running job.
type attempt struct {
	job     int
	member  int // the value of the pool's member that it runs on, or 0
	observe func(quota.Report)
	settle  func(unit string, n int64) error

	ctx         context.Context        // nil unless the scheduler runs the job's func
	reservation *scheduler.Reservation // nil unless the job is a scheduler's reservation

	settled, observed, sent bool

	// hosting is set once a reservation has been made inside the job. From then on only its
	// reservations report, since the manual does not say how the two kinds of report mix.
	hosting       bool
	admissionUsed bool // one of those reservations has been granted

	// The player's lock guards these.
	waitOver     chan struct{} // closed when the job's wait returns; nil if it is not waiting
	abandonsWait bool          // whether the job may end before then
}

// enrol gives a new job its id.
func (p *player) enrol(j *played) {
	p.mu.Lock()
	defer p.mu.Unlock()
	j.id = len(p.jobs)
	p.jobs = append(p.jobs, j)
}

// submit makes a job's call. Calls that can block are made on a goroutine of their own.
func (p *player) submit(st *step) {
	if st.Job.Call == innerCall {
		p.reserveInside(st)
		return
	}
	j := &played{jobSpec: st.Job, parent: none, beat: p.beat}
	p.enrol(j)
	p.latest = j
	parent := p.giveContext(j, st)
	if parent != nil {
		j.parent = parent.job
	}
	j.mayWaitForRoom = p.script.mayWaitForRoom(j.jobSpec, parent != nil)
	p.note(st, j.id, j.parent)

	switch {
	case j.Call.onLimiter():
		go p.resolve(j, p.callLimiter)
	case j.Call == reserveCall:
		go p.resolve(j, p.callReserve)
	case j.Call.awaitsFunc() && parent == nil:
		go p.resolve(j, p.callDoOrMap)
	case j.Call.awaitsFunc():
		p.waitAs(parent, false, func() error {
			p.resolve(j, p.callDoOrMap)
			return nil
		})
	case j.mayWaitForRoom:
		go func() {
			p.callSubmit(j)
			p.record(event{Kind: returned, Job: j.id})
			p.resolve(j, p.awaitFuture)
		}()
	default:
		p.callSubmit(j)
		go p.resolve(j, p.awaitFuture)
	}
}

// reserveInside has a running job make a reservation. The job does not end until that has.
func (p *player) reserveInside(st *step) {
	host := p.pickRunning(st, func(a *attempt) bool {
		reportedItself := a.settled || a.observed
		return a.mayWait() && !reportedItself && p.jobs[a.job].RunTimeout == 0
	})
	if host == nil {
		return
	}
	host.hosting = true
	spec := *st.Job
	if host.admissionUsed {
		// A later reservation at another target is charged twice, and the time of the first
		// charge cannot be seen. At the host's own target the two coincide.
		spec.Place = p.jobs[host.job].Place
		spec.Keys = p.jobs[host.job].Keys
	}
	j := &played{jobSpec: &spec, parent: host.job, beat: p.beat, ctx: host.ctx}
	p.enrol(j)
	p.latest = j
	p.note(&step{Kind: submitStep, Job: &spec}, j.id, j.parent)
	p.waitAs(host, false, func() error {
		p.resolve(j, p.callReserve)
		host.admissionUsed = host.admissionUsed || j.attempts > 0
		return nil
	})
}

// giveContext sets a job's context. It returns the job's parent, or nil.
func (p *player) giveContext(j *played, st *step) (parent *attempt) {
	j.ctx = context.Background()
	switch {
	case j.Deadline > 0:
		j.ctx, j.endCtx = context.WithTimeout(p.t.Context(), j.Deadline)
	case j.Context == ownContext:
		j.ctx, j.endCtx = context.WithCancel(p.t.Context())
	case j.Context == sharedContext:
		if p.shared.Err() != nil {
			p.shared, p.endShared = context.WithCancel(p.t.Context())
		}
		j.ctx, j.endCtx = p.shared, p.endShared
	case j.Context == childContext:
		parent = p.pickRunning(st, func(a *attempt) bool {
			if j.Call.awaitsFunc() {
				return a.mayWait()
			}
			return a.ctx != nil
		})
	}
	if parent != nil {
		j.ctx = parent.ctx
	}
	return parent
}

// resolve records the result of a job, which result blocks for.
func (p *player) resolve(j *played, result func(*played) (int, error)) {
	// If a job under Do calls Goexit, this goroutine may exit with it.
	e := event{Kind: resolved, Job: j.id, Err: scheduler.ErrGoexit}
	defer func() { p.record(e) }()
	e.Value, e.Err = result(j)
}

func (p *player) callSubmit(j *played) {
	if j.Call == itemCall {
		j.future.Store(p.batchers[j.Batcher].Submit(j.ctx, j, optionsOf(j.jobSpec)...))
		return
	}
	j.future.Store(scheduler.Submit(j.ctx, p.target(j.jobSpec), p.funcOf(j), optionsOf(j.jobSpec)...))
}

func (p *player) awaitFuture(j *played) (int, error) { return j.future.Load().Await(p.t.Context()) }

func (p *player) callDoOrMap(j *played) (value int, err error) {
	to, f, opts := p.target(j.jobSpec), p.funcOf(j), optionsOf(j.jobSpec)
	if j.Call == doCall {
		return scheduler.Do(j.ctx, to, f, opts...)
	}
	ignoreInput := func(ctx context.Context, _ int) (int, error) { return f(ctx) }
	for v, e := range scheduler.Map(j.ctx, to, slices.Values([]int{0}), ignoreInput, opts...) {
		value, err = v, e
	}
	return value, err
}

// funcOf returns the func that the scheduler runs for a job.
func (p *player) funcOf(j *played) func(context.Context) (int, error) {
	return func(ctx context.Context) (int, error) {
		a := &attempt{
			ctx:     ctx,
			observe: func(r quota.Report) { scheduler.Observe(ctx, r) },
			settle:  func(unit string, n int64) error { return scheduler.Settle(ctx, unit, n) },
		}
		if pool := p.pools[j.Place]; pool != nil {
			a.member = pool.Chosen(ctx)
		}
		return p.work(j, a)
	}
}

// callReserve acts as a transport does, and retries each failure while attempts are left.
func (p *player) callReserve(j *played) (int, error) {
	to := p.target(j.jobSpec)
	held, err := scheduler.Reserve(j.ctx, to, optionsOf(j.jobSpec)...)
	for err == nil {
		a := &attempt{
			reservation: held,
			observe:     func(r quota.Report) { held.Observe(r) },
			settle:      held.Settle,
			sent:        j.Attempts[j.attempts].SendsAtOnce,
		}
		if pool := p.pools[j.Place]; pool != nil {
			a.member = pool.ChosenFor(held)
		}
		if a.sent {
			held.Sent()
		}
		value, failure := p.work(j, a)
		switch {
		case failure == nil:
			held.Release()
			return value, nil
		case j.attempts == len(j.Attempts):
			held.Finish(failure)
			return 0, failure
		}
		held, err = held.Retry(j.ctx, to, j.backoffAfter(j.attempts))
	}
	return 0, err
}

func (p *player) callLimiter(j *played) (int, error) {
	limiter := p.limiters[j.Place]
	var held *policy.Reservation
	var err error
	switch j.Call {
	case allowCall:
		err = allow(limiter)
	case consumeCall:
		err = limiter.Consume(j.requests())
	case waitCall:
		err = limiter.Wait(j.ctx)
	case limiterReserveCall:
		held, err = limiter.Reserve(j.ctx, costsOf(j.jobSpec)...)
	case tryReserveCall:
		held, err = limiter.TryReserve(costsOf(j.jobSpec)...)
	}
	switch {
	case err != nil:
		return 0, err
	case j.Call.takesNoTime():
		return p.work(j, new(attempt))
	}
	defer held.Release()
	return p.work(j, &attempt{observe: held.Observe, settle: held.Settle})
}

func allow(limiter *policy.Limiter) (err error) {
	defer func() {
		if recover() != nil {
			err = errAllowPanics
		}
	}()
	if !limiter.Allow() {
		return errNotAllowed
	}
	return nil
}

func (j *played) nextAttempt() attemptSpec {
	// The remainder lets an attempt too many reach the trace, where the checker sees it.
	plan := j.Attempts[j.attempts%len(j.Attempts)]
	j.attempts++
	return plan
}

// work carries out a job's next attempt. The start is recorded after the library has
// admitted the job, and the end before the library hears of it.
func (p *player) work(j *played, a *attempt) (int, error) {
	plan := j.nextAttempt()
	a.job = j.id
	p.record(event{Kind: started, Job: j.id, Other: a.member - 1, Items: j.items})
	if plan.Takes > 0 && !p.spendTime(a, plan) {
		plan.Ends = interrupted
	}
	p.record(event{Kind: ended, Job: j.id, Ends: plan.Ends})

	switch plan.Ends {
	case fails:
		return 0, errScripted
	case interrupted:
		return 0, errors.Join(errScripted, a.ctx.Err())
	case panics:
		panic(j.id)
	case exits:
		runtime.Goexit()
	}
	return valueOf(j.id, j.attempts), nil
}

// spendTime lets steps act on an attempt for as long as it takes. It returns false if
// the attempt's context cut that short.
func (p *player) spendTime(a *attempt, plan attemptSpec) bool {
	p.mu.Lock()
	p.running[a.job] = a
	p.mu.Unlock()
	defer func() {
		p.finishWait(a)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.running, a.job)
	}()

	var done <-chan struct{}
	if plan.Heeds {
		done = a.ctx.Done()
	}
	select {
	case <-time.After(plan.Takes):
		return true
	case <-done:
		return false
	}
}
