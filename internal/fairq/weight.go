package fairq

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/quota"
)

// This file reads the costs and weights of jobs, and compares them.

// Weighted is a [Job] that may have a weight. It is asked only if its options have one.
type Weighted[J Job[J]] interface {
	// WeighsAt reports whether the weight is that of n, a node on the job's path, against its siblings.
	WeighsAt(n *Node[J]) bool
}

// Weights beyond these count as these, which keeps every sum finite.
const leastWeight, mostWeight = 1e-30, 1e30

// costAndWeight is what a job's place among its siblings depends on, apart from its rank.
type costAndWeight struct {
	costs  []quota.Cost
	weight float64

	ofTenants bool // the weight is that of one or more tenants
}

// costAndWeightAt returns a job's costs and weight as an offer of n. A nil n stands for the own jobs of the job's node.
func costAndWeightAt[J Job[J]](j J, n *Node[J]) costAndWeight {
	options := optionsOf(j)
	job := costAndWeight{costs: options.Costs, weight: 1}
	if options.Weight != 0 && (n == nil || any(j).(Weighted[J]).WeighsAt(n)) {
		job.weight = min(max(options.Weight, leastWeight), mostWeight)
	}
	return job
}

// differs reports whether two jobs might deserve different shares. The zero value is that of a plain job.
func (a costAndWeight) differs(b costAndWeight) bool {
	if a.ofTenants || b.ofTenants { // even if they are equal, it takes a ledger to add up their weights
		return true
	}
	return cmp.Or(a.weight, 1) != cmp.Or(b.weight, 1) || !sameCosts(a.costs, b.costs)
}

// sameCosts reports whether two jobs cost the same in every unit, however they state it.
func sameCosts(a, b []quota.Cost) bool { return includes(a, b) && includes(b, a) }

func includes(all, some []quota.Cost) bool {
	claim := quota.Claim{Costs: all}
	return !slices.ContainsFunc(some, func(cost quota.Cost) bool {
		n, stated := claim.CostIn(cost.Unit)
		return !stated || n != cost.N
	})
}
