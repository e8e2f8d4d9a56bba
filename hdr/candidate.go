package hdr

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/quota"
)

// candidate is a reading that other headers of the response may still add to.
type candidate struct {
	quota.Reading

	// listedIn is the name of the group, if the candidate came from one that has a header for each
	// number. Those headers may be lists, and two entries of a list that do not contradict each
	// other are one quota, since some proxies repeat a header.
	listedIn string

	// summary is as in Dialect: the candidate may repeat one that is more specific.
	summary bool

	// resetIsDelay means that the reset was given as a time from now. That is better than a
	// date or timestamp, because it does not depend on the server's clock agreeing with ours.
	resetIsDelay bool

	// unknown means that the limit was negative. Azure OpenAI sends -1 when it knows none of a
	// quota's numbers, and its -1 remaining must not be read as an empty quota.
	unknown bool

	// cost is what the request cost in this quota's unit, if the header says.
	cost decimal
}

// The setters leave a field absent if their argument is, so their callers need not check. Those of
// counts round a fraction towards having less quota.

// setLimit sets the limit. A negative n makes the whole quota unknown.
func (c *candidate) setLimit(n decimal) {
	c.unknown = n.negative
	if n.isAmount() {
		c.Limit, c.HasLimit = n.whole, true
	}
}

// setRemaining sets what is left. A negative n means that the quota is overdrawn, and gives 0.
func (c *candidate) setRemaining(n decimal) {
	c.Remaining, c.HasRemaining = n.whole, n.present
	if n.negative {
		c.Remaining = 0
	}
}

// setUsed sets what has been spent, unless n is negative.
func (c *candidate) setUsed(n decimal) {
	if n.isAmount() {
		c.Used, c.HasUsed = n.ceil(), true
	}
}

// maxReset is far beyond any quota's window. It is also small enough that adding it to a
// time.Time keeps that time's monotonic clock reading.
const maxReset = 100 * year

// setReset sets the reset to w from now, unless that is absurdly far away.
func (c *candidate) setReset(now time.Time, w wait) {
	if !w.present || w.length > maxReset {
		return
	}
	c.ResetAt, c.HasReset = now.Add(w.length), true
	c.resetIsDelay = w.isDelay
	c.Rounding = w.rounding
	// Servers round a delay in whole seconds up, so that a client never comes back too soon.
	c.RoundedUp = w.isDelay && w.rounding == time.Second
}

// add puts c among the candidates, either as a new quota or merged into one that it repeats.
func (g *group) add(candidates []candidate, c *candidate) []candidate {
	hasCount := c.HasLimit || c.HasRemaining || c.HasUsed
	// A pattern also matches headers that are no quota, such as X-RateLimit-Reset-Ms, so a reset
	// without a count is believed only from an exact name.
	hasOwnReset := c.HasReset && g.wildcard == ""
	if c.unknown || (!hasCount && !hasOwnReset) {
		return candidates
	}
	g.complete(c)

	// A summary may repeat several quotas that have the same limit, such as 10 a second and
	// 10 a minute. It belongs to the first whose window is long enough for its reset.
	var original *candidate
	for i := range candidates {
		earlier := &candidates[i]
		if !c.repeats(earlier) {
			continue
		}
		if original == nil {
			original = earlier
		}
		if c.resetsWithin(earlier.Window, g.now) {
			original = earlier
			break
		}
	}
	switch {
	case original != nil:
		original.merge(c)
	case len(candidates) < maxReadings:
		candidates = append(candidates, *c)
	}
	return candidates
}

// complete fills in what c leaves to its group, and puts its counts and reset in standard form.
func (g *group) complete(c *candidate) {
	c.Name = cmp.Or(c.Name, g.name)
	c.Unit = cmp.Or(c.Unit, g.unit)
	c.Window = cmp.Or(c.Window, g.window)
	c.tidyCounts()
	if c.HasReset && c.ResetAt.Before(g.now) {
		c.ResetAt = g.now
	}
}

// tidyCounts turns Used into Remaining if the limit is known, and keeps Remaining from being negative.
func (c *candidate) tidyCounts() {
	if c.HasLimit && c.HasUsed {
		if !c.HasRemaining {
			c.Remaining, c.HasRemaining = c.Limit-c.Used, true
		}
		c.Used, c.HasUsed = 0, false
	}
	c.Remaining = max(c.Remaining, 0)
}

// repeats reports whether c is another description of an earlier quota. It is not enough that
// their numbers agree: two quotas may agree by chance, and each must then keep its own name.
func (c *candidate) repeats(earlier *candidate) bool {
	if c.contradicts(earlier) {
		return false
	}
	sameList := c.listedIn != "" && c.listedIn == earlier.listedIn
	if sameList || c.Reading == earlier.Reading {
		return true
	}
	sameLimit := c.HasLimit && earlier.HasLimit
	sameRemainingAndReset := c.HasRemaining && earlier.HasRemaining && c.HasReset && earlier.HasReset
	return c.summary && (sameLimit || sameRemainingAndReset)
}

// contradicts reports whether c and other differ in something that both of them state.
func (c *candidate) contradicts(other *candidate) bool {
	// Each reset may be off by its rounding, and by the fraction of a second that Date drops.
	resetTolerance := c.Rounding + other.Rounding + time.Second
	switch {
	case !quota.SameUnit(c.Unit, other.Unit),
		c.HasLimit && other.HasLimit && c.Limit != other.Limit,
		c.HasRemaining && other.HasRemaining && c.Remaining != other.Remaining,
		c.HasUsed && other.HasUsed && c.Used != other.Used,
		c.Window != 0 && other.Window != 0 && c.Window != other.Window,
		c.HasReset && other.HasReset && c.ResetAt.Sub(other.ResetAt).Abs() > resetTolerance:
		return true
	}
	return false
}

// resetsWithin reports whether c's reset, if it has one, is possible in a window of that length.
func (c *candidate) resetsWithin(window time.Duration, now time.Time) bool {
	return !c.HasReset || c.ResetAt.Sub(now)-c.Rounding <= window
}

// merge adds to c what a later description of the same quota says.
func (c *candidate) merge(later *candidate) {
	c.Window = cmp.Or(c.Window, later.Window)
	if later.HasLimit {
		c.Limit, c.HasLimit = later.Limit, true
	}
	if later.HasRemaining {
		c.Remaining, c.HasRemaining = later.Remaining, true
	}
	c.tidyCounts()
	laterIsBetter := later.resetIsDelay && !c.resetIsDelay
	if later.HasReset && (!c.HasReset || laterIsBetter) {
		c.ResetAt, c.HasReset = later.ResetAt, true
		c.resetIsDelay = later.resetIsDelay
		c.Rounding, c.RoundedUp = later.Rounding, later.RoundedUp
	}
}

// toReadings returns the candidates as readings, and numbers any whose name is already taken.
func toReadings(candidates []candidate) []quota.Reading {
	if len(candidates) == 0 {
		return nil
	}
	readings := make([]quota.Reading, 0, len(candidates))
	for i := range candidates {
		reading := candidates[i].Reading
		hasSameName := func(other quota.Reading) bool { return other.Name == reading.Name }
		for n := 2; slices.ContainsFunc(readings, hasSameName); n++ {
			reading.Name = numberedName(candidates[i].Name, n)
		}
		readings = append(readings, reading)
	}
	return readings
}
