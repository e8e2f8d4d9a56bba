package fairq

import (
	"math"
	"slices"

	"github.com/sluice/sluice/internal/admit"
)

// A job's rank is its position in the order of the queues. For most jobs it is the priority.
//
// Urgent work is work that a running job is blocked on: a reservation that it makes, or a child that
// it awaits. Such work ranks above every priority. It has to, because the jobs ahead of it may be
// waiting for the very slot that the blocked job holds.
const (
	urgentRanks = 1 << 50 // how many ranks are kept for it
	firstUrgent = math.MaxInt64 - urgentRanks + 1

	gateBits, ownBits = 15, 32 // see RankAt
)

// RankOf returns the rank of a priority. It takes the room for urgent ranks out of the middle of the
// positive range, where priorities are least likely to be.
func RankOf(priority int64) int64 {
	const middle = 1 << 62
	if priority > middle {
		return max(priority-urgentRanks, middle)
	}
	return priority
}

// Urgency is what orders one piece of urgent work against another, most weighty first.
type Urgency struct {
	// LacksPlace means that it must wait for room under the running limit, and Lacks is the meters
	// at which it must wait for a slot. Work that has a slot must go ahead of work that lacks it.
	// Otherwise the second would block the queue, waiting for a slot that cannot come free until
	// the first has run.
	LacksPlace bool
	Lacks      []*admit.Meter

	// Prepaid means that it is a request which its job's path has been charged for. It would lose
	// that turn if it waited behind one that has yet to pay.
	Prepaid bool

	Rank int64 // its own
}

// RankAt packs an urgency into a rank, for work at a stage. From the highest bit down, a rank has:
//
//	 1 bit   set if the work has a place under the running limit
//	15 bits  one for each gate of a stated size on its path, from the root down, set unless it lacks a slot there
//	 1 bit   set if it is prepaid
//	 1 bit   set unless it lacks a slot at a policy that states no size, such as a Tracker
//	32 bits  its own rank, clamped
//
// The gates count from the root because two jobs that meet in a queue share the gates from there up.
func (u Urgency) RankAt(stage *admit.Stage) int64 {
	gates := int64(1<<gateBits - 1)
	hasOtherSlots := true
	for m := range stage.SlotMeters { // lowest first, so each gate shifts the earlier ones down
		has := !slices.Contains(u.Lacks, m)
		if m.Slots() > 0 {
			gates = gates>>1 | bit(has)<<(gateBits-1)
		} else {
			hasOtherSlots = hasOtherSlots && has
		}
	}
	packed := bit(!u.LacksPlace)
	packed = packed<<gateBits | gates
	packed = packed<<1 | bit(u.Prepaid)
	packed = packed<<1 | bit(hasOtherSlots)
	packed = packed<<ownBits | (min(max(u.Rank, math.MinInt32), math.MaxInt32) - math.MinInt32)
	return firstUrgent + packed
}

// ownRank returns the rank that a job would have if it were not urgent.
func ownRank(rank int64) int64 {
	if rank < firstUrgent {
		return rank
	}
	return rank&(1<<ownBits-1) + math.MinInt32
}

func bit(set bool) int64 {
	if set {
		return 1
	}
	return 0
}
