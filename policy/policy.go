// Package policy decides when work may start.
//
// A [Policy] value is one quota. Attach it to a scheduler's endpoints, or put it
// behind a [Limiter]; used in several places, it is shared between them safely.
//
//   - [Windows] keeps a documented limit, such as 5,000 an hour.
//   - [Rate] spaces work evenly, after a burst.
//   - [Drip] is a bucket that refills in steps.
//   - [Gate] caps how many jobs run at once.
//   - [Tracker] follows what the server says is left.
//
// [Chain] combines policies, [InUnit] makes one meter tokens or bytes instead of
// requests, and [New] makes a policy from your own [Rule].
//
// A constructor panics if given an impossible argument. A setter returns an
// error instead; it keeps what has been spent, and applies to work that is
// already waiting.
package policy

import (
	"fmt"
	"reflect"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// Policy is a quota, or a chain of them. Make your own with [New].
type Policy = admit.Policy

// Chain returns a policy that admits work when all of ps do, and charges all of
// them or none. Their order does not matter, and a repeat is charged once.
func Chain(ps ...Policy) Policy {
	for i, p := range ps {
		if v := reflect.ValueOf(p); p == nil || v.Kind() == reflect.Pointer && v.IsNil() {
			panic(fmt.Sprintf("policy: policy %d of %d is nil", i+1, len(ps)))
		}
	}
	return &admit.Group{Members: append([]Policy(nil), ps...)}
}

// InUnit returns p metering unit, such as "tokens", instead of requests. Work
// that passes through it must state a cost in that unit, or fails with
// [ErrNoCost]. Units match as [quota.SameUnit] says.
func InUnit(unit string, p Policy) Policy {
	name := admit.UnitName(unit)
	if name == "" {
		panic("policy: InUnit: unit is empty")
	}
	group := Chain(p).(*admit.Group)
	group.Unit = name
	return group
}

// Boundary returns a policy that limits nothing. A global refusal from below the endpoint
// or key that has it pauses that one, and none above. Give it to keys that stand for
// separate accounts.
func Boundary() Policy { return admit.Boundary }

// single is admit.Single under a name that keeps the embedded field out of the API.
type single = admit.Single

// base is what every policy of one quota embeds.
type base struct{ single }

func (b *base) meter() *admit.Meter { return admit.MeterOf(&b.single) }

func (b *base) init(kind *admit.Kind, rule admit.Rule) {
	m := b.meter()
	m.Kind, m.Rule = kind, rule
}

// State returns a snapshot of the policy.
func (b *base) State() quota.State {
	m := b.meter()
	m.Lock.Lock()
	defer m.Unlock()
	return m.Snapshot(m.Now())
}

// set applies new settings to a live policy, unless they are invalid.
func (b *base) set(invalid error, apply func(now quota.Instant)) error {
	if b.meter().Kind == nil {
		return fmt.Errorf("policy: %w", admit.ErrZeroPolicy)
	}
	if invalid != nil {
		return fmt.Errorf("policy: %s: %w", b.meter().Kind.Name, invalid)
	}
	b.meter().Reconfigure(apply)
	return nil
}

// must panics if a constructor's arguments are invalid.
func must(constructor string, invalid error) {
	if invalid != nil {
		panic(fmt.Sprintf("policy: %s: %v", constructor, invalid))
	}
}

func positive[N ~int64](name string, n N) error {
	if n <= 0 {
		return fmt.Errorf("%s is %v: it must be positive", name, n)
	}
	return nil
}

func notNegative[N ~int64](name string, n N) error {
	if n < 0 {
		return fmt.Errorf("%s is %v: it must not be negative", name, n)
	}
	return nil
}
