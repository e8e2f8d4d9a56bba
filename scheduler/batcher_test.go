package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

type intResults = []scheduler.Result[int]

// doubler is a batcher whose call doubles its items. It records each batch as its items and its start, as "[1 2]@1s".
type doubler struct {
	*scheduler.Batcher[int, int]
	r *rig
}

func (r *rig) doubler(to scheduler.Target, most int, takes time.Duration) doubler {
	return doubler{r: r, Batcher: scheduler.NewBatcher(to, most, func(ctx context.Context, items []int) (intResults, error) {
		r.record(fmt.Sprintf("%v@%v", items, r.now()))
		return doubled(items), sleepIn(ctx, takes)
	})}
}

func doubled(items []int) intResults {
	results := make(intResults, len(items))
	for i, item := range items {
		results[i].Value = 2 * item
	}
	return results
}

// add submits items while the scheduler is paused, so that no batch leaves in their midst.
func (d doubler) add(items []int, opts ...scheduler.JobOption) (futures []*scheduler.Future[int]) {
	d.r.Pause()
	defer d.r.Resume()
	for _, item := range items {
		futures = append(futures, d.Submit(d.r.ctx, item, opts...))
	}
	return futures
}

func TestBatchGrowsWhileItWaits(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		d := r.doubler(r.Endpoint("api", oneIn(time.Second)), 3, 0)
		d.add([]int{1})
		r.at(100 * time.Millisecond)
		futures := d.add([]int{2})
		r.at(900 * time.Millisecond)
		futures = append(futures, d.add([]int{3, 4})...)
		futures = append(futures, d.add([]int{5}, scheduler.Priority(1), scheduler.Cost(7))...)
		require.Equal(t, doubled([]int{2, 3, 4, 5}), scheduler.AwaitAll(r.ctx, futures))
		require.Equal(t, []string{"[1]@0s", "[5 2 3]@1s", "[4]@2s"}, r.order())
	})
}

func TestBatchTakesAsManyItemsAsItsLimitsHold(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		d := r.doubler(r.Endpoint("api", tokensAMinute(1000)), 100, 0)
		d.add([]int{1, 2, 3, 4}, costing(300))
		_, err := d.Submit(r.ctx, 0, costing(1001)).Await(r.ctx)
		require.ErrorIs(t, err, policy.ErrCostTooHigh)
		_, err = d.Submit(r.ctx, 0).Await(r.ctx)
		require.ErrorIs(t, err, policy.ErrNoCost)
		d.add([]int{5}, costing(700))
		r.drain()
		require.Equal(t, []string{"[1 2 3]@0s", "[4 5]@1m0s"}, r.order())
	})
}

func TestBatchSettlesForAllItsItems(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		d := doubler{r: r, Batcher: scheduler.NewBatcher(r.Endpoint("api", tokensAMinute(1000)), 100, func(ctx context.Context, items []int) (intResults, error) {
			r.record(fmt.Sprint(items))
			return doubled(items), scheduler.Settle(ctx, "tokens", 500)
		})}
		d.add([]int{1, 2, 3}, costing(500))
		r.drain()
		require.Equal(t, []string{"[1 2]", "[3]"}, r.order())
		require.Zero(t, r.now())
	})
}

// waitsOfStream submits items at an even rate, and returns their waits for a result, sorted.
func waitsOfStream(r *rig, to scheduler.Target, most, perSecond int, lasts time.Duration) (waits []time.Duration) {
	d := r.doubler(to, most, 50*time.Millisecond)
	var mu sync.Mutex
	var wg sync.WaitGroup
	for at := time.Duration(0); at < lasts; at += time.Second / time.Duration(perSecond) {
		time.Sleep(at - r.now())
		wg.Go(func() {
			_, _ = d.Submit(r.ctx, 0).Await(r.ctx)
			mu.Lock()
			defer mu.Unlock()
			waits = append(waits, r.now()-at)
		})
	}
	wg.Wait()
	slices.Sort(waits)
	return waits
}

func TestPartialBatchesDoNotUseUpAWindow(t *testing.T) {
	for _, text := range []string{"60/min", "60/min fixed", "60/min calendar UTC", "60/min, 100000/day", "20/s, 60/min"} {
		t.Run(text, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				limits, err := quota.ParseLimits(text)
				require.NoError(t, err)
				waits := waitsOfStream(r, r.Endpoint("api", policy.NewWindows(limits...)), 200, 50, 150*time.Second)
				require.Less(t, waits[len(waits)-1], 1500*time.Millisecond)
			})
		})
	}
}

