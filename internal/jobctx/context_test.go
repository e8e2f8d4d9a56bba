package jobctx_test

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/jobctx"
)

type job struct {
	ctx      jobctx.Context[*job]
	finished atomic.Bool
}

func (j *job) Finished() bool { return j.finished.Load() }

func submit(ctx context.Context) *job {
	j := new(job)
	j.ctx.Init(ctx, j)
	return j
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

type key struct{}

func TestCancellingReachesDescendantsPastFinishedOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		top := submit(t.Context())
		middle := submit(context.WithValue(&top.ctx, key{}, "added"))
		bottom, sibling := submit(&middle.ctx), submit(t.Context())
		derived, cancel := context.WithCancel(&bottom.ctx)
		defer cancel()
		middle.finished.Store(true)
		assert.Equal(t, []*job{bottom, top}, slices.Collect(jobctx.Unfinished[*job](derived)))

		top.ctx.Cancel(assert.AnError)
		assert.True(t, isClosed(bottom.ctx.Done()))
		<-derived.Done()
		assert.Equal(t, assert.AnError, context.Cause(derived))
		assert.Equal(t, "added", derived.Value(key{}))
		assert.NoError(t, sibling.ctx.Err())
	})
}

func TestErrAndDoneAgreeWhoeverEndsTheContext(t *testing.T) {
	for range 2000 {
		base, cancel := context.WithCancel(t.Context())
		parent := submit(base)
		child := submit(&parent.ctx)
		var wg sync.WaitGroup
		wg.Go(cancel)
		wg.Go(func() { parent.ctx.Cancel(nil) })
		wg.Go(func() { child.ctx.Cancel(nil) })
		wg.Go(func() {
			<-child.ctx.Done()
			assert.Error(t, child.ctx.Err())
		})
		wg.Go(func() {
			if child.ctx.Err() != nil {
				assert.True(t, isClosed(child.ctx.Done()))
			}
		})
		wg.Wait()
	}
}

// countingClock counts the timers that have been started, and keeps them so that a test can stop them.
type countingClock struct {
	clock.Clock
	timers []*clock.Timer
}

func (c *countingClock) AfterFunc(d time.Duration, f func()) *clock.Timer {
	c.timers = append(c.timers, c.Clock.AfterFunc(d, f))
	return c.timers[len(c.timers)-1]
}

func TestTimersOfForgottenAttemptsAreStopped(t *testing.T) {
	const rounds, perRound = 20, 100
	c := &countingClock{Clock: clock.New()}
	timeouts := &jobctx.Timeouts[*job]{Clock: c, RealTime: true}
	for range rounds {
		for range perRound {
			ctx := timeouts.Begin(&submit(context.Background()).ctx, time.Hour)
			ctx.Done()
			ctx.AttemptReturned()
			timeouts.Begin(&submit(context.Background()).ctx, time.Hour).AttemptReturned()
		}
		runtime.GC()
	}
	assert.Len(t, c.timers, rounds*perRound, "only a context whose Done was called needs a timer")
	stillRunning := 0
	for _, timer := range c.timers {
		if timer.Stop() {
			stillRunning++
		}
	}
	assert.Less(t, stillRunning, 5*perRound)
}

type owner struct {
	watcher  *jobctx.Watcher[*job]
	waiting  []*jobctx.Context[*job]
	reported []*job
	err      error
}

func (o *owner) Waiting() int                    { return len(o.waiting) }
func (o *owner) Queued() []*jobctx.Context[*job] { return slices.Clone(o.waiting) }

func (o *owner) Ended(jobs []*job, err error) {
	o.reported, o.err = append(o.reported, jobs...), err
	for _, j := range jobs {
		o.watcher.Remove(&j.ctx)
	}
}

func TestWatcherReportsEachJobThatIsStillWatchedOnce(t *testing.T) {
	for _, otherComesFirst := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			var lock admit.Lock
			o := new(owner)
			o.watcher = jobctx.NewWatcher[*job](&lock, o)
			base, cancel := context.WithCancel(t.Context())
			first, left, retried, other := submit(base), submit(base), submit(base), submit(t.Context())
			jobs := []*job{first, left, retried, other}
			if otherComesFirst {
				jobs = []*job{other, first, left, retried}
			}
			lock.Lock()
			for _, j := range jobs {
				o.watcher.Add(&j.ctx, true)
				o.waiting = append(o.waiting, &j.ctx)
				o.watcher.WatchNoted()
			}
			o.watcher.Remove(&retried.ctx)
			o.watcher.Add(&retried.ctx, false)
			o.watcher.Remove(&left.ctx)
			lock.Unlock()

			cancel()
			synctest.Wait()
			lock.Lock()
			defer lock.Unlock()
			assert.Equal(t, []*job{first, retried}, o.reported)
			assert.Equal(t, context.Canceled, o.err)
			o.watcher.Remove(&other.ctx)
		})
	}
}

func TestAnOwnerThatNeverRestsStillHasItsJobsWatched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lock admit.Lock
		o := new(owner)
		o.watcher = jobctx.NewWatcher[*job](&lock, o)
		base, cancel := context.WithCancel(t.Context())
		passedOver := submit(base)
		lock.Lock()
		o.watcher.Add(&passedOver.ctx, true)
		o.waiting = append(o.waiting, &passedOver.ctx)
		for range 100 {
			started := submit(context.Background())
			o.watcher.Add(&started.ctx, true)
			o.watcher.Remove(&started.ctx)
		}
		lock.Unlock()

		cancel()
		synctest.Wait()
		lock.Lock()
		defer lock.Unlock()
		assert.Equal(t, []*job{passedOver}, o.reported)
	})
}

func TestAFuncIsCalledIfTheTimeoutHasPassedSinceItsAttemptReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timeouts := jobctx.Timeouts[*job]{Clock: clock.New()}
		ctx := timeouts.Begin(&submit(context.Background()).ctx, time.Second)
		ctx.Done()
		ctx.AttemptReturned()
		time.Sleep(2 * time.Second)

		called := make(chan struct{})
		ctx.AfterFunc(func() { close(called) })
		synctest.Wait()
		select {
		case <-called:
		default:
			t.Error("the func was not called")
		}
	})
}
