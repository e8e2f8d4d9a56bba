package policy

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// This file lets the built-in rules take over from those of a key's old policy. Package replan has the method.

var (
	_ admit.Trader = (*windowsRule)(nil)
	_ admit.Trader = (*bucketRule)(nil)
	_ admit.Trader = (*gateRule)(nil)
	_ admit.Trader = (*trackerRule)(nil)
	_ admit.Trader = (*adaptiveRule)(nil)

	_ admit.Backdater = (*windowsRule)(nil)
	_ admit.Backdater = (*bucketRule)(nil)
	_ admit.Backdater = (*trackerRule)(nil)
)

func isA[R admit.Rule](rule admit.Rule) bool {
	_, ok := rule.(R)
	return ok
}

func (*windowsRule) CanTrade(other admit.Rule) bool { return isA[*windowsRule](other) }
func (*bucketRule) CanTrade(other admit.Rule) bool  { return isA[*bucketRule](other) }
func (*gateRule) CanTrade(other admit.Rule) bool    { return isA[*gateRule](other) }
func (*trackerRule) CanTrade(other admit.Rule) bool { return isA[*trackerRule](other) }

// CanTrade requires the same most, since that bounds all that the learner has found.
func (r *adaptiveRule) CanTrade(other admit.Rule) bool {
	o, ok := other.(*adaptiveRule)
	return ok && o.most == r.most
}

func (r *adaptiveRule) Trade(_ quota.Instant, other admit.Rule) {
	o := other.(*adaptiveRule)
	*r, *o = *o, *r
}

func (r *windowsRule) Trade(now quota.Instant, other admit.Rule) {
	o := other.(*windowsRule)
	mine, theirs := r.windows, o.windows
	myLimits, theirLimits := r.limits(), o.limits()
	r.takeOver(now, theirs, myLimits)
	o.takeOver(now, mine, theirLimits)
}

func (r *windowsRule) limits() (limits []quota.Limit) {
	for _, w := range r.windows {
		limits = append(limits, w.limit)
	}
	return limits
}

// takeOver gives the rule the windows of another, and then its own settings again.
func (r *windowsRule) takeOver(now quota.Instant, windows []window, limits []quota.Limit) {
	r.windows = windows
	r.setMargin(now, r.margin)

	// setLimits fills a window of a new length from a list of dated spends. A request that is not yet sent has
	// no date, and would wrongly get one. So remove those requests first, and add them back afterwards.
	unsent := unsentClaim(r.removeUnsent(now))
	r.setLimits(now, limits)
	for w := range r.limited {
		w.counter.Take(now, unsent)
	}
}

func unsentClaim(cost int64) *quota.Claim {
	return &quota.Claim{Cost: cost, Sent: quota.Forever, Seen: quota.Forever}
}

// removeUnsent takes the requests that are not yet sent out of every window, and returns their cost. That is
// the same in each window, since such a request never expires.
func (r *windowsRule) removeUnsent(now quota.Instant) (cost int64) {
	for w := range r.limited {
		// A refund to an unsent claim comes only out of the unsent requests, however much it asks for.
		before := w.counter.Usage(now).Used
		w.counter.Update(now, unsentClaim(0), &quota.Event{Kind: quota.Settled, Change: -before})
		cost = before - w.counter.Usage(now).Used
	}
	return cost
}

// Backdate works only on empty windows, which can still be told of any moment.
func (r *windowsRule) Backdate(now quota.Instant, claims []*quota.Claim) bool {
	if r.State(now).Recovery > 0 {
		return false
	}
	for w := range r.limited {
		margin := w.counter.Usage(now).Margin
		countedFrom := func(c *quota.Claim) quota.Instant { return min(c.Seen, c.Sent.Add(margin), now) }
		for _, c := range sortedBy(claims, countedFrom) {
			w.counter.Take(countedFrom(c), c)
		}
	}
	return true
}

func sortedBy(claims []*quota.Claim, at func(*quota.Claim) quota.Instant) []*quota.Claim {
	return slices.SortedFunc(slices.Values(claims), func(a, b *quota.Claim) int { return cmp.Compare(at(a), at(b)) })
}

func (r *bucketRule) Trade(now quota.Instant, other admit.Rule) {
	o := other.(*bucketRule)
	myLimit, myCapacity := r.bucket.Limit(), r.bucket.Capacity()
	theirLimit, theirCapacity := o.bucket.Limit(), o.bucket.Capacity()
	switch mine := r.bucket.(type) {
	case *quota.Pace:
		theirs := o.bucket.(*quota.Pace)
		*mine, *theirs = *theirs, *mine
		mine.Set(now, myLimit, myCapacity)
		theirs.Set(now, theirLimit, theirCapacity)
	case *quota.Bucket:
		theirs := o.bucket.(*quota.Bucket)
		*mine, *theirs = *theirs, *mine
		mine.Set(now, myCapacity, myLimit.Per, myLimit.Count)
		theirs.Set(now, theirCapacity, theirLimit.Per, theirLimit.Count)
	}
}

// Backdate works only on a full bucket, which can still be told of any moment. The running jobs at most
// empty it, as any other history does.
func (r *bucketRule) Backdate(now quota.Instant, claims []*quota.Claim) bool {
	if r.bucket.Usage(now).Used > 0 {
		return false
	}
	for _, c := range sortedBy(claims, func(c *quota.Claim) quota.Instant { return c.Start }) {
		room := r.bucket.Capacity() - r.bucket.Usage(c.Start).Used
		r.bucket.Take(c.Start, min(c.Cost, room))
	}
	return true
}

func (r *gateRule) Trade(now quota.Instant, other admit.Rule) {
	o := other.(*gateRule)
	r.cool(now)
	o.cool(now)
	r.running, o.running = o.running, r.running
	r.cooling, o.cooling = o.cooling, r.cooling
}

func (r *trackerRule) Trade(now quota.Instant, other admit.Rule) {
	o := other.(*trackerRule)
	r.documented.Trade(now, &o.documented)
	r.server.Trade(&o.server)
}

func (r *trackerRule) Backdate(now quota.Instant, claims []*quota.Claim) bool {
	if !r.documented.Backdate(now, claims) {
		return false
	}
	for _, c := range claims {
		r.server.Take(now, c)
	}
	return true
}
