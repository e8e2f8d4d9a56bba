package fairq

import "github.com/sluice/sluice/internal/admit"

// This file has every way in which a job can be found free to start. The host must then charge it
// at once, and call Served if it was in the tree.
//
// All of them go by the lock's latest reading of the clock, which must be fresh, and leave it so. A
// job that was charged at a stale time would let the next one follow too soon.

// HasOffer reports whether it is worth calling Next.
func (t *Tree[J]) HasOffer() bool {
	root := t.root.queue
	return root != nil && !root.stopped() || len(t.woken) > 0
}

// Next returns the job that should start now, or nil. The job's policies have agreed, and it is
// still in the tree. On the way, Next blocks the queues whose best job is refused, and fails the
// jobs that have no hope.
func (t *Tree[J]) Next() J {
	var none J
	if t.offerLackedPlace { // nothing wakes that pool's queue when the host has a place again
		t.offerLackedPlace = false
		t.Reconsider()
	}
	for t.root.queue != nil && !t.root.queue.stopped() {
		j := t.root.queue.best()
		if j == none {
			break
		}
		if t.host.FreePlaces(j) <= 0 {
			t.noteShortage(t.root.queue, admit.Shortage{Unit: admit.Starts, HasUnit: true})
			break
		}
		now := t.lock.Latest()
		err := j.Err()
		if err == nil {
			if t.check(j, now) {
				return j
			}
			err = t.earlyFailure(j, now)
		}
		if err == nil && isPooled(j.Options()) && t.answers.worthLookingFurther && len(t.answers.heldElsewhere) == 0 {
			if other := t.overtaker(j, now); other != none {
				return other
			}
		}
		if err != nil {
			t.host.Fail(j, err)
		} else {
			t.block(j, now)
		}
		t.lock.Now()
	}
	t.releaseUnasked()
	return none
}

// MayStartUnqueued reports whether a new job may start without being pushed, because nobody waits
// and its policies agree. A job that counts against a ration may not, since only Served charges those.
func (t *Tree[J]) MayStartUnqueued(j J) bool {
	return t.root.queue == nil && (!t.hasTenants || !t.isRationed(j)) && t.mayStart(j)
}

// MayJumpAhead reports whether a job waits only behind others that are about to start: it is not
// next, no queue on its path is stopped, no higher rank is on offer, and its policies agree.
func (t *Tree[J]) MayJumpAhead(j J) bool {
	if t.root.queue.best() == j {
		return false
	}
	for q := j.Node().queue; q != nil; q = q.parent {
		// The job's own arrival may have unblocked a pool's queue, only so that an idle member is asked about it.
		if q.stopped() || q.hasLookedAhead() {
			return false
		}
	}
	_, _, highest := t.root.queue.first()
	return optionsOf(j).Rank >= highest && t.mayStart(j)
}

// MayOvertakeGuess reports whether a waiting job may start out of turn, because its policies agree
// and the job ahead of it is held only by a Tracker's guess. After Served, call [Tree.RecheckPath].
func (t *Tree[J]) MayOvertakeGuess(j J) bool {
	q := j.Node().queue
	for q != nil && !q.blocked() {
		q = q.parent
	}
	return q != nil && q.onGuess && t.mayStart(j)
}

// mayStart reports whether a job could start if it were its turn.
func (t *Tree[J]) mayStart(j J) bool {
	return j.Node().suspendedAt() == nil && t.host.FreePlaces(j) > 0 && t.check(j, t.lock.Latest())
}
