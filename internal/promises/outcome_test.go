package promises_test

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

// This file checks how jobs end: each resolves once, with its own result or for a cause,
// and none goes on waiting once it should have failed.

// closedTo reports whether j's scheduler has been closed. A Limiter is never closed.
func (c *checker) closedTo(j *job) bool { return c.closed && !j.Call.onLimiter() }

// turnedAway reports whether j may make no further attempt, whatever the time and the limits.
func (c *checker) turnedAway(j *job) bool {
	return j.cancelled() || j.shutOut || c.closedTo(j) || j.needsRelease()
}

// patience returns the latest end of a wait that j would sit through.
func (c *checker) patience(j *job) time.Duration {
	if j.MaxWait > 0 {
		return min(j.startBy(), c.now+j.MaxWait)
	}
	return j.startBy()
}

// contextEnded reports whether the context of j's latest attempt has reason to end.
func (c *checker) contextEnded(j *job) bool {
	timedOut := j.RunTimeout > 0 && c.now >= j.lastRun().start+j.RunTimeout
	return c.closed || j.funcCtx.isCancelled() || c.now >= j.funcCtx.deadline || timedOut
}

func (c *checker) end(j *job, how ending) {
	c.must(how != interrupted || c.contextEnded(j), "job %d's context ended for no reason", j.id)
	c.endRun(j, how)
	if j.Call == batchCall {
		c.endBatch(j)
	}
}

// endRun records the end of an attempt, and puts the job in backoff if it should be retried.
func (c *checker) endRun(j *job, how ending) {
	r := j.lastRun()
	r.end = c.now
	r.endedIn = c.moment
	r.ends = how
	c.seen["attempt "+string(how)]++
	c.noteEndAtMember(r)

	if !j.wantsRetry() {
		c.move(j, finished)
		return
	}
	j.since = c.now + j.backoffAfter(len(j.runs))
	c.move(j, backingOff)
	c.endBackoffIfDue(j)
	c.seen["retried"]++
	c.seen[string(j.Call)+" retried"]++
}

// wantsRetry reports whether j's latest attempt calls for another.
func (j *job) wantsRetry() bool {
	switch r := j.lastRun(); {
	case len(j.runs) == len(j.Attempts), r.ends == panics, r.ends == exits:
		return false
	case j.Call == reserveCall:
		return r.ends == fails
	case r.throttled:
		return true
	default:
		return j.RetryFailure && r.ends != succeeds
	}
}

// resolve checks the promise that a job resolves once, and never fails without cause.
func (c *checker) resolve(j *job, e event) {
	switch j.state {
	case done:
		c.must(e.Value == j.outcome.Value && errors.Is(e.Err, j.outcome.Err), "job %d resolved twice", j.id)
		return
	case running:
		c.must(false, "job %d resolved while it ran", j.id)
	case carried:
		cause := cmp.Or(c.causeInContext(j, e.Err), c.causeOfWithdrawal(j, e.Err))
		c.must(cause != "", "item %d left its batch without cause: %v", j.id, e.Err)
		c.seen["item left a running batch"]++
	case finished:
		c.must(j.isResult(e), "job %d resolved with something other than its result", j.id)
	default:
		cause := cmp.Or(c.causeOf(j, e), c.causeOfWithdrawal(j, e.Err))
		c.must(cause != "", "job %d failed without cause: %v", j.id, e.Err)
		c.seen[cause]++
	}
	j.outcome = e
	c.endInner(j)
	c.move(j, done)
}

// isResult reports whether e carries the result of j's latest attempt.
func (j *job) isResult(e event) bool {
	r := j.lastRun()
	switch r.ends {
	case succeeds:
		return e.Err == nil && e.Value == valueOf(j.id, len(j.runs))
	case panics:
		p, ok := errors.AsType[*scheduler.PanicError](e.Err)
		return ok && p.Value == cmp.Or(r.batch, j).id && len(p.Stack) > 0
	case exits:
		return errors.Is(e.Err, scheduler.ErrGoexit)
	case fallsShort:
		return e.Value == 0 && e.Err != nil && strings.Contains(e.Err.Error(), "results")
	}
	failedAlone := r.batch != nil && r.batch.lastRun().ends == succeeds
	return errors.Is(e.Err, errScripted) && errors.Is(e.Err, itemError(j.id)) == failedAlone
}

// causeOf names what entitles a job that waits to start to resolve as e. It returns ""
// if nothing does.
func (c *checker) causeOf(j *job, e event) string {
	is := func(target error) bool { return errors.Is(e.Err, target) }
	_, limited := errors.AsType[*policy.LimitedError](e.Err)
	failedEarly := limited && is(context.DeadlineExceeded)
	inContext := c.causeInContext(j, e.Err)

	switch {
	case c.retryCalledOff(j) && j.isResult(e):
		return "not retried"
	case is(scheduler.ErrClosed) && (c.closedTo(j) || j.shutOut):
		return "closed"
	case inContext != "":
		return inContext
	case j.state == backingOff:
		if failedEarly && j.since > j.callerCtx.deadline {
			return "backoff past the deadline"
		}
	case is(scheduler.ErrQueueTimeout) && j.QueueTimeout > 0 && c.now == j.since+j.QueueTimeout:
		return "queue timeout"
	case is(policy.ErrNoCost) && j.lacksCost():
		return "no cost"
	case is(policy.ErrCostTooHigh) && j.tooCostly():
		return "cost too high"
	case failedEarly && c.hopeless(j):
		return "hopeless"
	case is(scheduler.ErrQueueFull):
		return c.causeOfQueueFull(j)
	case j.Call.onLimiter():
		return c.causeOfRefusal(j, e.Err)
	}
	return ""
}

