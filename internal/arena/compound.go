package arena

import "time"

// A stackedLimit accepts what both of its limiters accept, and reports the tighter one.
type stackedLimit struct {
	short limiter
	long  limiter
}

func (s *stackedLimit) take(now time.Time) bool {
	if s.state(now).remaining == 0 {
		return false
	}
	s.short.take(now)
	s.long.take(now)
	return true
}

func (s *stackedLimit) state(now time.Time) quotaState {
	short := s.short.state(now)
	long := s.long.state(now)
	if short.remaining < long.remaining || short.next.After(long.next) {
		return short
	}
	return long
}

// A changingLimit is a fixed window whose limit changes once it has accepted a number of
// requests. Counting requests and not time puts the change midway for any client.
type changingLimit struct {
	fixedWindow
	newLimit    int
	untilChange int
}

func (c *changingLimit) take(now time.Time) bool {
	if !c.fixedWindow.take(now) {
		return false
	}
	c.untilChange--
	if c.untilChange == 0 {
		c.limit = c.newLimit
	}
	return true
}

// A lockout refuses everything for a penalty once its limiter has refused a request.
// Requests during the penalty do not prolong it. The penalty is at least a window, so
// that the limiter has room again when it ends.
type lockout struct {
	limiter
	penalty time.Duration

	until time.Time
}

func (l *lockout) take(now time.Time) bool {
	if now.Before(l.until) {
		return false
	}
	accepted := l.limiter.take(now)
	if !accepted {
		l.until = now.Add(l.penalty)
	}
	return accepted
}

func (l *lockout) state(now time.Time) quotaState {
	state := l.limiter.state(now)
	if now.Before(l.until) {
		return quotaState{limit: state.limit, reset: l.until, next: l.until}
	}
	return state
}

// A costlyLimit reports its quota in units, of which each request costs several.
type costlyLimit struct {
	limiter
	cost  int
	spare int // units too few to pay for a request, so a refusal may show some remaining
}

func (c *costlyLimit) state(now time.Time) quotaState {
	state := c.limiter.state(now)
	state.limit = state.limit*c.cost + c.spare
	state.remaining = state.remaining*c.cost + c.spare
	return state
}
