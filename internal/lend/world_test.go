package lend_test

// These tests go through package scheduler, which is what gives this one its jobs. That package's own tests, and
// the random scripts in internal/promises, cover plain lending.

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

// world has a gated endpoint, where parents run, and a free one.
type world struct {
	t           *testing.T
	s           *scheduler.Scheduler
	began       time.Time
	gated, free *scheduler.Endpoint
}

type future = *scheduler.Future[time.Duration]

func inWorld(t *testing.T, gate policy.Policy, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		s := scheduler.New()
		test(&world{t: t, s: s, began: time.Now(), gated: s.Endpoint("gated", gate), free: s.Endpoint("free")})
		require.NoError(t, s.Shutdown(t.Context()))
	})
}

func (w *world) now() time.Duration { return time.Since(w.began) }

// sleeper submits a job that takes a while, and returns when it started.
func (w *world) sleeper(ctx context.Context, to scheduler.Target, d time.Duration) future {
	return scheduler.Submit(ctx, to, func(ctx context.Context) (time.Duration, error) {
		started := w.now()
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
		return started, nil
	})
}

// run submits a job, and lets it start if it can.
func (w *world) run(ctx context.Context, to scheduler.Target, body func(context.Context) time.Duration) future {
	defer synctest.Wait()
	return scheduler.Submit(ctx, to, func(ctx context.Context) (time.Duration, error) { return body(ctx), nil })
}

func (w *world) result(f future) time.Duration {
	d, err := f.Await(w.t.Context())
	require.NoError(w.t, err)
	return d
}

// doAfter returns the body of a job that waits a while, runs an empty child, and returns when that started.
func (w *world) doAfter(d time.Duration, to scheduler.Target) func(context.Context) time.Duration {
	return func(ctx context.Context) time.Duration {
		time.Sleep(d)
		started, err := scheduler.Do(ctx, to, func(context.Context) (time.Duration, error) { return w.now(), nil })
		if err != nil {
			w.t.Errorf("the child failed at %v: %v", w.now(), err)
		}
		return started
	}
}
