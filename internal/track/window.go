package track

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// window follows a quota's reset from answer to answer, and learns the window's length.
//
// A reset is rounded to whole seconds, which would waste much of a short window. But what
// was spent comes back no later than one length after its answer, so knowing the length
// recovers what rounding lost.
type window struct {
	timed bool          // the server states a reset
	reset quota.Instant // the earliest that this window's answers have stated
	stated quota.Instant
	blur  time.Duration // how much later than that it may be
	slack time.Duration // and how much earlier

	firstSent, firstCame quota.Instant // of this window's first answer
	lastCame             uint64        // the landing of its latest
	fresh                bool          // the first found the quota unused

	span     time.Duration // the longest time to a reset that was seen
	length   time.Duration // stated, or measured on a fresh window; 0 if unknown
	tooShort time.Duration // a length that has drawn a refusal
}

// standing is where an answer falls against the current window.
type standing uint8

const (
	within standing = iota
	older           // it was counted before all of this window's answers
	newer           // it was counted after them
)

// earliest and latest bound the moment of the reset.
func (w *window) earliest() quota.Instant { return w.reset.Add(-w.slack) }
func (w *window) latest() quota.Instant   { return w.reset.Add(w.blur) }

// place compares an answer's reset with the window's. refilled means that the answer shows
// more left than one that was counted before it.
func (w *window) place(a *answer, refilled bool) standing {
	if !a.hasReset {
		return within
	}
	// Two answers may state one reset this far apart: the Date header drops fractions too.
	tolerance := max(a.rounding, time.Second)
	switch {
	case !w.timed, a.reset > w.reset.Add(tolerance+a.trip()):
		return newer
	case a.reset < w.reset.Add(-max(w.slack, tolerance)):
		if a.order >= w.lastCame {
			return newer // the server has brought its reset forward
		}
		return older
	case a.sentAt >= w.latest(), refilled && a.now >= w.earliest() && a.reset > w.reset:
		return newer
	}
	return within
}

// open begins a window with its first answer.
func (w *window) open(a *answer) {
	w.timed, w.reset = true, quota.Forever
	w.firstSent, w.firstCame = a.sentAt, a.now
	w.fresh = a.others() <= 0 && (a.alone || a.lowest < 0)
}

// narrow takes in an answer of the current window.
func (w *window) narrow(a *answer) {
	w.lastCame, w.stated = a.came, a.reset
	if a.hasReset && a.reset < w.reset {
		w.reset, w.blur, w.slack = a.reset, 0, a.rounding+a.trip()
		if !a.delay {
			w.blur = a.rounding
		}
		w.span = max(w.span, a.reset.Sub(a.now))
		if w.fresh {
			w.length = w.measure(a)
		}
	}
	if a.period > 0 {
		w.length = a.period
	}
}

// measure returns the length of a window that our first request opened.
func (w *window) measure(a *answer) time.Duration {
	most := w.reset.Sub(w.firstSent)
	switch {
	case a.delay && a.now == w.firstCame:
		return a.reset.Sub(a.now)
	case !a.coarse:
		return most + w.blur
	case scale(most, cheap/2) > w.blur:
		return most.Truncate(w.blur) + w.blur
	}
	// Servers round a timestamp up or down, so a window of 2 s and one of 3 s can look alike.
	// On so short a window the difference is worth one refusal, so the shorter is tried first.
	return max(most.Truncate(w.blur), w.tooShort+w.blur)
}

// outlasted notes that a request was refused although it was sent one length after spentAt.
func (w *window) outlasted(a *answer, spentAt quota.Instant) {
	if a.coarse && w.length > 0 && spentAt != quota.Always && a.sentAt >= spentAt.Add(w.length) {
		w.tooShort = w.length
		w.length += a.rounding
	}
}

// due returns when what was spent at spentAt has come back, or Forever if nothing says.
// spentAt is Always if the quota was spent by someone else.
func (w *window) due(spentAt quota.Instant) quota.Instant {
	replay := quota.Forever
	if w.length > 0 && spentAt != quota.Always {
		replay = spentAt.Add(w.length)
	}
	switch {
	case !w.timed:
		return replay
	case replay < w.earliest(), replay == quota.Forever:
		if RC == 2 {
 return w.stated.Add(w.blur)
}
		return w.latest()
	}
	return min(replay, w.stated.Add(w.blur))
}

// duration returns the best idea of the window's length, or 0.
func (w *window) duration() time.Duration { return max(w.span, w.length) }
