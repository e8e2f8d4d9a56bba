package track

import (
	"cmp"
	"math"
	"math/rand/v2"
	"time"

	"github.com/sluice/sluice/quota"
)

// ledger follows one quota whose counts the server reports.
type ledger struct {
	reading   quota.Reading // the latest, for State
	following bool          // some reading has had a count; until then it is only shown
	listed    uint64        // the latest landing whose report named this quota
	heard     quota.Instant

	limit int64 // as stated or, failing that, depth
	depth int64 // the most that was seen to be available
	usual int64 // what a job that states no cost is charged

	credit  credit
	charges []charge // by flight
	spent   history  // when our requests landed
	window  window
	drain   drain

	// horizon is the time over which the credit is spread, once the quota is seen to
	// come back a little at a time. Until then it is 0, and credit is spent at once.
	horizon time.Duration
	luck float64
	told bool
	whole   bool // some reset has given everything back

	lastSent quota.Instant
	retry    quota.Instant // when to come back, if the server's last word named a time
	trusted  quota.Instant // when a request went without credit, if none has been answered since
}

// price returns what a job is charged, and whether it said so itself.
func (l *ledger) price(costs []quota.Cost) (n int64, stated bool) {
	for _, cost := range costs {
		if cost.Unit == l.reading.Unit {
			return amount(cost.N), true
		}
	}
	return l.usual, false
}

// launch charges a request that is leaving.
func (l *ledger) launch(f *flight) {
	for len(l.charges) <= f.id {
		l.charges = append(l.charges, charge{})
	}
	c := charge{before: l.credit.landed, lowest: l.credit.lowest()}
	c.cost, c.stated = l.price(f.costs)
	if f.adopted {
		c.lowest = -1
	}
	c.alone, c.waited = l.credit.inAir() == 0, f.sentAt.Sub(l.lastSent)
	c.trusted = l.credit.left() < l.drain.need(c.cost, c.stated)
	if c.trusted {
		l.trusted = min(l.trusted, f.sentAt)
	}
	l.charges[f.id] = c
	l.credit.sent += c.cost
	l.lastSent = max(l.lastSent, f.sentAt)
}

// land records that the server has counted a request, unless it refused it.
func (l *ledger) land(now quota.Instant, f *flight, refused bool) {
	cost := l.charges[f.id].cost
	l.credit.landed += cost
	if !refused && cost > 0 {
		l.spent.add(min(now, f.sentAt.Add(silence)), cost)
		l.spent.keep(l.limit)
	}
}

// reprice changes what a request costs, and returns the difference.
func (l *ledger) reprice(f *flight, cost int64) int64 {
	c := &l.charges[f.id]
	change := amount(cost) - c.cost
	c.cost, c.stated = amount(cost), true
	l.credit.sent += change
	if !f.inAir {
		l.credit.landed += change
	}
	return change
}

// learn takes in an answer, and reports whether it is the latest word on the quota.
func (l *ledger) learn(a *answer) (latest bool) {
	l.depth = max(l.depth, a.left+a.cost)
	if a.limit > 0 {
		l.depth = min(l.depth, max(a.limit, a.left))
	}
	l.limit = max(a.limit, l.depth)
	a.limit = l.limit

	inOrder := a.order >= l.credit.newest
	refilled := a.lowest >= 0 && !a.refused && a.left+a.cost > a.lowest && inOrder
	place := l.window.place(a, refilled)
	if place == older {
		return false
	}
	l.drain.learn(a, l.reading.Unit)
	if a.lowest >= 0 && l.credit.ceiling-l.credit.sent > a.left && (a.order >= l.credit.ceilingCame || place == within && l.horizon == 0 && a.now < l.window.earliest()) {
		l.drain.rivalUntil = a.now.Add(max(4*l.window.duration(), linger))
	}
	if step := l.window.duration() / time.Duration(max(l.depth, 1)); l.horizon > 0 && step > 0 && a.trusted && a.left < a.cost && a.waited > convincing*step*time.Duration(a.cost) {
		l.drain.rivalUntil = a.now.Add(max(4*l.window.duration(), linger))
	}
	l.drain.contested = a.now < l.drain.rivalUntil
	if a.refused && a.left < a.cost && l.horizon == 0 {
		l.window.outlasted(a, l.spent.timeOf(max(l.limit, 1)))
	}
	gradual := l.showsGradualRefill(a, place, refilled)
	l.whole = l.whole || !a.hasReset && refilled && !gradual && l.horizon == 0 && a.lowest == 0
	if place == newer {
		l.whole = l.whole || l.window.timed && a.others() <= 0 && a.lowest < l.limit/2
		l.window.open(a)
	}
	l.window.narrow(a)
	l.adjustHorizon(a, gradual, inOrder)
	l.credit.add(a, place == newer && a.lowest >= 0 && l.horizon == 0)
	l.heard = a.now
	if a.sentAt >= l.trusted {
		l.trusted = quota.Forever
	}
	if !a.refused && a.sentAt >= l.retry {
		l.retry = quota.Forever
	}
	return inOrder && a.left == l.credit.lowest() || l.credit.lowest() == a.left
}

