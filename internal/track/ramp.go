package track

import (
	"math"
	"time"

	"github.com/sluice/sluice/quota"
)

// ramp limits how many requests wait for answers at once, while it is unknown how many
// the server will take. It starts at one. A refusal would come back quickly, so the width
// grows with time as well as with answers, and a slow host is not waited for.
type ramp struct {
	width   float64
	widened quota.Instant // when the width was last filled
}

func newRamp() ramp { return ramp{width: 1, widened: quota.Always} }

func (r *ramp) full(waiting int64) bool { return float64(waiting+1) > r.width }

// next returns when time alone makes room for one more request.
func (r *ramp) next(now quota.Instant, c *quota.Claim) quota.Instant {
	rate := float64(rampRate)
	if c.LastCall != quota.Forever {
		// The ramp is made steep enough for the whole queue to leave in the time that it can spare.
		spare := max(scale(c.LastCall.Sub(r.widened), rampPart), silence).Seconds()
		rate = max(rate, (r.width+float64(c.Waiting))/(spare*spare))
	}
	// This is the time that rate×t² takes to rise by one.
	return r.widened.Add(scale(time.Second, 1/(2*math.Sqrt(rate*r.width))))
}

// take notes a request that leaves while others are waiting for answers.
func (r *ramp) take(now quota.Instant, c *quota.Claim, waiting int64) {
	switch {
	case r.full(waiting):
		// Counting from when it was due keeps a late timer from slowing the ramp.
		r.widened = min(max(r.next(now, c), now.Add(-silence/100)), now)
		r.width = max(r.width+1, float64(waiting+1))
	case r.widened < now.Add(-silence) || waiting == 0:
		r.widened = now
	}
}

// accept widens the ramp for an answer, unless most of its width is unused.
func (r *ramp) accept(waiting, covers int64) {
	switch {
	case float64(2*waiting) < r.width-1:
	case covers >= 0:
		r.width++
	default:
		r.width += min(r.width/doublingWidth, 1)
	}
	r.width = max(r.width, float64(covers/rivals))
}
