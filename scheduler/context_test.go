package scheduler_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

func TestJobContextOutlivesTheJobAndStillFollowsTheSubmitter(t *testing.T) {
	type key struct{}
	for name, opt := range map[string]scheduler.JobOption{"plain": {}, "run timeout": scheduler.RunTimeout(2 * time.Hour)} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				submitter, cancel := context.WithCancelCause(context.WithValue(r.timeout(time.Hour), key{}, "kept"))
				var kept, derived context.Context
				var done <-chan struct{}
				r.inside(submitter, r, func(ctx context.Context) {
					var stop context.CancelFunc
					derived, stop = context.WithCancel(ctx)
					t.Cleanup(stop)
					kept, done = ctx, ctx.Done()
				}, opt)
				r.at(time.Minute)
				require.NoError(t, r.Shutdown(r.ctx))
				runtime.GC()

				assert.NoError(t, kept.Err())
				assert.NoError(t, derived.Err())
				assert.Equal(t, "kept", kept.Value(key{}))
				deadline, _ := kept.Deadline()
				assert.Equal(t, time.Hour, deadline.Sub(r.epoch))

				cancel(assert.AnError)
				<-done
				<-derived.Done()
				for _, ctx := range []context.Context{kept, derived} {
					assert.Equal(t, context.Canceled, ctx.Err())
					assert.Equal(t, assert.AnError, context.Cause(ctx))
				}
			})
		})
	}
}

func TestDoneChannelAloneStillFollowsTheSubmitter(t *testing.T) {
	onRig(t, func(_ *testing.T, r *rig) {
		var done <-chan struct{}
		r.inside(r.timeout(time.Second), r, func(ctx context.Context) { done = ctx.Done() })
		runtime.GC()
		runtime.GC()
		<-done // the bubble reports a deadlock if the link was lost
	})
}

func TestCancellingOneJobLeavesItsSubmitterAndSiblingsAlone(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		futures := r.submitN(2, r, "", time.Minute)
		r.at(time.Second)
		futures[0].Cancel()
		r.failsAt(time.Second, futures[0], context.Canceled)
		r.startOf(futures[1])
		assert.NoError(t, r.ctx.Err())
	})
}

// immortal is a context that never ends, and counts what is attached to it.
type immortal struct {
	context.Context
	done     chan struct{}
	attached atomic.Int64
}

func (c *immortal) Done() <-chan struct{} { return c.done }

func (c *immortal) AfterFunc(func()) (stop func() bool) {
	c.attached.Add(1)
	return sync.OnceValue(func() bool { return c.attached.Add(-1) >= 0 })
}

func TestJobsLeaveNothingAttachedToALongLivedContext(t *testing.T) {
	s := scheduler.New(scheduler.WithPolicies(policy.NewGate(4, 0)))
	defer s.Close()
	parent := &immortal{Context: context.Background(), done: make(chan struct{})}
	for i := range 300 {
		scheduler.Submit(parent, s, func(ctx context.Context) (int, error) {
			ctx.Done()
			// The child has no timeout, since the runtime may keep a stopped timer, and its context, until it is due.
			child, cancel := context.WithCancel(ctx)
			defer cancel()
			return 0, child.Err()
		}, scheduler.RunTimeout(time.Duration(i%2)*time.Hour))
	}
	require.NoError(t, s.Wait(t.Context()))
	assert.Eventually(t, func() bool {
		runtime.GC()
		// The sweep must not run during the next collection, since reading a weak pointer then keeps its channel alive.
		time.Sleep(10 * time.Millisecond)
		return parent.attached.Load() == 0
	}, time.Minute, time.Millisecond)
}

func TestJobThatResubmitsItselfKeepsNoChainOfAncestors(t *testing.T) {
	for name, opts := range map[string][]scheduler.JobOption{"plain": nil, "run timeout": {scheduler.RunTimeout(time.Hour)}} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				api := r.Endpoint("api", oneEvery(time.Second))
				var poll func(context.Context) (int, error)
				poll = func(ctx context.Context) (int, error) {
					scheduler.Submit(ctx, api, poll, opts...)
					return 0, nil
				}
				first := weak.Make(scheduler.Submit(r.ctx, api, poll, opts...))
				r.at(time.Minute)
				assert.True(t, collected(first))
			})
		})
	}
}

