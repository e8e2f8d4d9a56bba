package scheduler_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// workerPool is a server whose workers take 50 ms over a call.
type workerPool struct {
	workers chan struct{}
	queued  atomic.Int64 // the time that all calls have waited for a worker
}

func newWorkerPool(workers int) *workerPool {
	return &workerPool{workers: make(chan struct{}, workers)}
}

func (p *workerPool) call(context.Context) (int, error) {
	began := time.Now()
	p.workers <- struct{}{}
	p.queued.Add(int64(time.Since(began)))
	time.Sleep(50 * time.Millisecond)
	<-p.workers
	return 0, nil
}

// awaitMany submits a job n times, and returns the first error.
func awaitMany(ctx context.Context, to scheduler.Target, n int, job func(context.Context) (int, error), opts ...scheduler.JobOption) (err error) {
	var futures []*scheduler.Future[int]
	for range n {
		futures = append(futures, scheduler.Submit(ctx, to, job, opts...))
	}
	for _, result := range scheduler.AwaitAll(ctx, futures) {
		if result.Err != nil {
			return result.Err
		}
	}
	return nil
}

func TestAdaptiveGateFindsTheKneeForAnyKindOfWork(t *testing.T) {
	const workers, calls = 32, 6000
	parentsOf := func(children int) func(context.Context, scheduler.Target, *workerPool) error {
		return func(ctx context.Context, to scheduler.Target, server *workerPool) error {
			return awaitMany(ctx, to, calls/children, func(ctx context.Context) (int, error) {
				return 0, awaitMany(ctx, to, children, server.call)
			})
		}
	}
	for name, work := range map[string]func(context.Context, scheduler.Target, *workerPool) error{
		"plain jobs": func(ctx context.Context, to scheduler.Target, server *workerPool) error {
			return awaitMany(ctx, to, calls, server.call)
		},
		"reservations": func(ctx context.Context, to scheduler.Target, server *workerPool) error {
			var group sync.WaitGroup
			for range calls {
				group.Go(func() {
					held, err := scheduler.Reserve(ctx, to)
					if assert.NoError(t, err) {
						_, err = server.call(ctx)
						held.Finish(err)
					}
				})
			}
			group.Wait()
			return nil
		},
		"one parent":                parentsOf(calls),
		"parents of one child":      parentsOf(1),
		"parents of several":        parentsOf(10),
		"parents of a large family": parentsOf(100),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := scheduler.New()
				defer s.Close()
				gate := policy.NewAdaptiveGate(1000)
				ideal := calls * 50 * time.Millisecond / workers
				server := newWorkerPool(workers)
				began := time.Now()
				require.NoError(t, work(t.Context(), s.Endpoint("api", gate), server))
				assert.Less(t, time.Since(began), ideal*5/4)
				assert.Less(t, time.Duration(server.queued.Load()/calls), 100*time.Millisecond)
				assert.Zero(t, gate.State().Usage[0].Used)
			})
		})
	}
}

func TestAdaptiveGateShrinksUnderParentsWithoutHanging(t *testing.T) {
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			gate := policy.NewAdaptiveGate(64)
			s := scheduler.New(scheduler.WithPolicies(gate))
			defer s.Close()
			require.NoError(t, awaitMany(t.Context(), s, 1000, newWorkerPool(64).call))
			require.EqualValues(t, 64, s.Stats().Policies[0].Usage[0].Capacity)

			stuck := func(ctx context.Context) (int, error) {
				<-ctx.Done()
				return 0, ctx.Err()
			}
			random := rand.New(rand.NewPCG(seed, 0))
			children, leaves := 1+random.IntN(4), 3+random.IntN(4)
			err := awaitMany(t.Context(), s, 100, func(ctx context.Context) (int, error) {
				return 0, awaitMany(ctx, s, children, func(ctx context.Context) (int, error) {
					return 0, awaitMany(ctx, s, leaves, stuck, scheduler.RunTimeout(time.Second))
				})
			})
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.LessOrEqual(t, gate.State().Usage[0].Capacity, int64(32))
			assert.Zero(t, gate.State().Usage[0].Used)
		})
	}
}

func TestRebuiltKeyKeepsTheSizeOfItsAdaptiveGate(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		hosts := r.PerKey("host", func(string) (policy.Policy, error) { return policy.NewAdaptiveGate(64), nil })
		slots := func() quota.Usage {
			host, _ := r.Stats().Find("host", "a")
			return host.Policies[0].Usage[0]
		}
		r.submitN(3000, hosts.For("a"), "", time.Second)
		r.at(30*time.Second + time.Millisecond)
		before := slots()
		require.GreaterOrEqual(t, before.Capacity, int64(32), "it is at its greatest size, or probing at half of that")
		require.NoError(t, hosts.Rebuild())
		require.Equal(t, before, slots())
		r.drain()
		require.Zero(t, slots().Used)
	})
}
