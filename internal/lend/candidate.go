package lend

import (
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// setCandidate ends the loan of the last candidate, if that has yet to start.
func (w *Wait) setCandidate(p *Party) {
	last := w.pass.candidate
	w.pass.candidate = p
	if last != nil && last != p {
		w.endOwnLoan(last)
	}
}

// lookAhead is how many of a batch's oldest queued jobs are compared to choose a candidate. It bounds
// the time for which each choice holds the lock.
const lookAhead = 256

// chooseCandidate returns the awaited job that a loan would start soonest, or nil if none is queued. Among equals
// it is the one with the highest priority, and then the oldest. If none could start now, the wait listens for
// what holds each of them, since any may turn out to be first.
func (w *Wait) chooseCandidate() (best *Party) {
	oldest := w.oldestQueued()
	if len(oldest) == 1 {
		return oldest[0]
	}
	var (
		stage      *admit.Stage
		at, bestAt quota.Instant
		obstacles  []obstacle
	)
	for _, p := range oldest {
		if p.job.Stage() != stage { // the jobs of one stage mostly share their fate
			stage = p.job.Stage()
			o := w.obstacleTo(p.job)
			obstacles = append(obstacles, o)
			at = o.until
		}
		if best == nil || at < bestAt || at == bestAt && p.ownRank() > best.ownRank() {
			best, bestAt = p, at
		}
	}
	if len(obstacles) > 1 && bestAt > w.s.Lock.Latest() {
		for _, o := range obstacles {
			w.listenForEnd(o)
		}
	}
	return best
}

// oldestQueued returns up to lookAhead of the awaited jobs that are queued. It drops from the wait's list
// those among them that have left the queue.
func (w *Wait) oldestQueued() []*Party {
	for {
		front := w.queued[:min(len(w.queued), lookAhead)]
		kept := slices.DeleteFunc(front, func(p *Party) bool { return p.phase != queued })
		dropped := len(front) - len(kept)
		if dropped == 0 {
			return kept
		}
		// Close the gap by moving the short front up, and not the long rest down.
		copy(w.queued[dropped:], kept)
		clear(w.queued[:dropped])
		w.queued = w.queued[dropped:]
	}
}

// obstacle is what would still hold a job if it were lent every slot that a lender has.
type obstacle struct {
	until quota.Instant // the present if nothing would
	eased *admit.Signal // raised when it may end sooner; may be nil
}

func (w *Wait) obstacleTo(j Job) (o obstacle) {
	var lendable []*admit.Meter
	for m := range j.Stage().SlotMeters {
		for lender := range w.lenders {
			if lender.job.Stage().Has(m) {
				lendable = append(lendable, m)
				break
			}
		}
	}
	o.until, o.eased = j.ReadyAt(lendable)
	return o
}

func (w *Wait) listenForEnd(o obstacle) {
	w.passAgainBy(o.until)
	if o.eased != nil {
		w.listenFor(o.eased)
	}
}
