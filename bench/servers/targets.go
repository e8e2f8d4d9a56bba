package main

import (
	"fmt"
	"math"

	"github.com/sluice/sluice/bench/internal/report"
)

// target is the least share of the ideal, and the most refusals a run. Every target
// also asks that no request be lost.
type target struct{ share, refused float64 }

// loseNothing asks for no more than that.
var loseNothing = target{0, math.Inf(1)}

func basicTarget(s *server, _ int) target {
	if s.silent {
		return target{0.8, 30}
	}
	return target{0.9, 1}
}

func extendedTarget(s *server, requests int) target {
	const refusalsPer100 = 15
	switch {
	case s.sharers > 0:
		// Each client sees room that the others are about to take, so some are refused.
		return loseNothing
	case s.silent:
		return target{0.8, float64(requests) * refusalsPer100 / 100}
	}
	return target{0.9, 2}
}

func (t target) String() string {
	if t == loseNothing {
		return "none lost"
	}
	return fmt.Sprintf("%g%%, %g refused", 100*t.share, t.refused)
}

// judge returns the cell that says whether m meets the target.
func (t target) judge(m means) string {
	var missed []string
	if m.share < t.share {
		missed = append(missed, "share")
	}
	if m.refused > t.refused {
		missed = append(missed, "refusals")
	}
	if m.lost > 0 {
		missed = append(missed, "lost")
	}
	return report.Met(missed)
}
