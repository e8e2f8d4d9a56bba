package admit

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/quota"
)

// Starts is the unit of whatever counts jobs and ignores their costs, as a gate does.
const Starts = ""

// Scarcity works out which unit a path is short of, from the jobs that have lately started on it.
//
// A unit's load is the time that its limits have needed for those jobs, and the unit with the greatest load is
// the scarce one. There are two ways to know a load, and the longer counts:
//
//   - From a limit's rate: 5,000 tokens of 10,000 a second take half a second. This is known at once, even in the
//     first burst of a window, before anything has refused.
//   - From how long the unit has held jobs up. This covers what has no rate, such as a gate or a user's rule, and a
//     limit that others spend too.
//
// Say that a gate needs 20 s to let through a minute's tokens. The gate is full, and refuses, at the start of every
// minute. But its load is 20 s and that of the tokens is 60 s, so it is the tokens that are scarce.
//
// The zero Scarcity has seen no job, and takes Starts to be scarce.
type Scarcity struct {
	unit  string
	units []unitHistory

	starts                int64
	firstStart, lastStart quota.Instant // if there has been one
}

// unitHistory is what recent jobs have asked of one unit. Its sums fade with each job that starts.
type unitHistory struct {
	unit string

	costs sample // of the jobs that stated one
	waits sample // in seconds, before each job that started while the unit's shortage was the latest

	// periods has the longest time to a reset that each of a server's quotas has shown, by capacity. It
	// stands in for a window whose length the server does not state.
	periods map[int64]time.Duration
}

// sample is some recent numbers.
type sample struct{ count, sum, sumOfSquares float64 }

func (s *sample) add(x float64) {
	s.count++
	s.sum += x
	s.sumOfSquares += x * x
}

func (s *sample) fade(kept float64) {
	s.count *= kept
	s.sum *= kept
	s.sumOfSquares *= kept
}

func (s *sample) mean() float64 {
	if s.sum == 0 {
		return 0
	}
	return s.sum / s.count
}

// weightedMean is the mean if each number counts in proportion to its size. For fifty of 100 and one of 5,000, the
// mean is 196 and this is 2,550.
func (s *sample) weightedMean() float64 {
	if s.sum == 0 {
		return 0
	}
	return s.sumOfSquares / s.sum
}

// unevenness is 1 if the numbers are equal. If one in every n outweighs the rest, it is about n.
func (s *sample) unevenness() float64 {
	if s.sum == 0 {
		return 1
	}
	return s.weightedMean() / s.mean()
}

// Shortage is what a path has had to wait for. The zero Shortage is a wait for no unit, such as a pause.
type Shortage struct {
	Unit    string
	HasUnit bool
}

// Shortage returns what a refusal makes its path wait for.
func (r *Refusal) Shortage(now quota.Instant) Shortage {
	switch {
	case r.Meter == nil, r.Paused:
		return Shortage{}
	case r.Meter.Kind.Tracks:
		return Shortage{r.Stage.mostSpentByTrackers(now), true}
	case r.Meter.Kind.Flat, r.Meter.Kind.Holds && r.unit == nil:
		return Shortage{Starts, true}
	}
	return Shortage{r.Unit(), true}
}

// mostKeptBack is the largest part of a quota that a Tracker leaves unspent for safety; see maxMargin in package track.
const mostKeptBack = 0.5

// mostSpentByTrackers returns the unit of the tracked quota that is nearest to its end, since a Tracker does not say
// why it refuses. If every quota has more free than would be kept back, none is the reason, and it returns Starts.
func (s *Stage) mostSpentByTrackers(now quota.Instant) string {
	unit, least := Starts, mostKeptBack
	for room := range s.Rooms(now) {
		if room.meter.Kind.Tracks && room.partFree() <= least {
			unit, least = room.Unit, room.partFree()
		}
	}
	return unit
}

// Costs returns what the work costs, as stated or as last settled. A later Settle does not change the slice.
func (p *Permit) Costs() []quota.Cost { return p.claim.Costs }

// Unit returns the scarce unit, as of the latest Review.
func (s *Scarcity) Unit() string { return s.unit }

// Price returns what a job costs in the scarce unit. One that states no cost there is taken to be like those that do.
func (s *Scarcity) Price(costs []quota.Cost) float64 {
	if s.unit == Starts {
		return 1
	}
	claim := quota.Claim{Costs: costs}
	if cost, stated := claim.CostIn(s.unit); stated {
		return float64(cost)
	}
	return s.historyOf(s.unit).costs.mean()
}

// historyOf returns the history of a unit, which is valid until the next call.
func (s *Scarcity) historyOf(unit string) *unitHistory {
	for i := range s.units {
		if quota.SameUnit(s.units[i].unit, unit) {
			return &s.units[i]
		}
	}
	s.units = append(s.units, unitHistory{unit: unit})
	return &s.units[len(s.units)-1]
}

