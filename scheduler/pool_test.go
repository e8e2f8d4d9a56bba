package scheduler_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// poolRig is a pool whose members' values are their names.
type poolRig struct {
	*rig
	pool *scheduler.Pool[string]
}

func onPool(t *testing.T, test func(t *testing.T, r poolRig), opts ...scheduler.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, opts...)
		test(t, poolRig{r, scheduler.NewPool[string](r.Scheduler, "keys")})
	})
}

func (r poolRig) add(name string, ps ...policy.Policy) { r.pool.Add(name, name, ps...) }

// where is a job that records its start under its member's name, runs for d, and returns both, as "a@1s".
func (r poolRig) where(d time.Duration) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		member := r.pool.Chosen(ctx)
		return fmt.Sprintf("%s@%v", member, r.record(member)), sleepIn(ctx, d)
	}
}

func (r poolRig) queue(n int, d time.Duration, opts ...scheduler.JobOption) (futures []*scheduler.Future[string]) {
	for range n {
		futures = append(futures, scheduler.Submit(r.ctx, r.pool, r.where(d), opts...))
	}
	return futures
}

func (r poolRig) results(futures []*scheduler.Future[string]) (places []string) {
	r.t.Helper()
	for _, result := range scheduler.AwaitAll(r.ctx, futures) {
		require.NoError(r.t, result.Err)
		places = append(places, result.Value)
	}
	return places
}

func (r poolRig) refuse(wait time.Duration, global bool) (member string) {
	member, err := scheduler.Do(r.ctx, r.pool, func(ctx context.Context) (string, error) {
		scheduler.Observe(ctx, quota.Report{Throttled: true, RetryAfter: wait, HasRetryAfter: true, Global: global})
		return r.pool.Chosen(ctx), nil
	})
	require.NoError(r.t, err)
	return member
}

func oneIn(d time.Duration) policy.Policy { return policy.NewRate(quota.Limit{Count: 1, Per: d}, 1) }

func aMinute(n int64) *policy.Windows {
	return policy.NewWindows(quota.Limit{Count: n, Per: time.Minute})
}

func tokensAMinute(n int64) policy.Policy { return policy.InUnit("tokens", aMinute(n)) }

func costing(tokens int64) scheduler.JobOption { return scheduler.CostIn("tokens", tokens) }

func TestPoolUsesTheSumOfItsQuotas(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("small", aMinute(10))
		r.add("medium", aMinute(30))
		r.add("large", aMinute(100))
		r.results(r.queue(1400, 0))
		require.Equal(t, 9*time.Minute, r.now())
		require.Len(t, r.started("small"), 100)
		require.Len(t, r.started("medium"), 300)
		require.Len(t, r.started("large"), 1000)
	})
}

func TestPoolChoosesTheMemberWithMostToSpare(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("small", tokensAMinute(250))
		r.add("large", tokensAMinute(400))
		require.Equal(t, []string{"large@0s", "large@0s", "small@0s", "large@0s", "small@0s", "large@0s", "large@1m0s"},
			r.results(r.queue(7, 0, costing(100))))
	})
}

func TestPoolTakesTurnsAmongEqualMembers(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("a")
		r.add("b")
		require.Equal(t, []string{"a@0s", "b@0s", "a@0s", "b@0s"}, r.results(r.queue(4, 0)))
	})
}

func TestPoolWaitsForTheEarliestMember(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("slow", oneIn(5*time.Second))
		r.add("gated", policy.NewGate(1, 0))
		require.Equal(t, []string{"slow@0s", "gated@0s", "gated@3s", "slow@5s", "gated@6s"}, r.results(r.queue(5, 3*time.Second)))
	})
}

func TestPoolKeepsPrioritiesAndItsParentsPolicies(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("a", oneIn(2*time.Second))
		r.add("b", oneIn(10*time.Second))
		r.Pause()
		futures := append(r.queue(2, 0), r.queue(1, 0, scheduler.Priority(1))...)
		r.Resume()
		require.Equal(t, []string{"b@1s", "a@2s", "a@0s"}, r.results(futures))
	}, scheduler.WithPolicies(oneIn(time.Second)))
}

func TestRefusalPausesOnlyItsMember(t *testing.T) {
	for _, global := range []bool{false, true} {
		onPool(t, func(t *testing.T, r poolRig) {
			r.add("a")
			r.add("b")
			require.Equal(t, "a", r.refuse(time.Minute, global))
			require.Equal(t, []string{"b@0s", "b@0s"}, r.results(r.queue(2, 0)))
			require.Equal(t, "b", r.refuse(time.Hour, global))
			require.Equal(t, []string{"a@1m0s"}, r.results(r.queue(1, 0)), "a job waits while all are resting")
		})
	}
}

