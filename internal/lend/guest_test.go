package lend_test

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

func TestACrawlThatAwaitsAcrossHostsKeepsItsGatesBusy(t *testing.T) {
	const hosts, pages, links, slots = 50, 10, 3, 2
	newGate := func(string) (policy.Policy, error) { return policy.NewGate(slots, 0), nil }
	inWorld(t, policy.NewGate(1, 0), func(w *world) {
		keys := w.free.PerKey("host", newGate)
		random := rand.New(rand.NewPCG(1, 0))
		var jobsAt [hosts]int
		for page := range hosts * pages {
			linked := random.Perm(hosts)[:links]
			jobsAt[page%hosts]++
			for _, host := range linked {
				jobsAt[host]++
			}
			w.run(w.t.Context(), keys.For(strconv.Itoa(page%hosts)), func(ctx context.Context) time.Duration {
				time.Sleep(time.Second)
				var futures []future
				for _, host := range linked {
					futures = append(futures, w.sleeper(ctx, keys.For(strconv.Itoa(host)), time.Second))
				}
				scheduler.AwaitAll(ctx, futures)
				return 0
			})
		}
		require.NoError(t, w.s.Wait(w.t.Context()))
		var ideal time.Duration // what the busiest host needs
		for _, jobs := range jobsAt {
			ideal = max(ideal, time.Duration(jobs)*time.Second/slots)
		}
		assert.Less(t, w.now(), ideal*3/2)
	})
}

func TestAGateThatOnlyLeadsToACycleStaysClosed(t *testing.T) {
	inWorld(t, policy.NewGate(1, 0), func(w *world) {
		ctx := w.t.Context()
		a, b := w.free.Endpoint("a", policy.NewGate(1, 0)), w.free.Endpoint("b", policy.NewGate(1, 0))
		w.run(ctx, a, w.doAfter(3*time.Second, b))
		w.run(ctx, b, w.doAfter(3*time.Second, a))
		w.sleeper(ctx, a, time.Hour)

		var begun atomic.Int32
		transaction := func(ctx context.Context) (time.Duration, error) {
			assert.EqualValues(t, 1, begun.Add(1))
			defer begun.Add(-1)
			return w.doAfter(time.Second, a)(ctx), nil
		}
		for range 3 {
			w.run(ctx, w.free, func(ctx context.Context) time.Duration {
				started, err := scheduler.Do(ctx, w.gated, transaction)
				assert.NoError(t, err)
				return started
			})
		}
		require.NoError(t, w.s.Wait(ctx))
	})
}

func TestAParentWhoseWaitTimesOutStillWaitsForAGuest(t *testing.T) {
	inWorld(t, policy.NewGate(1, 0), func(w *world) {
		ctx := w.t.Context()
		other := w.free.Endpoint("other", policy.NewGate(1, 0))
		awaitAnHoursChild := func(to scheduler.Target) func(context.Context) time.Duration {
			return func(ctx context.Context) time.Duration {
				time.Sleep(time.Second)
				brief, cancel := context.WithTimeout(ctx, time.Minute)
				defer cancel()
				_, _ = w.sleeper(ctx, to, time.Hour).Await(brief)
				return w.now()
			}
		}
		parent := w.run(ctx, w.gated, awaitAnHoursChild(other))
		w.run(ctx, other, awaitAnHoursChild(w.gated))
		assert.Equal(t, time.Second+time.Hour, w.result(parent))
	})
}
