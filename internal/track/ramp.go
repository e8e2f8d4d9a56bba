package track

import (
	"math"
	"time"

	"github.com/sluice/sluice/quota"
)

const (
	// rampRate sets how fast time alone widens the ramp. After t seconds with no answer the width
	// is about rampRate×t². So a tight limit sees only a few requests before its first refusal is
	// back, and a slow host still has 200 within 4 s.
	rampRate = 14

	// rampDeadlinePart is the part of the time to its last call that a job may spend in the ramp.
	rampDeadlinePart = 1.0 / 6

	// quickAnswer is the round trip below which answers come soon enough to do half of the widening.
	quickAnswer = refusalTime / 2

	// maxTimerDelay is how late a job may start and still count as having started on time.
	maxTimerDelay = 10 * time.Millisecond

	// doublingWidth is the width at which a ramp without counts doubles in each round trip. A host
	// that takes so many requests at once is unlikely to have a tight limit.
	doublingWidth = 40

	// maxGrowthPerAnswer keeps a wide ramp from growing more than fourfold in a round trip.
	maxGrowthPerAnswer = 3
)

// ramp limits how many requests are unanswered at once, while it is unknown how many the server
// will take. It is like TCP's slow start, except that it also widens with time. A refusal would
// have come back quickly, so there is no need to wait for a slow host's answers.
type ramp struct {
	width     float64
	widenedAt quota.Instant // when time last added to the width
	isQuick   bool          // the latest answer took less than quickAnswer

	// isOff means that a documented limit or the server's own word keeps requests in bounds.
	isOff bool
}

func newRamp() ramp { return ramp{width: 1, widenedAt: quota.Always} }

// isFull reports whether there is no room for another request beside the unanswered ones.
func (r *ramp) isFull(unanswered int64) bool { return float64(unanswered+1) > r.width }

// halve narrows the ramp after a refusal.
func (r *ramp) halve() { r.width = max(r.width/2, 1) }

// nextWidening returns when time alone adds one to the width. peers is Learner.Peers.
func (r *ramp) nextWidening(c *quota.Claim, peers int64) quota.Instant {
	rate := rampRate / float64(1+peers)
	if r.isQuick {
		rate /= 2
	}
	if c.LastCall != quota.Forever {
		// The ramp is made steep enough for the whole queue to leave in the time that the job can spare.
		spare := max(scaleWait(c.LastCall.Sub(r.widenedAt), rampDeadlinePart), time.Millisecond).Seconds()
		rate = max(rate, (r.width+float64(c.Waiting))/(spare*spare))
	}
	// This is the slope of rate×t² at the present width.
	growthPerSecond := 2 * math.Sqrt(rate*r.width)
	return r.widenedAt.Add(scaleWait(time.Second, 1/growthPerSecond))
}

// send records a request that leaves beside so many unanswered ones. Time widens the ramp only
// while the ramp is what holds requests back. Otherwise an idle minute would open it wide.
func (r *ramp) send(now quota.Instant, c *quota.Claim, unanswered, peers int64) {
	exceedsWidth := r.isFull(unanswered)
	if !exceedsWidth && r.widenedAt < now.Add(-refusalTime) {
		r.widenedAt = now // the ramp has held nothing back lately
		return
	}
	due := r.nextWidening(c, peers)
	fillsWhenDue := r.isFull(unanswered+1) && now >= due
	if exceedsWidth || fillsWhenDue {
		// The next step is counted from when this one was due, so that late timers do not slow the ramp.
		r.widenedAt = min(max(due, now.Add(-maxTimerDelay)), now)
		r.width = max(r.width+1, float64(unanswered+1))
	}
}

// accept widens the ramp for an accepted request. unanswered includes that request. covered is how
// many more requests the counts allow, or noCount.
func (r *ramp) accept(roundTrip time.Duration, unanswered, covered int64) {
	r.isQuick = roundTrip < quickAnswer
	switch {
	case float64(2*unanswered) < r.width-1:
		// Less than half of the width is in use, so the answer is no evidence that more would be safe.
	case covered != noCount:
		r.width++ // one more for each answer doubles the width in a round trip
	default:
		// Without counts each extra request risks a refusal, so growth is slight until the ramp is wide.
		nearness := r.width / doublingWidth
		r.width += min(nearness*nearness*nearness, maxGrowthPerAnswer)
	}
	// Even if every possible rival is starting too, this part of the credit is safe.
	r.width = max(r.width, float64(covered/maxRivals))
}
