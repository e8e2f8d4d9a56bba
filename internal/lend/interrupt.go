package lend

import (
	"slices"

	"github.com/sluice/sluice/internal/admit"
)

// Interruption takes some parties through a change to the gates on their paths. It is made before the change, and
// then has LeaveGates and Resume called, all in one hold of the lock.
//
// A gate's heir takes over its slots as they are, with all their borrowers. At any other new gate, each running job
// has a slot of its own, even if that overdraws the gate.
type Interruption struct{ parties []*Party }

// Interrupt undoes whatever depends on which gates the parties' jobs have, apart from the slots of those that are running.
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

// LeaveGates is called when the jobs have given their own slots back to the gates that they have lost, apart from
// those that have heirs.
func (in Interruption) LeaveGates(heirs map[*admit.Meter]*admit.Meter) {
	for old, heir := range heirs {
		if *old.Lending() != nil {
			policyGate{old}.handOverTo(policyGate{heir})
		}
	}
	for _, p := range in.parties {
		for _, sh := range slices.Clone(p.shares) {
			if !sh.slot.gate.covers(p.job) {
				p.leaveSlot(sh)
			}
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
