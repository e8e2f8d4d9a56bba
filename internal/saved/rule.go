package saved

import (
	"cmp"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// Rule is a built-in rule that can be saved. Its methods are called with the lock held.
type Rule interface {
	// Shapes returns the settings of each of its limits.
	Shapes() []Shape

	// Save returns what it has spent.
	Save(now quota.Instant) Spent

	// Restore adds what was spent before the restart to what it has spent since.
	Restore(now quota.Instant, past *Past)
}

// Saver is a user's rule that can be saved. Package policy documents it.
type Saver interface {
	Save(now quota.Instant) []quota.Spend
	Restore(now quota.Instant, spends []quota.Spend)
}

// ruleOf returns a meter's rule, or nil if it cannot be saved.
func ruleOf(m *admit.Meter) Rule {
	switch r := m.Rule.(type) {
	case Rule:
		return r
	case *admit.Guard:
		if saver, ok := r.Inner.(Saver); ok {
			return custom{r, saver}
		}
	}
	return nil
}

// custom makes a Rule of a Saver.
type custom struct {
	guard *admit.Guard
	saver Saver
}

func (custom) Shapes() []Shape { return []Shape{{Kind: Custom}} }

func (c custom) Save(now quota.Instant) Spent {
	spends := slices.Clone(c.saver.Save(now))
	slices.SortStableFunc(spends, oldestFirst)
	return Spent{Counters: []Counter{NewCounter(Shape{Kind: Custom}, now, spends)}}
}

func oldestFirst(a, b quota.Spend) int { return cmp.Compare(a.At, b.At) }

// Restore skips a history that the rule already knows. Only the rule understands its
// spends, so the part that it lacks cannot be worked out here.
func (c custom) Restore(now quota.Instant, past *Past) {
	if h, ok := past.For(Shape{Kind: Custom}); ok && !h.Known {
		c.guard.Run(func() { c.saver.Restore(now, h.Timed()) })
	}
}

// newRecord returns the record of a meter that has a [Rule]. It validates the record, so
// that a user's rule cannot write a file that Read would refuse.
func newRecord(m *admit.Meter, unit string, clocks clockPair) (*record, error) {
	r := &record{ID: m.ID(), Policy: afterJSON(m.Kind.Name), Unit: afterJSON(unit), At: clocks.wall}
	panicked := admit.Try(func() {
		r.Spent = ruleOf(m).Save(clocks.now)
		r.Recovery = max(r.Recovery, r.Held, m.Rule.State(clocks.now).Recovery)
	})
	if err := cmp.Or(panicked, r.validate()); err != nil {
		return nil, fmt.Errorf("policy %q: %w", r.Policy, err)
	}
	return r, nil
}

// afterJSON returns a name as it comes back from JSON, which replaces each byte that is
// not UTF-8.
func afterJSON(name string) string {
	if utf8.ValidString(name) {
		return name
	}
	return string([]rune(name))
}

// empty reports whether restoring the record would change nothing.
func (r *record) empty() bool {
	return r.Held <= 0 && !slices.ContainsFunc(r.Counters, func(c Counter) bool { return c.Used > 0 || len(c.Spends) > 0 })
}
