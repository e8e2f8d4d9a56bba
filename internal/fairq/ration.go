package fairq

import (
	"iter"
	"math"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/list"
	"github.com/sluice/sluice/quota"
)

// This file keeps part of a window for a tenant that cannot take it all at once.
//
// A ledger orders only the jobs that wait. But a window that opens lets them all go, and then each new job as it comes.
// A tenant with 50 jobs at a time would get five times as much as one with 10, whatever their weights. So a window
// that has run out is rationed, for as long as it goes on running out:
//
//   - A tenant's ration is its part of the window, by weight, among the tenants of its rank that are in the tree.
//   - A tenant may spend its ration at once, and gets it back evenly over the window's length.
//   - Beyond that, it may start a job only while all of them together are behind the pace that would use up the window.
//
// The last rule hands on the rations that go unused, so that none of the window is lost. While a job waits for its ration, so do
// all jobs of lower ranks, which would otherwise overtake it.

const (
	// paceSpeed has the pace use up a window in nine tenths of its length. A window that is wanted then runs out again.
	paceSpeed = 1 / 0.9

	// paceSlack is the part of a window's length by which late starts may catch up, since timers fire late.
	paceSlack = 0.01

	// rationingLife is for how many of its lengths a window is rationed after it last ran out.
	rationingLife = 2
)

// rationing is the rations of one window, or of one window at each member of a pool.
type rationing[J Job[J]] struct {
	windows []admit.Window // all in one unit
	ranOut  quota.Instant  // when they last did
	paceAt  quota.Instant  // when the pace will have caught up with the jobs that have started

	rations list.Map[*Node[J], *ration]
	ranks   list.Map[int64, rankTotal]

	heldUntil list.Map[int64, quota.Instant] // by rank: when the jobs that wait for their rations will have been asked again
}

// ration is one tenant's part.
type ration struct {
	rank   int64 // of its latest job, as is weight
	weight float64

	spent float64
	asOf  quota.Instant
}

// rankTotal adds up the rations of one rank.
type rankTotal struct {
	tenants int
	weight  float64
}

// startRationing is called when the queue of n is about to be blocked for a tenant's job.
func (t *Tree[J]) startRationing(n *Node[J], j J, now quota.Instant) {
	windows := t.spentWindows(j, now)
	if windows == nil {
		return
	}
	r := t.rationingAt(n, now)
	if r == nil {
		r = &rationing[J]{windows: windows, paceAt: now}
	}
	earlier := map[*admit.Meter]*admit.Window{}
	for i := range r.windows {
		earlier[r.windows[i].Meter()] = &r.windows[i]
	}
	for i := range windows {
		windows[i].Succeed(earlier[windows[i].Meter()])
	}
	// Of 10 a second and 500 a minute, it is the minute that decides the shares.
	isFarShorter := 2*longestOf(windows) < longestOf(r.windows)
	if isFarShorter || !quota.SameUnit(windows[0].Unit, r.windows[0].Unit) {
		return
	}
	r.windows = windows
	r.ranOut = now
	r.rationOf(j, now) // a rationing ends with its last tenant, so it must have one
	t.rationings.Set(n, r)
}

// spentWindows returns the windows that a job which has just been refused waits for. It returns nil if anything else could
// let the job start.
func (t *Tree[J]) spentWindows(j J, now quota.Instant) (windows []admit.Window) {
	add := func(r *admit.Refusal) (ok bool) {
		w, found := r.SpentWindow(now)
		if !found || windows != nil && !quota.SameUnit(w.Unit, windows[0].Unit) {
			windows = nil
			return false
		}
		windows = append(windows, w)
		return true
	}
	switch {
	case !isPooled(j.Options()), len(t.answers.heldElsewhere) > 0:
		add(&t.denial.Hold)
	case !t.answers.worthLookingFurther:
		for i := range t.answers.busy {
			if !add(&t.answers.busy[i].refusal) {
				break
			}
		}
	}
	return windows
}

