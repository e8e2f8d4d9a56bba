package admit

import (
	"cmp"
	"iter"
	"math"
	"time"

	"github.com/sluice/sluice/quota"
)

// Room is how much is free of one limit, be it a policy's own or one that a server has reported.
type Room struct {
	Unit           string
	Free, Capacity int64

	// Slots means that the limit is on jobs at work, whatever they cost.
	Slots bool

	// Window is set if what is spent stays spent for a time, and then comes back all at once. Per is that time,
	// or 0 if it is unknown. Margin and Left are as in [quota.Usage].
	Window            bool
	Per, Margin, Left time.Duration

	meter     *Meter
	count     int64   // how much comes back in each Per
	costRatio float64 // of the meter, if that is charged in Unit, and otherwise 1

	refillsByClock bool // when capacity comes back does not depend on when it was spent
	reported       bool // it is a server that counts
}

// Meter returns the meter that has the limit.
func (r Room) Meter() *Meter { return r.meter }

func (r Room) partFree() float64 { return float64(r.Free) / float64(max(r.Capacity, 1)) }

func (r Room) isSameLimit(other Room) bool {
	return r.meter == other.meter && r.Per == other.Per && r.Capacity == other.Capacity && quota.SameUnit(r.Unit, other.Unit)
}

// UsageReader is a rule whose State has no Readings, and whose Usage can be read without allocating. That matters
// because a pool reads every member for each job.
type UsageReader interface {
	Usages() int
	Usage(now quota.Instant, i int) quota.Usage
}

// Rooms yields the room in each limit of the stage's own meters.
func (s *Stage) Rooms(now quota.Instant) iter.Seq[Room] {
	return func(yield func(Room) bool) {
		for _, l := range s.links {
			if !l.yieldRooms(now, yield) {
				return
			}
		}
	}
}

func (l Link) yieldRooms(now quota.Instant, yield func(Room) bool) (more bool) {
	yieldUsage := func(u quota.Usage) bool { return u.Limit == quota.Unlimited || yield(roomInUsage(l, u)) }
	if rule, ok := l.Meter.Rule.(UsageReader); ok {
		for i := range rule.Usages() {
			if !yieldUsage(rule.Usage(now, i)) {
				return false
			}
		}
		return true
	}
	state := l.Meter.Rule.State(now)
	for _, u := range state.Usage {
		if !yieldUsage(u) {
			return false
		}
	}
	for _, r := range state.Readings {
		room, known := roomInReading(l, r, now)
		if known && !yield(room) {
			return false
		}
	}
	return true
}

func roomInUsage(l Link, u quota.Usage) Room {
	hasLimit := u.Limit.Count > 0
	return Room{
		Unit: l.Unit(), Free: u.Capacity - u.Used, Capacity: u.Capacity,
		Slots:  !hasLimit,
		Window: hasLimit && u.Refill != quota.RefillEvenly,
		Per:    u.Limit.Per, Margin: u.Margin, Left: u.Left,
		meter: l.Meter, count: u.Limit.Count, costRatio: l.Meter.costs.ratio(),
		refillsByClock: u.Limit.Calendar != nil || u.Refill != quota.RefillAsSpent && !u.Limit.Fixed,
	}
}

func roomInReading(l Link, r quota.Reading, now quota.Instant) (room Room, known bool) {
	room = Room{Unit: cmp.Or(r.Unit, quota.Requests), Free: r.Remaining, Capacity: max(r.Limit, r.Remaining), Per: r.Window}
	room.meter = l.Meter
	room.count = room.Capacity
	room.costRatio = 1
	room.reported = true
	if quota.SameUnit(room.Unit, l.Unit()) {
		room.costRatio = l.Meter.costs.ratio()
	}
	known = r.HasRemaining
	if r.HasReset {
		room.Window = true
		room.Left = max(r.ResetAt.Sub(now.Time()), 0)
	}
	if r.HasReset && room.Left == 0 { // the quota has refilled since
		room.Free = r.Limit
		known = r.HasLimit
	}
	if quota.SameUnit(room.Unit, quota.Requests) {
		room.Free -= int64(l.Meter.running) // the server has yet to count these
	}
	return room, known
}

// Spare is how much room a path has. Each field is +Inf if no limit on it is known.
type Spare struct {
	Jobs     float64 // how many more jobs of some cost could start
	Requests float64 // how many requests its quotas have left, whatever its gates allow
}

// Spare returns the room on the path from s for jobs with the given costs. It leaves out the stages that are on the
// path from shared too.
func (s *Stage) Spare(now quota.Instant, costs []quota.Cost, shared *Stage) Spare {
	spare := Spare{Jobs: math.Inf(1), Requests: math.Inf(1)}
	claim := quota.Claim{Costs: costs}
	for ; !shared.Passes(s); s = s.Parent {
		for room := range s.Rooms(now) {
			free := float64(room.Free)
			if room.Slots {
				spare.Jobs = min(spare.Jobs, free)
				continue
			}
			if cost, _ := claim.CostIn(room.Unit); cost > 0 {
				spare.Jobs = min(spare.Jobs, free/float64(cost))
			}
			if quota.SameUnit(room.Unit, quota.Requests) {
				spare.Requests = min(spare.Requests, free)
			}
		}
	}
	return spare
}

// Obtainable returns how much of a unit the whole path from s has free, as far as is known, and how much it could save up
// with none of its quota going to waste. That is more only at a bucket, which refills meanwhile unless it is full.
func (s *Stage) Obtainable(now quota.Instant, unit string) (free, bySaving int64) {
	free, bySaving = math.MaxInt64, math.MaxInt64
	for ; s != nil; s = s.Parent {
		for room := range s.Rooms(now) {
			if room.Slots || !quota.SameUnit(room.Unit, unit) {
				continue
			}
			free = min(free, room.Free)
			if room.Window {
				bySaving = min(bySaving, room.Free)
			} else {
				bySaving = min(bySaving, max(room.Free, room.Capacity/2))
			}
		}
	}
	return free, bySaving
}

// ReportedLimits returns the limits that servers have reported to the Trackers on the path from s, however long ago.
func (s *Stage) ReportedLimits(now quota.Instant) (limits []quota.Cost) {
	for l := range s.Path {
		if !l.Meter.Kind.Tracks {
			continue
		}
		for _, r := range l.Meter.Rule.State(now).Readings {
			if r.HasLimit && r.Unit != "" {
				limits = append(limits, quota.Cost{Unit: r.Unit, N: r.Limit})
			}
		}
	}
	return limits
}
