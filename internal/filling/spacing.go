package filling

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// This file spreads partial batches over windows.

// allowanceParts makes the allowance a quarter of a window. If steady traffic uses it all up, the gaps in the rest of that
// window are a third longer.
const allowanceParts = 4

// spacing keeps partial batches apart, by as much as any of their windows needs.
type spacing struct {
	windows   []window // in the order in which they were last given
	lastStart quota.Instant
	partialAt quota.Instant // when the next partial batch may start
}

func newSpacing() spacing { return spacing{partialAt: quota.Always} }

// started takes in a batch that has just been charged to some windows.
func (s *spacing) started(now quota.Instant, full bool, runTime time.Duration, windows []admit.Room) {
	s.partialAt = now
	sinceLast := now.Sub(s.lastStart)
	for i, room := range windows {
		if i == len(s.windows) {
			s.windows = append(s.windows, window{})
		}
		w := &s.windows[i]
		isOutOfDate := room.Per > 0 && sinceLast > room.Per
		isAnother := room.Capacity > w.capacity*2 || room.Capacity < w.capacity/2 // as after a change of members
		if isOutOfDate || isAnother || w.requests == 0 {
			*w = window{capacity: room.Capacity, allowance: allowanceOf(room), free: room.Free, requests: 1}
		}
		s.partialAt = max(s.partialAt, now.Add(w.started(room, full, sinceLast, runTime)))
	}
	s.lastStart = now
}

// window is what a pacer remembers of one window, from the start of the latest batch.
type window struct {
	capacity  int64
	allowance float64 // what was left of it
	free      int64
	requests  float64 // how many are usually spent from one batch to the next
}

// countRequests updates requests. Other batchers, jobs and processes may use the window too, and their requests need
// their gaps as well.
func (w *window) countRequests(room admit.Room) {
	const (
		memory   = 4 // about how many counts make up the average
		mostRise = 4 // a count is cut to this many times the average, so that one burst does not pass for steady use
	)
	spent := w.free - room.Free
	w.free = room.Free
	if spent > 0 { // otherwise a refill has hidden them
		w.requests += (min(float64(spent), mostRise*w.requests) - w.requests) / memory
	}
}

func allowanceOf(room admit.Room) float64 { return float64(max(room.Capacity/allowanceParts, 1)) }

// started takes in a batch that starts some time after the last, and returns how long the next partial one must wait.
func (w *window) started(room admit.Room, full bool, sinceLast, runTime time.Duration) time.Duration {
	w.countRequests(room)
	requests := w.requests
	gap, untilRefill := gapOf(room, runTime)
	w.allowance = min(w.allowance+float64(sinceLast)/float64(gap), allowanceOf(room))
	// A full batch normally takes nothing from the allowance. But while partial batches are being held, it takes the
	// request that the next of them was waiting for, so it pays as that one would have.
	if !full || w.allowance < requests {
		w.allowance = max(w.allowance-requests, 0)
	}
	wait := time.Duration(max(requests-w.allowance, 0) * float64(gap))
	return min(wait, max(untilRefill, gap))
}

// gapOf returns a window's gap, which is never less than that at which its limit can be kept up for ever.
func gapOf(room admit.Room, runTime time.Duration) (gap, untilRefill time.Duration) {
	untilRefill = room.Left
	period := room.Per + min(runTime, room.Margin) // a window counts a request from its arrival
	if room.Per > 0 {
		untilRefill = min(untilRefill, period)
	}
	gap = max(period/time.Duration(max(room.Capacity, 1)), 1)
	if room.Free > 0 { // otherwise the window itself holds the next batch, for no longer than it must
		gap = max(gap, untilRefill/time.Duration(room.Free+1))
	}
	return gap, untilRefill
}

// Windows returns the windows on requests that a job counts against if it waits at s. members is nil, or the stages at
// any one of which it may be charged.
func Windows(now quota.Instant, s *admit.Stage, members iter.Seq[*admit.Stage]) []admit.Room {
	windows := windowsBelow(now, s, nil)
	if members == nil {
		return windows
	}
	var pooled []admit.Room
	first := true
	counted := map[*admit.Meter]bool{}
	for member := range members {
		own := windowsBelow(now, member, s)
		for i, w := range own {
			if counted[w.Meter()] { // an earlier member has the same policy value
				own[i].Capacity, own[i].Free = 0, 0
			}
		}
		for _, w := range own {
			counted[w.Meter()] = true
		}
		if first {
			pooled = own
		} else {
			pooled = together(pooled, own)
		}
		first = false
	}
	return append(windows, pooled...)
}

// windowsBelow returns the windows on requests of the path from s, apart from those on the path from shared, which may be nil.
func windowsBelow(now quota.Instant, s, shared *admit.Stage) (windows []admit.Room) {
	for ; s != nil && !shared.Passes(s); s = s.Parent {
		for room := range s.Rooms(now) {
			if room.Window && quota.SameUnit(room.Unit, quota.Requests) {
				windows = append(windows, room)
			}
		}
	}
	return windows
}

// together returns the windows of two members of a pool as those of one. Windows of one length are added up. Any other
// is left out, since the second member can take the batches when it is spent. If that leaves none, the shortest of each
// are added up.
func together(first, second []admit.Room) (both []admit.Room) {
	for _, w := range first {
		i := slices.IndexFunc(second, func(other admit.Room) bool { return other.Per == w.Per })
		if i >= 0 {
			both = append(both, sum(w, second[i]))
		}
	}
	if both != nil || first == nil || second == nil {
		return both
	}
	byLength := func(a, b admit.Room) int { return cmp.Compare(a.Per, b.Per) }
	short, long := slices.MinFunc(first, byLength), slices.MinFunc(second, byLength)
	if long.Per < short.Per {
		short, long = long, short
	}
	if short.Per > 0 { // the longer counts for the part of it that the shorter lasts
		long.Capacity = int64(float64(long.Capacity) * float64(short.Per) / float64(long.Per))
		long.Free = min(long.Free, long.Capacity)
	}
	return []admit.Room{sum(short, long)}
}

func sum(w, other admit.Room) admit.Room {
	w.Capacity += other.Capacity
	w.Free += other.Free
	// The sooner refill counts. A time of 0 is that of an unused window, which has none to come.
	w.Left = min(cmp.Or(w.Left, other.Left), cmp.Or(other.Left, w.Left))
	return w
}
