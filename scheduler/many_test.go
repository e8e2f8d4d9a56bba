package scheduler_test

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

// napping sleeps for n seconds and returns n. It fails if n is 2.
func napping(ctx context.Context, n int) (int, error) {
	if err := sleepIn(ctx, time.Duration(n)*time.Second); err != nil {
		return 0, err
	}
	if n == 2 {
		return 0, assert.AnError
	}
	return n, nil
}

func (r *rig) nap(ctx context.Context, n int) *scheduler.Future[int] {
	return scheduler.Submit(ctx, r, func(ctx context.Context) (int, error) { return napping(ctx, n) })
}

func (r *rig) naps(lengths ...int) (futures []*scheduler.Future[int]) {
	for _, n := range lengths {
		futures = append(futures, r.nap(r.ctx, n))
	}
	return futures
}

// endless yields value for ever, and counts how often.
func endless(value int, read *int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for more := true; more; more = yield(value) {
			*read++
		}
	}
}

func TestAwaitAllKeepsOrderAndEachJobsOwnError(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		futures := r.naps(3, 9, 2, 1)
		want := []scheduler.Result[int]{{Value: 3}, {Err: context.DeadlineExceeded}, {Err: assert.AnError}, {Value: 1}}
		assert.Equal(t, want, scheduler.AwaitAll(r.timeout(5*time.Second), futures))
		want[1] = scheduler.Result[int]{Value: 9}
		assert.Equal(t, want, scheduler.AwaitAll(r.ctx, futures))
		assert.Empty(t, scheduler.AwaitAll[int](r.ctx, nil))
	})
}

func TestAsCompletedYieldsEveryFutureAsItResolves(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		futures := r.naps(3, 9, 2, 1)
		futures = append(futures, futures[1])
		var got []string
		for i, result := range scheduler.AsCompleted(r.timeout(5*time.Second), futures) {
			got = append(got, fmt.Sprint(r.now(), i, result.Value, result.Err != nil))
		}
		assert.Equal(t, []string{"1s 3 1 false", "2s 2 0 true", "3s 0 3 false", "5s 1 0 true", "5s 4 0 true"}, got)

		for range scheduler.AsCompleted(r.ctx, futures) {
			break
		}
		_, err := futures[1].Await(r.ctx)
		assert.NoError(t, err, "neither the context nor the break cancels a job")
	})
}

func TestMapYieldsInTheOrderOfItsInputs(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		var got []scheduler.Result[int]
		for n, err := range scheduler.Map(r.ctx, r, slices.Values([]int{3, 1, 2, 9}), napping, scheduler.RunTimeout(5*time.Second)) {
			got = append(got, scheduler.Result[int]{Value: n, Err: err})
		}
		assert.Equal(t, []scheduler.Result[int]{{Value: 3}, {Value: 1}, {Err: assert.AnError}, {Err: context.DeadlineExceeded}}, got)
		assert.Equal(t, 5*time.Second, r.now())
	})
}

func TestMapReadsABoundedWayAheadAndLeavingCancelsTheRest(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		read, yielded := 0, 0
		job := func(ctx context.Context, _ int) (time.Duration, error) { return r.job("", time.Second)(ctx) }
		for _, err := range scheduler.Map(r.ctx, r.Endpoint("api", policy.NewGate(1, 0)), endless(0, &read), job) {
			require.NoError(t, err)
			require.LessOrEqual(t, read-yielded, 16384)
			yielded++
			if yielded == 5 {
				break
			}
		}
		r.drain()
		assert.Equal(t, 5*time.Second, r.now())
		assert.LessOrEqual(t, len(r.started()), 6)
	})
}

func TestMapAndStreamSayWhenTheirContextCutThemShort(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		var errs []error
		for _, err := range scheduler.Map(r.timeout(0), r, endless(1, new(int)), napping) {
			errs = append(errs, err)
		}
		assert.Equal(t, []error{context.DeadlineExceeded}, errs)

		read, succeeded, failed := 0, 0, 0
		for _, result := range scheduler.Stream(r.timeout(2500*time.Millisecond), endless(1, &read), 3, r.nap) {
			if result.Err == nil {
				succeeded++
			} else if assert.ErrorIs(t, result.Err, context.DeadlineExceeded) {
				failed++
			}
		}
		assert.Equal(t, 6, succeeded)
		assert.Equal(t, read, succeeded+failed, "every input that was read has a result")
	})
}

func TestMapEndsWhenItsSchedulerCloses(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.Pause()
		time.AfterFunc(time.Second, func() { r.Close() })
		results := 0
		for _, err := range scheduler.Map(r.ctx, r, slices.Values([]int{1, 1, 1}), napping) {
			assert.ErrorIs(t, err, scheduler.ErrClosed)
			results++
		}
		assert.Equal(t, 3, results)
	})
}

func TestMapLosesNothingToASmallQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.WithQueueLimit(2), scheduler.WithPolicies(policy.NewGate(2, 0)))
		sum := 0
		for n, err := range scheduler.Map(r.ctx, r, slices.Values(slices.Repeat([]int{1}, 50)), napping) {
			require.NoError(t, err)
			sum += n
		}
		assert.Equal(t, 50, sum)
		assert.Equal(t, 25*time.Second, r.now())
	})
}

func TestStreamKeepsItsWindowFullAndLeavingCancelsTheRest(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		var got []string
		for in, result := range scheduler.Stream(r.ctx, slices.Values([]int{60, 1, 3, 4, 60, 60}), 2, r.nap) {
			assert.Equal(t, in, result.Value)
			got = append(got, fmt.Sprint(r.now(), in))
			if in == 4 {
				break
			}
		}
		r.drain()
		assert.Equal(t, []string{"1s 1", "4s 3", "8s 4"}, got)
		assert.Equal(t, 8*time.Second, r.now())
	})
}
