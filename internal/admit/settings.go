package admit

import (
	"math"
	"slices"
	"weak"

	"github.com/sluice/sluice/internal/list"
	"github.com/sluice/sluice/quota"
)

// Reviewer is a queue that must hear of new settings in any meter that shares its lock. A
// stricter policy concerns it even while it is not waiting for that policy.
type Reviewer interface {
	// SettingsChanged is called with the lock held. If the meter can now hold less than before,
	// capacity is how much. Otherwise it is the largest int64.
	SettingsChanged(m *Meter, capacity int64)
}

// Subscribe adds a reviewer, or removes it.
func (l *Lock) Subscribe(r Reviewer, on bool) { l.held().reviewers.include(r, on) }

// Follower keeps a copy of a meter's settings, as a shared policy does.
type Follower struct {
	// Changed is called after new settings, with no lock held.
	Changed func()
}

type followers []weak.Pointer[Follower]

// Follow has f told of new settings for as long as something else keeps f alive.
func (m *Meter) Follow(f *Follower) {
	if m.followers == nil {
		m.followers = new(followers)
	}
	isDead := func(w weak.Pointer[Follower]) bool { return w.Value() == nil }
	*m.followers = list.AppendPruning(*m.followers, weak.Make(f), isDead)
}

// Change takes the lock, runs f, and has the waiters ask again. f may be a user's code, so its
// panic goes to the caller.
func (m *Meter) Change(f func(now quota.Instant)) {
	m.Lock.Lock()
	defer m.Unlock()
	f(m.Now())
	m.Wake()
}

// Reconfigure takes the lock, applies new settings, and tells the waiters, the reviewers and the
// followers.
func (m *Meter) Reconfigure(apply func(now quota.Instant)) {
	for _, link := range m.applySettings(apply) {
		if f := link.Value(); f != nil {
			f.Changed()
		}
	}
}

// applySettings is the part of Reconfigure that holds the lock. It returns the followers.
func (m *Meter) applySettings(apply func(now quota.Instant)) followers {
	m.Lock.Lock()
	defer m.UnlockOrCrash()
	now := m.Now()
	before := m.capacity(now)
	apply(now)
	after := m.capacity(now)
	if m.Kind.Flat || after >= before {
		after = math.MaxInt64
	}
	for r := range m.held().reviewers {
		r.SettingsChanged(m, after)
	}
	m.Wake()
	if m.followers == nil {
		return nil
	}
	return slices.Clone(*m.followers)
}

// capacity returns the highest cost that the meter could ever admit.
func (m *Meter) capacity(now quota.Instant) int64 {
	least := int64(math.MaxInt64)
	for _, u := range m.Rule.State(now).Usage {
		least = min(least, u.Capacity)
	}
	return least
}