func TestPartialBatchesDoNotUseUpAPoolsWindows(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("a", aMinute(20))
		r.add("b", aMinute(40))
		waits := waitsOfStream(r.rig, r.pool, 200, 20, 150*time.Second)
		require.Less(t, waits[len(waits)-1], 1500*time.Millisecond)
	})
}

func TestBatchersThatShareAWindowDoNotUseItUp(t *testing.T) {
	for _, text := range []string{"60/min", "60/min calendar UTC"} {
		for _, batchers := range []int{2, 6} {
			onRig(t, func(t *testing.T, r *rig) {
				limits, err := quota.ParseLimits(text)
				require.NoError(t, err)
				api := r.Endpoint("api", policy.NewWindows(limits...))
				var wg sync.WaitGroup
				for range batchers {
					wg.Go(func() {
						waits := waitsOfStream(r, api, 200, 5, 200*time.Second)
						// At best each has a call in as many seconds as there are batchers.
						assert.Less(t, waits[len(waits)-1], 5*time.Duration(batchers)*time.Second, "%d on %s", batchers, text)
					})
				}
				wg.Wait()
			})
		}
	}
}

func TestBurstOfOtherJobsDoesNotHoldABatch(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", aMinute(60))
		d := r.doubler(api, 100, 0)
		for i := range 5 {
			if i == 2 {
				scheduler.AwaitAll(r.ctx, r.submitN(30, api, "job", 0))
			}
			scheduler.AwaitAll(r.ctx, d.add([]int{i}))
		}
		require.Zero(t, r.now())
	})
}

func TestQuietBatcherAndTheTailOfABurstDoNotWait(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		d := r.doubler(r.Endpoint("api", policy.NewWindows(quota.Limit{Count: 1000, Per: 24 * time.Hour})), 100, 0)
		for range 100 {
			_, err := d.Submit(r.ctx, 1).Await(r.ctx)
			require.NoError(t, err)
		}
		d.add(make([]int, 30_050))
		r.drain()
		require.Len(t, r.order(), 401)
		require.Zero(t, r.now())
	})
}

// filling returns a batcher whose next partial batch must wait for 15 seconds.
func filling(r *rig) (doubler, scheduler.Target) {
	api := r.Endpoint("api", aMinute(4))
	d := r.doubler(api, 3, 0)
	d.add([]int{0})
	r.at(0)
	return d, api
}

func TestFillingEnds(t *testing.T) {
	for name, c := range map[string]struct {
		then func(d doubler)
		want string
	}{
		"after the gap":         {func(doubler) {}, "[1]@15s"},
		"when full":             {func(d doubler) { d.Submit(d.r.ctx, 2); d.Submit(d.r.ctx, 3) }, "[1 2 3]@1s"},
		"halfway to a deadline": {func(d doubler) { d.Submit(d.r.timeout(4*time.Second), 2) }, "[1 2]@3s"},
		"at a MaxWait":          {func(d doubler) { d.Submit(d.r.ctx, 2, scheduler.MaxWait(time.Second)) }, "[1 2]@2s"},
		"at Shutdown":           {func(d doubler) { require.NoError(d.r.t, d.r.Shutdown(d.r.ctx)) }, "[1]@1s"},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				d, _ := filling(r)
				d.Submit(r.ctx, 1)
				r.at(time.Second)
				c.then(d)
				r.drain()
				require.Equal(t, []string{"[0]@0s", c.want}, r.order())
			})
		})
	}
}

func TestFillingBatchHoldsUpNoOtherJob(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		d, api := filling(r)
		d.Submit(r.ctx, 1)
		require.Zero(t, r.startOf(r.submit(api, "job", 0)))
		require.Equal(t, "filling batch at api/(batchers)/1", strings.ReplaceAll(r.Stats().Hold.String(), `"`, ""))
	})
}

