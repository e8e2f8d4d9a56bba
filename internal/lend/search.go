package lend

import (
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/alarm"
	"github.com/sluice/sluice/quota"
)

// search is the state of a blocked wait's search for slots.
type search struct {
	candidate *Party
	lacking   []gate // where the candidate has to wait for a slot

	// These have the wait notified when the candidate's prospects change.
	signals []*admit.Subscription
	lines   []linePlace
	alarm   alarm.Alarm
}

// stopSearching undoes all that would have the wait notified.
func (w *Wait) stopSearching() {
	s := &w.search
	w.s.Alarms.Clear(w)
	for _, subscription := range s.signals {
		subscription.Cancel()
	}
	s.signals = s.signals[:0]
	for _, place := range s.lines {
		place.leave()
	}
	s.lines = s.lines[:0]
	s.lacking = nil
}

// Notify implements [admit.Listener]. Something has changed that may let an awaited job borrow.
func (w *Wait) Notify() { w.LendLocked() }

// LendLocked chooses the candidate, and gives it the slots that it lacks and that the lenders can spare.
func (w *Wait) LendLocked() {
	w.stopSearching()
	if !w.blocked {
		return
	}
	p := w.chooseCandidate()
	isNew := p != w.search.candidate
	w.setCandidate(p)
	if p != nil {
		w.lendTo(p, isNew)
	}
	if w.search.lacking != nil || len(w.awaiting) > 0 {
		breakDeadlock(w.s, func(d *deadlockSearch) bool { return d.waitIsStuck(w) })
	}
}

// lendTo lends to the candidate. isNew says that it has only just become that.
func (w *Wait) lendTo(p *Party, isNew bool) {
	var offered []*share
	allLentOut := false // at some gate
	for g := range gatesOf(p.job) {
		if p.findShare(g) != nil {
			continue
		}
		if !g.lacksSlot(p.job) {
			w.listenFor(&g.occupancy().Refused)
			continue
		}
		sh, lentOut := w.findSlot(g)
		if sh != nil {
			offered = append(offered, sh)
		} else {
			w.search.lacking = append(w.search.lacking, g)
			allLentOut = allLentOut || lentOut
		}
	}
	if w.search.lacking != nil {
		for above := range w.ancestry {
			w.listenFor(&above.lendersAdded)
		}
	}
	// Two jobs that each kept one slot while waiting for the other's would never start.
	if allLentOut {
		hadBorrowed := len(p.shares) > 0
		w.endOwnLoan(p)
		for _, sh := range offered {
			w.listenFor(&sh.slot.gate.occupancy().Refused)
		}
		if offered != nil || hadBorrowed {
			w.listenForFreeSlots()
		}
		return
	}

	// A lone child that nothing has held goes ahead too. Otherwise every parent in the queue would
	// start first, and each would keep a goroutine while it waited.
	unheld := offered == nil && w.search.lacking == nil
	jumps := isNew && p == w.only && unheld && p.job.MayJumpAhead()
	if offered != nil || jumps || p.loan != nil {
		p.borrow(w, offered, w.search.lacking)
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

// findSlot returns the share of the nearest lender that can lend its slot at g. If there is none, the wait
// joins the line for each that might, and lentOut says whether those all have borrowers.
func (w *Wait) findSlot(g gate) (available *share, lentOut bool) {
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
	lentOut = busy != nil
	for _, sh := range busy {
		w.search.lines = append(w.search.lines, sh.joinLine(w))
		lentOut = lentOut && sh.borrower != nil
	}
	return nil, lentOut
}

func (w *Wait) listenFor(signal *admit.Signal) {
	subscription := new(admit.Subscription)
	signal.Subscribe(subscription, w)
	w.search.signals = append(w.search.signals, subscription)
}

// listenForFreeSlots has the wait notified when a gate at which the candidate lacks a slot may have one free.
// The slots that it had to do without would then be enough to start it.
func (w *Wait) listenForFreeSlots() {
	now := w.s.Lock.Latest()
	soonest := quota.Forever
	for _, g := range w.search.lacking {
		w.listenFor(&g.occupancy().Freed)
		if at := g.freeAt(now); at > now {
			soonest = min(soonest, at)
		}
	}
	if soonest != quota.Forever {
		w.s.Alarms.Set(w, soonest)
	}
}

// Alarm implements [alarm.Owner].
func (w *Wait) Alarm() *alarm.Alarm { return &w.search.alarm }

// Wake implements [alarm.Owner].
func (w *Wait) Wake(quota.Instant) { w.s.Lock.Later(w) }

// setCandidate ends the loan of the last candidate, if that has yet to start.
func (w *Wait) setCandidate(p *Party) {
	last := w.search.candidate
	w.search.candidate = p
	if last != nil && last != p {
		w.endOwnLoan(last)
	}
}

// lookAhead is how many of a batch's oldest queued jobs are compared to choose a candidate. It bounds
// the time for which each choice holds the lock.
const lookAhead = 256

// chooseCandidate returns the awaited job that a loan would start soonest, or nil if none is queued.
// Among equals it is the one with the highest priority, and then the oldest.
func (w *Wait) chooseCandidate() (best *Party) {
	oldest := w.oldestQueued()
	if len(oldest) == 1 {
		return oldest[0]
	}
	var (
		stage      *admit.Stage
		at, bestAt quota.Instant
	)
	for _, p := range oldest {
		if p.job.Stage() != stage { // the jobs of one stage mostly share their fate
			stage = p.job.Stage()
			at = w.readyAt(p.job)
		}
		if best == nil || at < bestAt || at == bestAt && p.ownRank() > best.ownRank() {
			best, bestAt = p, at
		}
	}
	return best
}

// oldestQueued returns up to lookAhead of the awaited jobs that are queued. It drops from the wait's list
// those among them that have left the queue.
func (w *Wait) oldestQueued() []*Party {
	for {
		front := w.queued[:min(len(w.queued), lookAhead)]
		kept := slices.DeleteFunc(front, func(p *Party) bool { return p.phase != queued })
		dropped := len(front) - len(kept)
		if dropped == 0 {
			return kept
		}
		// Close the gap by moving the short front up, and not the long rest down.
		copy(w.queued[dropped:], kept)
		clear(w.queued[:dropped])
		w.queued = w.queued[dropped:]
	}
}

// readyAt returns when a job could start if it were lent every slot that a lender has.
func (w *Wait) readyAt(j Job) quota.Instant {
	var lendable []*admit.Meter
	for m := range j.Stage().SlotMeters {
		for lender := range w.lenders {
			if lender.job.Stage().Has(m) {
				lendable = append(lendable, m)
				break
			}
		}
	}
	return j.ReadyAt(lendable)
}
