package promises_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/scheduler"
)

// A checker judges a trace against its script, one moment at a time. It asks the library
// nothing. The package's overview explains moments.
type checker struct {
	*tree
	now    time.Duration
	moment int // counts the moments so far
	jobs   []*job
	shared *scope // the context of every job with a sharedContext

	waits       []*wait // that have not returned
	awaitedRuns []*run  // that had a wait behind them when they started

	mayHaveOpenGate bool // there may have been a deadlock
	lostTrack       bool // the script has come to something that the checker has no model of

	draining  bool // Shutdown has been called
	closed    bool
	shutdowns int // calls of Shutdown that have not returned

	turns map[source]*turn
	seen  map[string]int // how often each situation has been met
}

// A breach is a promise that was broken. The checker panics with it, and check recovers.
type breach struct{ error }

func (c *checker) must(ok bool, format string, args ...any) {
	if !ok {
		panic(breach{fmt.Errorf("at %v: %s", c.now, fmt.Sprintf(format, args...))})
	}
}

// check returns the first breach, if any, and the part of the trace that leads up to it.
// It adds the situations that it meets to seen.
func check(s *script, trace []event, seen map[string]int) (judged []event, err error) {
	c := &checker{tree: newTree(s), turns: map[source]*turn{}, seen: seen, shared: &scope{deadline: forever}}
	c.addPools()
	c.addBatchers()
	defer func() {
		switch r := recover().(type) {
		case nil:
		case breach:
			err = r.error
		default:
			panic(r)
		}
	}()
	for len(judged) < len(trace) {
		events := firstMoment(trace[len(judged):])
		judged = trace[:len(judged)+len(events)]
		c.judge(events)
		if c.outcomesHidden() {
			c.checkAllResolve(trace[len(judged):])
			return trace, nil
		}
	}
	return judged, nil
}

// outcomesHidden reports whether a call of Do or Map may be held although its job is not running.
// What becomes of that job can then no longer be seen in time, so the model cannot follow the trace.
// Nor can it once it has lost track for another reason.
func (c *checker) outcomesHidden() bool {
	return c.lostTrack || slices.ContainsFunc(c.waits, func(w *wait) bool {
		j := w.jobs[0]
		return j.Call.awaitsFunc() && j.state != running && c.mayBeHeld(w)
	})
}

// checkAllResolve is what can still be checked of the rest of such a trace: no job hangs, and none
// fails for a deadlock.
func (c *checker) checkAllResolve(rest []event) {
	unresolved := map[int]bool{}
	for _, j := range c.jobs {
		if j.state != done && j.Call != batchCall {
			unresolved[j.id] = true
		}
	}
	for _, e := range rest {
		switch {
		case e.Kind == stepped && e.Step.Kind == submitStep:
			unresolved[e.Job] = true
		case e.Kind == stepped && e.Step.Kind == finishStep:
			c.must(len(unresolved) == 0, "jobs %v hang", slices.Sorted(maps.Keys(unresolved)))
		case e.Kind == resolved:
			c.must(!errors.Is(e.Err, scheduler.ErrDeadlock), "job %d failed for a deadlock", e.Job)
			delete(unresolved, e.Job)
		}
	}
}

func firstMoment(trace []event) []event {
	for i, e := range trace {
		if e.At != trace[0].At || e.Beat != trace[0].Beat {
			return trace[:i]
		}
	}
	return trace
}

// judge takes in the events of one moment, and checks every promise.
func (c *checker) judge(events []event) {
	// Between moments capacity only grows. So if a job waited needlessly at any time since
	// the previous moment, it still does one nanosecond before this one.
	if at := events[0].At; at > c.now {
		c.advance(at - 1)
		c.recallUnseenLoans()
		c.checkSiblingOrder(c.root, nil)
		c.checkRest()
	}
	c.advance(events[0].At)

	// Goroutines race to record their events, so causes are taken before their effects.
	for _, e := range ofKind(events, stepped) {
		c.step(e)
	}
	c.formBatches(events)
	for _, e := range ofKind(events, returned) {
		c.join(c.jobs[e.Job])
	}
	c.markLeavers(events)
	c.markOvertakers()
	c.checkFallbacksNeeded(events)
	// A wait that stops in this moment may have done so before any of its starts, or after
	// them all. So its loans are put in doubt first, and taken back last.
	c.recallUnseenLoans()
	stops := c.stopsIn(events)
	for _, s := range stops {
		c.doubtLoans(s.wait)
	}
	starts := c.startAndEnd(events)
	c.markLineJumpers()
	c.markOvertakers()
	for _, e := range ofKind(events, resolved) {
		c.resolve(c.jobs[e.Job], e)
	}
	for _, s := range stops {
		c.applyStop(s)
	}
	c.recallUnseenLoans()
	for _, e := range ofKind(events, drained) {
		c.shutdownReturns(e.Err)
	}

	c.checkOrderAtMembers(starts)
	c.checkBatchesFilled()
	inTurn := slices.DeleteFunc(starts, c.mayStartOutOfTurn)
	c.checkQueueOrder(inTurn)
	c.checkSiblingOrder(c.root, slices.DeleteFunc(inTurn, (*job).ridesAlong))
	c.checkQueueLimit()
	if !c.outcomesHidden() {
		c.checkRest()
	}
}

