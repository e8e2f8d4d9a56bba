package lend

import (
	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// crowd limits lending at a gate that a change of policy has left with more slots taken than it has. Say that a parent
// and its child both get a slot at a new gate of 1. The parent's is idle, but to lend it would put two jobs to work.
// So a slot is lent there only while fewer are in use than the gate has. A nil crowd limits nothing.
type crowd struct {
	meter  *admit.Meter
	record *gateRecord

	refusedALoan bool // since the last review
	reviewDue    bool
	freed        admit.Subscription
}

// noteCrowd gives a gate a crowd, if it needs one. Only a built-in, local gate can say how many of its slots this process has.
func noteCrowd(m *admit.Meter) {
	reportsOwnSlots := m.Kind.Flat && !m.Kind.Remote
	if !m.IsGate() || !reportsOwnSlots {
		return
	}
	if u := gateUsage(m); u.Used <= u.Capacity {
		return
	}
	if record := (policyGate{m}).record(); record.crowd == nil {
		record.crowd = &crowd{meter: m, record: record}
	}
}

func gateUsage(m *admit.Meter) quota.Usage { return m.Rule.State(m.Latest()).Usage[0] }

// end takes the crowd from its gate.
func (c *crowd) end() {
	if c != nil && c.record.crowd == c {
		c.record.crowd = nil
	}
}

// roomAt returns when a slot may be lent, or Forever if that is not a matter of time.
func (c *crowd) roomAt() quota.Instant {
	if c == nil {
		return quota.Always
	}
	u := gateUsage(c.meter)
	if u.Used <= u.Capacity {
		c.reviewLater()
		c.end()
		return quota.Always
	}
	if c.hasIdle(u.Used - u.Capacity + 1) {
		return quota.Always
	}
	c.refusedALoan = true
	c.freed.Cancel()
	c.meter.Freed().Subscribe(&c.freed, c)
	if u.Left > 0 { // a slot is cooling
		return c.meter.Latest().Add(u.Left)
	}
	return quota.Forever
}

// hasIdle reports whether n slots have no job at work in them, or about to be. A slot is idle if its borrower still
// lacks one at another gate. Say that X has borrowed here and waits at gate B, where Y has the slot, and Y awaits a child
// that needs a loan here. If X counted as at work, the crowd would refuse that loan and none of the three could go on.
func (c *crowd) hasIdle(n int64) bool {
	c.record.recordEverySlot()
	for s := range elementsOf[*slot](&c.record.slots) {
		loan := s.last.party.loan
		aboutToStart := loan != nil && loan.lacking == nil
		if len(s.users) == 0 && !aboutToStart {
			n--
		}
	}
	return n <= 0
}

// reviewLater is called when a slot may have become idle, and so made room to lend another.
func (c *crowd) reviewLater() {
	if c != nil && c.refusedALoan && !c.reviewDue {
		c.reviewDue = true
		c.meter.Later(c)
	}
}

// Notify implements [admit.Listener]. It offers the idle slots to the waits that want them, for as long as there is room.
func (c *crowd) Notify() {
	c.refusedALoan = false
	c.reviewDue = true // so that the slots' reviews do not bring on another
	for _, s := range c.wantedSlots() {
		// Ask the gate's present crowd, since c may have ended or been replaced by now.
		if c.record.crowd.roomAt() == quota.Forever {
			break
		}
		s.Notify()
	}
	c.reviewDue = false
}

func (c *crowd) wantedSlots() (wanted []*slot) {
	for s := range elementsOf[*slot](&c.record.slots) {
		if len(s.users) == 0 && s.firstInLine() != nil {
			wanted = append(wanted, s)
		}
	}
	return wanted
}
