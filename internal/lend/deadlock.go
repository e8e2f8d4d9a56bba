package lend

import (
	"errors"
	"slices"
)

// Parents may fill gate A and await children at gate B, while other parents fill B and await children at A. No
// lender has the slot that a child needs. Such a cycle is broken by letting one child borrow from the stranger
// in the cycle that holds its gate. That stranger is the child's host, and the child its guest.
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

	trail []link // the links that led to where the search is
	cycle []link // those that it has seen to be in a cycle
}

// subject is a job or a gate.
type subject struct {
	party *Party
	gate  gate
}

// link is one step round a cycle: a wait's candidate lacks a slot at a gate, which holder is in. The wait is
// nil in the first link of a search that begins at a gate.
type link struct {
	wait   *Wait
	gate   gate
	holder *Party
}

// breakDeadlock breaks the deadlock, if isStuck finds one. isStuck asks about a wait or a gate of s.
func breakDeadlock(s *Scheduler, isStuck func(*deadlockSearch) bool) {
	d := deadlockSearch{schedulers: []*Scheduler{s}}
	// An answer may rest on something that was assumed to be stuck and then proved free. So only a
	// round that frees nothing counts.
	knownFree := -1
	for knownFree != len(d.free) {
		knownFree = len(d.free)
		d.cycle = nil
		clear(d.met)
		if !isStuck(&d) {
			return
		}
	}
	if len(d.cycle) == 0 { // jobs await each other, so no slot would help
		return
	}
	for _, l := range d.cycle { // the same gates may be in other cycles too
		defer l.wait.search.candidate.job.Scheduler().checkGateLater(l.gate)
	}
	if !slices.ContainsFunc(d.cycle, link.addHost) {
		d.cycle[0].wait.search.candidate.job.Fail(ErrDeadlock)
	}
}

// addHost lets the wait's candidate borrow the holder's slot. It returns false if the candidate already may.
func (l link) addHost() bool {
	sh := l.holder.shareAt(l.gate)
	for sh.borrower != nil && sh.borrower.party.running() { // only the last in a chain can lend
		sh = sh.borrower
	}
	for lender := range l.wait.lenders {
		if lender == sh.party {
			return false
		}
	}
	guest := l.wait.search.candidate
	guest.hosts = append(guest.hosts, sh.party)
	sh.party.guests = append(sh.party.guests, guest)
	l.wait.s.Lock.Later(l.wait)
	return true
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
	s := subject{party: p}
	if last := len(d.trail) - 1; d.met[s] && last >= 0 && d.trail[last].wait != nil {
		d.cycle = append(d.cycle, d.trail[last])
	}
	return d.visit(s, func() bool { return slices.ContainsFunc(p.waits, d.waitIsStuck) })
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
	return slices.ContainsFunc(w.search.lacking, func(g gate) bool {
		borrowedSince := p.findShare(g) != nil // through another wait for the same job
		return !borrowedSince && !d.canBorrow(w, g) && d.gateIsStuck(w, g)
	})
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

// gateIsStuck reports whether a gate is stuck. from is the wait that leads to it, or nil.
func (d *deadlockSearch) gateIsStuck(from *Wait, g gate) bool {
	if !fullOfAwaitingJobs(g) {
		return false
	}
	if i := slices.IndexFunc(d.trail, func(l link) bool { return l.gate == g }); i >= 0 {
		d.cycle = append(d.cycle, link{from, g, d.trail[i].holder})
	}
	return d.visit(subject{gate: g}, func() bool { return d.holdersAreStuck(from, g) })
}

// holdersAreStuck reports whether every job in a gate is stuck, and they have all of its slots between them.
// They may not, since a slot can also be cooling, or held by a reservation or another process.
func (d *deadlockSearch) holdersAreStuck(from *Wait, g gate) bool {
	var slots int64
	for _, s := range d.schedulers {
		for j := range s.Running {
			if !g.covers(j) {
				continue
			}
			holder := j.Party()
			d.trail = append(d.trail, link{from, g, holder})
			stuck := d.jobIsStuck(holder)
			d.trail = d.trail[:len(d.trail)-1]
			if !stuck {
				return false
			}
			if sh := holder.findShare(g); sh == nil || sh.lender == nil { // a shared slot counts once
				slots++
			}
		}
	}
	return slots >= g.slots()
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
	breakDeadlock(c.s, func(d *deadlockSearch) bool { return d.gateIsStuck(nil, c.gate) })
}
