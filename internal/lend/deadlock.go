package lend

import (
	"errors"
	"iter"
	"slices"
)

// Parents may fill gate A and await children at gate B, while other parents fill B and await children at A. No
// lender has the slot that a child needs. Such a cycle is broken by letting one child borrow from a stranger
// that is stuck in its gate. The child is that stranger's guest.
//
// A stranger lends only if it is stuck, which is why there is a search. If any idle slot could be lent, a gate
// would no longer cap how many jobs have begun and not ended, such as those with a transaction open.
//
// What is stuck is defined in a circle:
//
//   - A running job is stuck if one of its waits is.
//   - A wait is stuck if it awaits a running job that is stuck, or if its candidate is. A batch is taken to
//     need all of its jobs, though its caller may stop at the first.
//   - A candidate is stuck if it lacks a slot at a gate that is stuck, and cannot expect to borrow one.
//   - A gate is stuck if jobs that are stuck have all of its slots.

// ErrDeadlock is the error of a child in a cycle that no stranger can break. Package scheduler exports and documents it.
var ErrDeadlock = errors.New("deadlock: the wait could only end after the jobs that are waiting")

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
	awaiting := int64(g.occupancy().Awaiting.Len())
	return awaiting > 0 && g.slots() > 0 && awaiting >= g.slots()
}

// breakDeadlock takes one step towards breaking the deadlock, if isStuck finds one. The step leads to another
// search, in case that was not enough.
func breakDeadlock(s *Scheduler, isStuck func(*deadlockSearch) bool) {
	shortages := findShortages(isStuck)
	if len(shortages) == 0 { // nothing is stuck, or jobs await each other and no slot would help
		return
	}
	for _, short := range shortages {
		s.checkGateLater(short.gate)
	}
	for _, short := range shortages {
		if stranger := short.findStranger(); stranger != nil {
			short.wait.pass.candidate.becomeGuestOf(stranger)
			return
		}
	}
	shortages[0].wait.pass.candidate.job.Fail(ErrDeadlock)
}

// shortage is a stuck gate at which a wait's candidate lacks a slot.
type shortage struct {
	wait *Wait
	gate gate
}

// findStranger returns a job in the gate that could lend its slot, and is not yet one of the wait's lenders. It
// returns nil if there is none.
func (short shortage) findStranger() *Party {
	lenders := slices.Collect(short.wait.lenders)
	for holder := range awaitingJobsIn(short.gate) {
		next := holder.shareAt(short.gate).next
		isLastToRun := next == nil || !next.party.running()
		if isLastToRun && !slices.Contains(lenders, holder) {
			return holder
		}
	}
	return nil
}

func (p *Party) becomeGuestOf(stranger *Party) {
	p.strangers = append(p.strangers, stranger)
	stranger.guests = append(stranger.guests, p)
	p.askWaitersToLend(nil)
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
		if !borrowedSince && !d.canBorrow(w, g) && d.gateIsStuck(g) {
			d.shortages = append(d.shortages, shortage{w, g})
			return true
		}
	}
	return false
}

// canBorrow reports whether a lender's slot will come to the wait. It will if it is not lent, or if its
// borrower has yet to start and is not stuck.
func (d *deadlockSearch) canBorrow(w *Wait, g gate) bool {
	for lender := range w.lenders {
		if !g.covers(lender.job) {
			continue
		}
		next := lender.shareAt(g).next
		if next == nil || next.party.phase == queued && !d.candidateIsStuck(next.party) {
			return true
		}
	}
	return false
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

func awaitingJobsIn(g gate) iter.Seq[*Party] {
	return func(yield func(*Party) bool) {
		entry := g.occupancy().Awaiting.Front()
		for entry != nil && yield(entry.Value.(*Party)) {
			entry = entry.Next()
		}
	}
}
