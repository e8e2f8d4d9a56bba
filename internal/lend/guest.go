package lend

import (
	"container/list"
	"iter"

	"github.com/sluice/sluice/internal/admit"
)

// Parents may fill gate A and await children at gate B, while other parents fill B and await children at A. No
// lender has the slot that a child needs, so it has to borrow from a job that has nothing to do with it. Such a child
// is a guest.
//
// A gate takes no guests at first, so that it also caps the jobs that have begun and not ended, such as those with a
// transaction open. Once cycle.go has found it in a cycle, it is open for good: any of its idle slots is lent to
// any candidate. Lending only to break each deadlock would let about one job run at a time.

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

// findIdleSlot returns a share through which any slot of an open gate can be lent now, or nil.
func findIdleSlot(g gate) *share {
	record := g.record()
	if !record.isOpen {
		record.isOpen = true
		for holder := range awaitingJobsIn(g) {
			holder.shareAt(g)
		}
	}
	for s := range elementsOf[*slot](&record.slots) {
		if s.last.available() {
			return s.last
		}
	}
	return nil
}

// joinGuestLine has a wait make a pass when it is first in line, and a slot of an open gate becomes available.
func joinGuestLine(g gate, w *Wait) lineEntry {
	record := g.record()
	if record.line.Len() == 0 {
		for s := range elementsOf[*slot](&record.slots) {
			s.reviewLater() // to set its alarm
		}
	}
	return lineEntry{&record.line, record.line.PushBack(w), nil}
}

func awaitingJobsIn(g gate) iter.Seq[*Party] { return elementsOf[*Party](&g.record().awaiting) }

// elementsOf yields the values in a list, which must all be of type E.
func elementsOf[E any](l *list.List) iter.Seq[E] {
	return func(yield func(E) bool) {
		element := l.Front()
		for element != nil && yield(element.Value.(E)) {
			element = element.Next()
		}
	}
}
