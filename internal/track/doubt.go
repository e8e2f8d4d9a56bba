package track

import (
	"math"

	"github.com/sluice/sluice/quota"
)

// doubt weighs setbacks against accepted requests, so that a host that fails or refuses at
// random is not taken for one that has a limit or is down.
type doubt struct {
	weight   float64       // setbacks that accepted requests have not made up for
	since    quota.Instant // the requests up to here have been weighed
	believed float64       // the weight that last made a wall

	flakyUntil quota.Instant // a refusal has lately been made up for
	noisyUntil quota.Instant // slowing down has lately failed to stop the refusals
	noise      float64       // how many there were then for each accepted request

	earnest bool // the server is known to have a limit, whatever else it does
	settled bool // that is beyond doubt, or has been put to the test once more
}

// tolerance returns by what factor the host must do worse than usual to be believed.
func (d *doubt) tolerance(b *setback) float64 {
	switch {
	case !b.refused, b.unlikely, b.now < d.noisyUntil:
		return 4
	case b.now < d.flakyUntil:
		return 2
	}
	return 1
}

// forgiveness returns how much of a refusal each accepted request makes up for.
func (d *doubt) forgiveness(now quota.Instant) float64 {
	if now < d.noisyUntil {
		return max(forgiveness, 2*d.noise)
	}
	return forgiveness
}

// add weighs a setback, and reports whether it is more than a stray one. expected means
// that the server is known to have a limit here.
func (d *doubt) add(b *setback, expected bool, accepted *history) bool {
	tolerance := d.tolerance(b)
	// What was sent well before this request would have been set back by now.
	decided := b.sentAt.Add(-2 * b.trip())
	if d.weight > 0 && decided > d.since {
		worth := forgiveness * tolerance * tolerance // so at the most, 3 setbacks in 4 are made up for
		if b.refused && b.now < d.noisyUntil {
			worth = d.forgiveness(b.now)
		}
		between := float64(accepted.since(d.since) - accepted.since(decided))
		d.weight, d.since = max(d.weight-between*worth, 0), decided
		if d.weight == 0 && b.refused {
			d.forgive(b.now)
		}
	}
	if d.weight == 0 {
		d.since = b.sentAt
	}
	d.weight++

	needed := float64(convincing)
	if expected && b.refused {
		needed = 1
	}
	if !b.certain && math.Ceil(d.weight) < needed*d.tolerance(b) {
		return false
	}
	d.believed, d.weight = d.weight, 0
	return true
}

// forgive notes that some refusals have proved to be strays.
func (d *doubt) forgive(now quota.Instant) {
	d.flakyUntil = now.Add(4 * linger)
	if now < d.noisyUntil {
		d.noisyUntil = now.Add(2 * linger)
	}
}

// confirm asks whether a wall was too solid for chance. good is how many requests were accepted
// among its setbacks.
func (d *doubt) confirm(w *wall, good float64) {
	enough := w.setbacks > convincing || w.setbacks >= convincing && w.raised >= d.flakyUntil
	solid := w.pushed && enough && w.setbacks > good
	aboveNoise := w.raised < d.noisyUntil
	if w.latest.refused && (solid || aboveNoise) || w.latest.wait > 0 {
		d.earnest, d.noisyUntil = true, quota.Always
	}
	if w.latest.refused && w.setbacks-good >= 2*convincing {
		d.earnest, d.settled = true, true
	}
}

// suspectsNoise reports whether a pace should be dropped, because slowing down has not stopped
// the refusals. Only speeding up can show whether they depend on the pace. That is costly where
// rivals are the cause, so a limit that seems earnest is tested late, and once.
func (d *doubt) suspectsNoise(s *schedule, now quota.Instant) bool {
	slowdown := float64(s.gap()) / float64(max(s.best, 1))
	rivalsExplain := slowdown < rivals // each of them would slow us by one share
	if slowdown < stretch*stretch || d.earnest && (d.settled || rivalsExplain) {
		return false
	}
	d.settled = d.settled || d.earnest
	d.earnest = false
	d.noisyUntil = now.Add(2 * linger)
	d.noise = min(2/s.count, 0.5) // the fading count holds about two runs
	return true
}