// showsGradualRefill reports whether an answer is not that of a window, where nothing
// comes back before the reset and everything at it. The window must not have heard it yet.
func (l *ledger) showsGradualRefill(a *answer, place standing, refilled bool) bool {
	w := &l.window
	switch {
	case !a.hasReset:
		return refilled && a.left+a.overlap < l.depth/2+1 && w.length == 0 && !l.whole
	case !w.timed:
		return false
	case a.now < w.earliest() && a.reset > a.now.Add(silence):
		// A bucket's reset is when it will be full, so it moves away as the bucket is used.
		return a.sentAt >= w.firstCame && refilled || place == newer && a.reset > w.reset
	}
	// A sliding window opens with the last one's use still counted.
	opened := a.reset.Add(-w.duration() - min(a.rounding, w.duration()/4))
	carried := a.limit - a.left - max(a.overlap, l.spent.since(opened)+l.credit.inAir())
	return place == newer && carried > l.limit/2 && a.reset.Add(a.rounding).Sub(a.now) > w.duration()/2
}

// adjustHorizon steers the credit to stay just above nothing: there no refill is wasted,
// and yet no request needs to go on trust.
func (l *ledger) adjustHorizon(a *answer, gradual, inOrder bool) {
	need := l.drain.need(a.cost, a.stated)
	switch {
	case l.horizon == 0 && gradual && !a.hasReset:
		l.horizon = scale(a.now.Sub(l.heard), float64(need)/float64(max(l.depth, 1)))
	case l.horizon == 0 && gradual && a.reset.Sub(a.now) > a.rounding:
		l.horizon = scale(a.reset.Sub(a.now), 2*float64(need)/float64(max(min(a.limit-a.left, l.depth), 1)))
	case l.horizon == 0 && gradual:
		l.horizon = scale(max(l.window.duration(), a.rounding), float64(need)/float64(max(l.depth, 1)))
	case l.horizon == 0, !inOrder:
		return
	case a.refused:
		l.horizon = scale(l.horizon, 2)
		l.luck = 0.5 + rand.Float64()/2
	case !l.drain.contested && !a.trusted:
	case !l.drain.contested && a.alone && a.lowest < need:
		estimate := scale(a.waited, 2*float64(need)/float64(max(a.left+need-a.lowest, need)))
		l.horizon = min(between(l.horizon, estimate), scale(l.horizon, stretch))
	case a.left < need:
		l.horizon = scale(l.horizon, stretch)
	case a.left+a.cost >= l.depth, l.drain.contested && a.left+a.overlap >= l.depth: // full, so the refill is going to waste
		l.horizon = scale(l.horizon, 1/stretch)
	case a.left >= 2*need && a.left >= a.lowest:
		l.horizon = scale(l.horizon, fade)
	}
	if a.trip() < silence {
		l.horizon = max(l.horizon, a.trip())
	}
	l.horizon = max(l.horizon, 1)
}

