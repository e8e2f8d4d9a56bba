package admit

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/quota"
)

// Stage is the meters of one endpoint, key or Limiter. Attach fixes its parent and its links, so
// those may be read without the lock, except at and below a key: see [Stage.Relink].
type Stage struct {
	Parent *Stage

	// links is the meters that work is charged to here. Those of its policy that a stage above has too
	// are kept between the slice's length and its capacity, in case that stage gives them up.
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
//
// Below a key, the path can be read only with the lock held. So a stage there is attached twice: to
// its policy with no parent, and then, under the lock, to its parent with no policy.
func (s *Stage) Attach(lock *Lock, parent *Stage, p Policy) error {
	s.Parent = parent
	s.pausedUntil = quota.Always
	if p != nil {
		if err := s.declare(lock, p); err != nil {
			return err
		}
	}
	if err := s.checkUnitsAgainst(parent); err != nil {
		return err
	}
	s.leaveOutRepeats()
	return nil
}

// declare gives the stage each meter of a policy, once.
func (s *Stage) declare(lock *Lock, p Policy) error {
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
		if i := slices.IndexFunc(s.links, l.sameMeter); i >= 0 {
			if err := s.links[i].checkUnit(l); err != nil {
				return err
			}
			continue
		}
		if err := lock.Join(&l.Meter.Lock); err != nil {
			return err
		}
		s.links = append(s.links, l)
	}
	s.links = slices.Clip(s.links)
	return nil
}

// declared returns every link of the stage's policy, with those that are left out.
func (s *Stage) declared() []Link { return s.links[:cap(s.links)] }

func (l Link) sameMeter(other Link) bool { return l.Meter == other.Meter }

// checkUnit returns an error unless two links to one meter have the same unit.
func (l Link) checkUnit(twin Link) error {
	if !quota.SameUnit(l.Unit(), twin.Unit()) {
		return fmt.Errorf("one %s policy cannot meter both %q and %q", l.Meter.Kind.Name, l.Unit(), twin.Unit())
	}
	return nil
}

// checkUnitsAgainst returns an error if the path from above has one of the stage's meters in another unit.
func (s *Stage) checkUnitsAgainst(above *Stage) error {
	for _, l := range s.declared() {
		twin, found := above.find(l.Meter)
		if !found {
			continue
		}
		if err := twin.checkUnit(l); err != nil {
			return err
		}
	}
	return nil
}

// leaveOutRepeats sets what depends on the stages above: which links are in use, and priced.
func (s *Stage) leaveOutRepeats() {
	s.priced = s.Parent != nil && s.Parent.priced
	all := s.declared()
	var repeats []Link
	s.links = all[:0]
	for _, l := range all {
		if s.Parent.Has(l.Meter) {
			repeats = append(repeats, l)
		} else {
			s.links = append(s.links, l)
			s.priced = s.priced || l.unit != nil
		}
	}
	copy(all[len(s.links):], repeats)
}

// Enter tells the stage's meters that it has come into use.
func (s *Stage) Enter() {
	for _, l := range s.links {
		l.Meter.stages++
		if l.Meter.stages > 1 {
			l.Meter.MarkShared()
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
