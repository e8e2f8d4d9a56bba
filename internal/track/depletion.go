package track

import "github.com/sluice/sluice/quota"

// depletion measures how far a quota's count falls for each unit that our requests are charged.
// A ratio above 1 means that they cost more than we know, or that a rival is spending too. The
// remedy is the same for both: keep in flight only what the credit covers at that ratio.
type depletion struct {
	ratio float64 // 0 until the first answer

	// measured means that ratio comes from comparing two counts. Until then it is the worst case,
	// that our first requests used all that is gone from the quota.
	measured bool

	// hiddenCost means that the cause is our own requests. Even a lone request then needs more
	// than it is charged.
	hiddenCost bool

	hasRival bool // a rival has been seen lately
}

// learn takes in an observation of a quota in that unit.
func (d *depletion) learn(o *observation, unit string) {
	ownCost := float64(max(o.cost, 1))
	concurrentCost := float64(max(o.concurrentCost, 1))
	if o.lowestBefore == noCount {
		// There is no earlier count to compare with.
		if d.ratio != 0 {
			return
		}
		if o.estimate > 0 {
			concurrentCost = ownCost // the estimate may be far too low, and the others may not have been counted yet
		}
		d.ratio = max(float64(o.limit-o.left)/concurrentCost, 1)
		return
	}

	fall := float64(o.lowestBefore - o.left)
	seen := max(fall/concurrentCost, 1)
	switch {
	case o.refused:
		// A request that is refused although its charge is left must cost more than its charge.
		// If a rival were the cause, nothing would be left.
		ratioExplainsIt := float64(o.left) < d.ratio*float64(o.cost)*stepFactor
		if d.ratio > 1 && o.left >= o.cost && ratioExplainsIt {
			d.hiddenCost = true
			d.ratio = max(d.ratio, float64(o.left+1)/ownCost)
		}
	case !d.measured:
		// The worst case now is that this request was counted first, and caused the whole fall.
		d.ratio = max(seen, min(d.ratio, fall/ownCost))
		d.measured = true
		if !o.stated && unit != quota.Requests {
			d.hiddenCost = true // nothing says that a request costs just one token, or one point
		}
	case d.hiddenCost && o.left < o.limit/2:
		// In the lower half, requests are spaced out and the refill between them hides their cost.
		// A small fall is then no evidence that the ratio has dropped.
		d.ratio = max(d.ratio, seen)
	default:
		d.ratio = max(d.ratio*decay, seen)
	}
}

// fall returns how far the count falls for requests that are charged cost.
func (d *depletion) fall(cost int64) int64 { return scaleAmount(cost, max(d.ratio, 1)) }

const (
	// minRivalRatio assumes that a rival spends at least as fast as we do.
	minRivalRatio = 2

	// rivalMargin allows for a rival's burst, which shows in the counts only a round trip later.
	rivalMargin = 2
)

// worstFall is fall with a margin for a rival, if there is one.
func (d *depletion) worstFall(cost int64) int64 {
	if d.hasRival && !d.hiddenCost {
		return scaleAmount(cost, rivalMargin*max(d.ratio, minRivalRatio))
	}
	return d.fall(cost)
}

// need returns how much must be left for the server to accept a request at that price.
func (d *depletion) need(p price) int64 {
	if d.hiddenCost && !p.stated {
		return max(d.fall(p.cost), 1)
	}
	return max(p.cost, 1)
}
