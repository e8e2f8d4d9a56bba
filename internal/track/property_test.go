package track_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/track"
	"github.com/sluice/sluice/quota"
)

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func anyAmount(r *rand.Rand) int64 {
	return pick(r, 0, 1, 2, 5, 50, 50, r.Int64N(100), -1, math.MaxInt64, math.MinInt64)
}

func anySpan(r *rand.Rand, longest time.Duration) time.Duration {
	return pick(r, 0, time.Millisecond, time.Second, time.Second, time.Duration(r.Int64N(int64(time.Minute))), -time.Hour, longest)
}

func anyAnswer(r *rand.Rand, now quota.Instant, longest time.Duration) *quota.Event {
	often := func() bool { return r.IntN(4) > 0 }
	e := &quota.Event{Kind: quota.Observed, Nearest: r.IntN(20) > 0, Time: now.Time(), Report: quota.Report{
		Throttled: r.IntN(6) == 0, Unavailable: r.IntN(10) == 0,
		Unmetered: r.IntN(50) == 0, Consumed: anyAmount(r), HasConsumed: !often(),
	}}
	if e.Report.Throttled {
		e.Report.RetryAfter, e.Report.HasRetryAfter = 3*time.Second, !often()
		e.Paused, e.Resume = true, now.Add(3*time.Second)
	}
	for range r.IntN(3) {
		e.Report.Readings = append(e.Report.Readings, quota.Reading{
			Name: pick(r, "", "day"), Unit: pick(r, "", "", "tokens", "concurrent-requests"),
			Limit: anyAmount(r), Remaining: anyAmount(r), Used: anyAmount(r),
			Window: anySpan(r, longest), ResetAt: e.Time.Add(anySpan(r, longest)), Rounding: anySpan(r, longest), RoundedUp: !often(),
			HasLimit: often(), HasRemaining: often(), HasUsed: !often(), HasReset: often(),
		})
	}
	return e
}

// Whatever a server says, every wait ends, a bound is true, and Retry-After is obeyed.
func TestNonsenseNeverBreaksAPromise(t *testing.T) {
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 0))
		l := track.New()
		l.Share = pick(r, 1, 1, 0.5)
		l.Reserves = map[string]int64{quota.Requests: pick(r, 0, 0, 3, int64(math.MaxInt64))}
		now, told := quota.Instant(1_800_000_000*time.Second), quota.Always
		var running []*quota.Claim

		// Only a server that names an absurd time can cause a wait of more than a day.
		longest, longestWait := time.Minute, 24*time.Hour
		if seed%2 == 0 {
			longest, longestWait = math.MaxInt64, 10*365*24*time.Hour
		}
		for step := 0; step < 300 && now.Add(2*longestWait) != quota.Forever; step++ {
			now = now.Add(pick(r, 0, 0, time.Millisecond, time.Second))
			if len(running) > 0 && r.IntN(2) == 0 {
				i := r.IntN(len(running))
				e := pick(r, anyAnswer(r, now, longest), anyAnswer(r, now, longest), &quota.Event{
					Kind: quota.EventKind(r.IntN(6)), Actual: quota.Cost{Unit: "tokens", N: max(anyAmount(r), 0)},
				}, &quota.Event{Kind: quota.Ended})
				if l.Update(now, running[i], e); e.Nearest && e.Report.HasRetryAfter {
					told = now.Add(e.Report.RetryAfter)
				}
				if e.Kind == quota.Ended {
					running = slices.Delete(running, i, i+1)
				}
				continue
			}

			c := &quota.Claim{
				Costs:    pick(r, nil, []quota.Cost{{Unit: "tokens", N: max(anyAmount(r), 0)}}),
				LastCall: pick(r, quota.Forever, quota.Forever, now.Add(time.Second)),
			}
			asked := now
			v := l.Check(now, c)
			for ; v.Answer == quota.NotBefore || v.Answer == quota.NotYet; v = l.Check(now, c) {
				require.Greater(t, v.At, now, "seed %d", seed)
				require.LessOrEqual(t, v.At.Sub(asked), longestWait, "seed %d", seed)
				if v.Answer == quota.NotBefore && len(running) == 0 {
					require.NotEqual(t, quota.Yes, l.Check(v.At-1, c).Answer, "seed %d", seed)
				}
				now = v.At
			}
			if v.Answer == quota.Yes {
				require.GreaterOrEqual(t, now, told, "seed %d", seed)
				c.Start = now
				l.Take(now, c)
				running = append(running, c)
			}
			require.GreaterOrEqual(t, l.State(now).Recovery, time.Duration(0))
		}
	}
}
