package lend

import (
	"container/list"
	"iter"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/alarm"
	"github.com/sluice/sluice/quota"
)

// gateRecord is what this package keeps for each gate.
type gateRecord struct {
	gate gate

	refused   admit.Signal // raised when a job is refused a slot
	awaiting  list.List    // of the parties that have a slot and are awaiting
	slots     list.List    // of the slots that have a record
	shortages int          // how many waits have a candidate that lacks a slot here

	// These are for guests, as guest.go explains.
	family           *Family   // nil until a candidate lacks a slot here
	guestLine        list.List // of the waits that want any idle slot
	recordsEverySlot bool      // whether every awaiting party's slot is in slots

	vacancy vacancyWatch
	crowd   *crowd // nil unless a change of policy has left the gate with more jobs than slots
}

// vacancyWatch brings on passes when a slot of a gate stays free although candidates with loans lack one.
//
// Such a candidate mostly gets the next free slot from the queues, as any job does, and thousands may be waiting
// for it. But its rank still says that it lacks a slot, so it can be stuck behind one that lacks another. The watch
// therefore lets the queues go first, and wakes the waits only if the slot is still free then.
type vacancyWatch struct {
	record *gateRecord
	line   list.List // of those waits

	freed, settled admit.Subscription
	alarm          alarm.Alarm // for a slot that is cooling
	alarms         *alarm.Set  // where the alarm was last set
}

func (r *gateRecord) joinVacancyLine(w *Wait) lineEntry {
	v := &r.vacancy
	v.record = r
	entry := lineEntry{&v.line, v.line.PushBack(w), nil}
	if v.line.Len() == 1 {
		v.listen(w.s)
	}
	return entry
}

// listen has the watch notified when a slot may have come free.
func (v *vacancyWatch) listen(s *Scheduler) {
	g := v.record.gate
	v.freed.Cancel()
	g.freed().Subscribe(&v.freed, v)
	if v.alarms != nil {
		v.alarms.Clear(v)
	}
	now := s.Lock.Latest()
	if at := g.freeAt(now); now < at && at != quota.Forever {
		v.alarms = s.Alarms
		v.alarms.Set(v, at)
	}
}

// Alarm implements [alarm.Owner].
func (v *vacancyWatch) Alarm() *alarm.Alarm { return &v.alarm }

// Wake implements [alarm.Owner].
func (v *vacancyWatch) Wake(quota.Instant) { v.Notify() }

// Notify implements [admit.Listener]. A slot may have come free.
func (v *vacancyWatch) Notify() {
	if first := v.line.Front(); first != nil {
		v.settled.Cancel()
		first.Value.(*Wait).s.whenSettled(&v.settled, vacancyCheck{v})
	}
}

type vacancyCheck struct{ watch *vacancyWatch }

// Notify implements [admit.Listener]. The queues have started all that they can.
func (c vacancyCheck) Notify() {
	v := c.watch
	if v.line.Len() == 0 {
		return
	}
	first := v.line.Front().Value.(*Wait)
	v.listen(first.s)
	if candidate := first.pass.candidate; candidate.phase == queued && v.record.gate.lacksSlot(candidate.job) {
		return
	}
	for w := range elementsOf[*Wait](&v.line) {
		w.passLater()
	}
}

// lineEntry is a wait's entry in one of the lines of a share or a gate.
type lineEntry struct {
	line    *list.List
	element *list.Element
	share   *share // nil for a gate's line
}

// leave takes the wait out of the line. An alarm that was set for a gate's line is left to fire for nothing.
func (e lineEntry) leave() {
	e.line.Remove(e.element)
	if e.share != nil {
		e.share.slot.reviewLater() // to clear the alarm
	}
}

// elementsOf yields the values in a list, which must all be of type E.
func elementsOf[E any](l *list.List) iter.Seq[E] {
	return func(yield func(E) bool) {
		element := l.Front()
		for element != nil && yield(element.Value.(E)) {
			element = element.Next()
		}
	}
}
