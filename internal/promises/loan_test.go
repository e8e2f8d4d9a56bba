package promises_test

import (
	"slices"
	"time"
)

// This file checks loans. A waiting parent lends its slots, and its place under the running
// limit, to one awaited job at a time. So does a waiting ancestor of that parent.
//
// A user cannot see whether a job borrowed. So a start is judged by every loan that the
// library may make, and a wait only by those that it must make.

// gates returns those that j may have to pass, on any member.
func (j *job) gates() []*gate {
	gates := gatesOf(j.meters)
	for _, m := range j.members() {
		gates = append(gates, gatesOf(m.meters)...)
	}
	return gates
}

func gatesOf(meters []*meter) (gates []*gate) {
	for _, m := range meters {
		if m.isGate() {
			gates = append(gates, m.gate())
		}
	}
	return gates
}

// waitsBehind returns every wait that may lend to j. It starts from those that await j,
// and adds the waits of their parents' ancestors and of whoever awaits any of these jobs.
// A wait in a deadlock adds the others that are in one.
func (c *checker) waitsBehind(j *job) []*wait {
	waits := c.awaiting(j)
	for i := 0; i < len(waits); i++ {
		var further []*wait
		for ancestor := waits[i].parent.job; ancestor != nil; ancestor = ancestor.parent {
			further = append(further, c.awaiting(ancestor)...)
			further = append(further, ancestor.lastRun().wait)
		}
		if waits[i].mayDeadlock {
			further = append(further, slices.DeleteFunc(slices.Clone(c.waits), func(w *wait) bool { return !w.mayDeadlock })...)
		}
		for _, w := range further {
			if w != nil && !slices.Contains(waits, w) {
				waits = append(waits, w)
			}
		}
	}
	return waits
}

// chainTo returns the waits through which a slot of g must be lent to the jobs of w, or
// nil if none must. The chain goes up from w, through parents that await their own
// children, to the first that holds a slot of g.
func (w *wait) chainTo(g *gate) (chain []*wait) {
	for w != nil && w.parent.end == forever {
		chain = append(chain, w)
		if g.heldBy(w.parent) {
			return chain
		}
		child := w.parent.job
		if child.parent == nil {
			return nil
		}
		w = child.parent.lastRun().wait
		if w != nil && !slices.Contains(w.jobs, child) {
			return nil
		}
	}
	return nil
}

// enterGate checks that r, which is starting, has a free slot of m or a loan of one.
func (c *checker) enterGate(m *meter, r *run) {
	g, j := m.gate(), r.job
	free := m.admits(c.now, j)
	lenders := slices.DeleteFunc(slices.Clone(r.behind), func(w *wait) bool { return !c.mayLend(w, g) })
	c.must(free != no || len(lenders) > 0, "job %d exceeded %s, and had no loan", j.id, c.nameOf(m))
	// An overdrawn gate may still lend, since a loan adds nothing to the jobs at work.
	mayBeInDebt := g.mayBeOverdrawn || g.doubtedIn == c.moment
	c.must(g.active() < g.slots || mayBeInDebt && len(lenders) > 0, "job %d exceeded %s", j.id, c.nameOf(m))

	m.take(r)
	if len(lenders) == 0 {
		return
	}
	h := g.holds[len(g.holds)-1]
	h.lenders = lenders
	for _, w := range lenders {
		lender := g.holdOf(w.parent)
		for _, above := range append([]*hold{lender}, lender.upstream...) {
			if !h.mayHaveBorrowedFrom(above) {
				h.upstream = append(h.upstream, above)
			}
		}
	}
	h.owned = min(free, maybe)
	if free == no {
		c.countLoan(m, h)
	}
}

// mayLend reports whether w's parent may lend a slot of g now. The slot must have cooled
// since the wait began, and since any job that surely borrowed it ended.
func (c *checker) mayLend(w *wait, g *gate) bool {
	borrowsIt := func(h *hold) bool {
		return h.owned == no && slices.Equal(h.lenders, []*wait{w}) && g.busy(h, c.now)
	}
	cooled := c.now >= w.began+g.cooldown || w.began <= g.cooledUpTo
	return g.heldBy(w.parent) && cooled && g.count(borrowsIt) == 0
}

func (c *checker) countLoan(m *meter, h *hold) {
	c.seen["loan"]++
	if m == c.runningLimit {
		c.seen["loan under the running limit"]++
	}
	if h.job.Call == batchCall {
		c.seen["loan to a batch"]++
	}
	if !slices.Contains(h.job.meters, m) {
		c.seen["loan at a member"]++
	}
	if slices.ContainsFunc(h.lenders, func(w *wait) bool { return w.parent.job.Call == batchCall }) {
		c.seen["loan from a batch"]++
	}
	if m.Period > 0 {
		c.seen["loan after a cooldown"]++
	}
	if !slices.ContainsFunc(h.lenders, func(w *wait) bool { return slices.Contains(w.jobs, h.job) }) {
		c.seen["loan from an ancestor"]++
	}
}