func TestOverlappingChainOfJobsKeepsNoAncestors(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", oneEvery(time.Second))
		var page func(context.Context) (int, error)
		page = func(ctx context.Context) (int, error) {
			scheduler.Submit(ctx, api, page)
			return 0, sleepIn(ctx, 1500*time.Millisecond)
		}
		first := weak.Make(scheduler.Submit(r.ctx, api, page))
		r.at(time.Minute)
		assert.True(t, collected(first))
	})
}

// collected allows for cleanups, each of which can free more for the next cycle.
func collected[T any](p weak.Pointer[T]) bool {
	for range 200 {
		runtime.GC()
		if p.Value() == nil {
			return true
		}
	}
	return false
}

// layer stands for context.WithValue, and counts the calls that pass through it.
type layer struct {
	context.Context
	calls *atomic.Int64
}

func (l layer) Value(key any) any           { l.calls.Add(1); return l.Context.Value(key) }
func (l layer) Err() error                  { l.calls.Add(1); return l.Context.Err() }
func (l layer) Done() <-chan struct{}       { l.calls.Add(1); return l.Context.Done() }
func (l layer) Deadline() (time.Time, bool) { l.calls.Add(1); return l.Context.Deadline() }

// A lookup must pass every ancestor that added a value, but a job makes only a few.
func TestChainOfJobsThatAddValuesIsWalkedAFewTimesForEach(t *testing.T) {
	const pages = 200
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", oneEvery(time.Second))
		var calls, started atomic.Int64
		var page func(context.Context) (int, error)
		page = func(ctx context.Context) (int, error) {
			if started.Add(1) < pages {
				scheduler.Submit(layer{ctx, &calls}, api, page)
			}
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			return 0, sleepIn(ctx, 1500*time.Millisecond)
		}
		scheduler.Submit(r.ctx, api, page)
		r.drain()
		assert.Equal(t, pages*time.Second+500*time.Millisecond, r.now())
		assert.Less(t, calls.Load()/(pages*pages/2), int64(12), "walks for each job")
	})
}

func TestRunTimeoutKeepsTheContractOfAContext(t *testing.T) {
	// Each way of looking at the context begins either in the job or after it.
	for _, lookInJob := range []bool{true, false} {
		onRig(t, func(t *testing.T, r *rig) {
			var kept, derived context.Context
			var done <-chan struct{}
			look := func() {
				var cancel context.CancelFunc
				derived, cancel = context.WithTimeout(kept, time.Hour)
				t.Cleanup(cancel)
				done = kept.Done()
			}
			var unwatched context.Context
			r.inside(r.ctx, r, func(ctx context.Context) { unwatched = ctx }, scheduler.RunTimeout(time.Minute))
			r.inside(r.ctx, r, func(ctx context.Context) {
				kept = ctx
				if lookInJob {
					look()
				}
			}, scheduler.RunTimeout(time.Minute))
			require.NoError(t, r.Shutdown(r.ctx))
			if !lookInJob {
				look()
			}
			runtime.GC()

			r.at(time.Minute - 1)
			for _, ctx := range []context.Context{kept, derived, unwatched} {
				deadline, _ := ctx.Deadline()
				assert.Equal(t, time.Minute, deadline.Sub(r.epoch))
				assert.NoError(t, ctx.Err())
			}
			<-done
			<-derived.Done()
			assert.Equal(t, time.Minute, r.now())
			for _, ctx := range []context.Context{kept, derived, unwatched} {
				assert.Equal(t, context.DeadlineExceeded, ctx.Err())
				assert.Equal(t, scheduler.ErrRunTimeout, context.Cause(ctx))
			}
		})
	}
}
