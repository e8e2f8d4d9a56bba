package admit

import (
	"errors"
	"fmt"

	"github.com/sourcegraph/conc/panics"

	"github.com/sluice/sluice/quota"
)

// Try calls a user's code, and returns its panic, if any, as a *PanicError. It needs no lock.
// panics.Try would do the same, but allocates even when nothing panics.
func Try(f func()) (err error) {
	defer func() {
		if value := recover(); value != nil {
			caught := panics.NewRecovered(1, value)
			err = &PanicError{Value: caught.Value, Stack: caught.Stack}
		}
	}()
	f()
	return nil
}

// Matches is errors.Is for a job's error, whose methods may panic, as those of a nil *url.Error do.
func Matches(err, target error) (is bool) {
	if err != nil {
		_ = Try(func() { is = errors.Is(err, target) })
	}
	return is
}

// Guard is a [Rule] that stands between the library and a user's rule. It keeps the promises
// made to that rule, and turns its panics and impossible verdicts into errors. A panic fails the
// job in hand or, where there is none to fail, the next job that asks.
type Guard struct {
	Inner Rule
	Name  string

	fault  error         // a panic that no job has failed with yet
	latest quota.Instant // the latest time that the rule has been given
	asked  bool          // whether any job has been checked
}

// Run calls f, which uses the user's rule, and keeps any panic as the fault.
func (g *Guard) Run(f func()) {
	if err := Try(f); err != nil {
		g.fault = fmt.Errorf("policy %q: %w", g.Name, err)
	}
}

func (g *Guard) takeFault() error {
	fault := g.fault
	g.fault = nil
	return fault
}

// monotonic keeps the rule's time from going backwards, as it could when two callers with their
// own readings of the clock ask in one hold of the lock. Until the first job the policy may yet
// be attached to another clock, so earlier times are not remembered.
func (g *Guard) monotonic(now quota.Instant) quota.Instant {
	if !g.asked || now > g.latest {
		g.latest = now
	}
	return g.latest
}

// Check implements [Rule].
func (g *Guard) Check(now quota.Instant, c *quota.Claim) (v quota.Verdict) {
	now = g.monotonic(now)
	g.asked = true
	if g.fault == nil {
		g.Run(func() { v = g.Inner.Check(now, c) })
	}
	waits := v.Answer == quota.NotBefore || v.Answer == quota.NotYet
	switch {
	case g.fault != nil:
		return quota.Verdict{Answer: quota.Never, Err: g.takeFault()}
	case v.Answer == quota.Never && v.Err == nil:
		v.Err = fmt.Errorf("policy %q refused the job for good", g.Name)
	case v.Answer == quota.NotYet && v.At == 0:
		v.At = quota.Forever
	case v.Answer > quota.Never, waits && v.At <= now:
		// Asking again at once would spin.
		return quota.Verdict{Answer: quota.Never, Err: fmt.Errorf("policy %q refused until a time that is not in the future", g.Name)}
	}
	return v
}

// Take implements [Rule].
func (g *Guard) Take(now quota.Instant, c *quota.Claim) {
	g.Run(func() { g.Inner.Take(g.monotonic(now), c) })
}

// Update implements [Rule].
func (g *Guard) Update(now quota.Instant, c *quota.Claim, e *quota.Event) (changed bool) {
	changed = true // after a panic, a waiter must ask so that the fault is heard of
	g.Run(func() { changed = g.Inner.Update(g.monotonic(now), c, e) })
	return changed
}

// State implements [Rule].
func (g *Guard) State(now quota.Instant) (s quota.State) {
	if err := Try(func() { s = g.Inner.State(g.monotonic(now)) }); err != nil {
		s.Fault = err.Error()
	}
	return s
}

// Slots passes the call on, if the rule has the method.
func (g *Guard) Slots() (n int64) {
	if gate, ok := g.Inner.(interface{ Slots() int64 }); ok {
		g.Run(func() { n = gate.Slots() })
	}
	return n
}

// Prepare passes the call on, if the rule has the method.
func (g *Guard) Prepare(now quota.Instant, c *quota.Claim) {
	type preparer interface {
		Prepare(now quota.Instant, c *quota.Claim)
	}
	if remote, ok := g.Inner.(preparer); ok {
		g.Run(func() { remote.Prepare(g.monotonic(now), c) })
	}
}
