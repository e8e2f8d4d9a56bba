package promises_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// The scripts let the library come to rest between steps. This file takes steps from several goroutines at
// once, on the real clock, for the race detector. It checks only what holds in any order.

var crowdRounds = flag.Int("crowd.rounds", 2, "how many schedulers TestCrowdOnTheRealClock uses")

// A crowd is a scheduler with a pool and two batchers, and all that its users do to it.
type crowd struct {
	*scheduler.Scheduler
	t        *testing.T
	pool     *scheduler.Pool[*crowdMember]
	members  []*crowdMember
	batchers []*scheduler.Batcher[int, int]

	lastID atomic.Int64
}

// A crowdMember counts the jobs that are at work behind its gate.
type crowdMember struct {
	gate   *policy.Gate
	tokens *policy.Windows
	atWork atomic.Int64

	mu sync.Mutex // held while it is removed and added again
}

const crowdSlots = 2 // of each member's gate

func TestCrowdOnTheRealClock(t *testing.T) {
	const users, stepsEach = 4, 100
	for round := range *crowdRounds {
		c := newCrowd(t)
		var all sync.WaitGroup
		for user := range users {
			all.Go(func() {
				random := rand.New(rand.NewPCG(uint64(round), uint64(user)))
				for range stepsEach {
					c.step(random, &all)
				}
			})
		}
		if round%2 == 1 {
			time.Sleep(time.Duration(round%50) * time.Millisecond)
			require.NoError(t, c.Close())
		}
		all.Wait()
		require.NoError(t, c.Shutdown(t.Context()))
		stats := c.Stats()
		require.Zero(t, stats.Queued+stats.Running, "round %d", round)
	}
}

func newCrowd(t *testing.T) *crowd {
	c := &crowd{Scheduler: scheduler.New(scheduler.WithRunningLimit(2 * crowdSlots)), t: t}
	c.pool = scheduler.NewPool[*crowdMember](c.Scheduler, "pool")
	for i := range 3 {
		c.members = append(c.members, &crowdMember{gate: policy.NewGate(crowdSlots, 0), tokens: policy.NewWindows(tokenLimit(10))})
		c.replace(i)
	}
	keys := c.PerKey("keys", func(string) (policy.Policy, error) { return policy.NewWindows(tokenLimit(4)), nil })
	for _, to := range []scheduler.Target{c.pool, keys.For("a")} {
		c.batchers = append(c.batchers, scheduler.NewBatcher(to, 4, c.runBatch))
	}
	return c
}

func tokenLimit(n int64) quota.Limit { return quota.Limit{Count: n, Per: time.Millisecond} }

// replace removes a member and adds it again. The last one is a fallback.
func (c *crowd) replace(i int) {
	m, name := c.members[i], fmt.Sprint(i)
	m.mu.Lock()
	defer m.mu.Unlock()
	c.pool.Remove(name)
	if i < 2 {
		c.pool.Add(name, m, m.gate, policy.InUnit("tokens", m.tokens))
	} else {
		c.pool.AddFallback(name, m, time.Millisecond, m.gate)
	}
}

func (c *crowd) step(random *rand.Rand, all *sync.WaitGroup) {
	pick := random.IntN(len(c.members))
	switch random.IntN(12) {
	case 0:
		c.replace(pick)
	case 1:
		assert.NoError(c.t, c.members[pick].tokens.Set(tokenLimit(3+random.Int64N(10))))
	case 2:
		c.Pause()
		_ = c.Stats()
		c.Resume()
	case 3:
		time.Sleep(time.Millisecond)
	default:
		ctx, cancel := context.WithTimeout(c.t.Context(), crowdTimeouts[random.IntN(len(crowdTimeouts))])
		all.Go(func() {
			defer cancel()
			c.call(ctx)
		})
	}
}

// The longest timeout is reached only by a job that hangs.
var crowdTimeouts = []time.Duration{time.Millisecond, 10 * time.Millisecond, hangTimeout, hangTimeout}

const hangTimeout = time.Minute

// call makes a job or an item, waits for it, and checks that it has its own result or a reason for none.
func (c *crowd) call(ctx context.Context) {
	id, began := int(c.lastID.Add(1)), time.Now()
	opts := []scheduler.JobOption{
		scheduler.CostIn("tokens", int64(id%4)), scheduler.Priority(id % 3),
		scheduler.Retry(scheduler.RetryPolicy{Attempts: 2, Backoff: time.Millisecond}),
	}
	var got int
	var err error
	if id%3 == 0 {
		got, err = scheduler.Do(ctx, c.pool, func(ctx context.Context) (int, error) { return c.work(ctx, id), nil }, opts...)
	} else {
		// The item leaves when ctx ends. A wait that ended first could leave its parent beside a borrower.
		got, err = c.batchers[id%2].Submit(ctx, id, opts...).Await(context.WithoutCancel(ctx))
	}
	switch {
	case err == nil:
		assert.Equal(c.t, id, got)
	case errors.Is(err, context.DeadlineExceeded):
		assert.Less(c.t, time.Since(began), hangTimeout/2, "job %d hung", id)
	case !errors.Is(err, context.Canceled):
		assert.ErrorIs(c.t, err, scheduler.ErrClosed)
	}
}

func (c *crowd) runBatch(ctx context.Context, ids []int) (results []scheduler.Result[int], _ error) {
	c.work(ctx, ids[0])
	for _, id := range ids {
		results = append(results, scheduler.Result[int]{Value: id})
	}
	return results, nil
}

// work spends a moment behind a gate, may be refused, and may then await a child. It returns id.
func (c *crowd) work(ctx context.Context, id int) int {
	if m := c.pool.Chosen(ctx); m != nil {
		assert.LessOrEqual(c.t, m.atWork.Add(1), int64(crowdSlots))
		time.Sleep(time.Duration(id%3) * 100 * time.Microsecond)
		m.atWork.Add(-1)
	}
	if id%7 == 0 {
		scheduler.Observe(ctx, quota.Report{Throttled: true, HasRetryAfter: true, RetryAfter: time.Millisecond})
	}
	if id%5 == 0 {
		c.call(ctx)
	}
	return id
}