// Started adds a job. The time since the one before is put down to the latest shortage on the path.
func (s *Scarcity) Started(now quota.Instant, costs []quota.Cost, latest Shortage) {
	s.fade(latest)
	if s.starts == 0 {
		s.firstStart = now
	} else if latest.HasUnit {
		s.historyOf(latest.Unit).waits.add(now.Sub(s.lastStart).Seconds())
	}
	s.starts++
	s.lastStart = now
	for _, cost := range costs {
		s.historyOf(cost.Unit).costs.add(float64(cost.N))
	}
	if indexOfUnit(costs, quota.Requests) < 0 {
		s.historyOf(quota.Requests).costs.add(1)
	}
}

// fade makes way for one more job. Jobs come in cycles: a costly one and then fifty cheap ones, or a wait
// and then a gate's worth at once. The history must span many cycles, or each part of one would look like a change.
func (s *Scarcity) fade(latest Shortage) {
	const cyclesRemembered = 32

	cycleLength := s.historyOf(s.unit).costs.unevenness()
	if latest.HasUnit && latest.Unit == Starts {
		cycleLength = max(cycleLength, s.historyOf(Starts).waits.unevenness())
	}
	kept := 1 - 1/(cyclesRemembered*cycleLength)
	for i := range s.units {
		s.units[i].costs.fade(kept)
		s.units[i].waits.fade(kept)
	}
}

// Review chooses the scarce unit of the path from stage, and reports whether that has changed. If the jobs there all
// wait for one pool, members has the stages of its members.
func (s *Scarcity) Review(now quota.Instant, stage *Stage, members []*Stage) (changed bool) {
	const forgotten = 1e-9 // of one job
	s.units = slices.DeleteFunc(s.units, func(h unitHistory) bool { return h.costs.count+h.waits.count < forgotten })

	scarce, greatest := s.unit, 0.0
	consider := func(unit string, load float64) {
		if load > greatest {
			scarce, greatest = unit, load
		}
	}
	for _, h := range s.units {
		consider(h.unit, h.waits.sum)
	}
	for above := stage; above != nil; above = above.Parent {
		for room := range above.Rooms(now) {
			if room.Slots {
				continue
			}
			h := s.historyOf(room.Unit)
			load := h.costs.sum * room.costRatio * h.secondsPerUnit(room)
			if s.demand(&h.costs, stage.Waiting)*room.costRatio > float64(room.Free) {
				consider(h.unit, load)
			}
		}
	}
	for i := range s.units {
		h := &s.units[i]
		perSecond, free := h.supplyOf(now, members, stage)
		if perSecond > 0 && s.demand(&h.costs, stage.Waiting) > free {
			consider(h.unit, h.costs.sum/perSecond)
		}
	}
	changed = !quota.SameUnit(scarce, s.unit)
	s.unit = scarce
	return changed
}

// demand returns how much of a unit the coming jobs can be expected to want, given recent costs in it. A limit's rate
// counts only if it lacks room for that. So a daily quota that has hardly been touched is not scarce, however fast it goes.
func (s *Scarcity) demand(costs *sample, waiting int32) float64 {
	// The pace so far is taken to last for the horizon. It says little until it has been kept for the shortest span,
	// since the first jobs may be about to fill a gate.
	const horizon, shortestSpan = time.Minute, time.Second

	span := s.lastStart.Sub(s.firstStart)
	atThisPace := float64(s.starts) * costs.mean() * horizon.Seconds() / max(span, shortestSpan).Seconds()
	if span < shortestSpan {
		return atThisPace
	}
	// Work that has gone on for long is likely to go on for as long again.
	jobs := float64(waiting) + float64(s.starts)
	// Under fair shares a job starts the less often the more it costs, so the plain mean of those that have started
	// understates those that wait. Weighting each by its cost undoes that.
	return max(atThisPace, jobs*costs.weightedMean())
}

// supplyOf returns how much of the unit, as jobs state it, some members gain each second and have free, all together.
// It leaves out the path from shared. Both are +Inf if some member has no known limit in the unit.
func (h *unitHistory) supplyOf(now quota.Instant, members []*Stage, shared *Stage) (perSecond, free float64) {
	for _, stage := range members {
		slowest, leastFree := 0.0, math.Inf(1)
		for ; !shared.Passes(stage); stage = stage.Parent {
			for room := range stage.Rooms(now) {
				if !room.Slots && room.costRatio > 0 && quota.SameUnit(room.Unit, h.unit) {
					slowest = max(slowest, h.secondsPerUnit(room)*room.costRatio)
					leastFree = min(leastFree, float64(room.Free)/room.costRatio)
				}
			}
		}
		perSecond += 1 / slowest
		free += leastFree
	}
	return perSecond, free
}

// secondsPerUnit returns how long a limit takes to give back one of its unit, or 0 if that is unknown.
func (h *unitHistory) secondsPerUnit(room Room) float64 {
	const mostPeriods = 8 // a quota with no stated limit has a new capacity each time
	if room.Per == 0 {
		if h.periods == nil || len(h.periods) > mostPeriods {
			h.periods = map[int64]time.Duration{}
		}
		h.periods[room.Capacity] = max(h.periods[room.Capacity], room.Left)
	}
	return cmp.Or(room.Per, h.periods[room.Capacity]).Seconds() / float64(max(room.count, 1))
}
