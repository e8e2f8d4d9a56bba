package admit

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice/sluice/quota"
)

// Timing is when a piece of work reaches its server. A window counts it from then.
type Timing uint8

const (
	// SentAtStart is a job's: its request leaves when it starts, and arrives some time later.
	SentAtStart Timing = iota
	// SentLater is a scheduler's reservation's: its holder will say when the request leaves.
	SentLater
	// Immediate is for work that takes no time at all, as in Limiter.Allow.
	Immediate
)

// Request is what one piece of work asks of a path. Make it with [NewRequest].
type Request struct {
	Costs    []quota.Cost
	Timing   Timing
	LastCall quota.Instant // as in quota.Claim

	// Slotless is the meters at which the work is part of a job that is already running. It takes
	// no slot there. If Prepaid is set, it is not charged there at all.
	Slotless []*Meter
	Prepaid  bool

	// QueuedAt is the stage at which the work waits, if it is charged at another, as a pool's job is at a
	// member's. The jobs that wait there then count as waiting for every meter on the path.
	QueuedAt *Stage
}

// NewRequest returns the request of a job with no options.
func NewRequest() Request { return Request{LastCall: quota.Forever} }

// Permit carries one piece of work through Check, Take and End. It can then be opened again.
type Permit struct {
	stage    *Stage
	queuedAt *Stage
	timing   Timing
	slotless []*Meter
	prepaid  bool

	// claim is lent to each rule in turn. If varies is set, it must first be aimed at that
	// rule's link, since the cost or the need for a slot differs from one link to the next.
	claim  quota.Claim
	varies bool

	marks  []int64      // the note of each rule on the path that keeps one
	stated []quota.Cost // the costs that Settle has replaced in the claim
	event  *quota.Event // reused, since an argument to a rule escapes to the heap
	stalls int          // see Stall

	paidAt []Link // the links that it has left in a [Transfer] with no refund; nil unless varies is set
}

// Open starts the permit afresh, for work at a stage. A nil request is that of a job with no options.
func (p *Permit) Open(stage *Stage, r *Request) {
	// Most permits are opened for one plain job after another. Comparing is much cheaper than
	// writing a pointer while the garbage collector runs.
	if p.stage != stage {
		p.stage = stage
	}
	if p.varies {
		p.claim.Costs = nil
		p.claim.Slotless = false
		p.slotless = nil
		p.queuedAt = nil
		p.paidAt = nil
	}
	p.claim.Cost = 1
	p.claim.LastCall = quota.Forever
	p.timing = SentAtStart
	p.varies = stage.priced
	if r == nil {
		return
	}
	p.claim.LastCall = r.LastCall
	p.timing = r.Timing
	if r.Costs != nil || r.Slotless != nil || r.QueuedAt != nil {
		p.queuedAt = r.QueuedAt
		p.claim.Costs = r.Costs
		p.slotless = r.Slotless
		p.prepaid = r.Prepaid
		p.varies = true
	}
}

// Stage returns where the permit's path begins.
func (p *Permit) Stage() *Stage { return p.stage }

// Started returns when the permit was charged.
func (p *Permit) Started() quota.Instant { return p.claim.Start }

// waitingAt returns how many jobs wait for the meters of a stage on the permit's path.
func (p *Permit) waitingAt(s *Stage) int {
	if p.queuedAt != nil {
		return int(max(s.Waiting, p.queuedAt.Waiting))
	}
	return int(s.Waiting)
}

// aimAt sets the claim up for one link, and reports whether the work is charged there.
func (p *Permit) aimAt(l Link) (charged bool) {
	return !p.varies || p.aimVaryingAt(l)
}

func (p *Permit) aimVaryingAt(l Link) (charged bool) {
	p.claim.Cost, _ = p.claim.CostIn(l.Unit())
	p.claim.Slotless = slices.Contains(p.slotless, l.Meter)
	return !p.claim.Slotless || !p.prepaid
}

// Check asks every pause and meter on the path, and charges none. It reports whether all agree.
// If not, d says why.
func (p *Permit) Check(now quota.Instant, d *Denial) bool {
	d.reset()
	for s := p.stage; s != nil; s = s.Parent {
		if s.pausedUntil > now {
			verdict := quota.Verdict{Answer: quota.NotBefore, At: s.pausedUntil}
			d.add(&Refusal{Verdict: verdict, Stage: s, Paused: true})
		}
		for _, l := range s.links {
			fits := l.Meter.Kind.Fits
			if p.varies || fits == nil || !fits(l.Meter.Rule, now) {
				p.ask(now, s, l, d)
			}
		}
	}
	return d.Hold.Answer == quota.Yes
}

