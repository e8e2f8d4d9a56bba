package scheduler_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

func (r *rig) reserve(ctx context.Context, to scheduler.Target, opts ...scheduler.JobOption) *scheduler.Reservation {
	r.t.Helper()
	held, err := scheduler.Reserve(ctx, to, opts...)
	require.NoError(r.t, err)
	return held
}

// queueReservation waits for a reservation in the background, and releases it at once.
func (r *rig) queueReservation(to scheduler.Target, name string, opts ...scheduler.JobOption) {
	go func() {
		if held, err := scheduler.Reserve(r.ctx, to, opts...); assert.NoError(r.t, err) {
			r.record(name)
			held.Release()
		}
	}()
	synctest.Wait()
}

func (r *rig) asJob(to scheduler.Target, work func(context.Context), opts ...scheduler.JobOption) {
	r.t.Helper()
	_, err := scheduler.Do(r.ctx, to, func(ctx context.Context) (struct{}, error) {
		work(ctx)
		return struct{}{}, nil
	}, opts...)
	require.NoError(r.t, err)
}

func hourly(count int64) *policy.Windows {
	return policy.NewWindows(quota.Limit{Count: count, Per: time.Hour})
}

func spentOf(w *policy.Windows) int64 { return w.State().Usage[0].Used }

func TestReservationHoldsItsSlotUntilReleased(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewGate(1, 0))
		held := r.reserve(r.ctx, api)
		r.submitN(2, api, "job", time.Second)
		r.at(5 * time.Second)
		held.Release()
		held.Release()
		assert.Zero(t, held.Observe(retryAfter(time.Hour)), "a released reservation pauses nothing")
		r.drain()
		assert.Equal(t, seconds(5, 6), r.started())
	})
}

func TestReserveFailsAsAJobWould(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewGate(1, 0), hourly(5))
		defer r.reserve(r.ctx, api).Release()

		_, err := scheduler.Reserve(r.ctx, api, scheduler.Cost(-1))
		require.ErrorContains(t, err, "negative")
		_, err = scheduler.Reserve(r.ctx, api, scheduler.Cost(6))
		require.ErrorIs(t, err, policy.ErrCostTooHigh)
		_, err = scheduler.Reserve(r.timeout(time.Second), api)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		_, err = scheduler.Reserve(r.ctx, api, scheduler.QueueTimeout(time.Second))
		require.ErrorIs(t, err, scheduler.ErrQueueTimeout)
		time.AfterFunc(time.Second, func() { r.Close() })
		_, err = scheduler.Reserve(r.ctx, api)
		require.ErrorIs(t, err, scheduler.ErrClosed)
		assert.Equal(t, 3*time.Second, r.now())
	})
}

func TestReservationsMarginRunsFromTheLastSent(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewWindows(quota.Limit{Count: 1, Per: time.Minute}))
		held := r.reserve(r.ctx, api)
		defer held.Release()
		next := r.submit(api, "next", 0)
		held.Sent()
		held.Unsent()
		r.at(90 * time.Second)
		held.Sent()
		assert.Equal(t, 151*time.Second, r.startOf(next))
	})
}

func TestReservationSettles(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		tokens := hourly(100)
		held := r.reserve(r.ctx, r.Endpoint("api", policy.InUnit("tokens", tokens)), scheduler.CostIn("tokens", 80))
		defer held.Release()
		require.Error(t, held.Settle("tokens", -1))
		require.NoError(t, held.Settle("tokens", 30))
		assert.EqualValues(t, 30, spentOf(tokens))
	})
}

func TestRetriedReservationGoesFirstAndOutlastsShutdown(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewGate(1, 0))
		held := r.reserve(r.ctx, api)
		r.submit(api, "newer", 0)
		stopped := make(chan error)
		go func() { stopped <- r.Shutdown(r.ctx) }()
		synctest.Wait()

		require.Equal(t, time.Minute, held.Observe(retryAfter(time.Minute)))
		held, err := held.Retry(r.ctx, api, 0)
		require.NoError(t, err)
		r.record("retry")

		held, err = held.Retry(r.ctx, api, time.Second)
		require.NoError(t, err)
		r.record("after a backoff")
		held.Release()

		require.NoError(t, <-stopped)
		assert.Equal(t, []string{"retry", "newer", "after a backoff"}, r.order())
		assert.Equal(t, seconds(60, 60, 61), r.started())
	})
}

