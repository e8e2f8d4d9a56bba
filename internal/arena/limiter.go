package arena

import "time"

// A limiter is a server's rate-limiting algorithm. It is called with times that never go back.
type limiter interface {
	// take counts a request, and reports whether it is accepted.
	take(now time.Time) bool
	// state describes the quota, and has no effect on what is accepted.
	state(now time.Time) quotaState
}

// An algorithm makes a limiter that accepts limit requests per window.
type algorithm func(limit int, window time.Duration) limiter

// A quotaState is everything that a server could say in its headers.
type quotaState struct {
	limit     int
	remaining int
	reset     time.Time // what this means depends on the algorithm

	// next is the first moment at which a request would be accepted. Ideal times rest
	// on it, so it is exact even where the server's Retry-After is not.
	next time.Time
	// retryAfter, if not 0, is the wait that a refusal asks for in place of the true one.
	retryAfter time.Duration
}

// lastAcceptance returns when a limiter accepts the last of count requests, if none
// arrives before first, they are at least spacing apart, and each is as early as it can
// be. No request is refused, so limiters that punish refusals need no special case.
func lastAcceptance(l limiter, count int, first time.Time, spacing time.Duration) time.Time {
	last := first
	earliest := first
	for range count {
		last = l.state(earliest).next
		if !l.take(last) {
			panic("arena: a limiter refused a request at the moment that it had named")
		}
		earliest = last.Add(spacing)
	}
	return last
}
