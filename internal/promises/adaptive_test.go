package promises_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

// An adaptive gate chooses its own size, so the checker has no model of it. This file checks what must hold
// at any size: the gate has at most its greatest size at work, and never stands empty while a job waits.

// A burst is some jobs that are alike, and are submitted together.
type burst struct {
	After    time.Duration // since the burst before
	Jobs     int
	Takes    time.Duration // when one job is at work
	PerOther time.Duration // what each other job at work adds
	Ending   error
	Depth    int // how many generations of children each awaits, before the last does the work
}

var drawBurst = rapid.Custom(func(t *rapid.T) burst {
	durations := rapid.SampledFrom([]time.Duration{0, time.Millisecond, 50 * time.Millisecond, time.Second, time.Hour})
	endings := rapid.SampledFrom([]error{nil, nil, nil, errors.New("failed"), context.DeadlineExceeded, context.Canceled})
	return burst{
		After: durations.Draw(t, "after"), Jobs: rapid.IntRange(1, 100).Draw(t, "jobs"),
		Takes: durations.Draw(t, "takes"), PerOther: durations.Draw(t, "per other"),
		Ending: endings.Draw(t, "ending"), Depth: rapid.IntRange(0, 2).Draw(t, "depth"),
	}
})

func TestAdaptiveGateKeepsItsBounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		most := rapid.Int64Range(1, 40).Draw(t, "most")
		bursts := rapid.SliceOfN(drawBurst, 1, 6).Draw(t, "bursts")
		rapid.SyncTest(t, func(t *rapid.T) { playBursts(t, most, bursts) })
	})
}

func playBursts(t *rapid.T, most int64, bursts []burst) {
	s := scheduler.New(scheduler.WithPolicies(policy.NewAdaptiveGate(most)))
	var atWork, worked, submitted, busyTime atomic.Int64
	var run func(ctx context.Context, b burst) (int, error)
	run = func(ctx context.Context, b burst) (int, error) {
		if b.Depth > 0 {
			b.Depth--
			return scheduler.Do(ctx, s, func(ctx context.Context) (int, error) { return run(ctx, b) })
		}
		load := atWork.Add(1)
		defer atWork.Add(-1)
		assert.LessOrEqual(t, load, most)
		takes := b.Takes + time.Duration(load-1)*b.PerOther
		time.Sleep(takes)
		busyTime.Add(int64(takes))
		worked.Add(1)
		return 0, b.Ending
	}
	for _, b := range bursts {
		time.Sleep(b.After)
		for range b.Jobs {
			scheduler.Submit(context.Background(), s, func(ctx context.Context) (int, error) { return run(ctx, b) })
			submitted.Add(1)
		}
	}
	lastBurst := time.Now()
	assert.NoError(t, s.Shutdown(context.Background()))
	assert.Equal(t, submitted.Load(), worked.Load())
	assert.LessOrEqual(t, time.Since(lastBurst), time.Duration(busyTime.Load()), "one at a time would have been faster")
}
