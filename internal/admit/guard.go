package admit

import (
	"fmt"

	"github.com/sourcegraph/conc/panics"

	"github.com/sluice/sluice/quota"
)

// Try calls a user's code and returns its panic, if any, as a *PanicError.
// It does without panics.Try, which allocates even when nothing panics.
func Try(f func()) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = Caught(new(panics.NewRecovered(1, value)))
		}
	}()
	f()
	return nil
}

// Caught converts what conc recovered. The result does not unwrap, so a panic
// with an error is never mistaken for that error.
func Caught(r *panics.Recovered) error {
	if r == nil {
		return nil
	}
	return &PanicError{Value: r.Value, Stack: r.Stack}
}

// Guard keeps a user's rule from panicking under the lock. A panic fails the job
// in hand or, where there is none to fail, the next job that asks.
type Guard struct {
	Inner Rule
	Name  string
	fault error
	last  quota.Instant
	begun bool
}

func (g *Guard) try(f func()) {
	if err := Try(f); err != nil {
		g.fault = fmt.Errorf("policy %q: %w", g.Name, err)
	}
}

// steady keeps the rule's time from going backwards when two owners, each with its
// own reading of the clock, ask in one hold of the lock.
func (g *Guard) steady(now quota.Instant) quota.Instant {
	if !g.begun || now > g.last {
		g.last = now
	}
	return g.last
}

func (g *Guard) takeFault() (err error) {
	err, g.fault = g.fault, nil
	return err
}

// Check implements [Rule].
func (g *Guard) Check(now quota.Instant, c *quota.Claim) (v quota.Verdict) {
	now, g.begun = g.steady(now), true // before the first job, the clock may yet change
	if g.fault == nil {
		g.try(func() { v = g.Inner.Check(now, c) })
	}
	switch {
	case g.fault != nil:
		return quota.Verdict{Answer: quota.Never, Err: g.takeFault()}
	case v.Answer == quota.Never && v.Err == nil:
		v.Err = fmt.Errorf("policy %q refused the job for good", g.Name)
	case v.Answer == quota.NotYet && v.At == 0:
		v.At = quota.Forever
	case v.Answer > quota.Never, (v.Answer == quota.NotBefore || v.Answer == quota.NotYet) && v.At <= now:
		// Asking again at once would spin.
		return quota.Verdict{Answer: quota.Never, Err: fmt.Errorf("policy %q refused until a time that is not in the future", g.Name)}
	}
	return v
}

// Take implements [Rule].
func (g *Guard) Take(now quota.Instant, c *quota.Claim) {
	g.try(func() { g.Inner.Take(g.steady(now), c) })
}

// Update implements [Rule].
func (g *Guard) Update(now quota.Instant, c *quota.Claim, e *quota.Event) (changed bool) {
	changed = true
	g.try(func() { changed = g.Inner.Update(g.steady(now), c, e) })
	return changed
}

// State implements [Rule].
func (g *Guard) State(now quota.Instant) (s quota.State) {
	if err := Try(func() { s = g.Inner.State(g.steady(now)) }); err != nil {
		s.Fault = err.Error()
	}
	return s
}

// Slots passes the call on, if the rule has the method.
func (g *Guard) Slots() (n int64) {
	if gate, ok := g.Inner.(interface{ Slots() int64 }); ok {
		g.try(func() { n = gate.Slots() })
	}
	return n
}

// Prepare passes the call on, if the rule has the method.
func (g *Guard) Prepare(now quota.Instant, c *quota.Claim) {
	if remote, ok := g.Inner.(preparer); ok {
		g.try(func() { remote.Prepare(g.steady(now), c) })
	}
}

type preparer interface {
	Prepare(now quota.Instant, c *quota.Claim)
}