// assess adds to h how long the quota holds a job. reserve is what must be left for others.
func (l *ledger) assess(now quota.Instant, c *quota.Claim, reserve int64, h *hold) {
	cost, stated := l.price(c.Costs)
	need := l.drain.need(cost, stated)
	credit := l.credit.left() - reserve
	inAir := l.credit.inAir()
	spare := credit - l.drain.margin(inAir)

	if spare >= need {
		if jobs := spare / need; l.drain.contested && jobs < int64(c.Waiting) {
			gap := cmp.Or(l.horizon, scale(l.window.duration(), cheap))
			if l.window.timed {
				gap = min(gap, max(l.window.latest().Sub(l.lastSent), 0)) // leave nothing to expire
			}
			h.guess = max(h.guess, l.lastSent.Add(gap/time.Duration(jobs)))
		}
		return
	}

	if l.horizon > 0 && !l.drain.contested && inAir > 0 {
		l.awaitRefill(now, need, reserve, h)
		return
	}
	if l.credit.lowest()-reserve >= need || credit >= need {
		// The server has not said that the quota is spent. Answers on their way will tell.
		if inAir > 0 && !c.Slotless {
			h.firm = max(h.firm, l.lastSent.Add(silence))
		}
		if inAir == 0 || credit >= need {
			return
		}
	}
	l.awaitRefill(now, need, reserve, h)
	if inAir > 0 && !c.Slotless {
		// The first request after the refill is a probe. Others follow it only if it is
		// silent, and then no more than the quota holds.
		followers := float64(max(-credit/l.drain.each(cost), 1))
		h.firm = max(h.firm, min(l.trusted, l.lastSent).Add(scale(silence, 1+math.Sqrt((followers-1)/rampRate))))
		if l.horizon == 0 && -spare+need > l.depth-reserve {
			h.firm = max(h.firm, l.lastSent.Add(overdue))
		}
	}
}

// awaitRefill holds a job until need has probably come back.
func (l *ledger) awaitRefill(now quota.Instant, need, reserve int64, h *hold) {
	w := &l.window
	step := w.duration() / time.Duration(max(l.limit/need, 1))
	switch {
	case l.retry != quota.Forever && l.lastSent < l.retry && (l.horizon == 0 || !l.drain.contested):
		h.tell(l.retry, l)
	case l.horizon > 0:
		due := l.lastSent.Add(l.horizon)
		if l.drain.contested {
			due = due.Add(l.horizon)
		}
		if w.timed {
			// A reset need not refill, so it is given time to.
			due = min(due, max(w.latest(), l.lastSent).Add(2*step))
			if l.drain.contested && l.retry != quota.Forever {
				due = l.lastSent.Add(scale(due.Sub(l.lastSent), l.luck))
			}
		}
		h.firm = max(h.firm, due)
	default:
		due := w.due(l.spentAt(l.limit-reserve, need))
		if due == quota.Forever {
			return // the wall finds the refill
		}
		if !l.whole && w.timed && step <= scale(w.duration(), 2*cheap) {
			// A sliding window has nothing to give at its reset, and may punish asking with
			// a whole window's wait. It looks like a fixed one until then.
			due = due.Add(step)
		}
		if due <= l.heard {
			due = l.heard.Add(min(silence, max(w.latest().Sub(l.heard), 0)+step))
		}
		h.tell(due, l)
	}
}

// tell notes a refusal that names a wait.
func (l *ledger) tell(now, until quota.Instant) {
	l.retry = until
	wait := until.Sub(now) - time.Second
	switch {
	case l.horizon == 0 && l.window.timed && until < l.window.earliest().Add(-silence):
		l.horizon = 2 * max(until.Sub(now), l.window.duration()/time.Duration(max(l.depth, 1)))
	case l.horizon == 0:
	case !l.window.timed && l.told && wait > rivals*l.horizon, l.window.timed && wait > l.horizon && until.Sub(l.window.reset).Abs() <= l.window.slack:
		l.horizon, l.whole = 0, true
	case !l.drain.contested:
		l.horizon = max(l.horizon, min(wait, scale(l.window.duration(), 2/float64(l.depth))))
		if !l.window.timed && !l.told {
			l.horizon = max(l.horizon, wait*3/2)
		}
	}
	l.told = l.horizon > 0
}

var RC = env("RC", 1)

// spentAt returns when we spent what must come back for need to fit within most. It is
// Always if our own requests do not add up to that.
func (l *ledger) spentAt(most, need int64) quota.Instant {
	return l.spent.timeOf(max(most-need-l.credit.inAir()+1, 1))
}

// knowsRefill reports whether the ledger can tell when an empty quota comes back.
func (l *ledger) knowsRefill() bool {
	return l.horizon > 0 || l.window.due(l.spent.timeOf(max(l.limit, 1))) != quota.Forever
}

// recovered returns when the quota is sure to be whole again.
func (l *ledger) recovered() quota.Instant {
	end := l.heard.Add(l.window.length)
	if l.window.timed {
		end = max(l.heard, l.window.latest())
	}
	return end
}

func (l *ledger) asLimit() quota.Limit {
	if l.reading.HasLimit && l.reading.Window > 0 {
		return quota.Limit{Count: l.limit, Per: l.reading.Window}
	}
	return quota.Limit{}
}
