package track

import (
	"github.com/sluice/sluice/quota"
)

// crowd learns a cap on concurrency: refusals that follow the number of requests in
// flight, and not their rate.
type crowd struct {
	width    int64 // how many the server was holding when it refused; 0 if there is no cap
	accepted int64 // since then
	cutAt    quota.Instant
	strikes  int
	best int64
	cycle float64
}

// next returns when one more request may be in flight.
func (c *crowd) next(fs *flights) quota.Instant {
	extra := float64(c.accepted) * jitter / c.cycle
	if c.width == 0 || float64(fs.waiting+1) <= float64(c.width)+extra*extra {
		return quota.Always
	}
	return max(fs.lastSent(), c.cutAt).Add(healthProbe)
}

func (c *crowd) accept(sentAt quota.Instant) {
	c.accepted++
	if sentAt >= c.cutAt {
		c.strikes = 0
	}
}

// crowded reports whether most of the requests in flight are being worked on: they have
// taken several times as long as a refusal.
func crowded(b *setback, fs *flights) bool {
	heldSince := b.now.Add(-convincing * b.now.Sub(b.sentAt))
	held := fs.waiting
	for f := fs.inAir.Back(); f != nil && f.sentAt > heldSince; f = fs.inAir.Prev(f) {
		held--
	}
	return 2*held > fs.waiting
}

// explains reports whether a refusal can be put down to the requests that are in flight,
// and if so narrows the width.
func (c *crowd) explains(b *setback, fs *flights) bool {
	if c.width == 0 {
		return false
	}
	if b.sentAt < c.cutAt {
		c.width = max(min(c.width, fs.waiting), 1)
		return true
	}
	if f := fs.inAir.Back(); c.accepted > c.width || f != nil && f.sentAt >= c.cutAt && f.sentAt < b.sentAt.Add(-b.now.Sub(b.sentAt)) {
		c.strikes = 0
	}
	c.strikes++
	c.best = max(c.best, c.width)
	if fs.waiting == 0 || c.strikes > convincing || 3*fs.waiting < 2*c.best-2 {
		*c = crowd{}
		return false
	}
	if fs.waiting > c.width {
		c.cycle = 1
	} else {
		c.cycle = min(c.cycle*stretch, convincing)
	}
	c.width, c.accepted, c.cutAt = fs.waiting, 0, b.now
	return true
}
