package report

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/quota"
)

// horizon is the furthest ahead that a report looks. It keeps every time within the
// years that JSON can write.
const horizon = 200 * 365 * 24 * time.Hour

// Target is what the estimate needs to know of one target at one moment.
type Target struct {
	Now time.Time

	// Queued counts the jobs that wait at the target or below it.
	Queued int

	// Costs has what a few of those jobs state, one entry for each job. If it is empty,
	// every job is taken to cost 1.
	Costs [][]quota.Cost

	// CostsInOrder means that Costs is that of the first jobs to start, in their order. The
	// wait of one of them then does not depend on the costs of those behind it.
	CostsInOrder bool

	// Weight is the target's weight against its siblings. 0 means 1.
	Weight float64

	// SharedUnit is what its children share. If it is empty, they share starts.
	SharedUnit string

	// BatchSize is how many of the jobs start together, as one request. 0 means 1.
	BatchSize int

	// RunTime is how long a job runs, on average.
	RunTime time.Duration

	// Policies is the state of the target's own policies.
	Policies []quota.State

	// CostRatios has the cost ratio of each of Policies, in that policy's Unit. It may be
	// nil, which means that all of them are 1.
	CostRatios []float64

	// Members is the pool that the jobs wait for, if they have one.
	Members Members

	// Slots is a cap on running jobs that is not a policy. The zero value is no cap.
	Slots quota.Usage

	// PauseLeft is the rest of a pause that a server asked for.
	PauseLeft time.Duration

	// PausedByUser is set while the target waits to be resumed.
	PausedByUser bool

	// The children of its backlog have queuedBelow of the jobs. extraCosts is what those state beyond 1 each, by unit.
	queuedBelow int
	extraCosts  []unitCost
}

type unitCost struct {
	unit string
	cost float64
}

func indexOfUnit(costs []unitCost, unit string) int {
	return slices.IndexFunc(costs, func(c unitCost) bool { return quota.SameUnit(c.unit, unit) })
}

// Ages is how long some running jobs have run so far. The estimate learns the length of a
// job from these ages, which spares every job the cost of being timed.
type Ages struct {
	nanoseconds float64
	jobs        int
}

// With returns a with one more job.
func (a Ages) With(age time.Duration) Ages { return Ages{a.nanoseconds + float64(age), a.jobs + 1} }

// RunTime returns how long a job runs in all, or 0 if none is running. That is twice the
// mean age, since on average a running job is halfway through.
func (a Ages) RunTime() time.Duration {
	return time.Duration(2 * a.nanoseconds / float64(max(a.jobs, 1)))
}

// Backlog is the waiting jobs of one target. Backlogs form a tree, as their targets do.
// Build the whole tree with [Backlog.AddChild] before asking any of them for its estimate.
type Backlog struct {
	target Target
	parent *Backlog

	// These describe the target and everything below it.
	waitBelow    time.Duration // the longest that any policy below the target needs
	awaitsResume bool          // whether some job is in a target that the user has paused
	childWeights float64       // the sum of the weights of the children that have jobs
}

// NewBacklog returns the backlog of a target, with no children yet.
func NewBacklog(target Target) *Backlog {
	target.Weight = cmp.Or(target.Weight, 1)
	return &Backlog{target: target, awaitsResume: target.PausedByUser}
}

// wait returns the longest that any policy at or below the target needs.
func (b *Backlog) wait() time.Duration {
	return max(b.waitBelow, b.target.timeToAdmit(b.target.Queued))
}

// AddChild puts child, which already has its own children, below b. b keeps no reference
// to it, so a set of a million keys needs no memory for those that are not reported.
func (b *Backlog) AddChild(child *Backlog) {
	child.SetParent(b)
	if child.target.Queued == 0 {
		return
	}
	b.waitBelow = max(b.waitBelow, child.wait())
	b.awaitsResume = b.awaitsResume || child.awaitsResume
	b.childWeights += child.target.Weight
	b.target.addCostsOf(&child.target)
}

