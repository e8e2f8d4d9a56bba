package admit

import (
	"context"
	"fmt"
	"slices"

	"github.com/sluice/sluice/quota"
)

// This file is what can happen to a permit between Take and End.

func (p *Permit) newEvent(kind quota.EventKind) *quota.Event {
	if p.event == nil {
		p.event = new(quota.Event)
	}
	*p.event = quota.Event{Kind: kind}
	return p.event
}

// Stall notes that the work waits for admission of a further request. Until Unstall it does not
// count as running. It cannot refund anything meanwhile, so it must not keep a hopeless wait,
// such as its own, from failing early.
func (p *Permit) Stall() {
	p.stalls++
	if p.stalls > 1 {
		return
	}
	for c := range p.charges {
		c.Meter.endRunning()
	}
}

// Unstall undoes one Stall.
func (p *Permit) Unstall() {
	p.stalls--
	if p.stalls > 0 {
		return
	}
	for c := range p.charges {
		c.Meter.running++
	}
}

// Answered reports whether the work's request is known to have arrived.
func (p *Permit) Answered() bool { return p.claim.Seen != quota.Forever }

// Progress tells the path that the request is Unsent, has been Sent, or is Lost. Once it has
// been answered, only Unsent has any effect: that begins the work's next request.
func (p *Permit) Progress(now quota.Instant, kind quota.EventKind) {
	if p.Answered() && kind != quota.Unsent {
		return
	}
	e := p.newEvent(kind)
	for c := range p.charges {
		p.tell(now, c, e)
	}
	switch kind {
	case quota.Unsent:
		p.claim.Sent, p.claim.Seen = quota.Forever, quota.Forever
	case quota.Sent:
		p.claim.Sent = now
	default:
		p.claim.Seen = now
	}
}

// Settle replaces the estimate in one unit with the real cost.
func (p *Permit) Settle(now quota.Instant, actual quota.Cost) {
	p.keepStatedCost(actual.Unit)
	e := p.newEvent(quota.Settled)
	e.Actual = actual
	for c := range p.charges {
		e.Change = 0
		if quota.SameUnit(c.Unit(), actual.Unit) {
			e.Change = actual.N - p.claim.Cost
		}
		p.tell(now, c, e)
	}
	// The costs are the job's own slice, which a retry must find unchanged.
	p.claim.Costs = WithCost(slices.Clone(p.claim.Costs), actual)
	p.varies = true
}

// errWithdrawn ends work that was charged to a meter and then did not happen there.
var errWithdrawn = fmt.Errorf("the work was withdrawn: %w", context.Canceled)

// Void refunds everything and ends the permit, for work that never happened.
func (p *Permit) Void(now quota.Instant) {
	for _, cost := range WithCost(slices.Clone(p.claim.Costs), quota.Cost{Unit: quota.Requests}) {
		p.Settle(now, quota.Cost{Unit: cost.Unit})
	}
	p.stated = p.stated[:0] // work that never happened says nothing of what work costs
	p.EndWith(now, errWithdrawn)
}
