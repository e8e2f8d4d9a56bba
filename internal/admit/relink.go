package admit

import "github.com/sluice/sluice/quota"

// This file and transfer.go are the steps by which a stage in use gets another policy. Package replan
// takes them in order.

// CheckRelink returns an error if Relink would put one meter on a path in two units.
func (s *Stage) CheckRelink(replacement *Stage, below []*Stage) error {
	if err := replacement.checkUnitsAgainst(s.Parent); err != nil {
		return err
	}
	for _, lower := range below {
		if err := lower.checkUnitsAgainst(replacement); err != nil {
			return err
		}
	}
	return nil
}

// Relink gives the stage the policy of replacement, which has no parent and is not in use. The stage keeps its pause.
// below is all the stages under it, each after its parent. Work that has been charged there needs a [Transfer].
func (s *Stage) Relink(replacement *Stage, below []*Stage) {
	// All leave before any enters, or a meter that only moves up or down would be taken for a shared one.
	s.Leave()
	for _, lower := range below {
		lower.Leave()
	}
	s.onlyLink[0] = Link{}
	s.links = replacement.links
	if len(replacement.links) <= len(s.onlyLink) { // the stage must not keep replacement alive
		s.links = append(s.onlyLink[:0:len(replacement.links)], replacement.links...)
	}
	s.boundary = replacement.boundary
	s.leaveOutRepeats()
	s.Enter()
	for _, lower := range below {
		lower.leaveOutRepeats()
		lower.Enter()
	}
}

// InUse reports whether any stage has the meter.
func (m *Meter) InUse() bool { return m.stages > 0 }

// IsGate reports whether the meter's slots are a limit. A Tracker has slots too, but they are only its guess.
func (m *Meter) IsGate() bool { return m.Kind.Holds && !m.Kind.Tracks }

// Trader is a [Rule] that can take over from another of its kind, exactly as if that one's settings had changed.
type Trader interface {
	// CanTrade reports whether Trade would work.
	CanTrade(other Rule) bool

	// Trade swaps all that two rules have counted and learned, running work included. Each keeps its settings.
	Trade(now quota.Instant, other Rule)
}

// CanTrade reports whether the meter can trade with another.
func (m *Meter) CanTrade(other *Meter) bool {
	trader, ok := m.Rule.(Trader)
	return ok && m.Kind.Name == other.Kind.Name && trader.CanTrade(other.Rule)
}

// Trade has the rules of two meters trade, and swaps the meters' own counts too.
func (m *Meter) Trade(now quota.Instant, other *Meter) {
	m.Rule.(Trader).Trade(now, other.Rule)
	m.running, other.running = other.running, m.running
	m.costs, other.costs = other.costs, m.costs
}
