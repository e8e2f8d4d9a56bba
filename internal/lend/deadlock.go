package lend

import (
	"errors"
	"iter"
	"slices"
)

// Parents may fill gate A and await children at gate B, while other parents fill B and await children at A. No
// lender has the slot that a child needs. Such a cycle is broken by letting one child borrow from a stranger
// that is stuck in its gate. That stranger is the child's host, and the child its guest.
//
// A stranger lends only in a true deadlock, which is why there is a search. If any idle slot could be lent, a
// gate would no longer cap how many jobs have begun and not ended, such as those with a transaction open.
//
// What is stuck is defined in a circle:
//
//   - A running job is stuck if one of its waits is.
//   - A wait is stuck if it awaits a running job that is stuck, or if its candidate lacks a slot at a gate
//     that is stuck, and cannot expect to borrow one.
//   - A gate is stuck if it is full, and every job in it is stuck.

// ErrDeadlock is the error of a child in a cycle that no loan can break. Package scheduler exports and documents it.
var ErrDeadlock = errors.New("deadlock: the wait could only end after the jobs that are waiting")

// deadlockSearch follows that definition depth first. It assumes that whatever it meets a second time is
// stuck, which is how a cycle closes. Most searches end at once, at a job that is working.
type deadlockSearch struct {
	schedulers []*Scheduler // those whose running jobs it looks through for a gate's
	met, free  map[subject]bool

	// shortages has those that it has found stuck, deepest first. The deepest is part of a cycle, where a later
	// one may only lead to a cycle.
	shortages []shortage
}

// subject is a job or a gate.
type subject struct {
	party *Party
	gate  gate
}

// shortage is a gate at which a wait's candidate lacks a slot.
type shortage struct {
	wait *Wait
	gate gate
}

// breakDeadlock breaks the deadlock, if isStuck finds one. isStuck asks about a wait or a gate of s.
func breakDeadlock(s *Scheduler, isStuck func(*deadlockSearch) bool) {
	d := deadlockSearch{schedulers: []*Scheduler{s}}
	// An answer may rest on something that was assumed to be stuck and then proved free. So only a
	// round that frees nothing counts.
	knownFree := -1
	for knownFree != len(d.free) {
		knownFree = len(d.free)
		d.shortages = nil
		clear(d.met)
		if !isStuck(&d) {
			return
		}
	}
	if len(d.shortages) == 0 { // jobs await each other, so no slot would help
		return
	}
	for _, short := range d.shortages { // the same gates may be in other cycles too
		short.wait.search.candidate.job.Scheduler().checkGateLater(short.gate)
	}
	for _, short := range d.shortages {
		if host := d.findHost(short); host != nil {
			short.wait.search.candidate.addHost(host)
			return
		}
	}
	d.shortages[0].wait.search.candidate.job.Fail(ErrDeadlock)
}

// findHost returns a job in the gate that could lend its slot, and is not yet one of the wait's lenders. It
// returns nil if there is none.
func (d *deadlockSearch) findHost(short shortage) *Party {
	lenders := slices.Collect(short.wait.lenders)
	for holder := range d.holdersOf(short.gate) {
		borrower := holder.shareAt(short.gate).borrower
		isLastToRun := borrower == nil || !borrower.party.running()
		if isLastToRun && !slices.Contains(lenders, holder) {
			return holder
		}
	}
	return nil
}

func (p *Party) addHost(host *Party) {
	p.hosts = append(p.hosts, host)
	host.guests = append(host.guests, p)
	p.askWaitersToLend(nil)
}

// visit returns whether a job or a gate is stuck, and calls isStuck only if that is not known or assumed.
func (d *deadlockSearch) visit(s subject, isStuck func() bool) bool {
	if d.free[s] || d.met[s] {
		return !d.free[s]
	}
	if d.met == nil {
		d.met = map[subject]bool{}
		d.free = map[subject]bool{}
	}
	d.met[s] = true
	if !isStuck() {
		d.free[s] = true
	}
	return !d.free[s]
}

func (d *deadlockSearch) jobIsStuck(p *Party) bool {
	if p.phase != awaiting {
		return false
	}
	return d.visit(subject{party: p}, func() bool { return slices.ContainsFunc(p.waits, d.waitIsStuck) })
}

func (d *deadlockSearch) waitIsStuck(w *Wait) bool {
	if d.lacksStuckGate(w) {
		return true
	}
	for p := range w.awaiting {
		if d.jobIsStuck(p) {
			return true
		}
	}
	return false
}

// lacksStuckGate reports whether the wait is stuck because of its candidate.
func (d *deadlockSearch) lacksStuckGate(w *Wait) bool {
	p := w.search.candidate
	if p == nil || p.phase != queued {
		return false
	}
	if s := p.job.Scheduler(); !slices.Contains(d.schedulers, s) {
		d.schedulers = append(d.schedulers, s)
	}
	for _, g := range w.search.lacking {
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
		borrower := lender.shareAt(g).borrower
		if borrower == nil || borrower.party.phase == queued && !d.candidateIsStuck(borrower.party) {
			return true
		}
	}
	return false
}

func (d *deadlockSearch) candidateIsStuck(p *Party) bool {
	return d.visit(subject{party: p}, func() bool {
		return slices.ContainsFunc(p.awaitedBy, func(w *Wait) bool { return w.search.candidate == p && d.lacksStuckGate(w) })
	})
}

func (d *deadlockSearch) gateIsStuck(g gate) bool {
	return fullOfAwaitingJobs(g) && d.visit(subject{gate: g}, func() bool { return d.holdersAreStuck(g) })
}

// holdersAreStuck reports whether every job in a gate is stuck, and they have all of its slots between them.
// They may not, since a slot can also be cooling, or held by a reservation or another process.
func (d *deadlockSearch) holdersAreStuck(g gate) bool {
	var slots int64
	for holder := range d.holdersOf(g) {
		if !d.jobIsStuck(holder) {
			return false
		}
		if sh := holder.findShare(g); sh == nil || sh.lender == nil { // a shared slot counts once
			slots++
		}
	}
	return slots >= g.slots()
}

// holdersOf yields the running jobs that have a slot at a gate.
func (d *deadlockSearch) holdersOf(g gate) iter.Seq[*Party] {
	return func(yield func(*Party) bool) {
		for _, s := range d.schedulers {
			for j := range s.Running {
				if g.covers(j) && !yield(j.Party()) {
					return
				}
			}
		}
	}
}

// fullOfAwaitingJobs is a quick test that every stuck gate passes.
func fullOfAwaitingJobs(g gate) bool {
	awaiting := g.occupancy().Awaiting
	return awaiting > 0 && g.slots() > 0 && awaiting >= g.slots()
}

// checkGateLater is called when a gate refuses a job, or a job leaves a shared slot. A deadlock can arise then
// with no wait changing: the gate has been made smaller, or its last working job has ended.
func (s *Scheduler) checkGateLater(g gate) {
	if fullOfAwaitingJobs(g) {
		s.Lock.Later(gateCheck{s, g})
	}
}

// gateCheck is a search for a deadlock that begins at a gate.
type gateCheck struct {
	s    *Scheduler
	gate gate
}

// Notify implements [admit.Listener].
func (c gateCheck) Notify() {
	breakDeadlock(c.s, func(d *deadlockSearch) bool { return d.gateIsStuck(c.gate) })
}
