package track

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// window follows a quota's reset from answer to answer, and learns the length of its window.
//
// The length matters because a reset is usually rounded to whole seconds, and waiting out that
// rounding could waste half of a 2 s window. But what a request spent comes back no later than one
// length after its answer. So with the length, our own history times the refill more precisely.
type window struct {
	hasReset   bool          // the server has stated a reset
	reset      quota.Instant // the earliest that the current window's answers have stated
	lastStated quota.Instant // the one that the latest answer stated

	// The true reset may be this much earlier, or later, than reset.
	earlyBy, lateBy time.Duration

	firstSentAt, firstHeardAt quota.Instant // of the current window's first answer
	lastArrival               uint64        // of its latest answer

	// openedByUs means that our request was the first of the current window. The time from that
	// request to the reset is then the whole length.
	openedByUs bool

	length       time.Duration // stated or measured; 0 if it is unknown
	calendar     *calendar     // nil unless the user has documented one
	longestReset time.Duration // the longest time to a reset that has been seen

	tooShort     time.Duration // a guess at the length that has drawn a refusal
	wrongGuesses int           // how many guesses have
}

// windowPosition says which window an observation belongs to, compared with the current one.
type windowPosition uint8

const (
	sameWindow    windowPosition = iota
	earlierWindow                // it was counted before all of the current window's answers
	laterWindow                  // it was counted after them
)

func (w *window) earliestReset() quota.Instant { return w.reset.Add(-w.earlyBy) }

func (w *window) latestReset() quota.Instant { return w.reset.Add(w.lateBy) }

// likelyLength returns the best idea of the window's length, or 0 if there is none.
func (w *window) likelyLength() time.Duration { return max(w.longestReset, w.length) }

// resetIsCoarse reports whether the reset is a timestamp in whole seconds, which may have been rounded down.
func (w *window) resetIsCoarse() bool { return w.lateBy >= headerRounding }

// locate tells by its reset which window an observation belongs to.
func (w *window) locate(o *observation) windowPosition {
	if !o.hasReset {
		return sameWindow
	}
	// Two answers can state one reset this far apart. Even a precise timestamp may have been
	// measured against the Date header, which has whole seconds.
	tolerance := max(o.rounding, headerRounding)
	if !w.hasReset || o.reset > w.reset.Add(tolerance+o.roundTrip()) {
		return laterWindow
	}
	if o.reset < w.reset.Add(-max(w.earlyBy, tolerance)) {
		if o.sentAfter >= w.lastArrival {
			return laterWindow // it cannot be an old answer, so the server has brought its reset forward
		}
		return earlierWindow
	}

	// The resets are too close to tell apart, as they are in a window of about a second.
	refilledAtReset := o.showsRefill && o.heardAt >= w.earliestReset() && o.reset > w.reset
	if o.sentAt >= w.latestReset() || refilledAtReset {
		return laterWindow
	}
	return sameWindow
}

// add takes in an observation of the current window or of a later one.
func (w *window) add(o *observation, position windowPosition) {
	if position == laterWindow {
		w.hasReset = true
		w.reset = quota.Forever
		w.firstSentAt = o.sentAt
		w.firstHeardAt = o.heardAt
		w.openedByUs = o.usedBefore() <= 0 && (o.alone || o.lowestBefore == noCount)
	}
	w.lastArrival = o.arrival
	w.lastStated = o.reset
	w.calendar = o.calendar

	// A stated reset errs on the late side, so the earliest is the best. That is why a later answer
	// can improve on the first: each timestamp is placed by a Date header, with its own error.
	improvesReset := o.hasReset && o.reset < w.reset
	improvesTimestamp := improvesReset && o.isCoarseTimestamp
	if w.openedByUs && (position == laterWindow || improvesTimestamp) {
		w.measure(o)
	}
	if improvesReset {
		w.reset = o.reset
		w.earlyBy = o.rounding + o.roundTrip()
		w.lateBy = o.rounding
		if o.isRoundedDelay {
			w.lateBy = 0
		}
		w.longestReset = max(w.longestReset, o.reset.Sub(o.heardAt))
	}
	if o.windowLength > 0 {
		w.length = o.windowLength
	}
}

// measure learns the length from an observation of a window that we opened.
func (w *window) measure(o *observation) {
	if o.isRoundedDelay {
		w.length = o.reset.Sub(o.heardAt)
		return
	}
	length := o.reset.Sub(w.firstSentAt) + o.rounding
	if o.isCoarseTimestamp {
		// Some servers round a timestamp up and some down, so windows of 2 s and of 3 s can look
		// alike. If the difference is worth one refusal, the shorter is guessed first.
		length = length.Truncate(o.rounding)
		if isWorthARefusal(o.rounding, length) {
			length -= o.rounding
		}
		length = max(length, w.tooShort+o.rounding)
	}

	isClose := (length - w.length).Abs() <= o.rounding
	switch {
	case w.length == 0:
		w.length = length
	case isClose:
		w.length = min(w.length, length) // each measurement is too long by up to one rounding
	default:
		w.length = max(w.length, length) // the shorter is of a window that had begun before our request
	}
}

// isWorthARefusal reports whether it is better to risk a refusal than to lose so much of each window.
func isWorthARefusal(loss, length time.Duration) bool { return loss > scaleWait(length, refusalWorth) }

// maxWrongGuesses is how often the length may be corrected. Rounding can explain only two seconds,
// one from the timestamp and one from the Date header. Further refusals have another cause.
const maxWrongGuesses = 2

// correctGuess takes in a refusal from an empty window, whose quota we had spent from spentAt on.
// If the request waited a whole length, and that length was only a guess at how the server rounds,
// correctGuess lengthens it and reports true.
func (w *window) correctGuess(o *observation, spentAt quota.Instant) bool {
	wasGuessed := o.isCoarseTimestamp && w.length > 0 && isWorthARefusal(o.rounding, w.length)
	waitedOneLength := spentAt != quota.Always && o.sentAt >= spentAt.Add(w.length)
	if !wasGuessed || !waitedOneLength || w.wrongGuesses >= maxWrongGuesses {
		return false
	}
	w.wrongGuesses++
	w.tooShort = w.length
	w.length += o.rounding
	return true
}

// returnTime returns when what was spent at spentAt comes back, or Always if nothing tells.
// spentAt is Always if it is unknown, as when someone else may have done the spending.
func (w *window) returnTime(spentAt quota.Instant) quota.Instant {
	canCount := w.length > 0 && spentAt != quota.Always
	switch {
	case canCount && w.hasReset:
		return min(spentAt.Add(w.length), w.lastStated.Add(w.lateBy))
	case canCount && w.calendar != nil:
		_, end := w.calendar.windowAt(spentAt)
		return end
	case canCount:
		return spentAt.Add(w.length)
	case w.hasReset:
		return w.latestReset()
	}
	return quota.Always
}
