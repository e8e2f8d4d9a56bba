package admit

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// This file is what it takes for a running job to lend its slots to another.

// SlotMeters yields the meters on the path from s that give out slots, lowest first.
func (s *Stage) SlotMeters(yield func(*Meter) bool) {
	for l := range s.Path {
		if l.Meter.Kind.Holds && !yield(l.Meter) {
			return
		}
	}
}

// Slots returns how many jobs the rule lets run at once, or 0 if it does not say.
func (m *Meter) Slots() int64 {
	if gate, ok := m.Rule.(interface{ Slots() int64 }); ok {
		return gate.Slots()
	}
	return 0
}

// Cooldown returns how long a slot must rest between two jobs.
func (m *Meter) Cooldown(now quota.Instant) (longest time.Duration) {
	for _, u := range m.Rule.State(now).Usage {
		longest = max(longest, u.Cooldown)
	}
	return longest
}

// LacksSlot reports whether m, which is on the permit's path, refuses the work only for want of a
// slot. The permit must be open, and not charged.
func (p *Permit) LacksSlot(now quota.Instant, m *Meter) bool {
	link, _ := p.stage.find(m)
	p.varies = true
	p.aimAt(link)
	p.claim.Slotless = false
	if m.Rule.Check(now, &p.claim).Answer == quota.Yes {
		return false
	}
	p.claim.Slotless = true
	return m.Rule.Check(now, &p.claim).Answer == quota.Yes
}

// Freed returns a signal that is raised when a slot, or any other room, may have come free.
func (m *Meter) Freed() *Signal { return &m.ensureWaiters().freed }

// Lending returns a field that belongs to package lend, which keeps its record of the meter there.
func (m *Meter) Lending() *any { return &m.ensureWaiters().lending }

// slotClaim is the claim to a slot for work that is already running, and so costs nothing more.
func slotClaim(now quota.Instant) *quota.Claim {
	return &quota.Claim{Start: now, Sent: now, Seen: now, LastCall: quota.Forever}
}

// SlotFreeAt returns when to ask again for a free slot: now if there is one, and Forever if the rule
// names no time.
func (m *Meter) SlotFreeAt(now quota.Instant) quota.Instant {
	verdict := m.Rule.Check(now, slotClaim(now))
	switch {
	case verdict.Answer == quota.Yes:
		return now
	case verdict.At <= now:
		return quota.Forever
	}
	return verdict.At
}

// TakeSlot takes a slot without a permit, whether or not the meter has one free. It returns what ReleaseSlot needs.
func (m *Meter) TakeSlot(now quota.Instant) *quota.Claim {
	claim := slotClaim(now)
	m.Rule.Check(now, claim) // a rule may count on a Check to bring it up to now
	m.Rule.Take(now, claim)
	m.running++
	return claim
}

// ReleaseSlot gives back a slot that TakeSlot took, here or at a meter that this one has traded with.
func (m *Meter) ReleaseSlot(now quota.Instant, claim *quota.Claim) {
	if m.Rule.Update(now, claim, endedEvent) {
		m.Wake()
	}
	m.endRunning()
}
