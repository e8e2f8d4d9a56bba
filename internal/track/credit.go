package track

import (
	"slices"
	"time"
)

// credit works out how much of a quota is sure to be left, from answers that may come in
// any order. It has two lower bounds, and uses the better:
//
//   - One of the recent answers was counted last. So the lowest of them, less the cost
//     of all that is unanswered, is left. An answer is recent until a request that was
//     sent after it came has been answered too.
//   - Any answer, less every request that may have been counted after it, is left. That
//     holds only while nobody else spends, so it never counts for more than the lowest answer.
type credit struct {
	sent, landed int64 // running totals of our costs

	lows   []low  // the recent answers that no later one undercuts, so lowest first
	newest uint64 // the order of the last-sent request that has been answered

	ceiling     int64  // the best second bound, plus sent
	ceilingCame uint64 // the landing that gave it

	unheard     int64 // cost that landed with no reading, and that no answer since covers
	unheardCame uint64
}

type low struct {
	came uint64 // its place among the landings
	left int64
}

// charge is what one request owes one quota, and how that quota stood when it was sent.
type charge struct {
	cost   int64
	stated bool // the job said so, or the server did

	before  int64         // the credit's landed
	lowest  int64         // its lowest recent answer, or -1
	trusted bool          // it did not cover the request
	alone   bool          // nothing else was in the air
	waited  time.Duration // since the request before
}

// lowest returns the least that a recent answer said was left, or -1 if there is none.
func (c *credit) lowest() int64 {
	if len(c.lows) == 0 {
		return -1
	}
	return c.lows[0].left
}

func (c *credit) inAir() int64 { return c.sent - c.landed }

func (c *credit) left() int64 {
	first := c.lowest() - c.inAir() - c.unheard
	second := min(c.ceiling-c.sent, c.lowest())
	return max(first, second)
}

// contradicts reports whether an answer shows less than the second bound promised.
func (c *credit) contradicts(a *answer) bool { return a.lowest >= 0 && c.ceiling-c.sent > a.left }

// miss notes cost that landed without telling what was left.
func (c *credit) miss(cost int64, came uint64) {
	c.unheard = min(c.unheard+cost, maxAmount)
	c.unheardCame = came
}

// add takes in an answer. If it is known to have been counted after all the others, it
// replaces them.
func (c *credit) add(a *answer, latest bool) {
	c.newest = max(c.newest, a.order)
	if c.unheardCame <= c.newest {
		c.unheard = 0
	}
	ceiling := a.left + a.before + a.cost
	disproved := c.ceiling-c.sent > a.left && a.order == c.newest
	better := ceiling > c.ceiling && !a.adopted // what landed before an adopted request was sent is unknown
	if len(c.lows) == 0 || better || disproved {
		c.ceiling, c.ceilingCame = ceiling, a.came
	}

	c.lows = slices.DeleteFunc(c.lows, func(l low) bool { return latest || l.came <= c.newest || l.left >= a.left })
	const maxLows = 32
	if len(c.lows) == maxLows {
		c.lows[maxLows-1].came = a.came // keeping a lower answer for longer is safe
		return
	}
	c.lows = append(c.lows, low{a.came, a.left})
}
