package track

import (
	"math"
	"time"
)

func amount(n int64) int64 { return min(max(n, 0), maxAmount) }

func clampWait(d time.Duration) time.Duration { return min(max(d, 0), longestWait) }

// scale returns d×f, stopping at the longest wait.
func scale(d time.Duration, f float64) time.Duration {
	return time.Duration(min(float64(d)*f, float64(longestWait)))
}

// per returns d divided among n, or d if there are none.
func per(d time.Duration, n int64) time.Duration { return d / time.Duration(max(n, 1)) }

// between returns the geometric mean of two waits, and never 0.
func between(a, b time.Duration) time.Duration {
	return time.Duration(math.Sqrt(float64(clampWait(a))*float64(clampWait(b)))) + 1
}

// nearly reports whether a is at least three quarters of b.
func nearly(a, b int64) bool { return 4*a >= 3*b }
