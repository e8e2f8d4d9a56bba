package lend

import "slices"

// This file finds the gates that are in a deadlock, and opens them to guests.
//
// What is stuck is defined in a circle:
//
//   - A running job is stuck if one of its waits is.
//   - A wait is stuck if it awaits a running job that is stuck, or if its candidate is. A batch is taken to
//     need all of its jobs, though its caller may stop at the first.
//   - A candidate is stuck if it lacks a slot at a gate that is stuck, and cannot expect to borrow one.
//   - A gate is stuck if jobs that are stuck have all of its slots.

// A search begins at a wait, after each pass that leaves it unsatisfied, or at a gate. It comes last, when every
// pass that is due has been made, since a pass may end the cycle.
type (
	waitCheck struct{ wait *Wait }
	gateCheck struct {
		s    *Scheduler
		gate gate
	}
)

// Notify implements [admit.Listener].
func (c waitCheck) Notify() {
	if c.wait.blocked {
		breakDeadlock(c.wait.s, func(d *deadlockSearch) bool { return d.waitIsStuck(c.wait) })
	}
}

// Notify implements [admit.Listener].
func (c gateCheck) Notify() {
	breakDeadlock(c.s, func(d *deadlockSearch) bool { return d.gateIsStuck(c.gate) })
}

// checkGateLater is called when a gate refuses a job, or a job leaves a shared slot. A deadlock can arise then
// with no wait changing: the gate has been made smaller, or its last working job has ended.
func (s *Scheduler) checkGateLater(g gate) {
	if fullOfAwaitingJobs(g) {
		s.Lock.Last(gateCheck{s, g})
	}
}

// fullOfAwaitingJobs is a quick test that every stuck gate passes.
func fullOfAwaitingJobs(g gate) bool {
	awaiting := int64(g.record().awaiting.Len())
	return awaiting > 0 && g.slots() > 0 && awaiting >= g.slots()
}

// breakDeadlock opens the gates of a deadlock, if isStuck finds one. That leads to more passes and so to another
// search, in case it was not enough. If no closed gate is to blame, jobs await each other and no slot would help.
func breakDeadlock(s *Scheduler, isStuck func(*deadlockSearch) bool) {
	var toOpen []*Family
	for _, short := range findShortages(isStuck) {
		if short.family.isOpen || slices.Contains(toOpen, short.family) {
			continue
		}
		isDeepest := toOpen == nil
		if isDeepest || isInCycle(short.gate) {
			toOpen = append(toOpen, short.family)
		}
	}
	for _, family := range toOpen {
		family.open(s.Lock)
	}
}

// isInCycle tells a gate that is stuck because of a shortage at itself from one that only leads to a cycle.
func isInCycle(g gate) bool {
	shortages := findShortages(func(d *deadlockSearch) bool { return d.gateIsStuck(g) })
	return slices.ContainsFunc(shortages, func(short shortage) bool { return short.gate == g })
}

// shortage is a stuck gate at which a candidate lacks a slot.
type shortage struct {
	gate   gate
	family *Family
}

// deadlockSearch follows the definition of stuck, depth first. It assumes that whatever it meets a second time is
// stuck, which is how a cycle closes. Most searches end at once, at a job that is working.
type deadlockSearch struct {
	met       map[subject]bool // in this round
	cleared   map[subject]bool // proved not to be stuck
	shortages []shortage
}

// subject is a gate, a running job or a candidate.
type subject struct {
	gate  gate
	party *Party
}

// findShortages returns the shortages that make something stuck, if isStuck finds that it is. They come deepest
// first. The deepest is part of a cycle, where a later one may only lead to a cycle.
func findShortages(isStuck func(*deadlockSearch) bool) []shortage {
	var d deadlockSearch
	for {
		clearedBefore := len(d.cleared)
		if !isStuck(&d) {
			return nil
		}
		// The answer may rest on something that was assumed to be stuck and then cleared. So only a round
		// that clears nothing counts.
		if len(d.cleared) == clearedBefore {
			return d.shortages
		}
		d.shortages = nil
		clear(d.met)
	}
}

// visit returns whether a subject is stuck, and calls isStuck only if that is not known or assumed.
func (d *deadlockSearch) visit(s subject, isStuck func() bool) bool {
	if d.cleared[s] || d.met[s] {
		return !d.cleared[s]
	}
	if d.met == nil {
		d.met = map[subject]bool{}
		d.cleared = map[subject]bool{}
	}
	d.met[s] = true
	if !isStuck() {
		d.cleared[s] = true
	}
	return !d.cleared[s]
}

func (d *deadlockSearch) jobIsStuck(p *Party) bool {
	return d.visit(subject{party: p}, func() bool { return slices.ContainsFunc(p.waits, d.waitIsStuck) })
}

func (d *deadlockSearch) waitIsStuck(w *Wait) bool {
	if d.lacksStuckGate(w) {
		return true
	}
	for p := range w.blockedJobs {
		if d.jobIsStuck(p) {
			return true
		}
	}
	return false
}

func (d *deadlockSearch) candidateIsStuck(p *Party) bool {
	return d.visit(subject{party: p}, func() bool {
		for w := range p.waiters {
			if w.pass.candidate == p && d.lacksStuckGate(w) {
				return true
			}
		}
		return false
	})
}

// lacksStuckGate reports whether a wait's candidate is stuck, for all that this wait can do.
func (d *deadlockSearch) lacksStuckGate(w *Wait) bool {
	p := w.pass.candidate
	if p == nil || p.phase != queued {
		return false
	}
	for _, g := range w.pass.lacking {
		borrowedSince := p.findShare(g) != nil // through another wait for the same job
		if !borrowedSince && fullOfAwaitingJobs(g) && !d.canBorrow(w, g) && d.gateIsStuck(g) {
			d.shortages = append(d.shortages, shortage{g, g.family(p.job)})
			return true
		}
	}
	return false
}

// canBorrow reports whether a slot of g will come to a wait's candidate: one that it is in line for or, if g is
// open, any.
func (d *deadlockSearch) canBorrow(w *Wait, g gate) bool {
	for _, entry := range w.pass.lines {
		if sh := entry.share; sh != nil && sh.slot.gate == g && d.willLend(sh) {
			return true
		}
	}
	if !g.family(w.pass.candidate.job).isOpen {
		return false
	}
	for s := range elementsOf[*slot](&g.record().slots) {
		if s.last.party.phase != queued || !d.candidateIsStuck(s.last.party) {
			return true
		}
	}
	return false
}

// willLend reports whether a share is not lent, or is lent to a job that has yet to start and is not stuck.
func (d *deadlockSearch) willLend(sh *share) bool {
	return sh.next == nil || sh.next.party.phase == queued && !d.candidateIsStuck(sh.next.party)
}

func (d *deadlockSearch) gateIsStuck(g gate) bool {
	return fullOfAwaitingJobs(g) && d.visit(subject{gate: g}, func() bool { return d.holdersAreStuck(g) })
}

// holdersAreStuck reports whether the jobs that are awaiting in a gate are all stuck, and have every slot between
// them. They may have fewer slots than there are jobs, since some are borrowers.
func (d *deadlockSearch) holdersAreStuck(g gate) bool {
	var slots int64
	for holder := range awaitingJobsIn(g) {
		sh := holder.findShare(g)
		slotIsInUse := sh != nil && len(sh.slot.users) > 0
		if slotIsInUse || !d.jobIsStuck(holder) {
			return false
		}
		if sh == nil || sh.previous == nil { // a shared slot counts once
			slots++
		}
	}
	return slots >= g.slots()
}