// addCostsOf counts a child's jobs at their own costs, which may be far from those of t's sample.
func (t *Target) addCostsOf(child *Target) {
	t.queuedBelow += child.Queued
	units := slices.Clone(child.extraCosts)
	for _, costs := range child.Costs {
		for _, cost := range costs {
			if indexOfUnit(units, cost.Unit) < 0 {
				units = append(units, unitCost{unit: cost.Unit})
			}
		}
	}
	for _, u := range units {
		extra := (child.meanStatedCost(u.unit, child.Queued) - 1) * float64(child.Queued)
		if i := indexOfUnit(t.extraCosts, u.unit); i >= 0 {
			t.extraCosts[i].cost += extra
		} else {
			t.extraCosts = append(t.extraCosts, unitCost{u.unit, extra})
		}
	}
}

// SetParent puts b below parent without counting it there. It is for a second reading of
// a target whose first reading was passed to AddChild.
func (b *Backlog) SetParent(parent *Backlog) { b.parent = parent }

// Estimate returns how long it will be until the last waiting job starts. known is false
// if no job waits, or if some wait for the user to resume a target.
func (b *Backlog) Estimate() (wait time.Duration, known bool) {
	if b.target.Queued == 0 || b.awaitsResume {
		return 0, false
	}
	wait = b.wait()
	// starts is how many jobs an ancestor must start, up to and including b's last.
	starts := float64(b.target.Queued)
	for below, above := b, b.parent; above != nil; below, above = above, above.parent {
		if above.target.PausedByUser {
			return 0, false
		}
		starts = min(starts*above.startsPerStartOf(below), float64(above.target.Queued))
		wait = max(wait, above.target.timeToAdmit(max(int(math.Round(starts)), 1)))
	}
	return min(wait, horizon), true
}

// startsPerStartOf returns how many jobs of the mean cost b's target has to pay for, for each job of one child.
func (b *Backlog) startsPerStartOf(child *Backlog) float64 {
	starts := max(b.childWeights/child.target.Weight, 1)
	if unit := b.target.SharedUnit; unit != "" {
		if mean := b.target.meanStatedCost(unit, b.target.Queued); mean > 0 {
			starts *= child.target.meanStatedCost(unit, child.target.Queued) / mean
		}
	}
	return starts
}

// timeToAdmit returns how long the target's own limits need to start a number of jobs.
func (t *Target) timeToAdmit(count int) time.Duration {
	if count == 0 {
		return 0
	}
	jobs := math.Ceil(float64(count) / float64(max(t.BatchSize, 1)))
	// meanCost is that of one request, which may be a batch.
	meanCost := func(unit string) float64 {
		if quota.SameUnit(unit, quota.Requests) {
			return t.meanStatedCost(unit, count)
		}
		return t.meanStatedCost(unit, count) * float64(count) / jobs
	}
	wait := max(t.PauseLeft, t.Slots.TimeToAdmit(jobs, 1, t.RunTime), t.Members.timeToStart(count))
	for i, policy := range t.Policies {
		ratio := 1.0
		if t.CostRatios != nil {
			ratio = t.CostRatios[i]
		}
		unit := unitOrRequests(policy.Unit)
		stated := meanCost(unit)
		for _, usage := range policy.Usage {
			cost := t.withLateRefunds(stated*ratio, stated, usage)
			wait = max(wait, usage.TimeToAdmit(jobs, cost, t.RunTime))
		}
		if policy.Pace.Capacity > 0 {
			wait = max(wait, policy.Pace.TimeToAdmit(jobs, 1, t.RunTime)) // a pace counts requests, whatever they cost
		}
		for _, reading := range policy.Readings {
			// A server may count in other units than the policy's, for which no ratio is known.
			cost := stated * ratio
			if other := unitOrRequests(reading.Unit); !quota.SameUnit(other, unit) {
				cost = meanCost(other)
			}
			wait = max(wait, timeToSpend(reading, jobs*cost, t.Now))
		}
	}
	return wait
}

