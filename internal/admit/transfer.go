package admit

import (
	"slices"

	"github.com/sluice/sluice/quota"
)

// Transfer keeps work that has been charged in step with its path, while [Stage.Relink] changes that. Make it before
// the change. Afterwards call Detach, let the meters trade, and call [Join].
type Transfer struct {
	permit *Permit
	partOf *Stage

	before   []charge // where it was charged before the change
	slotless []*Meter // where it will take no slot

	// charged has the meters of the new path that count the work already, each with the work's mark there, or 0.
	charged map[*Meter]int64

	// stalls is how many calls of [Permit.Stall] were in force. They are undone for the change, because they
	// are counted at the old meters, and Join makes them again at the new.
	stalls int
}

// NewTransfer begins a transfer. partOf is nil, or the stage of the running job that the work is a part of.
func NewTransfer(p *Permit, partOf *Stage) *Transfer {
	t := &Transfer{permit: p, partOf: partOf, before: slices.Collect(p.charges), charged: map[*Meter]int64{}, stalls: p.stalls}
	for p.stalls > 0 {
		p.Unstall()
	}
	p.varies = true
	return t
}

// SameCosts reports whether the link's meter would be charged the same amounts through another link.
func (l Link) SameCosts(other Link) bool {
	return l.Meter.Kind.Flat || quota.SameUnit(l.Unit(), other.Unit())
}

// sameCharge reports whether two links charge the same meter the same amounts.
func (l Link) sameCharge(other Link) bool { return l.Meter == other.Meter && l.SameCosts(other) }

// Detach ends the work at each meter that its path has lost, unless that meter has an heir, which is going to trade
// with it. The work did happen, so it gets no refund, except where refunds says so.
func (t *Transfer) Detach(now quota.Instant, heirs map[*Meter]*Meter, refunds func(*Meter) bool) {
	p := t.permit
	successor := func(m *Meter) *Meter {
		if heir := heirs[m]; heir != nil {
			return heir
		}
		return m
	}
	for _, c := range t.before {
		p.aimAt(c.Link)
		onPath, found := p.stage.find(c.Meter)
		switch {
		case heirs[c.Meter] != nil, found && onPath.sameCharge(c.Link):
			var mark int64
			if c.Meter.Kind.usesMarks() {
				mark = p.marks[c.mark]
			}
			t.charged[successor(c.Meter)] = mark
		case refunds(c.Meter):
			p.leave(now, c)
		default:
			p.endAt(now, c)
			p.paidAt = append(p.paidAt, c.Link)
		}
	}
	for _, m := range p.slotless {
		if p.stage.Has(successor(m)) {
			t.slotless = append(t.slotless, successor(m))
		}
	}
}

// ShareSlotAt has the work take no slot at a meter that it is about to join.
func (t *Transfer) ShareSlotAt(m *Meter) { t.slotless = append(t.slotless, m) }

// Backdater is a [Rule] that can charge work as of when it started. A rule without it charges that work now.
type Backdater interface {
	// Backdate is Take for work that is under way. It reports whether it could, and if not it changes nothing.
	Backdate(now quota.Instant, claims []*quota.Claim) bool
}

// newcomer is a piece of work at a meter that has yet to charge it.
type newcomer struct {
	permit    *Permit
	claim     quota.Claim
	markIndex int // where in the permit's marks the claim's Mark is kept
}

// Join charges the work of some transfers to the meters that their paths have gained, whether or not those have room.
// It tells a meter that the work started earlier only if mayBackdate says so.
func Join(now quota.Instant, transfers []*Transfer, mayBackdate func(*Meter) bool) {
	newcomers := map[*Meter][]*newcomer{}
	for _, t := range transfers {
		t.listNewcomers(newcomers)
	}
	for m, list := range newcomers {
		m.takeLate(now, list, mayBackdate(m))
	}
	for _, t := range transfers {
		for range t.stalls {
			t.permit.Stall()
		}
	}
}

// listNewcomers fits the permit to its new path, and adds it to the list of each meter that has yet to charge it.
func (t *Transfer) listNewcomers(newcomers map[*Meter][]*newcomer) {
	p := t.permit
	for l := range p.stage.Path {
		if _, charged := t.charged[l.Meter]; !charged && t.partOf.Has(l.Meter) {
			t.slotless = append(t.slotless, l.Meter)
		}
	}
	p.slotless = t.slotless
	p.marks = p.marks[:0]
	for c := range p.charges {
		mark, charged := t.charged[c.Meter]
		if c.Meter.Kind.usesMarks() {
			p.marks = append(p.marks, mark)
		}
		if charged {
			continue
		}
		n := &newcomer{permit: p, claim: p.claim, markIndex: c.mark}
		n.claim.Mark = 0
		// If a key goes from policy A to B and back while one job runs, A has kept that job's cost all along.
		if slices.ContainsFunc(p.paidAt, c.sameCharge) {
			n.claim.Cost = 0
		}
		newcomers[c.Meter] = append(newcomers[c.Meter], n)
	}
}

var lostEvent = &quota.Event{Kind: quota.Lost}

// takeLate charges work that is under way.
func (m *Meter) takeLate(now quota.Instant, newcomers []*newcomer, mayBackdate bool) {
	claims := make([]*quota.Claim, len(newcomers))
	for i, n := range newcomers {
		claims[i] = &n.claim
	}
	backdater, ok := m.Rule.(Backdater)
	backdated := ok && mayBackdate && backdater.Backdate(now, claims)
	for _, n := range newcomers {
		m.running++
		if !backdated {
			m.Rule.Check(now, &n.claim) // a rule may count on a Check to bring it up to now
			m.Rule.Take(now, &n.claim)
		}
		if m.Kind.Tracks && n.permit.Answered() { // or it would wait for an answer that has come and gone
			m.Rule.Update(now, &n.claim, lostEvent)
		}
		if m.Kind.usesMarks() {
			n.permit.marks[n.markIndex] = n.claim.Mark
		}
	}
}
