package lend

import "iter"

// mostWaitsFollowed bounds the walk up from a wait through those that await its parents. Thousands may await one job,
// such as the refresh of a token, and each pass would visit them all. Those beyond the bound lend only as to a guest.
const mostWaitsFollowed = 64

// heldUp yields, once each, the unfinished jobs that the wait may be holding up: its parents, innermost first,
// then the parents of the waits that await those, and so on.
func (w *Wait) heldUp(yield func(*Party) bool) {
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
				return
			}
			for above := range parent.waiters {
				if !parent.running() || len(waits) == mostWaitsFollowed {
					break
				}
				waits = append(waits, above)
			}
		}
	}
}

// lenders yields the running jobs that the wait may be holding up.
func (w *Wait) lenders(yield func(*Party) bool) {
	for p := range w.heldUp {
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
