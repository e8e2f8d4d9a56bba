package arena

import (
	"math"
	"time"
)

// An anchor says where fixed windows begin.
type anchor int

const (
	onDemand       anchor = iota // at the first request after the previous window ended
	onClock                      // at multiples of the window's length
	onFirstRequest               // back to back, from the first request ever
)

// A fixedWindow counts requests, and forgets them all at its reset.
type fixedWindow struct {
	limit  int
	window time.Duration
	anchor anchor

	used int
	end  time.Time
}

func fixedWindows(a anchor) algorithm {
	return func(limit int, window time.Duration) limiter {
		return &fixedWindow{limit: limit, window: window, anchor: a}
	}
}

// current describes the window in which a request at now would fall, without opening it.
func (f *fixedWindow) current(now time.Time) (used int, end time.Time) {
	switch {
	case now.Before(f.end):
		return f.used, f.end
	case f.anchor == onClock:
		return 0, now.Truncate(f.window).Add(f.window)
	case f.anchor == onFirstRequest && !f.end.IsZero():
		elapsed := now.Sub(f.end) % f.window
		return 0, now.Add(f.window - elapsed)
	default:
		return 0, now.Add(f.window)
	}
}

func (f *fixedWindow) take(now time.Time) bool {
	f.used, f.end = f.current(now)
	if f.used >= f.limit {
		return false
	}
	f.used++
	return true
}

func (f *fixedWindow) state(now time.Time) quotaState {
	used, end := f.current(now)
	if used >= f.limit {
		return quotaState{limit: f.limit, reset: end, next: end}
	}
	return quotaState{limit: f.limit, remaining: f.limit - used, reset: end, next: now}
}

// A rollingLog remembers each accepted request for a window. Its reset is when the
// oldest one expires.
type rollingLog struct {
	limit  int
	window time.Duration
	// slot, if not 0, dates each request from the start of its slot, like a server that
	// keeps a counter per slot in place of a log.
	slot time.Duration

	log []time.Time
}

func newRollingLog(limit int, window time.Duration) limiter {
	return &rollingLog{limit: limit, window: window}
}

func (r *rollingLog) expire(now time.Time) {
	for len(r.log) > 0 && now.Sub(r.log[0]) >= r.window {
		r.log = r.log[1:]
	}
}

func (r *rollingLog) take(now time.Time) bool {
	r.expire(now)
	if len(r.log) >= r.limit {
		return false
	}
	r.log = append(r.log, now.Truncate(r.slot))
	return true
}

func (r *rollingLog) state(now time.Time) quotaState {
	r.expire(now)
	if len(r.log) == 0 {
		return quotaState{limit: r.limit, remaining: r.limit, reset: now, next: now}
	}
	reset := r.log[0].Add(r.window)
	if len(r.log) >= r.limit {
		return quotaState{limit: r.limit, reset: reset, next: reset}
	}
	return quotaState{limit: r.limit, remaining: r.limit - len(r.log), reset: reset, next: now}
}

// A slidingEstimate counts in windows aligned with the clock, and weighs the previous
// one by how much of it is still in view. Its reset is the end of the current window,
// at which nothing refills.
type slidingEstimate struct {
	limit          int
	window         time.Duration
	countsRefusals bool
	retryAfter     time.Duration // see quotaState

	start    time.Time // of the current window
	previous int
	current  int
}

// roundingMargin keeps a moment worked out in floating point from being slightly early.
const roundingMargin = time.Microsecond

func newSlidingEstimate(limit int, window time.Duration) limiter {
	return &slidingEstimate{limit: limit, window: window}
}

func (s *slidingEstimate) advance(now time.Time) {
	start := now.Truncate(s.window)
	if !start.After(s.start) {
		return
	}
	s.previous = s.current
	if start.Sub(s.start) > s.window {
		s.previous = 0
	}
	s.start = start
	s.current = 0
}

func (s *slidingEstimate) used(now time.Time) int {
	inView := 1 - float64(now.Sub(s.start))/float64(s.window)
	return s.current + int(math.Ceil(float64(s.previous)*inView))
}

func (s *slidingEstimate) take(now time.Time) bool {
	s.advance(now)
	accepted := s.used(now) < s.limit
	if accepted || s.countsRefusals {
		s.current++
	}
	return accepted
}

func (s *slidingEstimate) state(now time.Time) quotaState {
	s.advance(now)
	end := s.start.Add(s.window)
	state := quotaState{limit: s.limit, reset: end, retryAfter: s.retryAfter}
	state.remaining = max(s.limit-s.used(now), 0)
	switch {
	case state.remaining > 0:
		state.next = now
	case s.current < s.limit:
		state.next = s.start.Add(s.timeToFade(s.previous, s.limit-s.current-1))
	default: // The current window is full, and fades only once it is the previous one.
		state.next = end.Add(s.timeToFade(s.current, s.limit-1))
	}
	return state
}

// timeToFade returns how far into a window the previous one's count weighs only target.
func (s *slidingEstimate) timeToFade(count, target int) time.Duration {
	outOfView := 1 - float64(target)/float64(count)
	return time.Duration(float64(s.window)*outOfView) + roundingMargin
}
