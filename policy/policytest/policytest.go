package policytest

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/policy"
)

// Run checks the policy that newPolicy makes, with a subtest for each part of the
// contract.
//
// newPolicy is called many times, and must return a new value with the same
// settings each time. That value must admit a job without outside help, apart from
// what its Prepare method asks for.
func Run(t *testing.T, newPolicy func() policy.Policy) {
	t.Helper()
	for _, c := range clauses {
		t.Run(c.name, func(t *testing.T) {
			if err := c.apply(newPolicy); err != nil {
				t.Error(err)
			}
		})
	}
}

// Check is [Run] without a test. It returns the first fault that it finds.
func Check(newPolicy func() policy.Policy) error {
	for _, c := range clauses {
		if err := c.apply(newPolicy); err != nil {
			return err
		}
	}
	return nil
}

// A clause is one part of the contract. Its check calls failf if the rule breaks it.
type clause struct {
	name  string
	check func(*trial)
}

// clauses has the more basic first, because a basic fault can break later clauses too.
var clauses = []clause{
	{"verdicts", validVerdicts},
	{"asking", askingChangesNothing},
	{"claims", claimsAreNotKept},
	{"waking", waitersAreWoken},
	{"progress", everyJobIsDecided},
	{"costs", costsDoNotOverflow},
	{"slots", slotsAreDeclared},
	{"recovery", recoveryForgetsNothing},
}

// seeds is how many trials each clause has. A trial's seed also picks one of two starting
// times and one of two costs, so this tries each of the four pairs three times.
const seeds = 12

// A trial is one check of one clause, on one member of the policy's chain.
type trial struct {
	newPolicy func() policy.Policy
	member    int
	seed      uint64
}

// startsAtZero reports whether the trial's clock starts at instant 0, as a mock clock does.
func (t *trial) startsAtZero() bool { return t.seed%2 == 0 }

// pickCost returns 1 in half of the trials, and large in the others.
func (t *trial) pickCost(large int64) int64 {
	if t.seed/2%2 == 0 {
		return 1
	}
	return large
}

// apply runs every trial of the clause, and returns the first fault.
func (c clause) apply(newPolicy func() policy.Policy) error {
	members := membersOf(newPolicy())
	if len(members) == 0 {
		return errors.New("policytest: newPolicy returned nil, or a policy with no rule")
	}
	for i, member := range members {
		for seed := range uint64(seeds) {
			if err := c.try(&trial{newPolicy: newPolicy, member: i, seed: seed}); err != nil {
				return fmt.Errorf("policy %q: %w", member.Meter.Kind.Name, err)
			}
		}
	}
	return nil
}

// membersOf returns the members of p's chain that have a rule to check, as a Boundary has not.
func membersOf(p policy.Policy) []admit.Link {
	return slices.DeleteFunc(admit.Links(p), func(l admit.Link) bool { return l.Meter.Rule == nil })
}

// try runs one trial. It returns the fault that the check found, or the rule's own panic.
func (c clause) try(t *trial) error {
	err := admit.Try(func() { c.check(t) })
	if panicked, ok := errors.AsType[*admit.PanicError](err); ok {
		if f, ok := panicked.Value.(fault); ok {
			return errors.New(string(f))
		}
	}
	return err
}

// fault is the value with which failf panics.
type fault string

// failf ends the trial with a fault. It panics, so that no check has to pass an error up.
func failf(format string, args ...any) { panic(fault(fmt.Sprintf(format, args...))) }
