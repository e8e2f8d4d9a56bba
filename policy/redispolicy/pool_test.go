package redispolicy_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

// pool returns a pool whose members have shared windows of so many jobs a minute.
func (p *process) pool(limits ...int64) (*scheduler.Scheduler, *scheduler.Pool[int64]) {
	s := p.schedulerOf()
	pool := scheduler.NewPool[int64](s, "keys")
	for _, limit := range limits {
		name := fmt.Sprint("key of ", limit)
		pool.Add(name, limit, p.share(name, window(limit, time.Minute)))
	}
	return s, pool
}

func TestTwoProcessesShareEveryMemberOfAPool(t *testing.T) {
	timeline(t, func(w *world) {
		var mu sync.Mutex
		starts := map[int64][]time.Duration{}
		var futures []*scheduler.Future[int]
		for range 2 {
			_, pool := w.process().pool(2, 6, 20)
			for range 56 {
				futures = append(futures, scheduler.Submit(w.Context(), pool, func(ctx context.Context) (int, error) {
					mu.Lock()
					defer mu.Unlock()
					starts[pool.Chosen(ctx)] = append(starts[pool.Chosen(ctx)], w.now())
					return 0, nil
				}))
			}
		}
		for _, result := range scheduler.AwaitAll(w.Context(), futures) {
			require.NoError(w, result.Err)
		}
		require.Less(w, w.now(), 3*time.Minute+5*time.Second, "four windows of each member")
		for limit, at := range starts {
			for i := int(limit); i < len(at); i++ {
				require.GreaterOrEqual(w, at[i]-at[i-int(limit)], time.Minute)
			}
		}
	})
}

func TestFallbackRelievesASharedMember(t *testing.T) {
	timeline(t, func(w *world) {
		p := w.process()
		_, pool := p.pool(3)
		pool.AddFallback("dear", 0, 10*time.Second, p.share("dear", window(2, time.Minute)))
		starts := w.starts().submit(pool, 6, 0)
		w.until(time.Second)
		require.Len(w, starts.times(), 5)
		w.until(62 * time.Second)
		require.Len(w, starts.times(), 6)
	})
}

func TestBatchTakesAllThatASharedLimitHolds(t *testing.T) {
	timeline(t, func(w *world) {
		var mu sync.Mutex
		var sizes []int
		p := w.process()
		s := p.scheduler(policy.Chain(window(60, time.Minute), policy.InUnit("tokens", window(1000, time.Minute))))
		batcher := scheduler.NewBatcher(s, 4, func(_ context.Context, items []int) ([]scheduler.Result[int], error) {
			mu.Lock()
			defer mu.Unlock()
			sizes = append(sizes, len(items))
			return make([]scheduler.Result[int], len(items)), nil
		})
		s.Pause()
		for range 20 {
			batcher.Submit(w.Context(), 0, scheduler.CostIn("tokens", 100))
		}
		s.Resume()
		w.until(59 * time.Second)
		mu.Lock()
		require.ElementsMatch(w, []int{4, 4, 2}, sizes, "the batches run at once, so in any order")
		mu.Unlock()
		require.NoError(w, s.Wait(w.Context()))
		require.Less(w, w.now(), 65*time.Second)
		require.LessOrEqual(w, len(sizes), 7)
		require.Less(w, p.calls.Load(), int64(40))
	})
}

func TestPartialBatchesDoNotUseUpASharedWindow(t *testing.T) {
	timeline(t, func(w *world) {
		var callers sync.WaitGroup
		var mu sync.Mutex
		var longest time.Duration
		for range 2 {
			batcher := scheduler.NewBatcher(w.process().scheduler(window(60, time.Minute)), 200, func(_ context.Context, items []int) ([]scheduler.Result[int], error) {
				return make([]scheduler.Result[int], len(items)), nil
			})
			callers.Go(func() {
				for range 1300 {
					arrived, future := w.now(), batcher.Submit(w.Context(), 0)
					callers.Go(func() {
						<-future.Done()
						mu.Lock()
						defer mu.Unlock()
						longest = max(longest, w.now()-arrived)
					})
					time.Sleep(100 * ms)
				}
			})
		}
		callers.Wait()
		require.Less(w, longest, 6*time.Second)
	})
}
