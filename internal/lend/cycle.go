package lend

import "slices"

// This file finds gates that wait for each other in a cycle, and opens them to guests. It searches, depth first,
// a graph of who waits for whom:
//
//   - An awaiting job waits for its waits' candidates, and for the jobs that it awaits that are awaiting in turn.
//   - A candidate that lacks a slot at a gate waits for the jobs that are ahead of it there. See jobsAheadAt.
//
// Every deadlock has such a cycle. A cycle need not be a deadlock yet, since a job that is working may free a slot.
// But its gates could deadlock at any moment, and meanwhile their slots stand idle.

// A search begins wherever the graph may have gained an edge: at a wait that has made a pass, or at a slot that has
// become idle. It comes when every pass that is due has been made, since a pass may end the cycle.
type (
	waitCheck struct{ wait *Wait }
	slotCheck struct{ slot *slot }
)

// Notify implements [admit.Listener].
func (c waitCheck) Notify() {
	if c.wait.blocked && c.wait.mayBeInCycle() {
		new(cycleSearch).visitWait(c.wait)
	}
}

// mayBeInCycle spares most waits the search. A cycle comes back to a wait through a gate: some candidate must lack
// a slot at a gate where the wait's own candidate, or one of its dependents, has one.
func (w *Wait) mayBeInCycle() bool {
	isWanted := func(sh *share) bool { return sh.slot.gate.record().shortages > 0 }
	if p := w.pass.candidate; p != nil && slices.ContainsFunc(p.shares, isWanted) {
		return true
	}
	noneIsWanted := w.walkDependents(w.pass.candidate, func(p *Party) bool {
		for g := range gatesOf(p.job) {
			if g.record().shortages > 0 {
				return false
			}
		}
		return true
	})
	return !noneIsWanted
}

func (s *slot) checkForCycleLater() {
	if s.gate.record().shortages > 0 {
		s.scheduler.Lock.Last(slotCheck{s})
	}
}

// Notify implements [admit.Listener].
func (c slotCheck) Notify() {
	if s := c.slot; s.last != nil && len(s.users) == 0 && !s.gate.record().family.isOpen {
		new(cycleSearch).visit(s.last.party, nil)
	}
}

type cycleSearch struct {
	visited map[*Party]bool
	trail   []step // from where the search began to where it is
}

// step is a job on the trail, and the family of the gate at which the one before waits for it, or nil.
type step struct {
	party   *Party
	through *Family
}

func (c *cycleSearch) visit(p *Party, through *Family) {
	if c.visited[p] {
		c.openIfOnTrail(p, through)
		return
	}
	if c.visited == nil {
		c.visited = map[*Party]bool{}
	}
	c.visited[p] = true
	c.trail = append(c.trail, step{p, through})
	for _, w := range p.waits {
		c.visitWait(w)
	}
	if p.phase == queued {
		c.visitCandidate(p)
	}
	c.trail = c.trail[:len(c.trail)-1]
}

// openIfOnTrail opens the gates of the cycle that closes if p is on the trail. There is none if jobs simply await
// each other, and then no slot would help.
func (c *cycleSearch) openIfOnTrail(p *Party, through *Family) {
	start := slices.IndexFunc(c.trail, func(s step) bool { return s.party == p })
	if start < 0 {
		return
	}
	lock := p.job.Scheduler().Lock
	through.open(lock)
	for _, s := range c.trail[start+1:] {
		s.through.open(lock)
	}
}

func (c *cycleSearch) visitWait(w *Wait) {
	if p := w.pass.candidate; p != nil && p.phase == queued {
		c.visit(p, nil)
	}
	for p := range w.awaitingJobs {
		c.visit(p, nil)
	}
}

func (c *cycleSearch) visitCandidate(p *Party) {
	for g := range gatesOf(p.job) {
		lacks, lendersShares := p.shortageAt(g)
		if !lacks || g.isGuess() {
			continue
		}
		for _, ahead := range jobsAheadAt(g.record(), lendersShares) {
			c.visit(ahead, g.record().family)
		}
	}
}

// shortageAt reports whether a candidate lacks a slot at g, and returns the shares there that its waits are in
// line for, nearest first.
func (p *Party) shortageAt(g gate) (lacks bool, lendersShares []*share) {
	if p.findShare(g) != nil {
		return false, nil
	}
	for w := range p.waiters {
		if w.pass.candidate != p {
			continue
		}
		lacks = lacks || slices.Contains(w.pass.lacking, g)
		for _, entry := range w.pass.lines {
			if entry.share != nil && entry.share.slot.gate == g {
				lendersShares = append(lendersShares, entry.share)
			}
		}
	}
	return lacks, lendersShares
}

// jobsAheadAt returns the jobs that a candidate waits for at a gate. Each is the last in an idle slot.
func jobsAheadAt(record *gateRecord, lendersShares []*share) (ahead []*Party) {
	isUnlent := func(sh *share) bool { return sh.next == nil }
	var slots []*slot
	switch {
	case record.family.isOpen:
		// Every idle slot will be offered, unless its last borrower has yet to start. That one may lack another gate.
		slots = slices.Collect(elementsOf[*slot](&record.slots))
		slots = slices.DeleteFunc(slots, func(s *slot) bool { return s.last.party.phase != queued })
	case slices.ContainsFunc(lendersShares, isUnlent):
		// That lender's slot will be offered, once it is idle and has cooled.
	case len(lendersShares) > 0:
		// In a deadlock every slot is stuck, so following one is enough. The nearest lender's leads only to jobs
		// further down. Following others would find cycles among gates in layers, which can never deadlock. A job
		// that is awaited from two layers can still, rarely, make one.
		slots = []*slot{lendersShares[0].slot}
	default:
		record.recordEverySlot()
		slots = slices.Collect(elementsOf[*slot](&record.slots))
	}
	for _, s := range slots {
		if len(s.users) == 0 {
			ahead = append(ahead, s.last.party)
		}
	}
	return ahead
}
