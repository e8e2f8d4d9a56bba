package lend_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

func TestAChildNoticesThatItNoLongerNeedsALentSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scheduler.New(scheduler.WithPolicies(policy.NewGate(2, 0)))
		gate := policy.NewGate(1, 0)
		w := &world{t: t, began: time.Now(), gated: s.Endpoint("gated", gate), free: s.Endpoint("free")}
		var startedAt future
		w.run(t.Context(), w.gated, func(ctx context.Context) time.Duration {
			// This job has the second slot at the root, and its child wants the parent's at the gate.
			startedAt = scheduler.Submit(ctx, w.free, func(ctx context.Context) (time.Duration, error) {
				time.Sleep(time.Second)
				return w.sleeper(ctx, w.gated, 0).Await(ctx)
			})
			w.sleeper(ctx, w.free, 0) // blocks the root's queue, so that the gate is not asked again
			d, _ := w.sleeper(ctx, w.gated, time.Hour).Await(ctx)
			return d
		})
		time.Sleep(time.Minute)
		require.NoError(t, gate.Set(2, 0))
		assert.Equal(t, time.Minute, w.result(startedAt))
		require.NoError(t, s.Shutdown(t.Context()))
	})
}

func TestABorrowerMovesUpWhenItsOtherGateFreesASlot(t *testing.T) {
	a, b := policy.NewGate(1, 0), policy.NewGate(2, 0)
	inWorld(t, a, func(w *world) {
		atB, atBoth := w.free.Endpoint("b", b), w.free.Endpoint("both", a, b)
		w.sleeper(w.t.Context(), atB, 3*time.Second)
		first := w.run(w.t.Context(), w.gated, w.doAfter(time.Second, atBoth))
		w.run(w.t.Context(), atB, w.doAfter(2*time.Second, atBoth)) // its child blocks the queue, for want of a
		assert.Equal(t, 3*time.Second, w.result(first))
	})
}

func TestABatchLendsToWhicheverChildIsFreedFirst(t *testing.T) {
	holdForASecond := map[string]func(*world) scheduler.Target{
		"by a pause": func(w *world) scheduler.Target {
			paused := w.gated.Endpoint("paused")
			paused.Pause()
			time.AfterFunc(time.Second, paused.Resume)
			return paused
		},
		"by a gate": func(w *world) scheduler.Target {
			gate := policy.NewGate(1, 0)
			w.sleeper(w.t.Context(), w.free.Endpoint("holder", gate), time.Second)
			return w.gated.Endpoint("held", gate)
		},
	}
	for name, hold := range holdForASecond {
		t.Run(name, func(t *testing.T) {
			inWorld(t, policy.NewGate(1, 0), func(w *world) {
				busy, held := w.free.Endpoint("busy", policy.NewGate(1, 0)), hold(w)
				w.sleeper(w.t.Context(), busy, time.Hour)
				parent := w.run(w.t.Context(), w.gated, func(ctx context.Context) time.Duration {
					return scheduler.AwaitAll(ctx, []future{w.sleeper(ctx, busy, 0), w.sleeper(ctx, held, 0)})[1].Value
				})
				assert.Equal(t, time.Second, w.result(parent))
			})
		})
	}
}

func TestTheLastOfManyWaitersLendsIfNobodyElseCan(t *testing.T) {
	inWorld(t, policy.NewGate(1, 0), func(w *world) {
		ctx := w.t.Context()
		shared := w.run(ctx, w.free, w.doAfter(time.Second, w.gated))
		await := func(ctx context.Context) time.Duration {
			d, _ := shared.Await(ctx)
			return d
		}
		for range 100 {
			w.run(ctx, w.free, await)
		}
		assert.Equal(t, time.Second, w.result(w.run(ctx, w.gated, await)))
	})
}

func TestACycleOfGatesAcrossSchedulersIsBroken(t *testing.T) {
	a, b := policy.NewGate(1, 0), policy.NewGate(1, 0)
	inWorld(t, a, func(w *world) {
		other := scheduler.New()
		here := w.run(w.t.Context(), w.gated, w.doAfter(time.Second, w.free.Endpoint("b", b)))
		there := w.run(w.t.Context(), other.Endpoint("b", b), w.doAfter(time.Second, other.Endpoint("a", a)))
		assert.Equal(t, time.Second, w.result(here))
		assert.Equal(t, time.Second, w.result(there))
	})
}
