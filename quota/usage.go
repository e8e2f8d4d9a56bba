package quota

import (
	"math"
	"time"
)

// Usage is the state of one limit.
type Usage struct {
	// Limit is a window's limit or a bucket's rate of refill. A gate has none.
	Limit Limit `json:"limit,omitzero"`

	// Capacity is the most that can be spent at once. Used can pass it, after a
	// job settles upwards or a limit is lowered.
	Capacity int64 `json:"capacity"`
	Used     int64 `json:"used"`

	// Start is when the current window began. For a rolling window, that is when its
	// oldest spend began to age. It is zero where there is no window.
	Start time.Time `json:"start,omitzero"`

	// Left is how long until some of Used comes back, or 0 if that is unknown.
	Left time.Duration `json:"left_ns"`

	// Margin is the longest that a window takes a request to need to reach the server.
	Margin time.Duration `json:"margin_ns,omitempty"`

	// Cooldown is how long a gate rests a slot after its job has ended.
	Cooldown time.Duration `json:"cooldown_ns,omitempty"`

	// Refill is how Used comes back. It means nothing without a Limit.
	Refill Refill `json:"-"`

	// UntilEmpty is how long until all of Used has come back, or 0 if that is unknown.
	// Only [RefillAsSpent] needs it, since for the others it follows from the Limit.
	UntilEmpty time.Duration `json:"-"`
}

// Refill is the way in which a limit's capacity comes back.
type Refill uint8

const (
	// RefillInSteps brings back the limit's Count at once, every Per, as a [Bucket] and a
	// [Fixed] window do. It is the zero value, and fits any rule that keeps its Limit in the long run.
	RefillInSteps Refill = iota

	// RefillEvenly brings back one unit at a time, Count of them in each Per, as a [Pace] does.
	RefillEvenly

	// RefillAsSpent brings back each unit Per after it was spent, as a [Rolling] window does.
	RefillAsSpent
)

// TimeToAdmit estimates how long the limit needs to start a number of waiting jobs, if
// each starts as soon as it may. On average, a job costs cost and runs for duration.
//
// A Usage with no Limit is taken for a gate, where a job holds one slot whatever it costs.
// The result stops at the longest Duration.
func (u Usage) TimeToAdmit(jobs, cost float64, duration time.Duration) time.Duration {
	isGate := u.Limit.Count == 0
	if isGate {
		cost = 1
	}
	// The sums are in floats, because a long queue at a slow rate overflows an int64.
	short := math.Ceil(jobs*cost - float64(u.Capacity-u.Used)) // units that must come back first
	if short <= 0 || u.Limit == Unlimited {
		return 0
	}
	var wait float64
	count, per := float64(u.Limit.Count), float64(u.Limit.Per)
	switch {
	case isGate:
		wait = u.waitForSlots(short, duration)
	case u.Refill == RefillEvenly:
		wait = u.waitForSteps(short, per/count)
	case u.Refill == RefillAsSpent:
		wait = u.waitForExpiry(short, duration)
	case u.Limit.Fixed: // each window is timed from its first arrival
		wait = u.waitForSteps(math.Ceil(short/count), per+float64(min(duration, u.Margin)))
	case u.Limit.Per == Month && u.Limit.Calendar != nil && !u.Start.IsZero():
		wait = u.waitForMonths(math.Ceil(short / count))
	default:
		wait = u.waitForSteps(math.Ceil(short/count), per)
	}
	if wait >= math.MaxInt64 {
		return math.MaxInt64
	}
	return time.Duration(wait)
}

// waitForSteps returns the time until the last of some refills, which come an interval apart.
func (u Usage) waitForSteps(steps, interval float64) float64 {
	if u.Left == 0 {
		return steps * interval
	}
	return float64(u.Left) + (steps-1)*interval
}

// waitForMonths returns the time until the last of some months ends. The first is the current one.
func (u Usage) waitForMonths(months float64) float64 {
	const longestDuration = math.MaxInt64 / Month // in months
	start := Instant(u.Start.UnixNano())
	_, firstEnd := u.Limit.monthAt(start, 0)
	_, lastEnd := u.Limit.monthAt(start, int(min(months-1, float64(longestDuration))))
	if lastEnd == Forever {
		return math.Inf(1)
	}
	return float64(u.Left) + float64(lastEnd.Sub(firstEnd))
}

// waitForSlots returns the time until short more jobs have had a slot of a gate.
func (u Usage) waitForSlots(short float64, duration time.Duration) float64 {
	if u.Capacity <= 0 {
		return 0
	}
	turn := float64(duration) + float64(u.Cooldown)
	wait := u.waitForSteps(math.Ceil(short/float64(u.Capacity)), turn)
	if u.Left == 0 {
		wait -= float64(duration) / 2 // the running jobs are halfway through, on average
	}
	return wait
}

// waitForExpiry returns the time until short units have left a rolling window. The window
// turns over in rounds of Count units: first those in Used, and then those that are free now.
func (u Usage) waitForExpiry(short float64, duration time.Duration) float64 {
	count, used := float64(u.Limit.Count), float64(u.Used)
	// A job counts for Per from its end, or from the end of its margin.
	round := float64(u.Limit.Per) + float64(min(duration, u.Margin))
	rounds := math.Ceil(short / count)
	place := short - (rounds-1)*count // of the last unit needed, within its round
	if place > used {
		return rounds * round
	}
	wait := u.waitForSteps(rounds, round)
	// The units in Used are taken to leave evenly, between Left and UntilEmpty.
	spread := min(float64(u.UntilEmpty), round) - float64(u.Left)
	if used > 1 && spread > 0 {
		wait += spread * (place - 1) / (used - 1)
	}
	return wait
}
