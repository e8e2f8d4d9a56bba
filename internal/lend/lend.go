package lend

import "slices"

// offer is a share through which a slot can be lent now.
type offer struct {
	share   *share
	toGuest bool // its party is not one of the wait's lenders
}

// lendTo gives the candidate the slots that it lacks and that can be spared. At each of its gates:
//
//	if                              the wait                listens for
//	it has borrowed a slot          leaves it so            nothing: a recall brings on a pass
//	the gate has a slot free        needs to lend nothing   the gate to refuse a job
//	a slot is available to borrow   lends it                nothing
//	otherwise                       notes it as lacking     the slots that it could borrow, a new lender, a free slot
func (w *Wait) lendTo(p *Party) {
	var offers []offer
	competes := false
	for g := range gatesOf(p.job) {
		if p.findShare(g) != nil {
			continue
		}
		if !g.lacksSlot(p.job) {
			w.listenFor(&g.record().refused)
			continue
		}
		if o, found := w.findSlot(p, g); found {
			offers = append(offers, o)
			continue
		}
		w.pass.lacking = append(w.pass.lacking, g)
		behindBorrowers := w.joinLines(p, g)
		competes = competes || behindBorrowers
	}

	needsLoan := offers != nil || p.loan != nil
	if w.pass.lacking != nil {
		w.listenWhileLacking(needsLoan)
	}
	switch {
	case competes: // two jobs that each kept one slot while waiting for the other's would never start
		w.endOwnLoan(p)
	case needsLoan:
		p.borrow(w, offers)
	}
}

// findSlot looks for a slot of g that p can borrow now: the nearest lender's or, if g is open, any.
func (w *Wait) findSlot(p *Party, g gate) (o offer, found bool) {
	for sh := range w.lendersSharesAt(g) {
		if sh.available() {
			return offer{share: sh}, true
		}
	}
	if !g.family(p.job).isOpen {
		return offer{}, false
	}
	idle := findIdleSlot(g)
	return offer{share: idle, toGuest: true}, idle != nil
}

// joinLines puts the wait in line for each slot of g that p might borrow later. It reports whether p may have
// to wait for another borrower to give one up.
func (w *Wait) joinLines(p *Party, g gate) (behindBorrowers bool) {
	shares, lentOut := 0, 0
	for sh := range w.lendersSharesAt(g) {
		w.pass.lines = append(w.pass.lines, sh.joinLine(w))
		shares++
		if sh.next != nil {
			lentOut++
		}
	}
	family := g.family(p.job)
	if family.isOpen {
		w.pass.lines = append(w.pass.lines, joinGuestLine(g, w))
		return true
	}
	w.listenFor(&family.opened)
	return shares > 0 && lentOut == shares
}

// listenWhileLacking listens for new lenders and, if the candidate needs a loan, for free slots. Without a loan it
// gets a free slot from the queues, as any job does. With one, its rank depends on what it lacks.
func (w *Wait) listenWhileLacking(needsLoan bool) {
	isClosed := func(g gate) bool { return !g.record().isOpen }
	if slices.ContainsFunc(w.pass.lacking, isClosed) { // an open gate offers every slot anyway
		for above := range w.heldUp {
			w.listenFor(&above.lendersAdded)
		}
	}
	if !needsLoan {
		return
	}
	for _, g := range w.pass.lacking {
		w.listenFor(g.freed())
		w.passAgainBy(g.freeAt(w.s.Lock.Latest()))
	}
}

// letJumpAhead moves a lone child to the front if it could start now, with a loan of no slots. Otherwise every
// parent in the queue would start first, and each would keep a goroutine while it waited.
func (w *Wait) letJumpAhead(p *Party) {
	if p == w.only.party && p.loan == nil && w.pass.lacking == nil && p.job.MayJumpAhead() {
		p.borrow(w, nil)
	}
}

// endOwnLoan ends the loan of a job that has yet to start, unless another wait arranged it. Two waits
// for one job would otherwise undo each other's work for ever.
func (w *Wait) endOwnLoan(p *Party) {
	if p.loan != nil && p.loan.arrangedBy == w {
		p.endLoan()
		p.askWaitersToLend(w)
	}
}
