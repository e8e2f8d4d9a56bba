package lend

import "iter"

// mostWaitsFollowed bounds the walk up from a wait through those that await its parents. Thousands may await one job,
// such as the refresh of a token, and each pass would visit them all. If a candidate needs the slot of one beyond
// the bound, that makes a cycle, and the gate opens.
const mostWaitsFollowed = 64

// walkDependents visits, once each, the unfinished jobs that may depend on the wait or on p, which is one of its
// queued jobs or nil. It goes breadth first: the parents of this wait and of p's other waits, then the parents of the
// waits that await those, and so on. All of a job's waits thus see the same lenders, and any can gather its slots.
//
// It stops when visit returns false, and reports whether it visited them all.
func (w *Wait) walkDependents(p *Party, visit func(*Party) bool) (complete bool) {
	seen := map[*Party]bool{}
	waits := append(make([]*Wait, 0, 4), w)
	if p != nil {
		waits = p.appendWaiters(waits)
	}
	for i := 0; i < len(waits); i++ {
		for _, job := range waits[i].parents {
			if job.Finished() {
				continue
			}
			parent := job.Party()
			if seen[parent] { // and so were the jobs that it descends from
				break
			}
			seen[parent] = true
			if !visit(parent) {
				return false
			}
			if parent.running() {
				waits = parent.appendWaiters(waits)
			}
		}
	}
	return len(waits) < mostWaitsFollowed
}

func (p *Party) appendWaiters(waits []*Wait) []*Wait {
	for w := range p.waiters {
		if len(waits) == mostWaitsFollowed {
			break
		}
		waits = append(waits, w)
	}
	return waits
}

// lendersOf yields the running jobs that may lend to p, one of the wait's queued jobs, nearest first.
func (w *Wait) lendersOf(p *Party) iter.Seq[*Party] {
	return func(yield func(*Party) bool) {
		w.walkDependents(p, func(dependent *Party) bool { return !dependent.running() || yield(dependent) })
	}
}

// lendersSharesAt yields the shares that the candidate's lenders have at a gate.
func (w *Wait) lendersSharesAt(g gate) iter.Seq[*share] {
	return func(yield func(*share) bool) {
		for lender := range w.lendersOf(w.pass.candidate) {
			if g.covers(lender.job) && !yield(lender.shareAt(g)) {
				return
			}
		}
	}
}
