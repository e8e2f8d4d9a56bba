package promises_test

import (
	"context"
	"errors"
	"slices"
	"time"
)

// This file follows the waits of running jobs, and checks that each ends when it should.
// loan_test.go checks the slots that they lend.

// A wait is one call in which a running job, the parent, is blocked on other jobs.
type wait struct {
	parent *run
	jobs   []*job
	// ownsJobs is true of Do, Map and Stream. If their context ends, they withdraw the jobs
	// that have not started, and go on waiting for the rest.
	ownsJobs bool

	began    time.Duration
	resumed  time.Duration // when it began or, if later, when a loop's body last returned to it
	deadline time.Duration // of a context that was derived for the wait, or forever

	mayDeadlock bool // there may have been a deadlock, in it or before it
}

func (c *checker) beginWait(parent *job, jobs []*job, ownsJobs bool, timeout time.Duration) {
	w := &wait{parent: parent.lastRun(), jobs: jobs, ownsJobs: ownsJobs, began: c.now, resumed: c.now, deadline: forever}
	if timeout > 0 {
		w.deadline = c.now + timeout
	}
	w.parent.wait = w
	c.waits = append(c.waits, w)
}

// await applies an awaitStep.
func (c *checker) await(e event) {
	var jobs []*job
	for _, id := range e.Awaited {
		jobs = append(jobs, c.jobs[id])
	}
	spec := e.Step.Wait
	c.beginWait(c.jobs[e.Job], jobs, spec.Call == stream, spec.Timeout)
}

// A stop is an event at which a wait stops lending: it yields to a loop's body, it
// returns, or its parent ends without it.
type stop struct {
	*wait
	event
}

func (c *checker) stopsIn(events []event) (stops []stop) {
	for _, w := range c.waits {
		for _, e := range ofKind(events, yielded, woke, ended) {
			if e.Job == w.parent.job.id {
				stops = append(stops, stop{w, e})
			}
		}
	}
	return stops
}

func (c *checker) applyStop(s stop) {
	c.recallLoans(s.wait, s.Kind != yielded)
	switch s.Kind {
	case yielded:
		s.resumed = c.now
	case woke:
		c.endWait(s.wait, s.Err)
	}
}

// awaiting returns the waits that j is one of the jobs of or, if it is a batch, one of its items.
func (c *checker) awaiting(j *job) (waits []*wait) {
	for _, w := range c.waits {
		if slices.ContainsFunc(w.jobs, func(awaited *job) bool { return awaited == j || slices.Contains(j.items, awaited) }) {
			waits = append(waits, w)
		}
	}
	return waits
}

func (w *wait) complete() bool {
	return !slices.ContainsFunc(w.jobs, func(j *job) bool { return j.state != done })
}

// waitContextEnded reports whether the context that w was given has reason to end.
func (c *checker) waitContextEnded(w *wait) bool {
	return c.now >= w.deadline || c.contextEnded(w.parent.job)
}

// endWait checks that a wait has a reason to return err, and forgets the wait.
func (c *checker) endWait(w *wait, err error) {
	switch {
	case w.complete():
		c.seen["wait complete"]++
		if w.mayDeadlock {
			c.seen["deadlock"]++
		}
	case c.waitContextEnded(w) && !w.ownsJobs:
		c.seen["wait cut short"]++
	default:
		c.must(false, "job %d's wait ended without cause: %v", w.parent.job.id, err)
	}
	w.parent.wait = nil
	c.waits = slices.DeleteFunc(c.waits, func(other *wait) bool { return other == w })
}

// causeOfWithdrawal names what entitles a wait for j to fail it with err, or returns "".
func (c *checker) causeOfWithdrawal(j *job, err error) string {
	fromContext := errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
	for _, w := range c.awaiting(j) {
		if fromContext && w.ownsJobs && c.waitContextEnded(w) {
			return "withdrawn by its parent"
		}
	}
	return ""
}

// checkWaitsNotOverdue checks, at rest, that no wait should have returned.
func (c *checker) checkWaitsNotOverdue() {
	for _, w := range c.waits {
		id := w.parent.job.id
		c.must(!w.complete() || c.mayBeHeld(w), "job %d waits for jobs that have resolved", id)
		// Close and RunTimeout end the context of a job only while it runs.
		ended := c.now >= w.deadline || w.parent.end == forever && c.waitContextEnded(w)
		c.must(w.ownsJobs || !ended || w.mayDeadlock && c.mayBeHeld(w), "job %d waits, but its context has ended", id)
	}
}

// mayBeReturning reports whether w may have a result to give, and be held from giving it.
func (c *checker) mayBeReturning(w *wait) bool {
	return slices.ContainsFunc(w.jobs, func(j *job) bool { return j.state == done }) && c.mayBeHeld(w)
}

// mayBeHeld reports whether w may be unable to return, because another job is at work in a slot that
// its parent shares, and that gate has no other free.
func (c *checker) mayBeHeld(w *wait) bool {
	for _, g := range gatesOf(w.parent.meters) {
		own := g.holdOf(w.parent)
		worksInItsSlot := func(h *hold) bool {
			return h.end == forever && h.wait == nil && (h.mayHaveBorrowedFrom(own) || own.mayHaveBorrowedFrom(h))
		}
		if own != nil && g.count(worksInItsSlot) > 0 && g.fits(c.now, 1) != yes {
			return true
		}
	}
	return false
}

// markDeadlocks looks for waits that may be in a cycle of gates. From then on, any wait may lend to another's jobs.
// That a real deadlock is broken needs no check of its own: its jobs would hang.
//
// It begins by suspecting every wait. It then clears each whose jobs can all finish
// without the help of a suspect, until no more can be cleared.
func (c *checker) markDeadlocks() {
	suspects := slices.Clone(c.waits)
	for {
		i := slices.IndexFunc(suspects, func(w *wait) bool {
			return !slices.ContainsFunc(w.jobs, func(j *job) bool { return c.dependsOn(suspects, j, w) })
		})
		if i < 0 {
			break
		}
		suspects = slices.Delete(suspects, i, i+1)
	}
	c.mayHaveOpenGate = c.mayHaveOpenGate || len(suspects) > 0
	for _, w := range c.waits {
		w.mayDeadlock = c.mayHaveOpenGate
	}
}

func (j *job) descendsFrom(ancestor *job) bool {
	return j.parent != nil && (j.parent == ancestor || j.parent.descendsFrom(ancestor))
}

// dependsOn reports whether j, which w awaits, may be unable to finish until one of the
// suspects returns.
func (c *checker) dependsOn(suspects []*wait, j *job, w *wait) bool {
	// A waiting ancestor counts too, since it may have lent its slot to a suspect's job that has yet to start.
	suspected := func(h *hold) bool {
		return h.end == forever && h.wait != nil && slices.ContainsFunc(suspects, func(suspect *wait) bool {
			return suspect == h.wait || suspect.parent.job.descendsFrom(h.job)
		})
	}
	if j.state == carried {
		j = j.lastRun().batch
	}
	if j.state == running {
		return slices.Contains(suspects, j.lastRun().wait)
	}
	if !j.waitsToStart() {
		return false
	}
	for _, g := range j.gates() {
		if g.count(suspected) == 0 {
			continue
		}
		chain := w.chainTo(g)
		if chain == nil || c.mayHaveLoanOut(chain, suspected) {
			return true
		}
	}
	return false
}
