package redispolicy

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// flush is a caller that waits until the server has heard all that the member knew when the
// wait began.
type flush struct {
	seq      int64         // the number of the first call that reports all of that
	deadline quota.Instant // a call that fails at this time or later fails the flush
	done     chan<- error
}

// setFlushable puts the member on the lock's list of those whose Flush is called, or takes it
// off. Only members that may have something to report are on it, so that a flush need not visit
// thousands of idle ones.
func (m *member) setFlushable(flushable bool) {
	if flushable != m.schedule.flushable {
		m.schedule.flushable = flushable
		m.lock.Enlist(m, flushable)
	}
}

// Flush implements [admit.Reporter]. During an outage it keeps trying for one lease. By then
// the server has dropped the member's slots and ticket by itself. If the member knows of nothing to
// report, it tries only one call.
func (m *member) Flush(now quota.Instant) admit.Delivery {
	m.releaseIfNoJobWaits()
	mayHaveUnseenGrant := m.calls.busy() || m.inOutage() // Its reply is on the way, or was lost.
	if !m.needsReport() && !mayHaveUnseenGrant {
		return nil
	}
	if m.failFast {
		return m.startFlush(now)
	}
	return m.startFlush(now.Add(m.lease))
}

// withdraw gives back the grant or the ticket that the member got for a job that has given up.
// The caller waits for that, since its process may be about to exit. It tries only one call.
func (m *member) withdraw(now quota.Instant) admit.Delivery {
	hasUnusedGrant := m.holdsGrant() && m.grant.jobsStarted == 0
	leftBehind := hasUnusedGrant || m.waitlist.hasTicket || m.calls.askingForGrant()
	if !leftBehind || m.hasWaitingJobs() || m.inOutage() {
		return nil
	}
	m.releaseIfNoJobWaits()
	return m.startFlush(now)
}

// releaseIfNoJobWaits has the next call return the grant, give up the ticket and ask for nothing.
func (m *member) releaseIfNoJobWaits() {
	if !m.hasWaitingJobs() {
		m.dropGrant()
		m.leaveWaitlist()
		m.calls.nextRequest = grantRequest{}
	}
}

// startFlush has a new call made, and returns the channel that gets its outcome.
func (m *member) startFlush(deadline quota.Instant) admit.Delivery {
	done := make(chan error, 1)
	m.flushes = append(m.flushes, flush{seq: m.calls.seq + 1, deadline: deadline, done: done})
	m.schedule.mustCall = true
	m.queueCall()
	return done
}

// releaseForFlushes gives up a grant that arrived after a flush began, and that no job has used.
// It runs just before each call. Without it, the flush's own call would keep that grant, and a
// process that then exited would waste it.
func (m *member) releaseForFlushes() {
	grantUnwanted := m.grant.jobsStarted == 0 && m.calls.nextRequest.jobs == 0
	if len(m.flushes) > 0 && grantUnwanted {
		m.releaseIfNoJobWaits()
	}
}

// finishFlushes ends the flushes that the latest call has decided, and has another call made if
// any are left.
func (m *member) finishFlushes(now quota.Instant) {
	m.flushes = slices.DeleteFunc(m.flushes, func(f flush) (finished bool) {
		switch {
		case m.calls.acked >= f.seq:
			f.done <- nil
		case !m.inOutage():
			return false
		case !m.needsReport(): // The call failed, but the member knows of nothing to report.
			f.done <- nil
		case m.outage.clientClosed || now >= f.deadline:
			f.done <- fmt.Errorf("redispolicy: reporting to %s: %w", m.key, m.outage.fault)
		default:
			return false
		}
		return true
	})
	if len(m.flushes) > 0 {
		m.schedule.mustCall = true
	}
}
