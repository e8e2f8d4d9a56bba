package lend

import (
	"iter"
	"slices"
)

// This file finds gates that wait for each other in a cycle, and opens them to guests. It searches, depth first,
// a graph of who waits for whom:
//
//   - An awaiting job waits for its waits' candidates, and for the jobs that it awaits that are awaiting in turn.
//   - A candidate that lacks a slot at a gate waits for the last job in each idle slot there. If its lenders have
//     slots there, only the nearest lender's counts. So where jobs only ever await their way down through the
//     gates, there is no cycle, even if they all share a gate at the root.
//
// Every deadlock has such a cycle. A cycle need not be a deadlock yet, since a job that is working may free a slot.
// But its gates could deadlock at any moment, and meanwhile their slots stand idle.

// A search begins at a wait, after each pass that leaves it unsatisfied, or at a gate. It comes last, when every
// pass that is due has been made, since a pass may end the cycle.
type (
	waitCheck struct{ wait *Wait }
	gateCheck struct{ gate gate }
)

// Notify implements [admit.Listener].
func (c waitCheck) Notify() {
	if c.wait.blocked && c.wait.s.Lock.AnyShortage() {
		new(cycleSearch).visitWait(c.wait)
	}
}

// Notify implements [admit.Listener].
func (c gateCheck) Notify() {
	var search cycleSearch
	for holder := range awaitingJobsIn(c.gate) {
		search.visit(holder, nil)
	}
}

// checkGateLater is called when a gate refuses a job, or a job leaves a shared slot. A deadlock can arise then
// with no pass being made: the gate has been made smaller, or its last working job has ended.
func (s *Scheduler) checkGateLater(g gate) {
	awaiting := int64(g.record().awaiting.Len())
	mayBeDeadlocked := awaiting > 0 && awaiting >= g.slots() && !g.record().isOpen
	if mayBeDeadlocked {
		s.Lock.Last(gateCheck{g})
	}
}

type cycleSearch struct {
	visited map[*Party]bool
	trail   []step // from where the search began to where it is
}

// step is a job on the trail, and the family of the gate at which the one before waits for it, or nil.
type step struct {
	party *Party
	gate  *Family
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
		s.gate.open(lock)
	}
}

func (c *cycleSearch) visitWait(w *Wait) {
	if p := w.pass.candidate; p != nil && p.phase == queued {
		c.visit(p, nil)
	}
	for p := range w.blockedJobs {
		c.visit(p, nil)
	}
}

func (c *cycleSearch) visitCandidate(p *Party) {
	for g := range gatesOf(p.job) {
		lacks, lendersShares := p.shortageAt(g)
		if !lacks || g.isGuess() {
			continue
		}
		family := g.family(p.job)
		ahead := jobsAheadAtClosed(g, lendersShares)
		if family.isOpen {
			ahead = jobsAheadAtOpen(g)
		}
		for last := range ahead {
			c.visit(last, family)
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

// jobsAheadAtClosed yields the jobs that a candidate waits for at a closed gate.
func jobsAheadAtClosed(g gate, lendersShares []*share) iter.Seq[*Party] {
	return func(yield func(*Party) bool) {
		if slices.ContainsFunc(lendersShares, func(sh *share) bool { return sh.next == nil }) {
			return // a lender's slot will be offered, once it is idle and has cooled
		}
		shares := lendersShares[:min(len(lendersShares), 1)]
		if len(shares) == 0 {
			for holder := range awaitingJobsIn(g) {
				shares = append(shares, holder.shareAt(g))
			}
		}
		for _, sh := range shares {
			if len(sh.slot.users) == 0 && !yield(sh.slot.last.party) {
				return
			}
		}
	}
}

// jobsAheadAtOpen yields those at an open gate. It offers every idle slot, unless a job that has yet to start has it.
func jobsAheadAtOpen(g gate) iter.Seq[*Party] {
	return func(yield func(*Party) bool) {
		for s := range elementsOf[*slot](&g.record().slots) {
			if s.last.party.phase == queued && !yield(s.last.party) {
				return
			}
		}
	}
}
