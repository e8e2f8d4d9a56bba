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
	Parties []*lend.Party // of the jobs there, queued or running
}

// Work is one piece of running work.
type Work struct {
	Permit *admit.Permit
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
	lending := lend.Interrupt(c.Parties)
	transfers := make([]*admit.Transfer, len(c.Running))
	for i, w := range c.Running {
		transfers[i] = admit.NewTransfer(w.Permit, w.PartOf)
	}

	sources := without(c.Stage.Links(), (*admit.Meter).Shared)
	arriving := without(without(c.Plan.Links(), (*admit.Meter).Shared), (*admit.Meter).InUse)
	c.Stage.Relink(c.Plan, c.Below)
	leaving := without(sources, (*admit.Meter).InUse)
	heirs, predecessors := matchHeirs(leaving, arriving)

	// A user's rule takes in a history whole, so running work must first be taken out of that.
	refunds := func(m *admit.Meter) bool { return m.Kind.Foreign && has(leaving, m) }
	for _, t := range transfers {
		t.Leave(now, heirs, refunds)
	}
	lending.LeaveGates(heirs)

	traders := without(slices.Concat(leaving, arriving), func(m *admit.Meter) bool { return heirs[m] == nil && predecessors[m] == nil })
	spent := saved.TakeSnapshot(now, sources)
	spentBeforeArriving := saved.TakeSnapshot(now, without(arriving, remembersNothing(now)))
	tradePlaces(now, leaving, arriving)
	for old, heir := range heirs {
		heir.Trade(now, old)
	}
	admit.Join(now, transfers, func(m *admit.Meter) bool { return has(arriving, m) })
	spent.CarryTo(arriving, predecessors)
	spent.GiveBack(traders)
	spentBeforeArriving.GiveBack(traders)

	lending.Resume(c.Stage)
	return nil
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
