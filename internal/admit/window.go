package admit

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/quota"
)

// Window is a limit whose capacity comes back all at once, as it stood when it was last read.
type Window struct {
	stageRoom
	resetAt quota.Instant // the reset that was due when the window ran out

	// seenLength stands in for a length that the server does not state. It is the longest wait for a reset so far.
	seenLength time.Duration
}

// SpentWindow returns the window that a refusal waits for, if it waits for one.
func (r *Refusal) SpentWindow(now quota.Instant) (w Window, found bool) {
	if r.At == quota.Forever {
		return w, false
	}
	// A policy does not say which of its limits has refused, so it is taken to be the fullest. One with more free than a
	// Tracker would keep back cannot be the cause.
	leastFree := mostKeptBack
	for room := range r.Stage.Rooms(now) {
		mayHaveCausedPause := r.Paused && room.meter.Kind.Tracks // a pause follows the server's refusal, and a Tracker has its counts
		mayBeCause := room.meter == r.Meter || mayHaveCausedPause
		if mayBeCause && room.Window && room.partFree() <= leastFree {
			leastFree = room.partFree()
			w = Window{stageRoom: stageRoom{room, r.Stage}, resetAt: now.Add(room.Left), seenLength: room.Left}
		}
	}
	return w, w.Length() > 0 && w.Capacity > 0
}

// Length returns how long the window takes to give back its capacity.
func (w *Window) Length() time.Duration { return cmp.Or(w.Per, w.seenLength) }

// Reread brings the window up to date. It reports false if the limit has changed or gone.
func (w *Window) Reread(now quota.Instant) (found bool) {
	room, found := w.reread(now)
	if found {
		w.Room = room
		w.seenLength = max(w.seenLength, room.Left)
	}
	return found
}

// InheritLength has w keep what an earlier reading, which may be nil, had learned of the length, if that was of the same limit.
func (w *Window) InheritLength(earlier *Window) {
	if earlier == nil || !w.isSameLimit(earlier.Room) {
		return
	}
	w.seenLength = max(w.seenLength, earlier.seenLength)
	// A longer time between two resets may hide a third, or a spell in which the window was not open.
	const mostGrowth = 1.5
	if between := w.resetAt.Sub(earlier.resetAt); between.Seconds() < mostGrowth*w.seenLength.Seconds() {
		w.seenLength = max(w.seenLength, between)
	}
}

// EvenRate returns how much must be spent each second to use up the window's capacity in its length.
func (w *Window) EvenRate() float64 { return float64(w.Capacity) / w.Length().Seconds() }

// Surplus returns how much of a server's quota would be left at the reset, if it were spent at the even rate from now on.
// It is 0 for a window that no server counts.
func (w *Window) Surplus() float64 {
	if !w.reported || w.Left <= 0 {
		return 0
	}
	return max(float64(w.Free)-w.EvenRate()*w.Left.Seconds(), 0)
}