// withLateRefunds raises the cost that a job settles at, to allow for its holding all that it stated for
// as long as it runs. A job that outlasts a window gets no use from its refund at all.
func (t *Target) withLateRefunds(settled, stated float64, usage quota.Usage) float64 {
	limit := usage.Limit
	if settled >= stated || limit.Count <= 0 || limit.Per <= 0 || usage.Capacity <= 0 {
		return settled
	}
	// turnover is how long the limit takes to give back its whole capacity.
	turnover := float64(limit.Per) * float64(usage.Capacity) / float64(limit.Count)
	heldShare := min(float64(t.RunTime)/turnover, 1)
	if usage.Refill == quota.RefillEvenly {
		// A bucket refills meanwhile. It is short only if the running jobs hold all its capacity.
		return max(settled, stated*heldShare)
	}
	return settled + (stated-settled)*heldShare
}

// meanStatedCost returns the mean cost in unit of the first count jobs at and below the target. A job
// that states none in that unit counts as 1.
func (t *Target) meanStatedCost(unit string, count int) float64 {
	if t.queuedBelow == 0 {
		return t.meanSampledCost(unit, count)
	}
	own := max(t.Queued-t.queuedBelow, 0)
	total := float64(own)*t.meanSampledCost(unit, count) + float64(t.queuedBelow)
	if i := indexOfUnit(t.extraCosts, unit); i >= 0 {
		total += t.extraCosts[i].cost
	}
	return total / float64(own+t.queuedBelow)
}

// meanSampledCost is meanStatedCost for the target's own jobs.
func (t *Target) meanSampledCost(unit string, count int) float64 {
	sample := t.Costs
	if t.CostsInOrder {
		sample = sample[:min(count, len(sample))]
	}
	if len(sample) == 0 {
		return 1
	}
	var total float64
	for _, costs := range sample {
		claim := quota.Claim{Costs: costs}
		cost, stated := claim.CostIn(unit)
		if !stated {
			cost = 1
		}
		total += float64(cost)
	}
	return total / float64(len(sample))
}

func unitOrRequests(unit string) string {
	if unit == "" {
		return quota.Requests
	}
	return unit
}

// timeToSpend returns how long it takes to spend cost from a quota that a server reported.
func timeToSpend(r quota.Reading, cost float64, now time.Time) time.Duration {
	shortfall := cost - float64(r.Remaining)
	if !r.HasRemaining || shortfall <= 0 {
		return 0
	}
	untilReset := r.Window
	if r.HasReset && r.ResetAt.After(now) {
		untilReset = r.ResetAt.Sub(now)
	}
	if !r.HasLimit || r.Limit <= 0 {
		return untilReset // nothing is known of what comes after it
	}
	// A server that does not give its window has one at least as long as this wait.
	window := max(r.Window, untilReset)
	laterResets := math.Ceil(shortfall/float64(r.Limit)) - 1
	// The sum is in floats, because a long queue at a slow rate overflows a Duration.
	wait := float64(untilReset) + laterResets*float64(window)
	return time.Duration(min(wait, float64(horizon)))
}

// Detach changes states in place, so that they are safe to keep and to marshal.
//
// It copies their slices, because a user's rule may go on writing to those that it
// returned. It also brings each reset within the horizon, because a reset in milliseconds
// that was read as seconds lies past the years that JSON can write.
func Detach(states []quota.State, now time.Time) {
	latest := now.Add(horizon)
	for i := range states {
		state := &states[i]
		state.Usage = slices.Clone(state.Usage)
		state.Readings = slices.Clone(state.Readings)
		for j := range state.Readings {
			if state.Readings[j].ResetAt.After(latest) {
				state.Readings[j].ResetAt = latest
			}
		}
	}
}
