package promises_test

import "slices"

// This file checks inner reservations, which are those made inside a job, their host.
//
// The host's admission pays for its first reservation, whose request the host's policies
// then follow as their own. A later one is charged to the host's path again. Either way a
// reservation shares the host's slots, and goes ahead of jobs that have not started.

// beginInner sets up j, which has just been submitted, as an inner reservation.
func (c *checker) beginInner(j *job) {
	host := j.parent.lastRun()
	host.inner = j
	j.urgent = true
	j.mayJumpLine = true

	// It has the host's cost in each unit where it states none.
	spec := *j.jobSpec
	j.jobSpec = &spec
	if spec.Requests == unstated {
		spec.Requests = host.job.Requests
	}
	if spec.Tokens == unstated {
		spec.Tokens = host.job.Tokens
	}

	j.meters = slices.DeleteFunc(j.meters, func(m *meter) bool {
		return slices.Contains(host.job.meters, m) && (m.isGate() || !host.admissionUsed)
	})
	if !host.admissionUsed {
		j.paidBy = host
		host.seen = forever // An earlier reservation may have failed.
		c.markSent(host, false)
	}
}

// startInner notes that an inner reservation has been granted.
func (c *checker) startInner(j *job) {
	if j.paidBy == nil {
		c.seen["later reservation charged again"]++
		return
	}
	c.seen["first reservation paid for by its job"]++
	j.paidBy.admissionUsed = true
	j.paidBy.sent = j.lastRun().sent
}

// endInner notes that an inner reservation has been released, or has failed. If the host
// paid for it, the host has no request on its way any more. If it was never granted, the
// host may yet send one of its own, as any job may.
func (c *checker) endInner(j *job) {
	switch host := j.paidBy; {
	case host == nil:
	case host.admissionUsed:
		host.seen = min(host.seen, c.now)
	default:
		c.markSent(host, true)
	}
}

// payers returns the runs that were charged for j's latest attempt. What j reports of its
// request goes to them all.
func (j *job) payers() []*run {
	if j.paidBy != nil {
		return []*run{j.lastRun(), j.paidBy}
	}
	return []*run{j.lastRun()}
}

// blockedOnInner reports whether r may have been waiting for a reservation to be granted
// in this moment. It has no request under way then, and so can shorten nobody's wait.
func (c *checker) blockedOnInner(r *run) bool {
	return r.inner != nil && (r.inner.state == queued || r.inner.movedIn == c.moment)
}

// checkInnerWait checks, at rest, that something holds j other than the jobs that have
// not started.
func (c *checker) checkInnerWait(j *job) {
	// Among the jobs that jump the line, a costly one keeps its place.
	saving := slices.ContainsFunc(c.jobs, func(other *job) bool { return other.mayJumpLine && c.maySaveFor(other, j.node) })
	mayWait := saving || c.mayStartAt(c.now, j) != yes
	c.must(mayWait, "job %d waits inside job %d, but could run", j.id, j.parent.id)
}
