package track

import "github.com/sluice/sluice/quota"

// doubt weighs setbacks against acceptances, so that a flaky host is not taken for one
// that has a limit or is down.
type doubt struct {
	weight float64       // setbacks that acceptances have not made up for
	since  quota.Instant // when the first of them was sent

	flakyUntil quota.Instant // a setback has been made up for lately
	noisyUntil quota.Instant // slowing down has lately failed to stop the refusals
	failing    bool          // the latest setback was not a refusal
}

// tolerance returns by what factor the host must do worse than usual to be believed.
func (d *doubt) tolerance(now quota.Instant) float64 {
	switch {
	case d.failing || now < d.noisyUntil:
		return 4
	case now < d.flakyUntil:
		return 2
	}
	return 1
}

// add weighs a setback, and reports whether it is more than a stray one. expected means
// that the server is known to have a limit here.
func (d *doubt) add(b *setback, expected bool, accepted *history) bool {
	// What was sent a round trip before this request would have been set back by now.
	settled := b.sentAt.Add(-2 * b.now.Sub(b.sentAt))
	if d.weight > 0 && settled > d.since {
		t := d.tolerance(b.now)
		d.weight = max(d.weight-forgiveness*t*t*float64(accepted.since(d.since)-accepted.since(settled)), 0)
		if d.weight == 0 && !d.failing {
			d.flakyUntil = b.now.Add(4 * linger)
		}
		d.since = settled
	}
	if d.weight == 0 {
		d.since = b.sentAt
	}
	d.weight++
	d.failing = !b.refused
	needed := float64(convincing)
	if expected && b.refused {
		needed = 1
	}
	if !b.certain && d.weight <= needed*d.tolerance(b.now)-1 {
		return false
	}
	d.weight = 0
	return true
}