func TestRetryChoosesAgainFromOneBudget(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("a")
		r.add("b")
		refused := errors.New("refused")
		_, err := scheduler.Do(r.ctx, r.pool, func(ctx context.Context) (int, error) {
			r.record(r.pool.Chosen(ctx))
			scheduler.Observe(ctx, quota.Report{Throttled: true, RetryAfter: time.Minute, HasRetryAfter: true})
			return 0, refused
		}, scheduler.Retry(scheduler.RetryPolicy{Attempts: 3, Backoff: time.Second, NoJitter: true}))
		require.ErrorIs(t, err, refused)
		require.Equal(t, []string{"a", "b", "a"}, r.order())
		require.Equal(t, []time.Duration{0, time.Second, time.Minute}, r.started())

		keys, _ := r.Stats().Find("keys")
		require.Zero(t, keys.Queued+keys.Running)
		a, _ := keys.Find("a")
		require.Equal(t, []uint64{2, 1, 1}, []uint64{a.Refused, a.Retried, a.Failed})
	})
}

func TestPoolFailsAJobEarlyOnlyIfNoMemberCanHelp(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("a")
		r.add("b")
		r.refuse(time.Hour, false)
		r.refuse(time.Minute, false)
		inTime := scheduler.Submit(r.timeout(2*time.Minute), r.pool, r.job("", 0))
		tooLate := scheduler.Submit(r.timeout(30*time.Second), r.pool, r.job("", 0))
		limited, ok := errors.AsType[*policy.LimitedError](r.errorAt(0, tooLate, context.DeadlineExceeded))
		require.True(t, ok)
		require.Equal(t, time.Minute, limited.Wait)
		require.Equal(t, time.Minute, r.startOf(inTime))
	})
}

func TestPauseOfTheLastHopefulMemberFailsWaitingJobs(t *testing.T) {
	onPool(t, func(_ *testing.T, r poolRig) {
		r.add("a", policy.NewGate(1, 0))
		scheduler.Submit(r.ctx, r.pool, func(ctx context.Context) (int, error) {
			time.Sleep(time.Second)
			scheduler.Observe(ctx, quota.Report{Throttled: true, RetryAfter: time.Hour, HasRetryAfter: true})
			return 0, sleepIn(ctx, time.Minute)
		})
		r.failsAt(time.Second, scheduler.Submit(r.timeout(time.Minute), r.pool, r.job("", 0)), context.DeadlineExceeded)
	})
}

func TestJobTooCostlyForSomeMembersLeavesThemToOthers(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("small", tokensAMinute(100))
		r.add("large", tokensAMinute(1000))
		r.failsAt(0, r.submit(r.pool, "", 0, costing(1001)), policy.ErrCostTooHigh)
		r.failsAt(0, r.submit(r.pool, "", 0), policy.ErrNoCost)

		costly := r.queue(2, 0, costing(900))
		r.at(time.Second)
		cheap := r.queue(2, 0, costing(100))
		require.Equal(t, []string{"large@0s", "large@1m0s"}, r.results(costly))
		require.Equal(t, []string{"small@1s", "large@1m0s"}, r.results(cheap), "the large member saves up for the costly job")
	})
}

func TestFallbackTakesOnlyWhatWouldWaitTooLong(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.pool.AddFallback("dear", "dear", 3*time.Second)
		r.add("cheap", oneIn(time.Second))
		require.Equal(t, []string{"cheap@0s", "cheap@1s", "cheap@2s", "cheap@3s", "dear@0s", "dear@0s"}, r.results(r.queue(6, 0)))
	})
}

func TestFallbackCountsADeepQueueAndPriorities(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("a", oneIn(10*time.Millisecond))
		r.add("b", oneIn(10*time.Millisecond))
		r.pool.AddFallback("dear", "dear", 5*time.Second)
		low := r.queue(1002, 0)
		r.at(0)
		require.Empty(t, r.started("dear"))
		r.results(r.queue(10, 0, scheduler.Priority(1)))
		places := r.results(low)
		require.Equal(t, make([]time.Duration, 10), r.started("dear"))
		require.Equal(t, "dear@0s", places[992], "the jobs that were pushed back go, and not those that came in ahead")
		require.Equal(t, 5*time.Second, r.now())
	})
}

