package main

import (
	"math"
	"time"

	"github.com/sluice/sluice/quota"
)

// schedule returns the least time from a batch's first arrival at a server to its nth,
// counting from 1, if none is to be refused. The first arrives at the given time.
type schedule func(n int, first time.Time) time.Duration

// step is the time for one request at the limit's mean rate.
func step(limit quota.Limit) time.Duration { return limit.Per / time.Duration(limit.Count) }

// inWindows is the schedule when the whole count returns at once, a period after it was
// taken. That is so of a fixed window that opens at the first request. It is also so of
// a rolling log, since requests that arrive together leave the log together.
func inWindows(limit quota.Limit) schedule {
	return func(n int, _ time.Time) time.Duration {
		return time.Duration(int64(n-1)/limit.Count) * limit.Per
	}
}

// inDrips is the schedule when, after a full burst, one request returns at a time.
func inDrips(burst int64, every time.Duration) schedule {
	return func(n int, _ time.Time) time.Duration {
		return time.Duration(max(0, int64(n)-burst)) * every
	}
}

// A sliding estimate is this window's count, plus the last window's count weighted by
// how much of this window is left. The three schedules below are for such estimates.
// Taking all that is allowed is fastest on each: a request that is held back makes room
// for at most one more in the next window.

// httprateSchedule returns nothing until the current window ends, and then one request
// a step. The windows are counted from when the limiter was made.
func httprateSchedule(limit quota.Limit, made time.Time) schedule {
	drips := inDrips(limit.Count, step(limit))
	return func(n int, first time.Time) time.Duration {
		if int64(n) <= limit.Count {
			return 0
		}
		return limit.Per - first.Sub(made)%limit.Per + drips(n, first)
	}
}

// haproxySchedule returns nothing for one period from the first request, and then one
// request a step. haproxy rounds its estimate down, so each returns as its step begins.
func haproxySchedule(limit quota.Limit) schedule {
	drips := inDrips(limit.Count+1, step(limit))
	return func(n int, first time.Time) time.Duration {
		if int64(n) <= limit.Count {
			return 0
		}
		return limit.Per + drips(n, first)
	}
}

// fiberSchedule follows a clock that moves a whole second at a time, counting from
// clockStart. The first window opens at the tick before the first request.
//
// In a window's last second, the window before it still has one second's weight, so
// fiber never sustains its limit. At 40 in 4 s, its windows admit 40, 30, 32, 32 and so on.
func fiberSchedule(limit quota.Limit, clockStart time.Time) schedule {
	count, window := int(limit.Count), int(limit.Per/time.Second)
	return func(n int, first time.Time) time.Duration {
		if n <= count {
			return 0
		}
		admitted, previous := count, count // by all the windows that have ended, and by the last
		for second := window; ; second++ {
			secondsLeft := window - second%window
			weight := float64(secondsLeft) / float64(window)
			current := count - int(math.Ceil(float64(previous)*weight))
			if admitted+current >= n {
				return time.Duration(second)*time.Second - first.Sub(clockStart)%time.Second
			}
			if secondsLeft == 1 {
				admitted += current
				previous = current
			}
		}
	}
}
