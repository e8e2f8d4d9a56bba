package arena

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLimiterTimelines(t *testing.T) {
	const window = 10 * time.Second
	// A step offers requests at a number of seconds past the epoch, and expects some accepted.
	type step struct {
		at       float64
		offered  int
		accepted int
	}
	fixed := fixedWindow{limit: 4, window: window}
	for _, test := range []struct {
		name    string
		limiter limiter
		steps   []step
	}{
		{"fixed", fixedWindows(onDemand)(4, window), []step{{3, 9, 4}, {12.999, 1, 0}, {13, 1, 1}, {27, 9, 4}, {36.999, 1, 0}, {37, 9, 4}}},
		{"aligned", fixedWindows(onClock)(4, window), []step{{3, 9, 4}, {9.999, 1, 0}, {10, 9, 4}}},
		{"grid", fixedWindows(onFirstRequest)(4, window), []step{{3, 9, 4}, {12.999, 1, 0}, {27, 9, 4}, {32.999, 1, 0}, {33, 9, 4}}},
		{"rolling", newRollingLog(4, window), []step{{1, 1, 1}, {6, 9, 3}, {10.999, 1, 0}, {11, 9, 1}, {16, 9, 3}}},
		{"slots", &rollingLog{limit: 4, window: window, slot: 5 * time.Second}, []step{{1, 1, 1}, {6, 9, 3}, {9.999, 1, 0}, {10, 9, 1}, {15, 9, 3}}},
		{"sliding", newSlidingEstimate(4, window), []step{{1, 8, 4}, {12.499, 1, 0}, {12.5, 9, 1}, {17.5, 9, 2}, {30, 9, 4}}},
		{"refusals count", countsRefusals(4, window), []step{{1, 8, 4}, {16.249, 1, 0}, {17.5, 9, 1}}},
		{"whole-window wait", asksForWholeWindow(4, window), []step{{1, 8, 4}, {12.499, 1, 0}, {12.5, 9, 1}}},
		{"bucket", newBucket(4, window), []step{{0, 9, 4}, {2.499, 1, 0}, {2.5, 9, 1}, {99, 9, 4}}},
		{"shallow", newShallowBucket(10, window), []step{{0, 9, 3}, {0.999, 1, 0}, {1, 9, 1}, {99, 9, 3}}},
		{"stepped", newSteppedBucket(4, window, 2), []step{{1, 9, 4}, {4.999, 1, 0}, {5, 9, 2}, {99, 9, 4}}},
		{"stacked", &stackedLimit{short: newRollingLog(3, time.Second), long: newRollingLog(4, window)}, []step{{0, 9, 3}, {0.999, 1, 0}, {1, 9, 1}, {9.999, 1, 0}, {10, 9, 3}}},
		{"doubles", &changingLimit{fixedWindow: fixed, newLimit: 8, untilChange: 6}, []step{{0, 9, 4}, {10, 9, 8}, {20, 9, 8}}},
		{"halves", &changingLimit{fixedWindow: fixed, newLimit: 2, untilChange: 7}, []step{{0, 9, 4}, {10, 9, 3}, {20, 9, 2}}},
		{"lockout", &lockout{limiter: newRollingLog(4, window), penalty: 3 * window}, []step{{0, 4, 4}, {10, 5, 4}, {39.999, 1, 0}, {40, 4, 4}}},
		{"costly", &costlyLimit{limiter: newRollingLog(4, window), cost: 7, spare: 3}, []step{{0, 9, 4}, {9.999, 1, 0}, {10, 9, 4}}},
	} {
		t.Run(test.name, func(t *testing.T) {
			for _, step := range test.steps {
				now := epoch.Add(time.Duration(step.at * float64(time.Second)))
				accepted := 0
				for range step.offered {
					if test.limiter.take(now) {
						accepted++
					}
				}
				assert.Equal(t, step.accepted, accepted, "at %v s", step.at)
			}
		})
	}
}

// Ideal times are right only if no request could get in before the moment a limiter names.
func TestLimitersNameTheEarliestMoment(t *testing.T) {
	const justBefore = 2 * roundingMargin
	for _, kind := range slices.Concat(Algorithms, MoreAlgorithms) {
		for seed := range uint64(5) {
			w := NewWorld(seed, kind, Delay, 1)
			for _, count := range []int{w.Limit, 3*w.Limit + 1, w.Batch} {
				l := w.algorithm(w.Limit, w.Window)
				now := lastAcceptance(l, count, epoch, 0)
				for l.state(now).next.Equal(now) {
					require.True(t, l.take(now), w)
				}
				assert.False(t, l.take(l.state(now).next.Add(-justBefore)), w)
			}
		}
	}
}

func TestRefusalHeaders(t *testing.T) {
	const window = 10 * time.Second
	costly := &costlyLimit{limiter: newRollingLog(4, window), cost: 7, spare: 3}
	stacked := &stackedLimit{short: newRollingLog(3, time.Second), long: newRollingLog(9, window)}
	for _, test := range []struct {
		name    string
		tells   Tells
		limiter limiter
		want    []string // limit, remaining, reset, Retry-After
	}{
		{"delay", Delay, newBucket(4, window), []string{"4", "0", "10", "3"}},
		{"stamp", Stamp, newBucket(4, window), []string{"4", "0", unixSeconds(epoch.Add(window)), "3"}},
		{"remaining", Remaining, newBucket(4, window), []string{"", "0", "", "3"}},
		{"retry-after", RetryAfter, newBucket(4, window), []string{"", "", "", "3"}},
		{"nothing", Nothing, newBucket(4, window), []string{"", "", "", ""}},
		{"503", Only503, newBucket(4, window), []string{"", "", "", ""}},
		{"whole window", Delay, asksForWholeWindow(4, window), []string{"4", "0", "10", "10"}},
		{"units", Delay, costly, []string{"31", "3", "10", "10"}},
		{"tighter limit", Delay, stacked, []string{"3", "0", "1", "1"}},
	} {
		for range 5 {
			test.limiter.take(epoch)
		}
		header := World{Tells: test.tells}.refusal(test.limiter.state(epoch), epoch).header
		got := []string{header.Get(limitHeader), header.Get(remainingHeader), header.Get(resetHeader), header.Get("Retry-After")}
		assert.Equal(t, test.want, got, test.name)
	}
}