func TestFallbackTakesOverAtOnceFromAPausedMember(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("cheap", policy.NewGate(1, 0))
		r.pool.AddFallback("dear", "dear", time.Minute)
		scheduler.Submit(r.ctx, r.pool, func(ctx context.Context) (int, error) {
			time.Sleep(time.Second)
			scheduler.Observe(ctx, quota.Report{Throttled: true, RetryAfter: time.Hour, HasRetryAfter: true})
			return 0, nil
		})
		require.Equal(t, []string{"dear@1s", "dear@1s"}, r.results(r.queue(2, 0)))
	})
}

func TestFallbackTakesAJobWhoseWaitNobodyForesaw(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("cheap", policy.NewGate(1, 0))
		r.pool.AddFallback("dear", "dear", 5*time.Second)
		first := r.queue(1, time.Hour)
		r.at(time.Second)
		second := r.queue(1, 0)
		r.at(2 * time.Second)
		urgent := r.queue(1, 0, scheduler.Priority(1))
		require.Equal(t, []string{"cheap@0s", "dear@6s", "dear@7s"}, r.results(append(append(first, second...), urgent...)))
	})
}

func TestFallbacksHelpInTheirOrder(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("cheap", oneIn(time.Second))
		r.pool.AddFallback("dearest", "dearest", 2*time.Second)
		r.pool.AddFallback("dear", "dear", time.Second, oneIn(time.Second))
		r.results(r.queue(8, 0))
		require.Len(t, r.started("cheap"), 3)
		require.Len(t, r.started("dear"), 3)
		require.Equal(t, []time.Duration{0, 0}, r.started("dearest"))
	})
}

func TestFallbackTakesAJobThatNoOtherMemberCould(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("small", tokensAMinute(100))
		r.pool.AddFallback("large", "large", time.Hour)
		require.Equal(t, []string{"large@0s"}, r.results(r.queue(1, 0, costing(500))))
	})
}

func TestMembersComeAndGoWhileJobsWait(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		futures := r.queue(3, time.Hour)
		r.at(time.Second)
		keys, _ := r.Stats().Find("keys")
		require.Equal(t, "pool at keys (the pool has no members)", keys.Hold.String())

		r.add("a", oneIn(time.Minute))
		r.at(2 * time.Second)
		r.pool.Remove("a")
		r.pool.Remove("a")
		r.at(2 * time.Minute)
		r.add("a", oneIn(time.Second))
		require.Equal(t, []string{"a@1s", "a@2m0s", "a@2m1s"}, r.results(futures))
		require.Zero(t, r.Stats().Queued+r.Stats().Running)
	})
}

func TestRemovingTheOnlyMemberThatCouldTakeAJobFailsIt(t *testing.T) {
	onPool(t, func(_ *testing.T, r poolRig) {
		r.add("small", tokensAMinute(100))
		r.add("large", tokensAMinute(1000))
		r.results(r.queue(1, 0, costing(1000)))
		r.queue(2, 0, costing(100))
		costly := r.submit(r.pool, "", 0, costing(1000))
		r.at(time.Second)
		r.pool.Remove("large")
		r.failsAt(time.Second, costly, policy.ErrCostTooHigh)
	})
}

func TestMembersThatShareAPolicyShareItsQuota(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		shared := oneIn(time.Second)
		r.add("a", shared)
		r.add("b", shared)
		r.queue(2, 0)
		r.submitN(2, r.Endpoint("other", shared), "other", 0)
		r.drain()
		require.Equal(t, []time.Duration{0, time.Second, 2 * time.Second, 3 * time.Second}, r.started())
	})
}

func TestPoolLearnsEachMembersQuota(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		limits := map[string]int64{"a": 10, "b": 30, "c": 100}
		used := map[string]*[60]atomic.Int64{}
		for name := range limits {
			r.add(name, policy.NewTracker())
			used[name] = new([60]atomic.Int64)
		}
		for range 1400 {
			scheduler.Submit(r.ctx, r.pool, func(ctx context.Context) (int, error) {
				member, minute := r.pool.Chosen(ctx), r.now()/time.Minute
				left := limits[member] - used[member][minute].Add(1)
				time.Sleep(50 * time.Millisecond)
				scheduler.Observe(ctx, quota.Report{Throttled: left < 0, Readings: []quota.Reading{{
					Limit: limits[member], HasLimit: true, Remaining: max(left, 0), HasRemaining: true,
					ResetAt: r.epoch.Add((minute + 1) * time.Minute), HasReset: true,
				}}})
				return 0, nil
			}, scheduler.Retry(scheduler.RetryPolicy{}))
		}
		r.drain()
		require.Less(t, r.now(), 10*time.Minute)
		require.Zero(t, r.Stats().Refused)
	})
}

