// Package filling decides how long a batch that is not full waits for more items.
//
// A batch closes when it is admitted, so under a bucket or a gate it fills while it waits, and needs no help. A window is
// different. With 60 calls a minute and 100 items a second, the first 60 items would each go alone, and the rest would wait
// for 59 seconds. So batches that are not full are spread over the window.
//
// # Words
//
//   - A batch is full if it has all the items that it may, and otherwise partial.
//   - A window's gap is the time between requests at which what is left of it lasts until it refills.
//   - A window's allowance is how many requests may go without a gap. A partial batch takes from it, and one comes
//     back in each gap. It is there so that a quiet batcher, or the tail of a burst, does not wait for nothing.
//
// A full batch never waits here. Nor does a batch with an item that has used half of the time to its deadline.
package filling

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// allowanceParts makes the allowance a quarter of a window. If steady traffic uses it all up, the gaps in the rest of that
// window are a third longer.
const allowanceParts = 4

// Pacer is the state of one batcher.
type Pacer struct {
	most int

	windows   []window // in the order in which Started is given them
	lastStart quota.Instant
	runTime   time.Duration // of the latest batch to end

	partialAt quota.Instant // when the next partial batch may start
	lastCall  quota.Instant // the earliest among the items that wait
	cutShort  bool          // whether the latest batch was partial although more items waited
}

// New returns the pacer of a batcher whose batches have up to most items.
func New(most int) Pacer { return Pacer{most: most, partialAt: quota.Always, lastCall: quota.Forever} }

// Until returns the time before which no batch is to start, given how many items wait.
func (p *Pacer) Until(waiting int) quota.Instant {
	// A limit on the items' costs that cut the latest batch short is likely to do so again, however many wait.
	if waiting >= p.most && !p.cutShort {
		return quota.Always
	}
	return min(p.partialAt, p.lastCall)
}

// Joining tells of an item that is about to join those that wait. Its batch stops filling at lastCall.
func (p *Pacer) Joining(waiting int, lastCall quota.Instant) {
	if waiting == 0 {
		p.lastCall = quota.Forever
	}
	p.lastCall = min(p.lastCall, lastCall)
}

// Ran tells how long a batch took.
func (p *Pacer) Ran(d time.Duration) { p.runTime = d }

// Started tells of a batch that has just been charged to some windows, and of how many items still wait.
func (p *Pacer) Started(now quota.Instant, items, waiting int, windows []admit.Room) {
	full := items == p.most
	p.cutShort = !full && waiting > 0
	p.partialAt = now
	sinceLast := now.Sub(p.lastStart)
	for i, room := range windows {
		fresh := window{allowance: allowanceOf(room), free: room.Free, requests: 1}
		if i == len(p.windows) {
			p.windows = append(p.windows, fresh)
		} else if room.Per > 0 && sinceLast > room.Per {
			p.windows[i] = fresh
		}
		wait := p.windows[i].started(room, full, sinceLast, p.runTime)
		p.partialAt = max(p.partialAt, now.Add(wait))
	}
	p.lastStart = now
}

// window is what a pacer remembers of one window, from the start of the latest batch.
type window struct {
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
	// A full batch is free, unless it goes in place of a partial one that was waiting.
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

// Windows returns the windows on requests that the path from s has below the stage top, which may be nil.
func Windows(now quota.Instant, s, top *admit.Stage) (windows []admit.Room) {
	for ; s != top; s = s.Parent {
		for room := range s.Rooms(now) {
			if room.Window && quota.SameUnit(room.Unit, quota.Requests) {
				windows = append(windows, room)
			}
		}
	}
	return windows
}

// Together returns the windows of two members of a pool as those of one. A window that only one has is left out,
// since the other can take the batches when it is spent.
func Together(first, second []admit.Room) (both []admit.Room) {
	for _, w := range first {
		i := slices.IndexFunc(second, func(other admit.Room) bool { return other.Per == w.Per })
		if i >= 0 {
			other := second[i]
			w.Capacity += other.Capacity
			w.Free += other.Free
			// A window that is unused has no time left, and nothing to give back.
			w.Left = min(cmp.Or(w.Left, other.Left), cmp.Or(other.Left, w.Left))
			both = append(both, w)
		}
	}
	return both
}
