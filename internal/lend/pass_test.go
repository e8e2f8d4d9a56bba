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
			hasSlot := make(chan struct{})
			startedAt = scheduler.Submit(ctx, w.free, func(ctx context.Context) (time.Duration, error) {
				close(hasSlot)
				time.Sleep(time.Second)
				return w.sleeper(ctx, w.gated, 0).Await(ctx)
			})
			<-hasSlot // or the child that is awaited below could overtake it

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
	const cooldown = 5 * time.Second
	inWorld(t, policy.NewGate(2, 0), func(w *world) {
		ctx := w.t.Context()
		narrow := w.gated.Endpoint("narrow", policy.NewGate(1, 0), policy.NewGate(3, cooldown))
		grandchildStarted := w.run(ctx, narrow, func(ctx context.Context) time.Duration {
			w.doAfter(0, narrow)(ctx) // leaves a slot cooling
			time.Sleep(time.Second)
			started, err := w.run(ctx, narrow, w.doAfter(time.Second, narrow)).Await(ctx)
			assert.NoError(t, err)
			return started
		})
		w.run(ctx, w.gated, w.doAfter(0, narrow)) // its child blocks the queue, for want of the gate of 1
		assert.Equal(t, cooldown, w.result(grandchildStarted))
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

func TestABatchFindsTheChildThatCanStartBehindAnyNumberThatCannot(t *testing.T) {
	inWorld(t, policy.NewGate(1, 0), func(w *world) {
		paused := w.free.Endpoint("paused")
		paused.Pause()
		time.AfterFunc(time.Hour, paused.Resume)
		parent := w.run(w.t.Context(), w.gated, func(ctx context.Context) time.Duration {
			var futures []future
			for range 1000 {
				futures = append(futures, w.sleeper(ctx, paused, 0))
			}
			futures = append(futures, w.sleeper(ctx, w.gated, 0))
			return scheduler.AwaitAll(ctx, futures)[1000].Value
		})
		assert.Zero(t, w.result(parent))
	})
}

func TestClosingTheLendersSchedulerDoesNotStrandASlotThatIsCooling(t *testing.T) {
	const cooldown = 10 * time.Second
	gate := policy.NewGate(1, cooldown)
	inWorld(t, gate, func(w *world) {
		other := scheduler.New(scheduler.WithPolicies(gate))
		borrowers := make(chan future, 1)
		w.run(w.t.Context(), other, func(ctx context.Context) time.Duration {
			borrower := scheduler.Submit(ctx, w.gated, func(ctx context.Context) (time.Duration, error) {
				return w.doAfter(time.Minute, w.gated)(ctx), nil
			})
			borrowers <- borrower
			brief, cancel := context.WithTimeout(ctx, 2*cooldown)
			defer cancel()
			_, _ = borrower.Await(brief)
			return 0
		})
		time.Sleep(cooldown + time.Minute + time.Second)
		require.NoError(t, other.Close())
		assert.Equal(t, cooldown+time.Minute+cooldown, w.result(<-borrowers))
	})
}

func TestTwoParentsThatAwaitOneJobEachLendItASlot(t *testing.T) {
	a, b := policy.NewGate(1, 0), policy.NewGate(1, 0)
	inWorld(t, a, func(w *world) {
		ctx := w.t.Context()
		shared := make(chan future, 2)
		await := func(ctx context.Context) time.Duration {
			started, err := (<-shared).Await(ctx)
			assert.NoError(t, err)
			return started
		}
		first, second := w.run(ctx, w.gated, await), w.run(ctx, w.free.Endpoint("b", b), await)
		needsBoth := w.sleeper(ctx, w.free.Endpoint("both", a, b), time.Second)
		shared <- needsBoth
		time.Sleep(time.Minute)
		shared <- needsBoth
		assert.Equal(t, time.Minute, w.result(first))
		assert.Equal(t, time.Minute, w.result(second))
	})
}