func longestOf(windows []admit.Window) (length time.Duration) {
	for i := range windows {
		length = max(length, windows[i].Length())
	}
	return length
}

// rationingAt returns the rationing of n, or nil if it has none or that has lapsed.
func (t *Tree[J]) rationingAt(n *Node[J], now quota.Instant) *rationing[J] {
	r := t.rationings.Get(n)
	if r != nil && now.Sub(r.ranOut)/rationingLife > longestOf(r.windows)+r.windows[0].Margin {
		t.rationings.Delete(n)
		return nil
	}
	return r
}

// rationingsOf yields the rationings that a job counts against, with their nodes.
func (t *Tree[J]) rationingsOf(j J) iter.Seq2[*Node[J], *rationing[J]] {
	return func(yield func(*Node[J], *rationing[J]) bool) {
		if t.rationings.Len() == 0 || !optionsOf(j).OfTenant || optionsOf(j).Prepaid {
			return
		}
		for n := targetOf(j); n != nil; n = n.parent {
			if r := t.rationingAt(n, t.lock.Latest()); r != nil && !yield(n, r) {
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

// checkRations is the last step of check. It never holds a job that a running one is blocked on.
func (t *Tree[J]) checkRations(j J, now quota.Instant) (free bool) {
	options := optionsOf(j)
	return options.Rank >= firstUrgent || options.Prepaid || t.checkHigherRanks(j, now) && t.checkOwnRation(j, now)
}

// checkHigherRanks holds a job, with or without a tenant, while one of a higher rank waits for its ration.
func (t *Tree[J]) checkHigherRanks(j J, now quota.Instant) (free bool) {
	for n := targetOf(j); n != nil; n = n.parent {
		r := t.rationingAt(n, now)
		if r == nil {
			continue
		}
		for rank, until := range r.heldUntil.All {
			if rank > optionsOf(j).Rank && until > now {
				t.holdForShare(n, until)
				return false
			}
		}
	}
	return true
}

// checkOwnRation holds a tenant's job while that is beyond its ration and ahead of the pace.
func (t *Tree[J]) checkOwnRation(j J, now quota.Instant) (free bool) {
	for n, r := range t.rationingsOf(j) {
		if r.paceAt <= now || r.roomAt(j, now) <= now {
			continue
		}
		changed, underused := r.reread(now)
		if changed {
			t.rationings.Delete(n)
		}
		if changed || underused {
			continue
		}
		t.holdForShare(j.Node(), min(r.paceAt, r.roomAt(j, now)))
		return false
	}
	return true
}

// holdForShare puts a refusal at n in the tree's denial, in place of the policies' consent.
func (t *Tree[J]) holdForShare(n *Node[J], until quota.Instant) {
	t.answers.reset()
	t.denial.Hold = heldAt(&n.Stage, "tenant's share", until)
}

// blockTenant is block for a job that checkOwnRation has held.
func (t *Tree[J]) blockTenant(j J, now, until quota.Instant) {
	for _, r := range t.rationingsOf(j) {
		r.noteHeld(j.Options().Rank, now, until)
	}
	q := j.Node().queue
	q.blockedFor = j
	q.onGuess = false
	t.setAlarm(q, until)
	t.updateOffers(q, false)
}

// chargeRations counts a job that has started, or a correction to its costs.
func (t *Tree[J]) chargeRations(j J, amountIn func(unit string) float64) {
	now := t.lock.Latest()
	for _, r := range t.rationingsOf(j) {
		amount := amountIn(r.windows[0].Unit)
		own := r.rationOf(j, now)
		size, _ := r.sizeOf(own)
		own.spent = max(min(own.spent, size)+amount, 0) // it owes nothing for what the pace has handed it

		var perSecond float64
		for i := range r.windows {
			perSecond += float64(r.windows[i].Capacity) / r.windows[i].Length().Seconds()
		}
		length := longestOf(r.windows).Seconds()
		ahead := max(r.paceAt.Sub(now).Seconds(), -paceSlack*length) + amount/perSecond/paceSpeed
		r.paceAt = now.Add(durationOf(min(ahead, length)))
	}
}

// Dropped must be called when a node leaves the tree. If it is a tenant's, the others get its rations.
func (t *Tree[J]) Dropped(tenant *Node[J]) {
	for n := tenant; n != nil && t.rationings.Len() > 0; n = n.parent {
		r := t.rationings.Get(n)
		if r == nil || r.rations.Get(tenant) == nil {
			continue
		}
		r.count(r.rations.Get(tenant), -1)
		r.rations.Delete(tenant)
		if r.rations.Len() == 0 {
			t.rationings.Delete(n)
		}
	}
}

// rationOf returns the ration of a job's tenant, brought up to date.
func (r *rationing[J]) rationOf(j J, now quota.Instant) *ration {
	own := r.rations.Get(j.Node())
	if own == nil {
		own = &ration{asOf: now}
		r.rations.Set(j.Node(), own)
	} else {
		r.count(own, -1)
	}
	own.rank = ownRank(j.Options().Rank)
	own.weight = costAndWeightAt(j, nil).weight
	r.count(own, 1)

	_, perSecond := r.sizeOf(own)
	own.spent = max(own.spent-now.Sub(own.asOf).Seconds()*perSecond, 0)
	own.asOf = now
	return own
}

// noteHeld records that a job of some rank waits for its ration, and forgets the waits that are over.
func (r *rationing[J]) noteHeld(rank int64, now, until quota.Instant) {
	for other, otherUntil := range r.heldUntil.All {
		if otherUntil <= now {
			r.heldUntil.Delete(other)
		} else if other == rank {
			until = max(until, otherUntil)
		}
	}
	r.heldUntil.Set(rank, until)
}

// count adds a ration to the total of its rank, or takes it away if sign is -1.
func (r *rationing[J]) count(own *ration, sign int) {
	total := r.ranks.Get(own.rank)
	total.tenants += sign
	total.weight += float64(sign) * own.weight
	if total.tenants == 0 {
		r.ranks.Delete(own.rank)
	} else {
		r.ranks.Set(own.rank, total)
	}
}

// sizeOf returns how much a ration holds, and how much of that comes back each second.
func (r *rationing[J]) sizeOf(own *ration) (size, perSecond float64) {
	part := own.weight / max(r.ranks.Get(own.rank).weight, own.weight)
	for i := range r.windows {
		w := &r.windows[i]
		size += part * float64(w.Capacity)
		perSecond += part * float64(w.Capacity) / (w.Length() + w.Margin).Seconds()
	}
	return size, perSecond
}

// roomAt returns when the tenant of a job has some of its ration left. One that has no rival always has.
func (r *rationing[J]) roomAt(j J, now quota.Instant) quota.Instant {
	own := r.rationOf(j, now)
	if r.ranks.Get(own.rank).tenants == 1 {
		return now
	}
	size, perSecond := r.sizeOf(own)
	return now.Add(durationOf(max(own.spent-size, 0) / perSecond))
}

// reread brings the windows up to date. It reports whether a limit has changed, or is in danger of going unused.
func (r *rationing[J]) reread(now quota.Instant) (changed, underused bool) {
	for i := range r.windows {
		if !r.windows[i].Reread(now) {
			return true, false
		}
		underused = underused || r.windows[i].IsUnderused()
	}
	return false, underused
}

// durationOf rounds seconds up to a Duration, of at most about 146 years.
func durationOf(seconds float64) time.Duration {
	return time.Duration(min(math.Ceil(seconds*float64(time.Second)), 1<<62))
}

// costIn returns what a job with some costs counts for in a unit.
func costIn(costs []quota.Cost, unit string) float64 {
	claim := quota.Claim{Costs: costs}
	cost, _ := claim.CostIn(unit)
	return float64(cost)
}
