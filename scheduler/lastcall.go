package scheduler

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// lastCallLocked returns when a new reservation will have used half of its time.
func (s *Scheduler) lastCallLocked(ctx context.Context, queueTimeout time.Duration) quota.Instant {
	deadline := quota.Forever
	if t, ok := ctx.Deadline(); ok && s.realTime {
		deadline = admit.InstantOf(t)
	}
	if queueTimeout > 0 {
		deadline = min(deadline, s.nowLocked().Add(queueTimeout))
	}
	return s.halfwayLocked(deadline)
}

func (s *Scheduler) halfwayLocked(deadline quota.Instant) quota.Instant {
	if deadline == quota.Forever {
		return deadline
	}
	now := s.nowLocked()
	return now.Add(deadline.Sub(now) / 2)
}

// watchLastCallLocked sees to it that a waiting reservation is asked about at its last
// call. Dispatch asks only about the front of a queue, where a job with more time may be.
// If something else holds it then, it is asked about again whenever half of its remaining
// time has gone. The lock must be held for stop too.
func (s *Scheduler) watchLastCallLocked(j *job) (stop func()) {
	stopTimer := func() bool { return false }
	var ask func()
	ask = func() {
		s.lock.Lock()
		defer s.lock.Unlock()
		if j.state.Load() != queued || s.startOutOfTurnLocked(j) {
			return
		}
		deadline, _ := s.patienceOf(j)
		if next := s.halfwayLocked(deadline); next != quota.Forever && next.Sub(s.now) > time.Millisecond {
			stopTimer = s.lock.After(next, ask)
		}
	}
	if at := j.terms.loan.lastCall; at != quota.Forever {
		stopTimer = s.lock.After(at, ask)
	}
	return func() { stopTimer() }
}

// startOutOfTurnLocked starts a reservation if its policies agree and the job ahead of it
// waits for a tracker, and reports whether it did.
func (s *Scheduler) startOutOfTurnLocked(j *job) bool {
	if !j.node.waitsForTrackerLocked() || j.node.heldLocked() {
		return false
	}
	if !s.mayStartLocked(j) || !s.checkLocked(j, s.nowLocked()) {
		return false
	}
	n := j.node
	s.startLocked(j)
	// Serving j took its lanes out of their policies' lines, so they must ask again.
	for ; n != nil; n = n.parent {
		if n.lane != nil {
			s.unparkLocked(n.lane)
		}
	}
	s.kickLocked()
	return true
}

// waitsForTrackerLocked reports whether a tracker is what holds up the queue at n, or the
// nearest one above it that is held up.
func (n *node) waitsForTrackerLocked() bool {
	parked := n.lane
	for parked != nil && parked.parkedFor == nil {
		parked = parked.parent
	}
	return parked != nil && parked.tracked
}
