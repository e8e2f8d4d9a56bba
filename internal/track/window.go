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
	last  quota.Instant // the one that the latest of them stated
	blur  time.Duration // how much later than stated the reset may be
	slack time.Duration // and how much earlier

	firstSent, firstCame quota.Instant // of this window's first answer
	lastCame             uint64        // the landing of its latest

	span     time.Duration // the longest time to a reset that was seen
	length   time.Duration // stated or measured; 0 if unknown
	tooShort time.Duration // a length that has drawn a refusal
	guesses  int           // how many have
	opened   bool          // our request opened this window, so it shows the length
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

// duration returns the best idea of the window's length, or 0.
func (w *window) duration() time.Duration { return max(w.span, w.length) }

// place compares an answer's reset with the window's.
func (w *window) place(a *answer) standing {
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
	case a.sentAt >= w.latest(), a.refilled && a.now >= w.earliest() && a.reset > w.reset:
		return newer
	}
	return within
}

// add takes in an answer that is not older than the window.
func (w *window) add(a *answer, place standing) {
	if place == newer {
		w.timed, w.reset = true, quota.Forever
		w.firstSent, w.firstCame = a.sentAt, a.now
		w.opened = a.others() <= 0 && (a.alone || a.lowest < 0)
	}
	// A timestamp from a skewed clock is placed by the Date header, so later answers may sharpen it.
	if w.opened && (place == newer || a.coarse && a.hasReset && a.reset < w.reset) {
		w.measure(a)
	}
	w.lastCame, w.last = a.came, a.reset
	if a.hasReset && a.reset < w.reset {
		w.reset, w.blur, w.slack = a.reset, a.rounding, a.rounding+a.trip()
		if a.delay {
			w.blur = 0
		}
		w.span = max(w.span, a.reset.Sub(a.now))
	}
	if a.period > 0 {
		w.length = a.period
	}
}

// measure learns the length of a window that we opened from one of its answers.
func (w *window) measure(a *answer) {
	if a.delay {
		w.length = a.reset.Sub(a.now)
		return
	}
	length := a.reset.Sub(w.firstSent) + a.rounding
	if a.coarse {
		// Servers round a timestamp up or down, so a window of 2 s and one of 3 s can look
		// alike. Where the difference is worth one refusal, the shorter is tried first.
		length = length.Truncate(a.rounding)
		if a.rounding > scale(length, cheap) {
			length -= a.rounding
		}
		length = max(length, w.tooShort+a.rounding)
	}
	// Each measure is late by up to one rounding, so of two that are close the less is better.
	// Of two that are not, the less is of a window that had begun before we came.
	near := (length - w.length).Abs() <= a.rounding
	if w.length == 0 || near && length < w.length || !near && length > w.length {
		w.length = length
	}
}

// lengthen learns from the refusal of a request that was sent one length after spentAt. It
// reports whether that length was a guess at how the server rounds, which it then corrects.
func (w *window) lengthen(a *answer, spentAt quota.Instant) bool {
	guessed := a.coarse && w.length > 0 && a.rounding > scale(w.length, cheap) && w.guesses < 2
	if !guessed || spentAt == quota.Always || a.sentAt < spentAt.Add(w.length) {
		return false
	}
	w.guesses++
	w.tooShort = w.length
	w.length += a.rounding
	return true
}

// due returns when what was spent at spentAt has come back, or Forever if nothing says.
// spentAt is Always if someone else may have spent it.
func (w *window) due(spentAt quota.Instant) quota.Instant {
	canReplay := w.length > 0 && spentAt != quota.Always
	switch {
	case canReplay && w.timed:
		return min(spentAt.Add(w.length), w.last.Add(w.blur))
	case canReplay:
		return spentAt.Add(w.length)
	case w.timed:
		return w.latest()
	}
	return quota.Forever
}
