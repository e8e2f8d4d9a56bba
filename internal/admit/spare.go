package admit

import (
	"cmp"
	"math"

	"github.com/sluice/sluice/quota"
)

// Spare returns how many jobs like this one the path has room for at once, as far as its meters tell. It leaves out the
// stages that are also on the path from shared. With nothing known of any limit, the result is +Inf.
func (p *Permit) Spare(now quota.Instant, shared *Stage) float64 {
	jobs := math.Inf(1)
	for s := p.stage; !shared.Passes(s); s = s.Parent {
		for _, l := range s.links {
			if p.aimAt(l) {
				jobs = min(jobs, p.spareAt(now, l.Meter))
			}
		}
	}
	return jobs
}

// spareAt is Spare for the meter that the claim is aimed at.
func (p *Permit) spareAt(now quota.Instant, m *Meter) float64 {
	jobs := math.Inf(1)
	cost := max(p.claim.Cost, 1)
	if m.Kind.Flat {
		cost = 1
	}
	state := m.Rule.State(now)
	for _, u := range state.Usage {
		jobs = min(jobs, float64(u.Capacity-u.Used)/float64(cost))
	}
	for _, r := range state.Readings {
		outOfDate := r.HasReset && !r.ResetAt.After(now.Time())
		if !r.HasRemaining || outOfDate && !r.HasLimit {
			continue
		}
		left := r.Remaining
		if outOfDate {
			left = r.Limit
		}
		// The server has yet to count the jobs that are under way.
		stated, _ := p.claim.CostIn(cmp.Or(r.Unit, quota.Requests))
		jobs = min(jobs, float64(left)/float64(max(stated, 1))-float64(m.running))
	}
	return jobs
}