// eachHold calls f with every hold of the runs that have had a wait behind them.
func (c *checker) eachHold(f func(*gate, *hold)) {
	for _, r := range c.awaitedRuns {
		for _, g := range gatesOf(r.meters) {
			for _, h := range g.holds {
				if h.run == r {
					f(g, h)
				}
			}
		}
	}
}

// doubtLoans notes that w stops at some time in this moment, if only for a loop's body.
// A job that borrowed through it may then be given a slot of its own.
func (c *checker) doubtLoans(w *wait) {
	c.eachHold(func(g *gate, h *hold) {
		ranInMoment := h.end == forever || h.endedIn == c.moment
		if ranInMoment && h.owned != yes && slices.Contains(h.behind, w) {
			h.owned = maybe
			g.doubtedIn = c.moment
		}
	})
}

// recallLoans is doubtLoans once the moment's starts and ends are known. Only a wait whose
// context has ended may leave a gate with too many jobs at work.
func (c *checker) recallLoans(w *wait, over bool) {
	c.doubtLoans(w)
	c.eachHold(func(g *gate, h *hold) {
		if h.end != forever || h.owned == yes || !slices.Contains(h.behind, w) {
			return
		}
		if c.waitContextEnded(w) {
			g.mayBeOverdrawn = true
		}
		if over {
			h.lenders = slices.DeleteFunc(h.lenders, func(lender *wait) bool { return lender == w })
		}
		if len(h.lenders) == 0 {
			c.seen["borrower outlasts the wait"]++
		}
	})
}

// recallUnseenLoans covers the waits that may have stopped where a user cannot see it: those that are held
// from returning, and those that go on after their context has ended.
func (c *checker) recallUnseenLoans() {
	for _, w := range c.waits {
		if w.ownsJobs && c.waitContextEnded(w) || c.mayBeReturning(w) {
			c.recallLoans(w, false)
		}
	}
}

// markLineJumpers marks the awaited jobs that may go out of turn, because a slot that they
// can borrow may be what holds them.
func (c *checker) markLineJumpers() {
	for _, w := range c.waits {
		for _, j := range w.jobs {
			if !j.urgent && c.mayNeedLoan(j) {
				j.urgent = true
				j.mayJumpLine = true
				j.node.markChanged(c.moment)
			}
		}
	}
}

func (c *checker) mayNeedLoan(j *job) bool {
	for _, w := range c.waitsBehind(j) {
		for _, g := range j.gates() {
			if g.heldBy(w.parent) && g.mayHaveBeenFull(c.now, c.moment) {
				return true
			}
		}
	}
	return false
}

// mayStartOutOfTurn reports whether j, which has just started, was free of the usual order.
//
// An awaited job may also go first if no queue on its path is held up. That can be seen only
// when its backoff ends, at an instant when other jobs are about to start too.
func (c *checker) mayStartOutOfTurn(j *job) bool {
	return j.mayJumpLine || j.mayHaveJumpedAhead()
}

func (j *job) mayHaveJumpedAhead() bool {
	r := j.lastRun()
	backoffJustEnded := len(j.runs) > 1 && r.waited == 0
	return j.urgent || backoffJustEnded && len(r.behind) > 0
}

// checkGatesNotOverdrawn checks, at rest, that no gate has more active jobs than slots
// without a reason. A start is checked as it happens, but a parent that stops waiting
// becomes active again without one.
func (c *checker) checkGatesNotOverdrawn() {
	c.eachHold(func(g *gate, h *hold) {
		c.must(g.mayBeOverdrawn || g.active() <= g.slots, "a gate that job %d passed is overdrawn", h.job.id)
		if g.count(func(h *hold) bool { return h.end == forever && h.owned != no }) <= g.slots {
			g.mayBeOverdrawn = false
		}
	})
}

// checkNoNeedlessWaitForLoan checks, at rest, that no awaited job waits while a loan would
// let it start.
//
// A wait chooses one of its jobs to lend to, and need not change its mind when another
// becomes able to start. So a wait is faulted only if every choice would have started.
func (c *checker) checkNoNeedlessWaitForLoan() {
	for _, w := range c.waits {
		// Such a wait may have given up on some of its jobs, and not yet said so.
		givingUp := c.waitContextEnded(w) || c.mayBeReturning(w) || w.mayDeadlock && len(w.jobs) > 1
		choices := slices.DeleteFunc(slices.Clone(w.jobs), func(j *job) bool { return j.state != queued })
		if givingUp || len(choices) == 0 {
			continue
		}
		someWouldWait := slices.ContainsFunc(choices, func(j *job) bool { return !c.loanWouldStart(j, w) })
		c.must(someWouldWait, "job %d waits, but could borrow from job %d", choices[0].id, w.parent.job.id)
	}
}

