package admit

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/quota"
)

// Stage is the meters of one endpoint, key or Limiter. Attach fixes its parent and its links, so
// those may be read without the lock.
type Stage struct {
	Parent   *Stage
	links    []Link
	onlyLink [1]Link // holds a lone link, which spares a key an allocation and a cache miss

	pausedUntil quota.Instant

	// Waiting is how many jobs are queued here and below. The stage's owner keeps it.
	Waiting int32

	refusedRounds uint8 // how many pauses in a row the server has answered with another refusal
	priced        bool  // whether some link on the path has a unit
	boundary      bool  // whether it has the Boundary
}

// ErrZeroPolicy is the error for a policy that has no rule.
var ErrZeroPolicy = errors.New("a policy is a zero value: make it with its constructor")

// Attach gives a new stage its parent and its policy, and joins the policy's locks to lock, which
// must not be held. A meter that the path already has is left out, so that a job pays it once.
func (s *Stage) Attach(lock *Lock, parent *Stage, p Policy) error {
	s.Parent = parent
	s.pausedUntil = quota.Always
	s.priced = parent != nil && parent.priced
	if p == nil {
		return nil
	}
	all := p.appendLinks(s.onlyLink[:0], nil)
	s.links = all[:0]
	for _, l := range all {
		if l.Meter == &Boundary.meter {
			s.boundary = true
			continue
		}
		if l.Meter.Kind == nil {
			return ErrZeroPolicy
		}
		if twin, ok := s.find(l.Meter); ok {
			if !quota.SameUnit(twin.Unit(), l.Unit()) {
				return fmt.Errorf("one %s policy cannot meter both %q and %q", l.Meter.Kind.Name, twin.Unit(), l.Unit())
			}
			continue
		}
		if err := lock.Join(&l.Meter.Lock); err != nil {
			return err
		}
		s.links = append(s.links, l)
		s.priced = s.priced || l.unit != nil
	}
	return nil
}

// Enter tells the stage's meters that it has come into use.
func (s *Stage) Enter() {
	for _, l := range s.links {
		l.Meter.stages++
		if l.Meter.stages > 1 {
			l.Meter.ensureLineage().shared = true
		}
	}
}

// Leave tells the stage's meters that it has been dropped.
func (s *Stage) Leave() {
	for _, l := range s.links {
		l.Meter.stages--
	}
}

// Path yields the links of s and of the stages above it, lowest first.
func (s *Stage) Path(yield func(Link) bool) {
	for ; s != nil; s = s.Parent {
		for _, l := range s.links {
			if !yield(l) {
				return
			}
		}
	}
}

func (s *Stage) find(m *Meter) (Link, bool) {
	for l := range s.Path {
		if l.Meter == m {
			return l, true
		}
	}
	return Link{}, false
}

// Has reports whether m is on the path from s.
func (s *Stage) Has(m *Meter) bool {
	_, ok := s.find(m)
	return ok
}

// Passes reports whether other is on the path from s.
func (s *Stage) Passes(other *Stage) bool {
	for s != nil && s != other {
		s = s.Parent
	}
	return s != nil
}

// Links returns the stage's own meters.
func (s *Stage) Links() []Link { return s.links }

// Priced reports whether a job on this path must state a cost.
func (s *Stage) Priced() bool { return s.priced }

// PausedUntil returns when the stage's latest pause ends.
func (s *Stage) PausedUntil() quota.Instant { return s.pausedUntil }

// PauseUntil pauses the stage, unless it is paused for longer.
func (s *Stage) PauseUntil(t quota.Instant) { s.pausedUntil = max(s.pausedUntil, t) }

// States returns a snapshot of each of the stage's own policies.
func (s *Stage) States(now quota.Instant) []quota.State {
	states := make([]quota.State, 0, len(s.links))
	for i, l := range s.links {
		state := l.Meter.Snapshot(now)
		state.Unit = l.Unit()
		if i == 0 || !l.Meter.isSharedHalfOf(s.links[i-1].Meter) {
			states = append(states, state)
			continue
		}
		// The two halves are one policy to the user: this process's readings, and the fleet's use.
		local := &states[len(states)-1]
		local.Usage = state.Usage
		local.Fault = state.Fault
		local.Recovery = max(local.Recovery, state.Recovery)
	}
	return states
}

// isSharedHalfOf reports whether m and the meter before it are one shared Tracker. That is a local
// meter which learns, directly followed by a remote one which counts.
func (m *Meter) isSharedHalfOf(before *Meter) bool {
	return m.Kind.Remote && m.Kind.Tracks && before.Kind.Tracks && !before.Kind.Remote
}

// Recovery returns how long until dropping the stage would forget nothing. A meter that another
// stage has too lives on there, and so does not count.
func (s *Stage) Recovery(now quota.Instant) time.Duration {
	wait := max(s.pausedUntil.Sub(now), 0)
	for _, l := range s.links {
		if l.Meter.stages == 1 {
			wait = max(wait, l.Meter.Rule.State(now).Recovery)
		}
	}
	return wait
}