func TestItemsLeaveABatchAlone(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		d := r.doubler(r.Scheduler, 10, 10*time.Second)
		r.Pause()
		late := d.Submit(r.timeout(time.Second), 1)
		cancelled := d.Submit(r.ctx, 2)
		staying := d.Submit(r.ctx, 3)
		r.Resume()

		_, err := late.Await(r.ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		cancelled.Cancel()
		_, err = cancelled.Await(r.ctx)
		require.ErrorIs(t, err, context.Canceled)
		require.Equal(t, time.Second, r.now())

		value, err := staying.Await(r.ctx)
		require.NoError(t, err)
		require.Equal(t, 6, value)
		require.Equal(t, []string{"[1 2 3]@0s"}, r.order())
	})
}

func TestBatchIsCancelledWhenAllHaveLeft(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		d := r.doubler(r.Endpoint("api", oneIn(time.Minute)), 10, time.Hour)
		running := d.add([]int{1, 2})
		r.at(time.Second)
		for _, f := range append(d.add([]int{3}), running...) {
			f.Cancel()
		}
		r.drain()
		require.Equal(t, time.Second, r.now())

		r.at(time.Minute)
		d.add([]int{4})
		r.at(time.Minute)
		require.Equal(t, []string{"[1 2]@0s", "[4]@1m0s"}, r.order(), "the batch that never started cost nothing")
	})
}

func TestEveryItemResolvesWhateverTheBatchDoes(t *testing.T) {
	for want, run := range map[string]func([]int) (intResults, error){
		"broken":                        func([]int) (intResults, error) { return nil, errors.New("broken") },
		"panic: oops":                   func([]int) (intResults, error) { panic("oops") },
		"Goexit":                        func([]int) (intResults, error) { runtime.Goexit(); return nil, nil },
		"of 2 items returned 1 results": func(items []int) (intResults, error) { return doubled(items[1:]), nil },
		"of 2 items returned 3 results": func([]int) (intResults, error) { return doubled([]int{1, 2, 3}), nil },
		"an error that each item has too": func([]int) (intResults, error) {
			return slices.Repeat(intResults{{Err: errors.New("an error that each item has too")}}, 2), nil
		},
	} {
		t.Run(want, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				d := doubler{r: r, Batcher: scheduler.NewBatcher(r.Scheduler, 10, func(_ context.Context, items []int) (intResults, error) { return run(items) })}
				for _, result := range scheduler.AwaitAll(r.ctx, d.add([]int{1, 2})) {
					require.ErrorContains(t, result.Err, want)
				}
				r.drain()
				require.EqualValues(t, 2, r.Stats().Failed)
			})
		})
	}
}

func TestRetriedItemJoinsALaterBatch(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		flaky := errors.New("flaky")
		d := doubler{r: r, Batcher: scheduler.NewBatcher(r.Endpoint("api", oneIn(5*time.Second)), 10, func(_ context.Context, items []int) (intResults, error) {
			results := doubled(items)
			if r.record(fmt.Sprint(items)) == 0 {
				results[1].Err, results[2].Err = flaky, flaky
				time.Sleep(3 * time.Second) // long enough for an idle node to be dropped
			}
			return results, nil
		})}
		r.Pause()
		retry := scheduler.Retry(scheduler.RetryPolicy{If: func(error, bool) bool { return true }})
		futures := []*scheduler.Future[int]{d.Submit(r.ctx, 1, retry), d.Submit(r.ctx, 2, retry), d.Submit(r.ctx, 3)}
		r.Resume()
		r.at(2 * time.Second)
		futures = append(futures, d.Submit(r.ctx, 4))
		require.Equal(t, intResults{{Value: 2}, {Value: 4}, {Value: 6, Err: flaky}, {Value: 8}}, scheduler.AwaitAll(r.ctx, futures))
		require.Equal(t, []string{"[1 2 3]", "[2 4]"}, r.order())
	})
}

