package scheduler_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// guessing returns an endpoint whose tracker has met bare refusals for so long that it will
// not probe again for over a minute. The rig's time then starts again from 0.
func (r *rig) guessing(others ...policy.Policy) *scheduler.Endpoint {
	tracker := policy.NewTracker()
	teacher := r.Endpoint("teacher", tracker)
	r.observe(teacher, quota.Report{})
	for r.now() < 10*time.Minute {
		r.observe(teacher, quota.Report{Throttled: true})
	}
	r.epoch = time.Now()
	return r.Endpoint("api", append(others, tracker)...)
}

func TestGuessedWaitEndsAtHalfOfTheTimeToTheDeadline(t *testing.T) {
	for name, c := range map[string]struct {
		deadline, queueTimeout, want time.Duration
	}{
		"a deadline":           {20 * time.Second, time.Hour, 10 * time.Second},
		"a queue timeout":      {time.Hour, 8 * time.Second, 4 * time.Second},
		"less than a ramp gap": {20 * time.Millisecond, time.Hour, 10 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				api := r.guessing()
				r.reserve(r.timeout(c.deadline), api, scheduler.QueueTimeout(c.queueTimeout)).Release()
				assert.Equal(t, c.want, r.now())
			})
		})
	}
}

func TestLastCallGoesOutOfTurnAndTakesNobodyAlong(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.guessing()
		r.queueReservation(api, "patient")
		r.queueReservation(api, "later", scheduler.QueueTimeout(40*time.Second))
		r.queueReservation(api, "sooner", scheduler.QueueTimeout(20*time.Second))
		r.drain()
		require.Equal(t, []string{"sooner", "later", "patient"}, r.order())
		assert.Equal(t, seconds(10, 20), r.started("sooner", "later"))
		assert.Greater(t, r.started("patient")[0], time.Minute)
	})
}

func TestLastCallReachesAKeyBelowTheTracker(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		keys := r.guessing().PerKey("key", noPolicy)
		r.queueReservation(keys.For("a"), "patient")
		r.queueReservation(keys.For("b"), "hasty", scheduler.QueueTimeout(20*time.Second))
		r.drain()
		assert.Equal(t, seconds(10), r.started("hasty"))
	})
}

func TestLastCallFollowsAMove(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.guessing()
		r.queueReservation(api, "patient")
		m := r.queueMovable(r.pausedEndpoint("old"), "moved", scheduler.QueueTimeout(20*time.Second))
		r.at(5 * time.Second)
		scheduler.Move(api, m)
		r.drain()
		assert.Equal(t, seconds(10), r.started("moved"))
	})
}

func TestLastCallIsRepeatedWhileSomethingElseHoldsTheRequest(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.guessing()
		r.queueReservation(api, "patient")
		below := api.Endpoint("below")
		below.Pause()
		r.queueReservation(below, "hasty", scheduler.QueueTimeout(40*time.Second))
		r.at(25 * time.Second)
		below.Resume()
		r.drain()
		assert.GreaterOrEqual(t, r.started("hasty")[0], 25*time.Second)
		assert.LessOrEqual(t, r.started("hasty")[0], 30*time.Second)
	})
}

func TestLastCallBreaksNoLimit(t *testing.T) {
	exhausted := func() quota.Report {
		return quota.Report{Readings: []quota.Reading{{HasRemaining: true, ResetAt: time.Now().Add(time.Minute), HasReset: true}}}
	}
	for name, block := range map[string]func(*rig) scheduler.Target{
		"another policy's": func(r *rig) scheduler.Target {
			rate := oneEvery(time.Hour)
			api := r.guessing(rate)
			r.startOf(r.submit(r.Endpoint("other", rate), "spends", 0))
			return api
		},
		"a manual pause": func(r *rig) scheduler.Target {
			api := r.guessing()
			api.Pause()
			return api
		},
		"a wait that the server named": func(r *rig) scheduler.Target {
			api := r.Endpoint("api", policy.NewTracker())
			r.observe(api, retryAfter(time.Minute))
			return api
		},
		"a quota that is spent": func(r *rig) scheduler.Target {
			api := r.Endpoint("api", policy.NewTracker())
			r.observe(api, exhausted())
			return api
		},
		"a documented limit": func(r *rig) scheduler.Target {
			api := r.Endpoint("api", policy.NewTracker(quota.Limit{Count: 1, Per: time.Minute}))
			r.observe(api, quota.Report{})
			return api
		},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				api := block(r)
				_, err := scheduler.Reserve(r.timeout(20*time.Second), api)
				require.ErrorIs(t, err, context.DeadlineExceeded)
			})
		})
	}
}

func TestLastCallDoesNotOvertakeAJobThatAnotherPolicySavesFor(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", startWindow(10, time.Minute))
		r.reserve(r.ctx, api, scheduler.Cost(5)).Release()
		r.queueReservation(api, "costly", scheduler.Cost(10))
		require.ErrorIs(t, <-r.queueFailure(r.timeout(20*time.Second), api), context.DeadlineExceeded)
		r.drain()
		assert.Equal(t, seconds(60), r.started())
	})
}

func TestARequestGetsOneLastCall(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.guessing()
		ctx := r.timeout(20 * time.Second)
		held := r.reserve(ctx, api)
		held.Observe(quota.Report{Throttled: true})
		_, err := held.Retry(ctx, api, 0)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 20*time.Second, r.now())
	})
}

func TestRetryKeepsALastCallThatIsStillToCome(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.guessing()
		ctx := r.timeout(20 * time.Second)
		held, err := r.reserve(ctx, r).Retry(ctx, api, 4*time.Second)
		require.NoError(t, err)
		held.Release()
		assert.Equal(t, 10*time.Second, r.now())
	})
}

func TestAJobHasNoLastCall(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.guessing()
		r.failsAt(20*time.Second, r.submit(api, "job", 0, scheduler.QueueTimeout(20*time.Second)), scheduler.ErrQueueTimeout)
		assert.Empty(t, r.started("job"))
	})
}