func TestJobPaysForOneReservation(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		own, other := hourly(100), hourly(100)
		jobs, requests := r.Endpoint("jobs", own, policy.NewGate(1, 0)), r.Endpoint("requests", other)
		r.asJob(jobs, func(ctx context.Context) {
			defer r.reserve(ctx, requests).Release()
			assert.EqualValues(t, 5, spentOf(own))
			defer r.reserve(ctx, requests).Release()
			assert.EqualValues(t, 10, spentOf(own), "at the job's cost")
			defer r.reserve(ctx, requests, scheduler.Cost(1)).Release()
			assert.EqualValues(t, 11, spentOf(own), "or at its own")
		}, scheduler.Cost(5))
		assert.EqualValues(t, 11, spentOf(other))
	})
}

func TestFailedReservationCostsItsJobNothing(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		own := hourly(100)
		jobs, tiny := r.Endpoint("jobs", own), r.Endpoint("tiny", hourly(1))
		r.asJob(jobs, func(ctx context.Context) {
			for spent := range int64(2) {
				_, err := scheduler.Reserve(ctx, tiny, scheduler.Cost(2))
				require.ErrorIs(t, err, policy.ErrCostTooHigh)
				r.reserve(ctx, r).Release()
				assert.Equal(t, spent+1, spentOf(own))
			}
		})
		r.drain()
	})
}

func TestRetryThatItsJobCannotPayForIsReportedAsFinished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var kinds []scheduler.EventKind
		r := newRig(t, scheduler.WithObserver(func(e scheduler.Event) { kinds = append(kinds, e.Kind) }))
		r.asJob(r.Endpoint("jobs"), func(ctx context.Context) {
			held := r.reserve(ctx, r.Endpoint("requests"), scheduler.MaxWait(time.Minute))
			held.Observe(retryAfter(time.Hour))
			_, err := held.Retry(ctx, r.Endpoint("requests"), 0)
			require.ErrorAs(t, err, new(*policy.LimitedError))
		})
		require.NoError(t, r.Shutdown(r.ctx))
		assert.Equal(t, []scheduler.EventKind{scheduler.Retrying, scheduler.Finished, scheduler.Finished}, kinds[len(kinds)-3:])
	})
}

func TestReservationOutlivesItsJob(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		jobs, requests := r.Endpoint("jobs", policy.NewGate(1, 0)), r.Endpoint("requests", policy.NewGate(1, 0))
		var held *scheduler.Reservation
		r.asJob(jobs, func(ctx context.Context) { held = r.reserve(ctx, requests) })
		r.submitN(2, jobs, "job", time.Second)
		r.submit(requests, "request", 0)
		r.at(500 * time.Millisecond)
		held.Observe(retryAfter(time.Minute))
		held.Release()
		r.drain()
		assert.Equal(t, seconds(0, 1), r.started("job"))
		assert.Equal(t, seconds(60.5), r.started("request"))
	})
}

func TestRefusedReservationMakesItsJobRetry(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.asJob(r.Endpoint("jobs"), func(ctx context.Context) {
			r.record("attempt")
			held := r.reserve(ctx, r.Endpoint("requests"))
			defer held.Release()
			held.Observe(retryAfter(time.Minute))
		}, scheduler.Retry(scheduler.RetryPolicy{Attempts: 2}))
		assert.Equal(t, seconds(0, 60), r.started())
	})
}

func TestReservationThatSettlesUpwardsFreesWhatWasSaved(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.InUnit("tokens", startWindow(80, time.Minute)))
		a, b := api.Endpoint("a", policy.InUnit("tokens", hourly(100))), api.Endpoint("b")
		held := r.reserve(r.ctx, a, tokenCost(50))
		defer held.Release()
		r.submit(a, "costly", 0, tokenCost(50))
		r.at(time.Second)
		cheap := r.submit(b, "cheap", 0, tokenCost(10))
		r.at(2 * time.Second)
		require.NoError(t, held.Settle("tokens", 60))
		assert.Equal(t, 2*time.Second, r.startOf(cheap), "the costly job now waits for its own endpoint")
	})
}
