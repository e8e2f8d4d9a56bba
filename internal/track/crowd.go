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
}

// next returns when one more request may be in flight.
func (c *crowd) next(fs *flights) quota.Instant {
	extra := float64(c.accepted) * jitter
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

// explains reports whether a refusal can be put down to the requests that are in flight,
// and if so narrows the width.
func (c *crowd) explains(b *setback, fs *flights) bool {
	// A request that has taken twice as long as this refusal is being worked on.
	heldSince := b.sentAt.Add(-b.now.Sub(b.sentAt))
	held := fs.waiting
	f := fs.inAir.Back()
	for ; f != nil && f.sentAt > heldSince; f = fs.inAir.Prev(f) {
		held--
	}
	if c.width > 0 && b.sentAt < c.cutAt {
		c.width = max(min(c.width, fs.waiting), 1)
		return true
	}
	if f != nil && f.sentAt >= c.cutAt {
		c.strikes = 0
	}
	c.strikes++
	if held == 0 && c.width == 0 || c.strikes > convincing {
		*c = crowd{}
		return false
	}
	c.width, c.accepted, c.cutAt = max(fs.waiting, 1), 0, b.now
	return true
}
