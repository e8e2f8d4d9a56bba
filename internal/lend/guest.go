package lend

import "github.com/sluice/sluice/internal/admit"

// A gate takes no guests at first, so that it also caps the jobs that have begun and not ended, such as those with a
// transaction open. Once cycle.go has found it in a cycle, it stays open: any of its idle slots is lent to any
// candidate. Lending only to break each deadlock would let about one job run at a time.

// Family is the gates that open together: those of one set of keys, or any other gate alone. A crawler keeps making
// new gates for new hosts, and each would otherwise have to wait for a cycle of its own. The zero Family is closed.
type Family struct {
	isOpen bool
	opened admit.Signal
}

// open does nothing to a nil Family.
func (f *Family) open(lock *admit.Lock) {
	if f != nil {
		f.isOpen = true
		f.opened.Raise(lock)
	}
}

// joinFamily is called when a job lacks a slot at the gate. The first such job decides the family, even if the
// gate is attached in other places too.
func (r *gateRecord) joinFamily(j Job) {
	if r.family == nil {
		r.family = r.gate.keyFamily(j)
	}
	if r.family == nil {
		r.family = new(Family)
	}
}

// recordEverySlot makes sure that no idle slot of the gate lacks a record, now or later.
func (r *gateRecord) recordEverySlot() {
	if r.recordsEverySlot {
		return
	}
	r.recordsEverySlot = true
	for p := range elementsOf[*Party](&r.awaiting) {
		p.shareAt(r.gate)
	}
}

// findIdleSlot returns a share through which any slot of the gate can be lent now, or nil.
func (r *gateRecord) findIdleSlot() *share {
	r.recordEverySlot()
	for s := range elementsOf[*slot](&r.slots) {
		if s.last.available() {
			return s.last
		}
	}
	return nil
}

// joinGuestLine has a wait make a pass when it is first in line, and a slot of the gate becomes available.
func (r *gateRecord) joinGuestLine(w *Wait) lineEntry {
	if r.guestLine.Len() == 0 {
		for s := range elementsOf[*slot](&r.slots) {
			s.reviewLater() // to set its alarm
		}
	}
	return lineEntry{&r.guestLine, r.guestLine.PushBack(w), nil}
}
