// Package replan gives a stage that is in use another policy, which is called its plan here.
//
// # What is carried over
//
// A meter is the stage's own if it has never been attached in two places at once. Only own meters give or receive
// spends: those of a shared one cannot be told apart by who made them. A meter that both plans have is left alone.
//
//   - A new meter's predecessor is an old one of the same kind and unit, and it is that one's heir. The two trade all
//     that they have counted, so the change is as exact as a setter's, and running work notices nothing.
//   - Running work leaves the other old meters, and is charged to the other new ones.
//   - Each new meter then adds what it still lacks of the old ones' spends, as it would after a restart.
//   - A meter that traded gets its own spends back too, since the program may still use the old plan.
package replan

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/lend"
	"github.com/sluice/sluice/internal/saved"
	"github.com/sluice/sluice/quota"
)

// Change is a stage, its new plan, and all that depends on its meters.
type Change struct {
	Stage *admit.Stage
	Plan  *admit.Stage   // it has no parent, and is not in use
	Below []*admit.Stage // each after its parent

	Running []Work        // all that has been charged at Stage or below
	Queued  []*lend.Party // of the jobs that wait there, if they have one
}

// Work is one piece of running work.
type Work struct {
	Permit *admit.Permit
	Party  *lend.Party  // may be nil
	PartOf *admit.Stage // of the job whose slots it shares, if it is a request inside one
}

// Fleet is a rule that has a place in a fleet, which it shares with the other rules of its policy.
type Fleet interface {
	// TradePlaces is called once for each new rule and old rule, when no work is left at those that have no heir.
	TradePlaces(now quota.Instant, old admit.Rule)
}

// Apply makes the change. The lock must be held. After an error nothing has changed.
func (c *Change) Apply(now quota.Instant) error {
	if err := c.Stage.CheckRelink(c.Plan, c.Below); err != nil {
		return err
	}
	h := handover{Change: c, now: now}
	h.interrupt()
	h.relink()
	h.leave()
	h.carry()
	h.lending.Resume(c.Stage)
	return nil
}

// handover is a change that is under way.
type handover struct {
	*Change
	now quota.Instant

	transfers []*admit.Transfer // one for each of Running
	lending   lend.Interruption

	oldGates, newGates []admit.Link // no job at or below the stage has had the new ones

	// These are own meters: those of the old plan, those of them that go out of use, and those that come into use.
	sources, leaving, arriving []admit.Link

	heirs, predecessors map[*admit.Meter]*admit.Meter
}

// interrupt notes where the running work is charged, and stops the lending of slots.
func (h *handover) interrupt() {
	parties := slices.Clone(h.Queued)
	for _, w := range h.Running {
		h.transfers = append(h.transfers, admit.NewTransfer(w.Permit, w.PartOf))
		if w.Party != nil {
			parties = append(parties, w.Party)
		}
	}
	h.lending = lend.Interrupt(parties)
}

// relink gives the stage its new meters, and works out the part that each old and new one plays.
func (h *handover) relink() {
	isNoGate := func(m *admit.Meter) bool { return !m.Kind.Holds || m.Kind.Tracks }
	isOnAPath := func(m *admit.Meter) bool {
		return h.Stage.Has(m) || m.InUse() && slices.ContainsFunc(h.Below, func(s *admit.Stage) bool { return s.Has(m) })
	}
	h.oldGates = without(h.Stage.Links(), isNoGate)
	h.newGates = without(without(h.Plan.Links(), isNoGate), isOnAPath)
	h.sources = without(h.Stage.Links(), (*admit.Meter).Shared)
	h.arriving = without(without(h.Plan.Links(), (*admit.Meter).Shared), (*admit.Meter).InUse)
	h.Stage.Relink(h.Plan, h.Below)
	h.leaving = without(h.sources, (*admit.Meter).InUse)
	h.heirs, h.predecessors = matchHeirs(h.leaving, h.arriving)
}

// leave takes the running work off the old meters that have no heir.
func (h *handover) leave() {
	// A user's rule takes in a history whole, so running work must first be taken out of that.
	refunds := func(m *admit.Meter) bool { return m.Kind.Foreign && has(h.leaving, m) }
	for _, t := range h.transfers {
		t.Leave(h.now, h.heirs, refunds)
	}
	for _, l := range h.newGates {
		if len(h.oldGates) > 0 && h.predecessors[l.Meter] == nil {
			h.shareAgainAt(l.Meter)
		}
	}
	h.lending.LeaveGates(h.heirs)
}

// shareAgainAt has the jobs that shared a slot at the first of the old gates share one at a new gate.
func (h *handover) shareAgainAt(gate *admit.Meter) {
	sharing := h.lending.ShareAgain(h.now, h.oldGates[0].Meter, gate)
	for i, w := range h.Running {
		if sharing[w.Party] {
			h.transfers[i].ShareSlotAt(gate)
		}
	}
}

// carry gives the new meters the running work, and what has been spent.
func (h *handover) carry() {
	now := h.now
	spent := saved.TakeSnapshot(now, h.sources)
	spentBeforeArriving := saved.TakeSnapshot(now, without(h.arriving, remembersNothing(now)))
	tradePlaces(now, h.leaving, h.arriving)
	for old, heir := range h.heirs {
		heir.Trade(now, old)
	}
	admit.Join(now, h.transfers, func(m *admit.Meter) bool { return has(h.arriving, m) })
	spent.CarryTo(h.arriving, h.predecessors)

	hasNotTraded := func(m *admit.Meter) bool { return h.heirs[m] == nil && h.predecessors[m] == nil }
	spent.GiveBack(without(h.leaving, hasNotTraded))
	spentBeforeArriving.GiveBack(without(h.arriving, hasNotTraded))
}

func remembersNothing(now quota.Instant) func(*admit.Meter) bool {
	return func(m *admit.Meter) bool { return m.Rule.State(now).Recovery <= 0 }
}

func without(links []admit.Link, unwanted func(*admit.Meter) bool) []admit.Link {
	return slices.DeleteFunc(slices.Clone(links), func(l admit.Link) bool { return unwanted(l.Meter) })
}

func has(links []admit.Link, m *admit.Meter) bool {
	return slices.ContainsFunc(links, func(l admit.Link) bool { return l.Meter == m })
}

// matchHeirs pairs the meters that can trade, the most alike first, and otherwise in their order.
func matchHeirs(leaving, arriving []admit.Link) (heirs, predecessors map[*admit.Meter]*admit.Meter) {
	type candidate struct {
		old, heir *admit.Meter
		likeness  int64
	}
	var candidates []candidate
	for _, a := range arriving {
		for _, l := range leaving {
			sameCosts := a.Meter.Kind.Flat || quota.SameUnit(a.Unit(), l.Unit())
			if sameCosts && a.Meter.CanTrade(l.Meter) {
				candidates = append(candidates, candidate{l.Meter, a.Meter, saved.Likeness(a.Meter, l.Meter)})
			}
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.likeness, a.likeness) })
	heirs = map[*admit.Meter]*admit.Meter{}
	predecessors = map[*admit.Meter]*admit.Meter{}
	for _, c := range candidates {
		if heirs[c.old] == nil && predecessors[c.heir] == nil {
			heirs[c.old] = c.heir
			predecessors[c.heir] = c.old
		}
	}
	return heirs, predecessors
}

func tradePlaces(now quota.Instant, leaving, arriving []admit.Link) {
	for _, a := range arriving {
		rule, inFleet := a.Meter.Rule.(Fleet)
		if !inFleet {
			continue
		}
		for _, l := range leaving {
			rule.TradePlaces(now, l.Meter.Rule)
		}
	}
}
