package lend

import (
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// Interruption takes some parties through a change to the gates on their paths. It is made before the change, and
// then has ShareAgain, DropLostGates and Resume called, with no release of the lock between.
//
// A gate's heir takes over its slots as they are, with all their borrowers. At any other new gate, jobs that shared
// a slot at an old one share one again. The rest get a slot each, even if that overdraws the gate.
type Interruption struct{ parties []*Party }

// Interrupt undoes the three things that depend on which gates the parties' jobs have:
//
//   - an awaiting job's listing at each of its gates, which Resume makes again;
//   - a queued job's loan;
//   - the listening of the waits for a queued job, which each make a new pass afterwards.
//
// Running jobs keep their slots.
func Interrupt(parties []*Party) Interruption {
	for _, p := range parties {
		if p.phase == awaiting {
			p.stopAwaiting()
		}
		if p.phase != queued {
			continue
		}
		if p.loan != nil {
			p.endLoan()
		}
		for w := range p.waiters {
			w.stopListening()
			w.passLater()
		}
	}
	return Interruption{parties}
}

// ShareAgain takes one slot at a new gate for each group of the parties that share one at an old gate. It returns
// those parties, whose jobs must take no further slot there.
func (in Interruption) ShareAgain(now quota.Instant, old, gained *admit.Meter) map[*Party]bool {
	affected := map[*Party]bool{}
	for _, p := range in.parties {
		affected[p] = p.running()
	}
	sharing := map[*Party]bool{}
	for _, p := range in.parties {
		sh := p.findShare(policyGate{old})
		if sh == nil || sharing[p] {
			continue
		}
		chain := slices.DeleteFunc(sh.slot.chain(), func(sh *share) bool { return !affected[sh.party] })
		if len(chain) < 2 {
			continue
		}
		copied := newSlot(sh.slot.scheduler, policyGate{gained})
		copied.take(now)
		copied.idleSince = sh.slot.idleSince
		for _, original := range chain {
			copied.pushCopyOf(original)
			sharing[original.party] = true
		}
		copied.reviewLater()
	}
	return sharing
}

// chain returns the slot's shares, from the first lender to the last borrower.
func (s *slot) chain() (shares []*share) {
	for sh := s.last; sh != nil; sh = sh.previous {
		shares = append(shares, sh)
	}
	slices.Reverse(shares)
	return shares
}

func (s *slot) pushCopyOf(original *share) {
	p := original.party
	sh := &share{party: p, kin: original.kin}
	s.push(sh)
	p.shares = append(p.shares, sh)
	if p.phase != awaiting {
		s.users = append(s.users, sh)
	}
}

// DropLostGates is called when the jobs have given their own slots back to the gates that they have lost, apart from
// those that have heirs.
func (in Interruption) DropLostGates(heirs map[*admit.Meter]*admit.Meter) {
	for old, heir := range heirs {
		if *old.Lending() != nil {
			policyGate{old}.handOverTo(policyGate{heir})
		}
	}
	for _, p := range in.parties {
		for sh := p.strayShare(); sh != nil; sh = p.strayShare() {
			p.leaveSlot(sh)
		}
	}
}

func (g policyGate) handOverTo(heir policyGate) {
	record := g.record()
	*g.meter.Lending() = nil
	*heir.meter.Lending() = record
	record.gate = heir
	record.crowd.end()
	for s := range elementsOf[*slot](&record.slots) {
		s.gate = heir
		s.reviewLater()
	}
}

// Resume is called when the jobs have slots at their new gates, which are those of stage.
func (in Interruption) Resume(stage *admit.Stage) {
	for _, p := range in.parties {
		if p.phase == awaiting {
			since := p.awaitingSince
			p.startAwaiting()
			p.awaitingSince = since
		}
		if p.running() {
			p.returnIfClear()
			p.lendersAdded.Raise(p.job.Scheduler().Lock)
		}
	}
	for _, l := range stage.Links() {
		noteCrowd(l.Meter)
	}
}