// borrowingSite returns where j, which w awaits, would start with a loan, and the meters that must agree. A pool's
// job whose only lender runs on one of its ordinary members must be able to start there.
func (c *checker) borrowingSite(j *job, w *wait) (*node, []*meter) {
	lenderRunsOn := func(m *member) bool { return m.node == w.parent.site && !m.Fallback && m.couldTake(j) }
	if slices.ContainsFunc(j.members(), lenderRunsOn) && len(c.waitsBehind(j)) == 1 && c.filled(j) == yes {
		return w.parent.site, j.metersAt(w.parent.site)
	}
	return j.node, j.meters
}

// loanWouldStart reports whether j, which w awaits, is surely held only by slots that
// are ready to be lent to it.
func (c *checker) loanWouldStart(j *job, w *wait) bool {
	var chain []*wait          // the longest that j needs
	var cooldown time.Duration // likewise
	surelyNeedsLoan := false
	site, meters := c.borrowingSite(j, w)
	for _, m := range meters {
		room := m.admits(c.now, j)
		if !m.isGate() {
			if room != yes {
				return false
			}
			continue
		}
		g := m.gate()
		if room == yes {
			continue
		}
		toHolder := w.chainTo(g)
		if toHolder == nil || c.lenderMayHaveReturned(g, toHolder) {
			return false
		}
		if len(toHolder) > len(chain) {
			chain = toHolder
		}
		cooldown = max(cooldown, g.cooldown)
		surelyNeedsLoan = surelyNeedsLoan || room == no
	}
	// A borrower waits for every other policy, even one that is saving up for another job.
	saving := slices.ContainsFunc(meters, func(m *meter) bool { return !m.isGate() && c.holdsUpSome(m) })
	if !surelyNeedsLoan || saving || site.pathStopped(c.now) {
		return false
	}
	unready := func(w *wait) bool { return c.now < w.resumed+cooldown || c.waitContextEnded(w) }
	stillInSlot := func(h *hold) bool { return c.now < h.end+cooldown }
	return !slices.ContainsFunc(chain, unready) && !c.mayHaveLoanOut(chain, stillInSlot) && !c.hasRival(w, chain)
}

// lenderMayHaveReturned reports whether the holder at the top of a chain may be in a borrowed slot of g in which
// its lender is at work again, or which is still cooling from that.
func (c *checker) lenderMayHaveReturned(g *gate, chain []*wait) bool {
	own := g.holdOf(chain[len(chain)-1].parent)
	return g.count(func(h *hold) bool {
		idleSince := h.end
		if h.wait != nil && h.end == forever {
			idleSince = h.wait.resumed
		}
		if h.wait != nil && c.waitContextEnded(h.wait) { // it may stop and begin again, which a user cannot see
			idleSince = forever
		}
		return own.mayHaveBorrowedFrom(h) && c.now < idleSince+g.cooldown
	}) > 0
}

// hasRival reports whether a queued job that w does not await may be first in line for a
// loan through the chain.
func (c *checker) hasRival(w *wait, chain []*wait) bool {
	for _, other := range c.waits {
		for _, j := range other.jobs {
			if other != w && j.state == queued && sharesParent(c.waitsBehind(j), chain) {
				return true
			}
		}
	}
	return false
}

// sharesParent reports whether some run has a wait in both lists.
func sharesParent(some, others []*wait) bool {
	return slices.ContainsFunc(some, func(w *wait) bool {
		return slices.ContainsFunc(others, func(other *wait) bool { return other.parent == w.parent })
	})
}

// mayHaveLoanOut reports whether a job that matches may have borrowed from one of the
// parents of a chain, in this wait or an earlier one. The chain's own parents do not count
// as borrowers, since they pass their loans on.
func (c *checker) mayHaveLoanOut(chain []*wait, matches func(*hold) bool) (lent bool) {
	c.eachHold(func(_ *gate, h *hold) {
		fromChain := sharesParent(h.behind, chain) || slices.ContainsFunc(h.upstream, func(lender *hold) bool {
			return slices.ContainsFunc(chain, func(w *wait) bool { return w.parent == lender.run })
		})
		if h.upstream != nil && matches(h) && fromChain && !slices.Contains(chain, h.wait) {
			lent = true
		}
	})
	return lent
}
