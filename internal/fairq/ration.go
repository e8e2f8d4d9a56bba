package fairq

import (
	"iter"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// This file keeps part of a window for a tenant that cannot take it all at once. rationing.go has the arithmetic.
//
// A ledger orders only the jobs that wait. But a window that opens lets them all go, and then each new job as it comes.
// A tenant with 50 jobs at a time would get five times as much as one with 10, whatever their weights. So a window
// that has run out is rationed, for as long as it goes on running out:
//
//   - A tenant's ration is its part of the window, by weight, among the tenants of its rank that are in the tree.
//   - A tenant may spend its ration at once, and gets it back evenly over the window's length.
//   - Beyond that, it may start a job only while all of them together are behind schedule. The schedule is a little
//     faster than the even rate that would use up the window, and faster still while a server's count shows a surplus.
//
// The last rule hands on the rations that go unused. A surplus is paced, not let go at once, so that the tenants wait for it
// together and the ledger shares it by weight. While a job waits for its ration, so do all jobs of lower ranks, which would
// otherwise overtake it.

// startRationing rations the windows at n, if they are what has just refused a tenant's job. It must directly follow
// the check of that job.
func (t *Tree[J]) startRationing(n *Node[J], j J, now quota.Instant) {
	windows := t.spentWindows(j, now)
	if windows == nil {
		return
	}
	r := t.liveRationing(n, now)
	if r == nil {
		r = &rationing[J]{windows: windows, onScheduleAt: now}
	} else {
		r.passLengthsTo(windows)
		if !r.givesWayTo(windows) {
			return
		}
		r.windows = windows
	}
	r.lastRanOut = now
	r.refreshRation(j, now) // a rationing ends with its last tenant, so it must have one
	t.rationings.Set(n, r)
}

// spentWindows returns the windows that a job waits for, or nil if anything else could let it start. It must directly follow
// the check that refused the job, since it reads the tree's denial and the answers of any pool's members.
func (t *Tree[J]) spentWindows(j J, now quota.Instant) []admit.Window {
	var refusals []*admit.Refusal
	switch {
	case !isPooled(j.Options()), len(t.answers.heldElsewhere) > 0: // one policy has refused, and it is no member's
		refusals = append(refusals, &t.denial.Hold)
	case t.answers.worthLookingFurther: // some member has room, though not for this job
		return nil
	default: // every member has refused
		for i := range t.answers.busy {
			refusals = append(refusals, &t.answers.busy[i].refusal)
		}
	}

	var windows []admit.Window
	for _, refusal := range refusals {
		w, found := refusal.SpentWindow(now)
		if !found {
			return nil
		}
		if len(windows) > 0 && !quota.SameUnit(w.Unit, windows[0].Unit) {
			return nil // their capacities cannot be added up
		}
		windows = append(windows, w)
	}
	return windows
}

// liveRationing returns the rationing of n, or nil. It drops one that has lapsed.
func (t *Tree[J]) liveRationing(n *Node[J], now quota.Instant) *rationing[J] {
	r := t.rationings.Get(n)
	if r != nil && r.hasLapsed(now) {
		t.rationings.Delete(n)
		return nil
	}
	return r
}

// rereadRationing brings r, the rationing of n, up to date. If one of its limits has changed, it drops r and reports false.
func (t *Tree[J]) rereadRationing(n *Node[J], r *rationing[J], now quota.Instant) (live bool) {
	live = r.reread(now)
	if !live {
		t.rationings.Delete(n)
	}
	return live
}

// rationingsOf yields the rationings that a job counts against, with their nodes.
func (t *Tree[J]) rationingsOf(j J) iter.Seq2[*Node[J], *rationing[J]] {
	return func(yield func(*Node[J], *rationing[J]) bool) {
		if t.rationings.Len() == 0 || !optionsOf(j).OfTenant || optionsOf(j).Prepaid {
			return
		}
		for n := targetOf(j); n != nil; n = n.parent {
			if r := t.liveRationing(n, t.lock.Latest()); r != nil && !yield(n, r) {
				return
			}
		}
	}
}

func (t *Tree[J]) isRationed(j J) bool {
	for range t.rationingsOf(j) {
		return true
	}
	return false
}

// checkRations reports whether the rations let a job start, once its policies have agreed. If not, the tree's denial says
// until when. They never hold a job that a running one is blocked on.
func (t *Tree[J]) checkRations(j J, now quota.Instant) (free bool) {
	options := optionsOf(j)
	if options.Rank >= firstUrgent || options.Prepaid {
		return true
	}
	return t.checkHigherRanks(j, now) && t.checkOwnRation(j, now)
}

// checkHigherRanks refuses a job, with or without a tenant, while one of a higher rank waits for its ration.
func (t *Tree[J]) checkHigherRanks(j J, now quota.Instant) (free bool) {
	for n := targetOf(j); n != nil; n = n.parent {
		r := t.liveRationing(n, now)
		if r == nil {
			continue
		}
		for rank, held := range r.held.All {
			if rank > optionsOf(j).Rank && held.until > now {
				t.denyForShare(n, held.until)
				return false
			}
		}
	}
	return true
}

// checkOwnRation refuses a job whose tenant has spent its ration, unless the tenants are behind schedule.
func (t *Tree[J]) checkOwnRation(j J, now quota.Instant) (free bool) {
	for n, r := range t.rationingsOf(j) {
		if r.onScheduleAt <= now {
			continue
		}
		own := r.refreshRation(j, now)
		roomAt := r.roomAt(own, now)
		if roomAt <= now {
			continue
		}
		if !t.rereadRationing(n, r, now) {
			continue
		}
		t.denyForShare(j.Node(), min(r.onScheduleAt, roomAt))
		return false
	}
	return true
}

// denyForShare puts a refusal at n in the tree's denial, in place of the policies' consent.
func (t *Tree[J]) denyForShare(n *Node[J], until quota.Instant) {
	t.answers.reset()
	t.denial.Hold = heldAt(&n.Stage, "tenant's share", until)
}

// blockTenant blocks a tenant's own queue, for a job that checkOwnRation has refused.
func (t *Tree[J]) blockTenant(j J, until quota.Instant) {
	for _, r := range t.rationingsOf(j) {
		r.addHeld(j, until)
	}
	q := j.Node().queue
	q.blockedFor = j
	q.onGuess = false
	t.setAlarm(q, until)
	t.updateOffers(q, false)
}

// releaseLowerRanks must be called when a queue stops being blocked. If its tenant was the last of its rank to wait for
// a ration, the lower ranks need wait no longer. The caller must go on to update the offers above q.
func (t *Tree[J]) releaseLowerRanks(q *queue[J]) {
	for above := q.parent; above != nil; above = above.parent {
		r := t.rationings.Get(above.node)
		if r == nil {
			continue
		}
		wasLast := r.removeHeld(q.node)
		if wasLast && above.blocked() {
			t.unblock(above)
		}
	}
}

// chargeRations counts a job that has started, or a correction to its costs.
func (t *Tree[J]) chargeRations(j J, amountIn func(unit string) float64) {
	now := t.lock.Latest()
	for n, r := range t.rationingsOf(j) {
		if !t.rereadRationing(n, r, now) {
			continue
		}
		amount := amountIn(r.unit())
		r.charge(r.refreshRation(j, now), amount)
		r.advanceSchedule(amount, now)
	}
}

// Dropped must be called when a node leaves the tree. If it is a tenant's, the others get its rations.
func (t *Tree[J]) Dropped(tenant *Node[J]) {
	for n := tenant; n != nil && t.rationings.Len() > 0; n = n.parent {
		r := t.rationings.Get(n)
		if r == nil || r.rations.Get(tenant) == nil {
			continue
		}
		r.removeFromRank(r.rations.Get(tenant))
		r.rations.Delete(tenant)
		if r.rations.Len() == 0 {
			t.rationings.Delete(n)
		}
	}
}
