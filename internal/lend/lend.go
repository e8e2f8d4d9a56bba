package lend

// lendTo gives the candidate the slots that it lacks and that the lenders can spare. At each of its gates:
//
//	if                              the wait                listens for
//	it has borrowed a slot          leaves it so            nothing: a recall brings on a pass
//	the gate has a slot free        needs to lend nothing   the gate to refuse a job
//	a lender has a slot available   lends it                nothing
//	otherwise                       notes it as lacking     each lender's slot, a new lender, and a free slot
func (w *Wait) lendTo(p *Party) {
	var offered []*share
	mustWaitForBorrower := false
	for g := range gatesOf(p.job) {
		if p.findShare(g) != nil {
			continue
		}
		if !g.lacksSlot(p.job) {
			w.listenFor(&g.occupancy().Refused)
			continue
		}
		sh, allLentOut := w.findSlot(g)
		if sh != nil {
			offered = append(offered, sh)
		} else {
			w.pass.lacking = append(w.pass.lacking, g)
			mustWaitForBorrower = mustWaitForBorrower || allLentOut
		}
	}

	needsLoan := offered != nil || p.loan != nil
	if w.pass.lacking != nil {
		w.listenWhileLacking(needsLoan)
	}
	switch {
	case mustWaitForBorrower:
		// Two jobs that each kept one slot while waiting for the other's would never start.
		w.endOwnLoan(p)
	case needsLoan:
		p.borrow(w, offered)
	}
}

// findSlot returns the share of the nearest lender that can lend its slot at g. If there is none, the wait
// joins the line for each lender that has a slot there, and allLentOut says whether those all have borrowers.
func (w *Wait) findSlot(g gate) (available *share, allLentOut bool) {
	var busy []*share
	for lender := range w.lenders {
		if !g.covers(lender.job) {
			continue
		}
		sh := lender.shareAt(g)
		if sh.available() {
			return sh, false
		}
		busy = append(busy, sh)
	}
	allLentOut = busy != nil
	for _, sh := range busy {
		w.pass.lines = append(w.pass.lines, sh.joinLine(w))
		allLentOut = allLentOut && sh.next != nil
	}
	return nil, allLentOut
}

// listenWhileLacking listens for new lenders and, if the candidate needs a loan, for free slots. Without a loan it
// gets a free slot from the queues, as any job does. With one, its rank depends on what it lacks.
func (w *Wait) listenWhileLacking(needsLoan bool) {
	for above := range w.heldUp {
		w.listenFor(&above.lendersAdded)
	}
	if !needsLoan {
		return
	}
	for _, g := range w.pass.lacking {
		w.listenFor(&g.occupancy().Freed)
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
