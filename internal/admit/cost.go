package admit

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sluice/sluice/quota"
)

// NewCost checks a cost that a user stated, and normalises its unit.
func NewCost(unit string, n int64) (quota.Cost, error) {
	cost := quota.Cost{Unit: UnitName(unit), N: n}
	switch {
	case cost.Unit == "":
		return cost, fmt.Errorf("cost of %d has no unit", n)
	case n < 0:
		return cost, fmt.Errorf("cost of %d %s is negative", n, cost.Unit)
	}
	return cost, nil
}

// WithCost puts cost into costs, in place of any other in its unit.
func WithCost(costs []quota.Cost, cost quota.Cost) []quota.Cost {
	if i := indexOfUnit(costs, cost.Unit); i >= 0 {
		costs[i] = cost
		return costs
	}
	return append(costs, cost)
}

func indexOfUnit(costs []quota.Cost, unit string) int {
	return slices.IndexFunc(costs, func(c quota.Cost) bool { return quota.SameUnit(c.Unit, unit) })
}

// WithMissing returns costs and those of more that are in other units. It changes neither.
func WithMissing(costs, more []quota.Cost) []quota.Cost {
	for _, cost := range more {
		if indexOfUnit(costs, cost.Unit) < 0 {
			costs = append(slices.Clip(costs), cost)
		}
	}
	return costs
}

// Sum returns total with more added to it, unit by unit. It may change total. A sum stops at the largest int64.
func Sum(total, more []quota.Cost) []quota.Cost {
	for _, cost := range more {
		i := indexOfUnit(total, cost.Unit)
		if i < 0 {
			total = append(total, cost)
		} else {
			total[i].N += min(cost.N, math.MaxInt64-total[i].N)
		}
	}
	return total
}

// UnitName returns a unit as it is shown and stored. Compare units with quota.SameUnit, except
// that the empty name and quota.Requests have only one spelling after this.
func UnitName(unit string) string {
	switch {
	case quota.SameUnit(unit, quota.Requests):
		return quota.Requests
	case quota.SameUnit(unit, ""):
		return ""
	}
	return strings.ToLower(strings.TrimSpace(unit))
}
