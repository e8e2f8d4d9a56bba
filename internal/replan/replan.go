// Package replan gives a stage that is in use another policy.
//
// # What is carried over
//
// A meter is the stage's own if it has never been attached to two stages at once. Only own meters give or receive
// spends: those of a shared one cannot be told apart by who made them. A meter that both policies have is left alone.
//
//   - A new meter's predecessor is an old one of the same kind and unit, and it is that one's heir. The two trade all
//     that they have counted, so the change is as exact as a setter's, and running work notices nothing.
//   - Running work ends at the other old meters, and is charged to the other new ones.
//   - Each new meter then adds what it still lacks of the old ones' spends, as it would after a restart.
//   - A trade swaps counts, so each of the two gets its own spends back too. The program may still use the old policy,
//     and may have used the new one before.
package replan

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/lend"
	"github.com/sluice/sluice/internal/saved"
	"github.com/sluice/sluice/quota"
)

// Change is a stage, its new policy, and all that depends on its meters.
type Change struct {
	Stage       *admit.Stage
	Replacement *admit.Stage   // has the new policy; it has no parent, and is not in use
	Below       []*admit.Stage // each after its parent

	Running []Work        // all that has been charged at Stage or below
	Queued  []*lend.Party // of the jobs that wait there, if they have one
}

// Work is one piece of running work.
type Work struct {
	Permit *admit.Permit
	Party  *lend.Party  // may be nil
	PartOf *admit.Stage // of the job whose slots it shares, if it is a request inside one
}

// Fleet is a rule that belongs to a member of a fleet, as the other rules of its policy do.
type Fleet interface {
	// SwapMembership is called once for each new rule and old rule, when no work is left at those that have no heir.
	SwapMembership(now quota.Instant, old admit.Rule)
}

// Apply makes the change. The lock must be held. After an error nothing has changed.
func (c *Change) Apply(now quota.Instant) error {
	if err := c.Stage.CheckRelink(c.Replacement, c.Below); err != nil {
		return err
	}
	h := handover{Change: c, now: now}
	h.interrupt()
	h.relink()
	h.detach()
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

	// These are own meters: those of the old policy, those of them that go out of use, and those that come into use.
	sources, outgoing, incoming []admit.Link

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
	isOnAPath := func(m *admit.Meter) bool {
		return h.Stage.Has(m) || m.InUse() && slices.ContainsFunc(h.Below, func(s *admit.Stage) bool { return s.Has(m) })
	}
	h.oldGates = only(h.Stage.Links(), (*admit.Meter).IsGate)
	h.newGates = without(only(h.Replacement.Links(), (*admit.Meter).IsGate), isOnAPath)
	h.sources = without(h.Stage.Links(), (*admit.Meter).Shared)
	h.incoming = without(without(h.Replacement.Links(), (*admit.Meter).Shared), (*admit.Meter).InUse)
	h.Stage.Relink(h.Replacement, h.Below)
	h.outgoing = without(h.sources, (*admit.Meter).InUse)
	h.heirs, h.predecessors = matchHeirs(h.outgoing, h.incoming)
}

// detach takes the running work off the old meters that have no heir.
func (h *handover) detach() {
	// A user's rule takes in a history whole, so running work must first be taken out of that.
	refunds := func(m *admit.Meter) bool { return m.Kind.Foreign && has(h.outgoing, m) }
	for _, t := range h.transfers {
		t.Detach(h.now, h.heirs, refunds)
	}
	for _, l := range h.newGates {
		if len(h.oldGates) > 0 && h.predecessors[l.Meter] == nil {
			h.shareAgainAt(l.Meter)
		}
	}
	h.lending.DropLostGates(h.heirs)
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

// carry gives the new meters the running work, and what has been spent. The order of its steps matters.
func (h *handover) carry() {
	now := h.now

	// Note what each side has spent, before the trades mix that up.
	hasSpent := func(m *admit.Meter) bool { return m.Rule.State(now).Recovery > 0 }
	spentByOld := saved.TakeSnapshot(now, h.sources)
	spentByNew := saved.TakeSnapshot(now, only(h.incoming, hasSpent))

	swapMemberships(now, h.outgoing, h.incoming)
	for old, heir := range h.heirs {
		heir.Trade(now, old)
	}

	// The running work goes first, because only a meter that is still empty can backdate it. The old
	// meters' spends include that work, and CarryTo adds only the rest.
	admit.Join(now, h.transfers, func(m *admit.Meter) bool { return has(h.incoming, m) })
	spentByOld.CarryTo(h.incoming, h.predecessors)

	// Each side of a trade has lost its own spends, and gets them back.
	hasTraded := func(m *admit.Meter) bool { return h.heirs[m] != nil || h.predecessors[m] != nil }
	spentByOld.GiveBack(only(h.outgoing, hasTraded))
	spentByNew.GiveBack(only(h.incoming, hasTraded))
}

func only(links []admit.Link, wanted func(*admit.Meter) bool) []admit.Link {
	return without(links, func(m *admit.Meter) bool { return !wanted(m) })
}

func without(links []admit.Link, unwanted func(*admit.Meter) bool) []admit.Link {
	return slices.DeleteFunc(slices.Clone(links), func(l admit.Link) bool { return unwanted(l.Meter) })
}

func has(links []admit.Link, m *admit.Meter) bool {
	return slices.ContainsFunc(links, func(l admit.Link) bool { return l.Meter == m })
}

// matchHeirs pairs the meters that can trade, the most alike first, and otherwise in their order.
func matchHeirs(outgoing, incoming []admit.Link) (heirs, predecessors map[*admit.Meter]*admit.Meter) {
	type candidate struct {
		old, heir *admit.Meter
		likeness  int64
	}
	var candidates []candidate
	for _, a := range incoming {
		for _, l := range outgoing {
			if a.SameCosts(l) && a.Meter.CanTrade(l.Meter) {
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

func swapMemberships(now quota.Instant, outgoing, incoming []admit.Link) {
	for _, a := range incoming {
		rule, inFleet := a.Meter.Rule.(Fleet)
		if !inFleet {
			continue
		}
		for _, l := range outgoing {
			rule.SwapMembership(now, l.Meter.Rule)
		}
	}
}
