package arena

import "time"

// A shallow bucket holds a tenth of its limit, but enough to absorb the network's jitter.
const (
	shallowDivisor  = 10
	minShallowDepth = 3
)

// A bucket holds up to depth permits, and regains one every gap. Its reset is when it is full.
type bucket struct {
	limit int // only reported
	depth int
	gap   time.Duration

	fullAt time.Time
}

func newBucket(limit int, window time.Duration) limiter {
	return &bucket{limit: limit, depth: limit, gap: window / time.Duration(limit)}
}

func newShallowBucket(limit int, window time.Duration) limiter {
	depth := max(minShallowDepth, limit/shallowDivisor)
	return &bucket{limit: limit, depth: depth, gap: window / time.Duration(limit)}
}

func (b *bucket) take(now time.Time) bool {
	state := b.state(now)
	if state.remaining == 0 {
		return false
	}
	b.fullAt = state.reset.Add(b.gap)
	return true
}

func (b *bucket) state(now time.Time) quotaState {
	if b.fullAt.Before(now) {
		return quotaState{limit: b.limit, remaining: b.depth, reset: now, next: now}
	}
	missing := divideUp(b.fullAt.Sub(now), b.gap)
	if missing < b.depth {
		return quotaState{limit: b.limit, remaining: b.depth - missing, reset: b.fullAt, next: now}
	}
	next := b.fullAt.Add(-time.Duration(b.depth-1) * b.gap)
	return quotaState{limit: b.limit, reset: b.fullAt, next: next}
}

// A steppedBucket holds up to limit permits, and regains step of them together at each
// multiple of interval. Its reset is when it is full.
type steppedBucket struct {
	limit    int
	step     int
	interval time.Duration

	missing  int
	refilled time.Time
}

func newSteppedBucket(limit int, window time.Duration, step int) limiter {
	interval := window * time.Duration(step) / time.Duration(limit)
	return &steppedBucket{limit: limit, step: step, interval: interval}
}

func (b *steppedBucket) refill(now time.Time) {
	latest := now.Truncate(b.interval)
	if b.missing > 0 {
		steps := int(latest.Sub(b.refilled) / b.interval)
		b.missing = max(b.missing-steps*b.step, 0)
	}
	b.refilled = latest
}

func (b *steppedBucket) take(now time.Time) bool {
	b.refill(now)
	if b.missing == b.limit {
		return false
	}
	b.missing++
	return true
}

func (b *steppedBucket) state(now time.Time) quotaState {
	b.refill(now)
	stepsToFull := (b.missing + b.step - 1) / b.step
	reset := b.refilled.Add(time.Duration(stepsToFull) * b.interval)
	if b.missing == b.limit {
		return quotaState{limit: b.limit, reset: reset, next: b.refilled.Add(b.interval)}
	}
	return quotaState{limit: b.limit, remaining: b.limit - b.missing, reset: reset, next: now}
}