func TestRefusedBatchPausesItsTargetAndItsItemsAreRetried(t *testing.T) {
	var events []string
	observer := scheduler.WithObserver(func(e scheduler.Event) { events = append(events, fmt.Sprint(e.Endpoint, e.Keys, e.Kind)) })
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, observer)
		api := r.Endpoint("api")
		d := doubler{r: r, Batcher: scheduler.NewBatcher(api, 10, func(ctx context.Context, items []int) (intResults, error) {
			scheduler.Observe(ctx, quota.Report{Throttled: r.now() == 0, RetryAfter: time.Minute, HasRetryAfter: true})
			return doubled(items), nil
		})}
		futures := d.add([]int{1}, scheduler.Retry(scheduler.RetryPolicy{}))
		r.at(0)
		stats, _ := r.Stats().Find("api")
		require.Equal(t, time.Minute, stats.PausedUntil.Sub(r.epoch))
		require.Equal(t, doubled([]int{1}), scheduler.AwaitAll(r.ctx, futures))
		require.Equal(t, time.Minute, r.now())
		require.NoError(t, r.Shutdown(r.ctx))
	})
	require.Equal(t, "api[] submitted,api[] started,api[] refused,api[] retrying,api[] started,api[] finished", strings.Join(events, ","))
}

func TestBatchHasTheLongestRunTimeoutOfItsItems(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		d := r.doubler(r.Scheduler, 10, time.Hour)
		r.Pause()
		first := d.Submit(r.ctx, 1, scheduler.RunTimeout(time.Second))
		d.Submit(r.ctx, 2, scheduler.RunTimeout(2*time.Second))
		r.Resume()
		_, err := first.Await(r.ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, 2*time.Second, r.now())
	})
}

func TestBatcherOnAPool(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("small", tokensAMinute(200))
		r.add("large", tokensAMinute(300))
		d := doubler{r: r.rig, Batcher: scheduler.NewBatcher(r.pool, 10, func(ctx context.Context, items []int) (intResults, error) {
			r.record(fmt.Sprint(r.pool.Chosen(ctx), items))
			return doubled(items), nil
		})}
		d.add([]int{1, 2, 3, 4, 5}, costing(100))
		r.drain()
		require.ElementsMatch(t, []string{"large[1 2 3]", "small[4 5]"}, r.order())
	})
}

func TestBatcherOnAKeyOutlivesTheKey(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		tenants := r.PerKey("tenant", func(string) (policy.Policy, error) { return oneIn(time.Second), nil })
		d := r.doubler(tenants.For("acme"), 10, 0)
		for _, at := range []time.Duration{time.Minute, 2 * time.Minute} {
			require.Equal(t, doubled([]int{1, 2}), scheduler.AwaitAll(r.ctx, d.add([]int{1, 2})))
			r.at(at)
			stats, _ := r.Stats().Find("tenant")
			require.Zero(t, stats.KeyCount)
		}
	})
}

func TestParentsThatFillAGateCanAwaitItems(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api, parents := r.Endpoint("api", policy.NewGate(2, 0)), r.Endpoint("parents", policy.NewGate(2, 0))
		// The batch needs a slot at one full gate, and its child one at the other.
		b := scheduler.NewBatcher(api, 10, func(ctx context.Context, items []int) (intResults, error) {
			_, err := scheduler.Do(ctx, parents, r.job("child", time.Second))
			return doubled(items), err
		})
		var futures []*scheduler.Future[int]
		for range 6 {
			futures = append(futures, scheduler.Submit(r.ctx, parents, func(ctx context.Context) (int, error) {
				return scheduler.Do(ctx, api, func(ctx context.Context) (int, error) { return b.Submit(ctx, 1).Await(ctx) })
			}))
		}
		require.Equal(t, doubled([]int{1, 1, 1, 1, 1, 1}), scheduler.AwaitAll(r.ctx, futures))
	})
}

func TestBatcherInStats(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		d := r.doubler(r.Endpoint("api", oneIn(time.Second)), 100, time.Millisecond)
		d.add(make([]int, 1100))
		r.at(0)
		api, _ := r.Stats().Find("api")
		require.Equal(t, []int{1000, 1}, []int{api.Queued, api.Running})
		require.Equal(t, 10*time.Second, api.BacklogEnds.Sub(r.epoch))
		r.drain()
		require.EqualValues(t, 1100, r.Stats().Finished)
	})
}

func TestCloseResolvesItems(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		d := r.doubler(r.Endpoint("api", oneIn(time.Second)), 1, time.Hour)
		futures := d.add([]int{1, 2})
		r.at(0)
		require.NoError(t, r.Close())
		results := scheduler.AwaitAll(r.ctx, futures)
		require.ErrorIs(t, results[0].Err, context.Canceled)
		require.ErrorIs(t, results[1].Err, scheduler.ErrClosed)
	})
}
