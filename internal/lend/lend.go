package lend

import (
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// offer is a share through which a slot can be lent now.
type offer struct {
	share   *share
	toGuest bool // its party is not one of the candidate's lenders
}

// chooseStage settles at which gates the candidate needs slots, and gives back what it has borrowed at others.
func (w *Wait) chooseStage(p *Party) {
	w.pass.hasChoice = p.job.ChooseStage(w.lendersStages)
	if w.pass.hasChoice {
		// While the job is held until further notice, as by Pause, nothing shows which stage is best.
		at, eased := p.job.ReadyAt(slices.Collect(p.job.Stage().SlotMeters))
		if at == quota.Forever && eased != nil {
			w.listenFor(eased)
		}
	}
	for sh := p.strayShare(); sh != nil; sh = p.strayShare() {
		p.loseSlot(sh)
	}
}

// lendersStages yields the stages of the candidate's lenders, nearest first to its oldest blocked wait. If each of its waits went
// by its own order, they could choose different stages, and take back each other's loans for ever.
func (w *Wait) lendersStages(yield func(*admit.Stage) bool) {
	oldest := w
	for other := range w.pass.candidate.waiters {
		if other.blocked {
			oldest = other
			break
		}
	}
	for lender := range oldest.lendersOf(w.pass.candidate) {
		if !yield(lender.job.Stage()) {
			return
		}
	}
}

// findSlotsFor gives the candidate the slots that it lacks and that can be spared. At each of its gates:
//
//	if                              the wait                listens for
//	it has borrowed a slot          leaves it so            nothing: a recall brings on a pass
//	the gate has a slot free        needs to lend nothing   the gate to refuse a job
//	a slot is available to borrow   has an offer            nothing
//	otherwise                       notes it as lacking     the slots that it could borrow, a new lender, a vacancy
//
// The offers are taken unless the candidate is behind other borrowers at some gate. Say that P has gates A and B, and
// its children X and Y need both. If X kept P's slot at A while Y kept the one at B, neither would ever start.
func (w *Wait) findSlotsFor(p *Party) {
	var offers []offer
	behindBorrowers := false
	for g := range gatesOf(p.job) {
		if p.findShare(g) != nil {
			continue
		}
		record := g.record()
		if !g.lacksSlot(p.job) {
			w.listenFor(&record.refused)
			continue
		}
		record.joinFamily(p.job)
		if o := w.findOffer(record); o.share != nil {
			offers = append(offers, o)
			continue
		}
		w.pass.lacking = append(w.pass.lacking, g)
		record.shortages++
		isBehind := w.joinLines(record)
		behindBorrowers = behindBorrowers || isBehind
	}

	needsLoan := offers != nil || p.loan != nil
	w.listenWhileLacking(needsLoan)
	switch {
	case behindBorrowers:
		w.endLoanIfArranger(p)
		w.listenForOtherStages(offers)
	case needsLoan:
		p.borrow(w, offers)
	}
}

// listenForOtherStages is for a candidate that has had to leave offers untaken. If another of its stages comes to have room, it
// is refused at one of those gates, and should then borrow there.
func (w *Wait) listenForOtherStages(untaken []offer) {
	if w.pass.hasChoice {
		for _, o := range untaken {
			w.listenFor(&o.share.slot.gate.record().refused)
		}
	}
}

// findOffer looks for a slot of a gate that can be lent now: the nearest lender's or, if the gate is open, any.
// The offer has no share if there is none.
func (w *Wait) findOffer(record *gateRecord) offer {
	for sh := range w.lendersSharesAt(record.gate) {
		if sh.available() {
			return offer{share: sh}
		}
	}
	if !record.family.isOpen {
		return offer{}
	}
	return offer{share: record.findIdleSlot(), toGuest: true}
}

// joinLines puts the wait in line for each slot of a gate that it might borrow later. It reports whether it is
// behind other borrowers there: they have all of its lenders' slots, or the gate is open and any candidate may get in first.
func (w *Wait) joinLines(record *gateRecord) (isBehind bool) {
	shares, lentOut := 0, 0
	for sh := range w.lendersSharesAt(record.gate) {
		w.pass.lines = append(w.pass.lines, sh.joinLine(w))
		shares++
		if sh.next != nil {
			lentOut++
		}
	}
	if record.family.isOpen {
		w.pass.lines = append(w.pass.lines, record.joinGuestLine(w))
		return true
	}
	w.listenFor(&record.family.opened)
	return shares > 0 && lentOut == shares
}

// listenWhileLacking listens for new lenders and, if the candidate needs a loan, for a vacancy at each gate that it lacks.
func (w *Wait) listenWhileLacking(needsLoan bool) {
	isClosed := func(g gate) bool { return !g.record().family.isOpen }
	if slices.ContainsFunc(w.pass.lacking, isClosed) { // an open gate offers every slot anyway
		w.listenFor(&w.pass.candidate.lendersAdded)
		w.walkDependents(w.pass.candidate, func(dependent *Party) bool {
			w.listenFor(&dependent.lendersAdded)
			return true
		})
	}
	if needsLoan {
		for _, g := range w.pass.lacking {
			w.pass.lines = append(w.pass.lines, g.record().joinVacancyLine(w))
		}
	}
}

// letJumpAhead moves a lone child to the front if it could start now, with a loan of no slots. Otherwise every
// parent in the queue would start first, and each would keep a goroutine while it waited.
func (w *Wait) letJumpAhead(p *Party) {
	if p == w.only.party && p.loan == nil && w.pass.lacking == nil && p.job.MayJumpAhead() {
		p.borrow(w, nil)
	}
}

// endLoanIfArranger ends the loan of a queued job, if this wait was the last to set its terms. A job that
// two parents await keeps its loan if only the other of them has given up on it.
func (w *Wait) endLoanIfArranger(p *Party) {
	if p.loan != nil && p.loan.arrangedBy == w {
		p.endLoan()
		p.passWaitersLater(w)
	}
}
