package lend_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

// firstYield is a parent whose first result comes after a second, while an hour's child is in its slot.
// It returns when it was given that result.
func (w *world) firstYield(ctx context.Context) time.Duration {
	for range scheduler.AsCompleted(ctx, []future{w.sleeper(ctx, w.free, time.Second), w.sleeper(ctx, w.gated, time.Hour)}) {
		break
	}
	return w.now()
}

func TestAParentWaitsForItsBorrowerToEnd(t *testing.T) {
	inWorld(t, policy.NewGate(1, 0), func(w *world) {
		assert.Equal(t, time.Hour, w.result(w.run(w.t.Context(), w.gated, w.firstYield)))
	})
}

func TestAParentGoesOnWithTheNextFreeSlotAheadOfTheQueue(t *testing.T) {
	for _, cooldown := range []time.Duration{0, 100 * time.Millisecond} {
		inWorld(t, policy.NewGate(2, cooldown), func(w *world) {
			ctx := w.t.Context()
			w.sleeper(ctx, w.gated, time.Minute)
			parent := w.run(ctx, w.gated, func(ctx context.Context) time.Duration {
				defer time.Sleep(time.Second)
				return w.firstYield(ctx)
			})
			queued := w.sleeper(ctx, w.gated, 0)
			assert.Equal(t, time.Minute+cooldown, w.result(parent))
			assert.Equal(t, time.Minute+time.Second+2*cooldown, w.result(queued))
		})
	}
}

func TestAParentGoesOnWhenItsGateGrows(t *testing.T) {
	gate := policy.NewGate(1, 0)
	inWorld(t, gate, func(w *world) {
		parent := w.run(w.t.Context(), w.gated, w.firstYield)
		time.Sleep(time.Minute)
		require.NoError(t, gate.Set(2, 0))
		assert.Equal(t, time.Minute, w.result(parent))
	})
}

func TestAParentGoesOnWithTheNextFreePlaceUnderTheRunningLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limited, other := scheduler.New(scheduler.WithRunningLimit(2)), scheduler.New()
		w := &world{t: t, began: time.Now(), gated: limited.Endpoint("gated"), free: other.Endpoint("free")}
		w.sleeper(t.Context(), w.gated, time.Minute)
		assert.Equal(t, time.Minute, w.result(w.run(t.Context(), w.gated, w.firstYield)))
		require.NoError(t, limited.Shutdown(t.Context()))
	})
}

func TestAParentAndItsBorrowerTakeTurns(t *testing.T) {
	inWorld(t, policy.NewGate(1, 0), func(w *world) {
		var borrower future
		parent := w.run(w.t.Context(), w.gated, func(ctx context.Context) time.Duration {
			borrower = scheduler.Submit(ctx, w.gated, func(ctx context.Context) (time.Duration, error) {
				time.Sleep(time.Minute)
				_, err := w.sleeper(ctx, w.free, time.Second).Await(ctx)
				return w.now(), err
			})
			for range scheduler.AsCompleted(ctx, []future{w.sleeper(ctx, w.free, time.Second), borrower}) {
				break
			}
			defer time.Sleep(time.Minute)
			return w.now()
		})
		assert.Equal(t, time.Minute, w.result(parent), "the slot is idle once the borrower awaits")
		assert.Equal(t, 2*time.Minute, w.result(borrower), "the borrower then waits for the parent")
	})
}

func TestAnEndedContextReleasesAParentThatWouldCancelItsBorrower(t *testing.T) {
	inWorld(t, policy.NewGate(1, 0), func(w *world) {
		parent := w.run(w.t.Context(), w.gated, func(ctx context.Context) time.Duration {
			stuck := w.sleeper(ctx, w.gated, 1000*time.Hour)
			defer stuck.Cancel()
			brief, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			for range scheduler.AsCompleted(brief, []future{w.sleeper(ctx, w.free, time.Second), stuck}) {
				break
			}
			return w.now()
		})
		assert.Equal(t, time.Minute, w.result(parent))
	})
}

func TestALoopBodyNeverRunsBesideAChildInTheSameSlot(t *testing.T) {
	inWorld(t, policy.NewGate(1, 0), func(w *world) {
		atWork := make(chan struct{}, 1)
		work := func(d time.Duration) {
			select {
			case atWork <- struct{}{}:
				time.Sleep(d)
				<-atWork
			default:
				t.Errorf("two jobs are at work at %v", w.now())
			}
		}
		submit := func(ctx context.Context, i int) future {
			if i%2 == 0 {
				return w.sleeper(ctx, w.free, time.Duration(i)*time.Second)
			}
			return scheduler.Submit(ctx, w.gated, func(context.Context) (time.Duration, error) {
				work(3 * time.Second)
				return 0, nil
			})
		}
		results := 0
		w.result(w.run(w.t.Context(), w.gated, func(ctx context.Context) time.Duration {
			for range scheduler.Stream(ctx, slices.Values([]int{1, 2, 3, 4, 5, 6, 7, 8}), 4, submit) {
				work(time.Second)
				results++
			}
			return 0
		}))
		assert.Equal(t, 8, results)
	})
}
