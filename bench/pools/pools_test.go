package pools

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alitto/pond/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/bench/internal/report"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

var tokensAMinute = []int64{30_000, 90_000, 300_000}

type policyFor func(limit quota.Limit) policy.Policy

// dealer sets the keys up, and returns the target of the ith job.
type dealer func(s *scheduler.Scheduler, keys []policy.Policy) func(i int) scheduler.Target

func pooled(s *scheduler.Scheduler, keys []policy.Policy) func(int) scheduler.Target {
	pool := scheduler.NewPool[int](s, "keys")
	for i, key := range keys {
		pool.Add(fmt.Sprint(i), i, key)
	}
	return func(int) scheduler.Target { return pool }
}

func inTurn(s *scheduler.Scheduler, keys []policy.Policy) func(int) scheduler.Target {
	var endpoints []*scheduler.Endpoint
	for i, key := range keys {
		endpoints = append(endpoints, s.Endpoint(fmt.Sprint(i), key))
	}
	return func(i int) scheduler.Target { return endpoints[i%len(endpoints)] }
}

// play returns how long the prompts took, and the ideal.
func play(t *testing.T, deal dealer, limit policyFor) (took, ideal time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		var keys []policy.Policy
		var capacity, total int64
		for _, count := range tokensAMinute {
			keys = append(keys, policy.InUnit("tokens", limit(quota.Limit{Count: count, Per: time.Minute})))
			capacity += count
		}
		s := scheduler.New()
		targetOf := deal(s, keys)
		began, random := time.Now(), rand.New(rand.NewPCG(1, 1))
		prompt := func(context.Context) (int, error) {
			time.Sleep(time.Second)
			return 0, nil
		}
		for i := range 6000 {
			tokens := 50 + random.Int64N(3951)
			total += tokens
			scheduler.Submit(t.Context(), targetOf(i), prompt, scheduler.CostIn("tokens", tokens))
		}
		require.NoError(t, s.Shutdown(t.Context()))
		require.Zero(t, s.Stats().Failed)
		took = time.Since(began)
		ideal = time.Duration(float64(total-capacity) / float64(capacity) * float64(time.Minute)) // the first minute's worth is there at once
	})
	return took, ideal
}

func TestThreeKeysOfDifferentTiers(t *testing.T) {
	var rows [][]string
	for _, c := range []struct {
		name  string
		limit policyFor
	}{
		{"Rate", func(l quota.Limit) policy.Policy { return policy.NewRate(l, l.Count) }},
		{"Windows", func(l quota.Limit) policy.Policy { return policy.NewWindows(l) }},
	} {
		withPool, ideal := play(t, pooled, c.limit)
		withTurns, _ := play(t, inTurn, c.limit)
		assert.Greater(t, float64(ideal)/float64(withPool), 0.95)
		minutes := func(d time.Duration) string { return fmt.Sprintf("%.1f min", d.Minutes()) }
		rows = append(rows, []string{c.name, minutes(ideal), minutes(withPool), minutes(withTurns)})
	}
	report.Table(t.Output(), []string{"Each key has", "Ideal", "A pool", "Round robin"}, rows)
}

func BenchmarkJob(b *testing.B) {
	const perSecond = 1e9
	for _, members := range []int{3, 50} {
		b.Run(fmt.Sprintf("%d members/sluice", members), func(b *testing.B) {
			s := scheduler.New(scheduler.WithPolicies(policy.NewGate(64, 0)))
			pool := scheduler.NewPool[int](s, "keys")
			for i := range members {
				pool.Add(fmt.Sprint(i), i, policy.NewRate(quota.Limit{Count: perSecond, Per: time.Second}, perSecond))
			}
			for range b.N {
				scheduler.Submit(b.Context(), pool, func(ctx context.Context) (int, error) { return pool.Chosen(ctx), nil })
			}
			require.NoError(b, s.Shutdown(b.Context()))
		})
		b.Run(fmt.Sprintf("%d members/pond", members), func(b *testing.B) {
			limiters := make([]*rate.Limiter, members)
			for i := range limiters {
				limiters[i] = rate.NewLimiter(perSecond, perSecond)
			}
			workers := pond.NewResultPool[int](64)
			for range b.N {
				workers.SubmitErr(func() (best int, err error) {
					now, most := time.Now(), 0.0
					for i, limiter := range limiters {
						if tokens := limiter.TokensAt(now); tokens > most {
							best, most = i, tokens
						}
					}
					return best, limiters[best].Wait(b.Context())
				})
			}
			workers.StopAndWait()
		})
	}
}
