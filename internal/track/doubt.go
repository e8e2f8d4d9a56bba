package track

import "github.com/sluice/sluice/quota"

// doubt weighs setbacks against accepted requests, so that a flaky host is not taken for
// one that has a limit or is down.
type doubt struct {
	weight   float64       // setbacks that accepted requests have not made up for
	since    quota.Instant // the requests up to here have been weighed
	believed float64       // the weight that last made a wall

	flakyUntil quota.Instant // a refusal has lately been made up for
	noisyUntil quota.Instant // slowing down has lately failed to stop the refusals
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

// add weighs a setback, and reports whether it is more than a stray one. expected means
// that the server is known to have a limit here.
func (d *doubt) add(b *setback, expected bool, accepted *history) bool {
	// What was sent well before this request would have been set back by now.
	settled := b.sentAt.Add(-2 * b.trip())
	if d.weight > 0 && settled > d.since {
		tolerance := d.tolerance(b)
		between := float64(accepted.since(d.since) - accepted.since(settled))
		d.weight = max(d.weight-between*forgiveness*tolerance*tolerance, 0)
		d.since = settled
		if d.weight == 0 && b.refused {
			d.flakyUntil = b.now.Add(4 * linger)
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
	if !b.certain && d.weight <= needed*d.tolerance(b)-1 {
		return false
	}
	d.believed, d.weight = d.weight, 0
	return true
}

// mistaken reports whether the setbacks that were last believed have turned out to be strays.
// Requests that were still unanswered then have made up for them, and for so many more.
// later is how many accepted requests were sent too late to count.
func (d *doubt) mistaken(more int, later int64, accepted *history) bool {
	good := accepted.since(d.since) - later
	return d.believed > 1 && float64(good)*forgiveness >= d.believed+float64(more)
}
