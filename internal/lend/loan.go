package lend

import (
	"slices"

	"github.com/sluice/sluice/internal/fairq"
)

// loan is the terms on which a queued job has been moved ahead. The slots that it has borrowed are its
// party's shares.
type loan struct {
	lacking    []gate // as the wait that arranged it found
	ownRank    int64
	arrangedBy *Wait // the latest to have a say in it
}

// ownRank returns the rank of a queued job, apart from any loan.
func (p *Party) ownRank() int64 {
	if p.loan != nil {
		return p.loan.ownRank
	}
	return p.job.Rank()
}

// borrow adds slots to a queued job's loan, and moves the job ahead.
func (p *Party) borrow(w *Wait, offers []offer) {
	if p.loan == nil {
		p.loan = &loan{ownRank: p.job.Rank()}
	}
	p.loan.lacking = w.pass.lacking
	p.loan.arrangedBy = w
	for _, o := range offers {
		o.share.lendTo(p, o.toGuest)
	}
	p.applyLoanTerms()
	if offers != nil {
		p.passWaitersLater(w)
	}
}

// applyLoanTerms writes the loan into the job's options, where the queues and the policies see it.
func (p *Party) applyLoanTerms() {
	borrowed := make([]gate, len(p.shares))
	for i, sh := range p.shares {
		borrowed[i] = sh.slot.gate
	}
	slotless, sharesPlace := metersOf(borrowed)
	urgency := fairq.Urgency{Rank: p.loan.ownRank}
	urgency.Lacks, urgency.LacksPlace = metersOf(p.loan.lacking)
	rank := urgency.RankAt(p.job.Stage())

	// Requeueing has the job's policies asked again, and their refusal brings on another pass. That would go on
	// for ever if terms that had not changed were applied.
	o := p.job.Options()
	if rank == o.Rank && sharesPlace == o.SharesPlace && slices.Equal(slotless, o.Slotless) {
		return
	}
	o.Rank = rank
	o.Slotless = slotless
	o.SharesPlace = sharesPlace
	p.job.Requeue()
}

// dropLoanTerms gives the job its own options back, if it has a loan.
func (p *Party) dropLoanTerms() {
	if p.loan == nil {
		return
	}
	o := p.job.Options()
	o.Rank = p.loan.ownRank
	o.Slotless = nil
	o.SharesPlace = false
	p.loan = nil
}

// endLoan gives back all that a queued job has borrowed, and moves it back to its own rank.
func (p *Party) endLoan() {
	p.leaveSlots()
	p.dropLoanTerms()
	p.job.Requeue()
}

// loseSlot takes one borrowed slot from a queued job.
func (p *Party) loseSlot(sh *share) {
	p.leaveSlot(sh)
	if len(p.shares) == 0 {
		p.endLoan()
	} else {
		p.applyLoanTerms()
	}
	p.passWaitersLater(nil)
}

// passWaitersLater is called when a queued job has gained or lost borrowed slots. Each of its waits but except, which may
// be nil, has to look again.
func (p *Party) passWaitersLater(except *Wait) {
	for w := range p.waiters {
		if w != except {
			w.passLater()
		}
	}
}
