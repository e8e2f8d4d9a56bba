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

// rate returns how many requests the ramp lets out in its first second.
func (r *ramp) rate(c *quota.Claim) float64 {
	if c.LastCall == quota.Forever {
		return rampRate
	}
	// The ramp is made steep enough for the whole queue to leave in the time that it can spare.
	spare := max(scale(c.LastCall.Sub(r.widened), rampPart), silence).Seconds()
	return max(rampRate, (r.width+float64(c.Waiting))/(spare*spare))
}

// next returns when time alone adds one to the width.
func (r *ramp) next(c *quota.Claim) quota.Instant {
	return r.widened.Add(scale(time.Second, 1/(2*math.Sqrt(r.rate(c)*r.width))))
}

// take notes a request that leaves while waiting others are unanswered. Time widens the
// ramp only while it is what holds requests back.
func (r *ramp) take(now quota.Instant, c *quota.Claim, waiting int64) {
	binding := r.full(waiting) || r.full(waiting+1) && c.Waiting > 1
	due := r.next(c)
	switch {
	case waiting == 0 && (!binding || r.widened < now.Add(-silence)), !binding && r.widened < now.Add(-silence):
		r.widened = now
	case binding && (now >= due || r.full(waiting)):
		// Counting from when it was due keeps a late timer from slowing the ramp.
		r.widened = min(max(due, now.Add(-silence/100)), now)
		r.width = max(r.width+1, float64(waiting+1))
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
