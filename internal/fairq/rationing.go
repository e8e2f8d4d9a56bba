package fairq

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/list"
	"github.com/sluice/sluice/quota"
)

// This file keeps the accounts of one rationed window. ration.go explains the rules, and applies them to the tree.

const (
	// scheduleSpeed has the schedule use up a window in nine tenths of its length. A window that is wanted then runs out again.
	scheduleSpeed = 1 / 0.9

	// scheduleSlack is the part of a window's length by which late starts may catch up, since timers fire late.
	scheduleSlack = 0.01

	// longestCatchUp is the part of the time to a reset over which a surplus is spread when a window has just opened.
	// More would leave a surplus unspent at the reset. Less would favour the tenant with the most jobs under way.
	longestCatchUp = 0.2

	// rationingLife is for how many of its lengths a window is rationed after it last ran out.
	rationingLife = 2

	// farShorter is how many times shorter one window must be than another to be a different limit. Lengths that are
	// estimated from resets vary by less.
	farShorter = 2
)

// rationing is the rations of one window, or of one window at each member of a pool.
type rationing[J Job[J]] struct {
	windows      []admit.Window // all in one unit
	lastRanOut   quota.Instant
	onScheduleAt quota.Instant // when the schedule will have caught up with the jobs that have started

	rations list.Map[*Node[J], *ration]
	ranks   list.Map[int64, rankTotal]
	held    list.Map[int64, *heldRank[J]]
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

// heldRank is the tenants whose next jobs have one rank, and wait for their rations.
type heldRank[J Job[J]] struct {
	tenants list.Map[*Node[J], struct{}]
	until   quota.Instant // no such wait ends later
}

func (r *rationing[J]) unit() string { return r.windows[0].Unit }

func longestOf(windows []admit.Window) (length time.Duration) {
	for i := range windows {
		length = max(length, windows[i].Length())
	}
	return length
}

func (r *rationing[J]) hasLapsed(now quota.Instant) bool {
	length := longestOf(r.windows) + r.windows[0].Margin
	return now.Sub(r.lastRanOut).Seconds() > rationingLife*length.Seconds()
}

// passLengthsTo gives newer readings of the same windows what has been learned of their lengths.
func (r *rationing[J]) passLengthsTo(newer []admit.Window) {
	known := map[*admit.Meter]*admit.Window{}
	for i := range r.windows {
		known[r.windows[i].Meter()] = &r.windows[i]
	}
	for i := range newer {
		newer[i].InheritLength(known[newer[i].Meter()])
	}
}

// givesWayTo reports whether windows that have just run out should be rationed in place of the present ones. Of 10 a second
// and 500 a minute, it is the minute that decides the shares. The unit stays, since the rations have been counted in it.
func (r *rationing[J]) givesWayTo(windows []admit.Window) bool {
	return farShorter*longestOf(windows) >= longestOf(r.windows) && quota.SameUnit(windows[0].Unit, r.unit())
}

// reread brings the windows up to date. It reports false if a limit has changed or gone.
func (r *rationing[J]) reread(now quota.Instant) (found bool) {
	for i := range r.windows {
		if !r.windows[i].Reread(now) {
			return false
		}
	}
	return true
}

// refreshRation returns the ration of a job's tenant, which it makes if there is none. It gives the ration the job's rank
// and weight, and what has come back by now.
func (r *rationing[J]) refreshRation(j J, now quota.Instant) *ration {
	own := r.rations.Get(j.Node())
	if own == nil {
		own = &ration{asOf: now}
		r.rations.Set(j.Node(), own)
	} else {
		r.removeFromRank(own)
	}
	own.rank = ownRank(j.Options().Rank)
	own.weight = costAndWeightAt(j, nil).weight
	r.addToRank(own)

	_, perSecond := r.sizeOf(own)
	own.spent = max(own.spent-now.Sub(own.asOf).Seconds()*perSecond, 0)
	own.asOf = now
	return own
}

func (r *rationing[J]) addToRank(own *ration) {
	total := r.ranks.Get(own.rank)
	r.ranks.Set(own.rank, rankTotal{tenants: total.tenants + 1, weight: total.weight + own.weight})
}

func (r *rationing[J]) removeFromRank(own *ration) {
	total := r.ranks.Get(own.rank)
	if total.tenants == 1 {
		r.ranks.Delete(own.rank)
		return
	}
	r.ranks.Set(own.rank, rankTotal{tenants: total.tenants - 1, weight: total.weight - own.weight})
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

// roomAt returns when some of a freshly refreshed ration is left. A tenant that has no rival always has some.
func (r *rationing[J]) roomAt(own *ration, now quota.Instant) quota.Instant {
	if r.ranks.Get(own.rank).tenants == 1 {
		return now
	}
	size, perSecond := r.sizeOf(own)
	return now.Add(durationOf(max(own.spent-size, 0) / perSecond))
}

// charge adds an amount, which is negative for a refund, to a ration. What the tenant had spent beyond its ration is
// forgiven, since others had left that unused.
func (r *rationing[J]) charge(own *ration, amount float64) {
	size, _ := r.sizeOf(own)
	own.spent = min(own.spent, size)
	own.spent = max(own.spent+amount, 0)
}

// scheduleRate returns how much the schedule allows each second, and whether that includes catching up on a surplus.
func (r *rationing[J]) scheduleRate() (perSecond float64, catchingUp bool) {
	for i := range r.windows {
		w := &r.windows[i]
		perSecond += w.EvenRate() * scheduleSpeed
		if surplus := w.Surplus(); surplus > 0 {
			perSecond += surplus / secondsToCatchUp(w)
			catchingUp = true
		}
	}
	return perSecond, catchingUp
}

// secondsToCatchUp returns the time over which a window's surplus is spread. Early in the window that is long, so that a tenant with
// few jobs at a time can keep up. It shrinks faster than the time left, because a server that counts less than the jobs are
// charged, as behind a cache, goes on adding to the surplus.
func secondsToCatchUp(w *admit.Window) float64 {
	partOfWindowLeft := w.Left.Seconds() / w.Length().Seconds()
	return longestCatchUp * partOfWindowLeft * w.Left.Seconds()
}

// advanceSchedule moves onScheduleAt on by the time that the schedule allows for an amount. The windows must be freshly read.
func (r *rationing[J]) advanceSchedule(amount float64, now quota.Instant) {
	perSecond, catchingUp := r.scheduleRate()
	length := longestOf(r.windows).Seconds()

	ahead := r.onScheduleAt.Sub(now).Seconds()
	if catchingUp {
		ahead = min(ahead, 0) // a lead would keep the surplus from being spent, at whichever window it is
	}
	ahead = max(ahead, -scheduleSlack*length) // an idle time must not be made up in one burst
	ahead += amount / perSecond
	ahead = min(ahead, length) // by then the window has come back, whatever was spent
	r.onScheduleAt = now.Add(durationOf(ahead))
}

// addHeld records that a job waits for its ration.
func (r *rationing[J]) addHeld(j J, until quota.Instant) {
	rank := j.Options().Rank
	held := r.held.Get(rank)
	if held == nil {
		held = &heldRank[J]{until: until}
		r.held.Set(rank, held)
	}
	held.tenants.Set(j.Node(), struct{}{})
	held.until = max(held.until, until)
}

// removeHeld records that a tenant waits no longer, if it did. It reports whether it was the last of its rank.
func (r *rationing[J]) removeHeld(tenant *Node[J]) (wasLast bool) {
	for rank, held := range r.held.All {
		held.tenants.Delete(tenant)
		if held.tenants.Len() == 0 {
			r.held.Delete(rank)
			return true
		}
	}
	return false
}

// durationOf rounds seconds up to a Duration, of at most about 146 years.
func durationOf(seconds float64) time.Duration {
	return time.Duration(min(math.Ceil(seconds*float64(time.Second)), 1<<62))
}
