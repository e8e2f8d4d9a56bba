package admit

import "github.com/sluice/sluice/quota"

// Move puts work that has been charged on another path. Meters on both paths notice nothing.
// Those that it leaves are refunded. Those that it joins are charged whether or not they have
// room, since the work is already under way.
func (p *Permit) Move(now quota.Instant, to *Stage) {
	from := p.stage
	keptMarks := map[*Meter]int64{}
	for c := range p.charges {
		switch {
		case !to.Has(c.Meter):
			p.leave(now, c)
		case c.Meter.Kind.usesMarks():
			keptMarks[c.Meter] = p.marks[c.mark]
		}
	}

	p.stage = to
	p.varies = p.varies || to.priced
	p.marks = p.marks[:0]
	for c := range p.charges {
		m := c.Meter
		p.claim.Mark = keptMarks[m]
		if !from.Has(m) {
			m.running++
			m.Rule.Check(now, &p.claim) // a rule may count on a Check to bring it up to now
			m.Rule.Take(now, &p.claim)
		}
		if m.Kind.usesMarks() {
			p.marks = append(p.marks, p.claim.Mark)
		}
	}
}

// leave refunds one link and ends the work there.
func (p *Permit) leave(now quota.Instant, c charge) {
	cost := p.claim.Cost
	refund := p.newEvent(quota.Settled)
	refund.Actual = quota.Cost{Unit: c.Unit()}
	refund.Change = -cost
	p.tell(now, c, refund)

	p.claim.Cost = 0
	p.endAt(now, c)
	p.claim.Cost = cost
}

// endAt ends the work at one link, which learns nothing of how it turns out.
func (p *Permit) endAt(now quota.Instant, c charge) {
	ended := p.newEvent(quota.Ended)
	ended.Err = errWithdrawn
	p.tell(now, c, ended)
	c.Meter.endRunning()
}

// AddCosts gives work that has been charged costs in further units. They count only at the meters
// that a later Move has it join.
func (p *Permit) AddCosts(costs []quota.Cost) {
	p.claim.Costs = WithMissing(p.claim.Costs, costs)
	p.varies = true
}