func TestReservationOnAPool(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("a")
		r.add("b", oneIn(time.Minute))
		held, err := scheduler.Reserve(r.ctx, r.pool)
		require.NoError(t, err)
		require.Equal(t, "a", r.pool.ChosenFor(held))
		require.Equal(t, time.Hour, held.Observe(quota.Report{Throttled: true, RetryAfter: time.Hour, HasRetryAfter: true}))
		for _, want := range []time.Duration{0, time.Minute} {
			held, err = held.Retry(r.ctx, r.pool, 0)
			require.NoError(t, err)
			require.Equal(t, "b", r.pool.ChosenFor(held))
			require.Equal(t, want, r.now())
		}
		held.Release()
		r.drain()
	})
}

func TestChosenFollowsTheContext(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("a")
		require.Empty(t, r.pool.Chosen(r.ctx))
		inChild, err := scheduler.Do(r.ctx, r.pool, func(ctx context.Context) (string, error) {
			return scheduler.Do(ctx, r.Endpoint("other"), func(ctx context.Context) (string, error) { return r.pool.Chosen(ctx), nil })
		})
		require.NoError(t, err)
		require.Equal(t, "a", inChild)
	})
}

func TestParentsThatFillEveryMemberCanAwaitChildren(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		atWork := map[string]*atomic.Int32{"a": {}, "b": {}}
		for name := range atWork {
			r.add(name, policy.NewGate(2, 0))
		}
		work := func(ctx context.Context) {
			count := atWork[r.pool.Chosen(ctx)]
			if count.Add(1) > 2 {
				t.Error("a member's gate was exceeded")
			}
			time.Sleep(time.Second)
			count.Add(-1)
		}
		var tree func(depth int) func(context.Context) (int, error)
		tree = func(depth int) func(context.Context) (int, error) {
			return func(ctx context.Context) (int, error) {
				work(ctx)
				if depth > 0 {
					scheduler.AwaitAll(ctx, []*scheduler.Future[int]{
						scheduler.Submit(ctx, r.pool, tree(depth-1)), scheduler.Submit(ctx, r.pool, tree(depth-1)),
					})
					work(ctx)
				}
				return 0, nil
			}
		}
		for range 8 {
			scheduler.Submit(r.ctx, r.pool, tree(2))
		}
		r.drain()
		require.EqualValues(t, 8*7, r.Stats().Finished)
		require.Equal(t, 20*time.Second, r.now(), "80 seconds of work in four slots")
	})
}

func TestPoolInStats(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.pool.Add("a", "secret", oneIn(time.Second))
		r.pool.Add("b", "secret", oneIn(500*time.Millisecond))
		r.queue(302, time.Millisecond)
		r.at(0)
		stats := r.Stats()
		keys, _ := stats.Find("keys")
		require.Equal(t, []int{300, 2}, []int{keys.Queued, keys.Running})
		require.Equal(t, []string{"keys", "b"}, keys.Hold.Path)
		require.Equal(t, 100*time.Second, keys.BacklogEnds.Sub(r.epoch))
		require.Equal(t, keys.BacklogEnds, stats.BacklogEnds)
		require.Equal(t, 1, keys.Children[0].Running)
		require.NotContains(t, stats.String(), "secret")
	})
}

func TestPoolMembersAreSaved(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("a", aMinute(1))
		r.results(r.queue(1, 0))
		var saved bytes.Buffer
		require.NoError(t, r.Save(&saved))

		next := poolRig{rig: newRig(t)}
		require.NoError(t, next.Restore(&saved))
		next.pool = scheduler.NewPool[string](next.Scheduler, "keys")
		next.add("b", aMinute(1))
		next.add("a", aMinute(1))
		require.Equal(t, "b@0s", next.results(next.queue(2, 0))[0])
		require.Equal(t, time.Minute, next.now())
	})
}

func TestPoolMistakesPanic(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("a")
		require.PanicsWithValue(t, `scheduler: adding "a" to a pool: the name is taken`, func() { r.add("a") })
		require.Panics(t, func() { r.pool.AddFallback("b", "b", -1) })
		require.Panics(t, func() { scheduler.NewPool[int](r.Scheduler, "keys") })
		require.Panics(t, func() { r.Endpoint("keys") })
		require.Equal(t, []string{"a@0s"}, r.results(r.queue(1, 0)))
	})
}
