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
//   - A window's allowance is how many partial batches may go without a gap. Each takes one, and one comes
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

	allowances []float64 // what is left of each window's, in the order in which Started is given them
	lastStart  quota.Instant
	runTime    time.Duration // of the latest batch to end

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
	for i, w := range windows {
		most := float64(max(w.Capacity/allowanceParts, 1))
		gap := p.gap(w)
		if i == len(p.allowances) {
			p.allowances = append(p.allowances, most)
		}
		left := min(p.allowances[i]+float64(now.Sub(p.lastStart))/float64(gap), most)
		// A full batch is free, unless it goes in place of a partial one that was waiting.
		if !full || left < 1 {
			left = max(left-1, 0)
		}
		p.allowances[i] = left
		if left < 1 {
			p.partialAt = max(p.partialAt, now.Add(time.Duration((1-left)*float64(gap))))
		}
	}
	p.lastStart = now
}

// gap is never less than a nanosecond, nor than the gap at which the window's limit can be kept up for ever.
func (p *Pacer) gap(w admit.Room) time.Duration {
	untilRefill := w.Left
	period := w.Per + min(p.runTime, w.Margin) // a window counts a request from its arrival
	if w.Per > 0 {
		untilRefill = min(untilRefill, period)
	}
	steady := period / time.Duration(max(w.Capacity, 1))
	// With nothing free the window itself holds the next batch, for no longer than it must.
	if w.Free <= 0 {
		return max(steady, 1)
	}
	return max(untilRefill/time.Duration(w.Free+1), steady, 1)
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