// causeInContext names what has ended j's context with err, or returns "".
func (c *checker) causeInContext(j *job, err error) string {
	// Close cancels the contexts of running jobs, and so those of their children.
	parentClosed := c.closed && j.parent != nil
	switch {
	case errors.Is(err, context.Canceled) && (j.cancelled() || parentClosed):
		return "cancelled"
	case errors.Is(err, context.DeadlineExceeded) && c.now >= j.callerCtx.deadline:
		return "deadline"
	}
	return ""
}

// retryCalledOff reports whether j's attempt has just ended at a time when no other could
// follow. The attempt's result then stands.
func (c *checker) retryCalledOff(j *job) bool {
	justEnded := j.state == backingOff && j.lastRun().endedIn == c.moment
	return justEnded && (c.turnedAway(j) || c.now >= j.callerCtx.deadline)
}

// hopeless reports whether j may fail ahead of its deadline. It may if a pause outlasts
// its patience, or a policy does that has no job running under it to give a refund.
// On a pool, that must be so at every member that could take the job.
func (c *checker) hopeless(j *job) bool {
	by := c.patience(j)
	// A run that started in this moment may have started after j had failed.
	underWay := func(r *run) bool { return r.startedIn < c.moment && r.end == forever && !c.blockedOnInner(r) }
	outlasts := func(m *meter) bool {
		isPolicy := m != c.runningLimit && m.standsIn == nil
		return isPolicy && m.admits(by, j) != yes && !slices.ContainsFunc(m.runs, underWay)
	}
	hasHope := func(m *member) bool { return m.pausedUntil <= by && !slices.ContainsFunc(m.meters, outlasts) }
	if takers := j.takers(); len(takers) > 0 && !slices.ContainsFunc(takers, hasHope) {
		c.seen["hopeless on every member"]++
		return true
	}
	return j.node.pauseEnd() > by || slices.ContainsFunc(j.meters, outlasts)
}

// checkNotOverdue checks, at rest, that j is not in a state that it should have left.
func (c *checker) checkNotOverdue(j *job) {
	if j.state == done {
		return
	}
	c.must(j.state != finished, "job %d has ended, but not resolved", j.id)
	if j.state == carried {
		c.must(!j.cancelled() && c.now < j.callerCtx.deadline, "item %d should have left its batch", j.id)
		return
	}
	if j.state == running {
		// A job returns only after its wait has, and after its reservation is released.
		r := j.lastRun()
		busy := r.wait != nil || r.inner != nil && r.inner.state != done
		heeds := j.Attempts[len(j.runs)-1].Heeds && !busy
		c.must(!heeds || !c.contextEnded(j), "job %d's context should have ended", j.id)
		return
	}
	c.must(!c.turnedAway(j) && c.now < j.startBy(), "job %d waits, but should have failed", j.id)
	// The jobs of an empty pool just wait.
	if j.state == queued && (j.node.pool == nil || len(j.members()) > 0) {
		c.must(!j.lacksCost() && !j.tooCostly(), "job %d waits with a cost that cannot be admitted", j.id)
		c.must(j.node.pauseEnd() <= c.patience(j), "job %d waits in a pause that it cannot outlast", j.id)
		resumesInTime := func(m *member) bool { return m.pausedUntil <= c.patience(j) }
		c.must(j.node.pool == nil || slices.ContainsFunc(j.members(), resumesInTime), "job %d waits, but cannot outlast any member's pause", j.id)
	}
	if j.Call.onLimiter() {
		c.checkLimiterWait(j)
	}
	if j.Call == innerCall {
		c.checkInnerWait(j)
	}
}

// shutDown applies a call of Shutdown, which also refuses the jobs that wait for room.
func (c *checker) shutDown() {
	c.draining = true
	c.shutdowns++
	for _, j := range c.jobs {
		if j.state == awaitingRoom {
			j.shutOut = true
		}
	}
}

func (c *checker) shutdownReturns(err error) {
	if err == nil {
		c.must(!c.schedulerHasJobs(), "Shutdown returned nil with jobs left")
		c.seen["drained"]++
	} else {
		c.must(c.closed && errors.Is(err, context.Canceled), "Shutdown failed without cause: %v", err)
		c.seen["drain cut short"]++
	}
	c.shutdowns--
	c.closed = true
}

func (c *checker) schedulerHasJobs() bool {
	return slices.ContainsFunc(c.jobs, func(j *job) bool { return j.state != done && !j.Call.onLimiter() })
}