// ask checks one link of stage s, and adds any refusal to d.
func (p *Permit) ask(now quota.Instant, s *Stage, l Link, d *Denial) {
	if !p.aimAt(l) {
		return
	}
	verdict := p.verdictOf(now, s, l)
	if verdict.Answer == quota.Yes {
		return
	}
	kind := l.Meter.Kind
	r := Refusal{Verdict: verdict, Link: l, Stage: s}
	// A rule that keeps notes may look at more of the claim than its one cost.
	r.byCostAlone = !kind.usesMarks() || p.claim.Costs == nil && !p.claim.Slotless
	if !kind.Flat {
		r.cost = p.claim.Cost
	}
	if kind.Remote && verdict.Answer == quota.NotBefore {
		r.Paused = verdict.At == l.Meter.Rule.(Remote).PausedUntil()
	}
	d.add(&r)
}

func (p *Permit) verdictOf(now quota.Instant, s *Stage, l Link) quota.Verdict {
	if l.unit != nil {
		if _, stated := p.claim.CostIn(*l.unit); !stated {
			err := fmt.Errorf("%w in %q, which a %s policy meters", ErrNoCost, *l.unit, l.Meter.Kind.Name)
			return quota.Verdict{Answer: quota.Never, Err: err}
		}
	}
	p.claim.Waiting = p.waitingAt(s)
	return l.Meter.Rule.Check(now, &p.claim)
}

// Take charges every meter on the path, all of which have just agreed. If a user's rule panics,
// the others are refunded and Take returns the panic.
func (p *Permit) Take(now quota.Instant) (fault error) {
	c := &p.claim
	c.Start, c.Sent, c.Seen = now, now, quota.Forever
	switch p.timing {
	case SentLater:
		c.Sent = quota.Forever
	case Immediate:
		c.Seen = now
	}
	p.marks = p.marks[:0]
	p.stated = p.stated[:0]
	for s := p.stage; s != nil; s = s.Parent {
		c.Waiting = p.waitingAt(s)
		for _, l := range s.links {
			if !p.aimAt(l) {
				continue
			}
			m := l.Meter
			m.running++
			c.Mark = 0
			m.Rule.Take(now, c)
			if m.Kind.usesMarks() {
				p.marks = append(p.marks, c.Mark)
			}
			if m.Kind.Foreign {
				fault = cmp.Or(fault, m.Rule.(*Guard).takeFault())
			}
		}
	}
	if fault != nil {
		p.Void(now)
	}
	return fault
}

// charge is one link that the work is charged to.
type charge struct {
	Link
	stage *Stage
	mark  int // where in the permit's marks the rule's note is, if it keeps one
}

// charges yields the links that the work is charged to, lowest first, with the claim aimed at each.
func (p *Permit) charges(yield func(charge) bool) {
	mark := 0
	for s := p.stage; s != nil; s = s.Parent {
		p.claim.Waiting = p.waitingAt(s)
		for _, l := range s.links {
			if !p.aimAt(l) {
				continue
			}
			if !yield(charge{l, s, mark}) {
				return
			}
			if l.Meter.Kind.usesMarks() {
				mark++
			}
		}
	}
}

// tell gives one rule an event, and wakes its waiters if that may have made room.
func (p *Permit) tell(now quota.Instant, c charge, e *quota.Event) {
	m := c.Meter
	usesMarks := m.Kind.usesMarks()
	if usesMarks {
		p.claim.Mark = p.marks[c.mark]
	}
	if m.Rule.Update(now, &p.claim, e) {
		m.Wake()
	}
	if usesMarks {
		p.marks[c.mark] = p.claim.Mark
	}
}

var endedEvent = &quota.Event{Kind: quota.Ended}

// End tells the path that the work is over, and has not failed.
func (p *Permit) End(now quota.Instant) { p.EndWith(now, nil) }

// EndWith tells the path that the work is over. err is as in quota.Event.
func (p *Permit) EndWith(now quota.Instant, err error) {
	e := endedEvent
	if err != nil {
		e = p.newEvent(quota.Ended)
		e.Err = err
	}
	for p.stalls > 0 {
		p.Unstall()
	}
	// This loop is that of charges, written out because every job pays for it.
	mark := 0
	for s := p.stage; s != nil; s = s.Parent {
		p.claim.Waiting = p.waitingAt(s)
		for _, l := range s.links {
			if !p.aimAt(l) {
				continue
			}
			m := l.Meter
			if p.varies || !m.costs.empty() {
				p.recordCost(l)
			}
			if m.Kind.usesMarks() {
				p.claim.Mark = p.marks[mark]
				mark++
			}
			if m.Rule.Update(now, &p.claim, e) {
				m.Wake()
			}
			m.endRunning()
		}
	}
	if err != nil {
		e.Err = nil // a permit that is kept for reuse must not keep the error alive
	}
}
