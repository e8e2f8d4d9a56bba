package scheduler_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

// workerPool is a server whose workers take 50 ms over a call.
type workerPool chan struct{}

func (p workerPool) call(context.Context) (int, error) {
	p <- struct{}{}
	time.Sleep(50 * time.Millisecond)
	<-p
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
	parentsOf := func(children int) func(context.Context, scheduler.Target, workerPool) error {
		return func(ctx context.Context, to scheduler.Target, server workerPool) error {
			return awaitMany(ctx, to, calls/children, func(ctx context.Context) (int, error) {
				return 0, awaitMany(ctx, to, children, server.call)
			})
		}
	}
	for name, work := range map[string]func(context.Context, scheduler.Target, workerPool) error{
		"plain jobs": func(ctx context.Context, to scheduler.Target, server workerPool) error {
			return awaitMany(ctx, to, calls, server.call)
		},
		"reservations": func(ctx context.Context, to scheduler.Target, server workerPool) error {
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
		"grandparents": func(ctx context.Context, to scheduler.Target, server workerPool) error {
			return awaitMany(ctx, to, calls/12, func(ctx context.Context) (int, error) {
				return 0, awaitMany(ctx, to, 3, func(ctx context.Context) (int, error) {
					return 0, awaitMany(ctx, to, 4, server.call)
				})
			})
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
				midway := make(chan int64, 1)
				time.AfterFunc(ideal*2/3, func() { midway <- gate.State().Usage[0].Capacity })
				began := time.Now()
				require.NoError(t, work(t.Context(), s.Endpoint("api", gate), make(workerPool, workers)))
				size := <-midway
				t.Log(time.Since(began), ideal, size)
				assert.Less(t, time.Since(began), ideal*5/4)
				assert.Less(t, size, int64(3*workers))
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
			require.NoError(t, awaitMany(t.Context(), s, 1000, make(workerPool, 64).call))
			require.EqualValues(t, 64, gate.State().Usage[0].Capacity)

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
			assert.Less(t, gate.State().Usage[0].Capacity, int64(8))
			assert.Zero(t, gate.State().Usage[0].Used)
		})
	}
}
