package track

import (
	"math"

	"github.com/sluice/sluice/quota"
)

// drain measures how far a quota falls for each unit that we are charged. Above 1, either
// our requests cost more than we know or a rival is spending. Both have one remedy: to keep
// in flight only what the credit covers at that rate.
type drain struct {
	rate     float64 // 0 until the first answer
	rivalUntil quota.Instant
	contested bool
	measured bool    // until then, rate is the worst case: that one request used all that is gone
	dear     bool    // the cause is our own cost, so even a lone request needs that much
}

func (d *drain) learn(a *answer, unit string) {
	overlap := float64(max(a.overlap, 1))
	if a.lowest < 0 {
		if d.rate == 0 {
			d.rate = max(float64(a.limit-a.left)/overlap, 1)
		}
		return
	}
	seen := max(float64(a.lowest-a.left)/overlap, 1)
	switch {
	case a.refused:
		// A rival would have left nothing.
		if a.left >= a.cost && float64(a.left) < d.rate*float64(a.cost)*stretch && d.rate > 1 {
			d.dear = true
			d.rate = max(d.rate, float64(a.left+1)/float64(max(a.cost, 1)))
		}
	case !d.measured:
		d.rate, d.measured = seen, true
		d.dear = d.dear || !a.stated && unit != quota.Requests
	case d.dear && a.left < a.limit/2:
		// Near the bottom, requests are spaced so that the refill hides their cost.
		d.rate = max(d.rate, seen)
	default:
		d.rate = max(d.rate*fade, seen)
	}
}

// each returns how far the quota falls for a request that is charged cost.
func (d *drain) each(cost int64) int64 { return max(cost+d.extra(cost), 1) }

// extra returns how much further than the charge it falls.
func (d *drain) extra(cost int64) int64 {
	return int64(min(math.Round(max(d.rate-1, 0)*float64(cost)), maxAmount))
}

func (d *drain) margin(cost int64) int64 {
	if d.contested && !d.dear {
		return int64(min(math.Round((2*max(d.rate, 2)-1)*float64(cost)), maxAmount))
	}
	return d.extra(cost)
}

// need returns how much must be left for a request to be accepted.
func (d *drain) need(cost int64, stated bool) int64 {
	if d.dear && !stated {
		return d.each(cost)
	}
	return max(cost, 1)
}