// startAndEnd takes in a moment's starts and ends, in their order. It returns the jobs
// that started, with its items in place of each batch.
func (c *checker) startAndEnd(events []event) (starts []*job) {
	c.markDeadlocks()
	for _, e := range ofKind(events, started, ended) {
		switch j := c.jobs[e.Job]; {
		case e.Kind == ended:
			c.end(j, e.Ends)
			c.markDeadlocks()
		case j.Call == batchCall:
			c.startBatch(j, e.Other)
			starts = append(starts, j.items...)
		default:
			c.checkMayStart(j)
			c.start(j, c.siteOf(j, j.node, e.Other))
			starts = append(starts, j)
		}
	}
	return starts
}

func ofKind(events []event, kinds ...eventKind) (matches []event) {
	for _, e := range events {
		if slices.Contains(kinds, e.Kind) {
			matches = append(matches, e)
		}
	}
	return matches
}

// checkRest looks for anything that the library has left undone when it is at rest.
func (c *checker) checkRest() {
	for _, j := range c.jobs {
		c.checkNotOverdue(j)
	}
	c.must(c.shutdowns == 0 || c.schedulerHasJobs(), "Shutdown waits with no job left")
	c.checkNoNeedlessWait()
	c.checkMembersNotIdle()
	c.checkNoNeedlessWaitForRoom()
	c.checkWaitsNotOverdue()
	c.checkNoNeedlessWaitForLoan()
	c.checkGatesNotOverdrawn()
}

// advance begins a new moment.
func (c *checker) advance(to time.Duration) {
	c.now = to
	c.moment++
	for _, j := range c.jobs {
		c.endBackoffIfDue(j)
	}
}

func (c *checker) endBackoffIfDue(j *job) {
	if j.state == backingOff && j.since <= c.now {
		c.move(j, queued)
		j.queuedAt = j.since // which may lie between two moments
	}
}

// move changes a job's state, and keeps its node's queue in step.
func (c *checker) move(j *job, to state) {
	n := j.node
	if j.state == queued {
		n.queue = slices.DeleteFunc(n.queue, func(other *job) bool { return other == j })
		n.markChanged(c.moment)
	}
	if to == queued {
		j.queuedAt = c.now
		n.queue = append(n.queue, j)
		n.markChanged(c.moment)
	}
	j.state = to
	j.movedIn = c.moment
}

// checkMayStart checks that a job or an item which is starting was still waiting to.
func (c *checker) checkMayStart(j *job) {
	c.must(j.state == queued, "job %d started, but was not in the queue", j.id)
	wanted := !c.turnedAway(j) || j.funcCtx.wasDesertedIn(c.moment)
	c.must(wanted && c.now <= j.startBy(), "job %d started, but should have failed", j.id)
}

func (c *checker) newRun(j *job, site *node) *run {
	r := &run{job: j, site: site, start: c.now, sent: c.now, seen: forever, end: forever, startedIn: c.moment}
	if j.Call.reserves() && !j.Attempts[len(j.runs)].SendsAtOnce {
		r.sent = forever
	}
	r.waited = c.now - j.since
	r.behind = c.waitsBehind(j)
	return r
}

// start checks the promise that no job starts beyond a limit or in a pause, and charges
// the job.
func (c *checker) start(j *job, site *node) {
	c.must(!site.pathStopped(c.now), "job %d started during a pause", j.id)
	r := c.newRun(j, site)
	if len(r.behind) > 0 {
		c.awaitedRuns = append(c.awaitedRuns, r)
	}
	for _, m := range j.metersAt(site) {
		c.must(!j.lacksCostAt(m), "job %d started without a cost", j.id)
		if m.isGate() {
			c.enterGate(m, r)
			continue
		}
		c.must(m.admits(c.now, j) != no, "job %d exceeded %s", j.id, c.nameOf(m))
		m.take(r)
	}
	j.runs = append(j.runs, r)
	c.move(j, running)
	c.countStart(j)
	if j.Call == innerCall {
		c.startInner(j)
	}
}

func (c *checker) nameOf(m *meter) string {
	if m == c.runningLimit {
		return "the running limit"
	}
	return "the limit of " + brief(m.spec)
}

func (c *checker) countStart(j *job) {
	c.seen[string(j.Call)+" started"]++
	if j.lastRun().waited == 0 {
		return
	}
	c.seen["started after a wait"]++
	c.seen[string(j.Call)+" started after a wait"]++
	onOtherSide := func(r *run) bool { return r.job.Call.onLimiter() != j.Call.onLimiter() }
	for _, m := range j.lastRun().meters {
		if slices.ContainsFunc(m.runs, onOtherSide) {
			c.seen["value shared by a Limiter and the scheduler"]++
		}
	}
}
