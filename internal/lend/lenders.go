package lend

import "iter"

// mostWaitsFollowed bounds the walk up from a wait through those that await its parents. Thousands may await one job,
// such as the refresh of a token, and each pass would visit them all. If a candidate needs the slot of one beyond
// the bound, that makes a cycle, and the gate opens.
const mostWaitsFollowed = 64

// dependents yields, once each, the unfinished jobs that may depend on the wait. It goes breadth first: the wait's
// parents, then the parents of the waits that await those, and so on.
func (w *Wait) dependents(yield func(*Party) bool) { w.walkDependents(yield) }

// walkDependents is dependents, and reports whether it yielded them all.
func (w *Wait) walkDependents(yield func(*Party) bool) (complete bool) {
	seen := map[*Party]bool{}
	waits := append(make([]*Wait, 0, 4), w)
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
			if !yield(parent) {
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

// lenders yields the running jobs among the wait's dependents.
func (w *Wait) lenders(yield func(*Party) bool) {
	for p := range w.dependents {
		if p.running() && !yield(p) {
			return
		}
	}
}

// lendersSharesAt yields the shares that the wait's lenders have at a gate.
func (w *Wait) lendersSharesAt(g gate) iter.Seq[*share] {
	return func(yield func(*share) bool) {
		for lender := range w.lenders {
			if g.covers(lender.job) && !yield(lender.shareAt(g)) {
				return
			}
		}
	}
}
