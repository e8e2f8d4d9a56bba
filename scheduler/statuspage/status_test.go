package statuspage_test

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/statuspage"
)

func TestSaysWhyTheQueueWaitsAndWhenItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t)
		submit(s.Endpoint("search", windows("30/min")), 100)
		time.Sleep(18 * time.Second)

		status := statuspage.Read(s)
		assert.Equal(t, "waiting for the limit of 30/min at search, 42s more", status.Waiting)
		assert.Equal(t, "limit", status.Cause)
		assert.Equal(t, 70, status.Queued)
		assert.EqualValues(t, 30, status.Finished)
		assert.Equal(t, 162*time.Second, status.QueueEnds.Sub(status.Time))
		assert.Equal(t, []string{"search | limit 30/min | 0 of 30 | 42s"}, bars(status))
		assert.Equal(t, []string{"search"}, places(status.Endpoints))
	})
}

func TestAnEmptySchedulerHasEmptyLists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		status := statuspage.Read(newScheduler(t))
		assert.Zero(t, status.Queue)
		data, err := json.Marshal(status)
		require.NoError(t, err)
		assert.NotContains(t, string(data), "null")
	})
}

func TestEachKindOfWait(t *testing.T) {
	refuse := func(ctx context.Context) (int, error) {
		scheduler.Observe(ctx, quota.Report{Throttled: true, RetryAfter: time.Minute, HasRetryAfter: true})
		return 0, nil
	}
	for _, c := range []struct {
		cause, waiting string
		bars           []string
		opts           []scheduler.Option
		arrange        func(s *scheduler.Scheduler)
	}{
		{
			cause: "concurrency", waiting: "a free slot at db",
			bars:    []string{"db | concurrency requests at once | 0 of 2"},
			arrange: func(s *scheduler.Scheduler) { occupy(s.Endpoint("db", policy.NewGate(2, 0)), 3) },
		},
		{
			cause: "concurrency", waiting: "a place under the running limit",
			opts:    []scheduler.Option{scheduler.WithRunningLimit(1)},
			arrange: func(s *scheduler.Scheduler) { occupy(s, 2) },
		},
		{
			cause: "limit", waiting: "the limit of 1000 tokens/min, 1m0s more",
			bars:    []string{" | limit 1000 tokens/min | 400 of 1000 | 1m0s"},
			opts:    []scheduler.Option{scheduler.WithPolicies(policy.InUnit("tokens", windows("1000/min")))},
			arrange: func(s *scheduler.Scheduler) { submit(s, 2, scheduler.CostIn("tokens", 600)) },
		},
		{
			cause: "limit", waiting: "the limit of 1/min at api › tenant acme, 1m0s more",
			bars:    []string{"api › tenant acme | limit 1/min | 0 of 1 | 1m0s"},
			arrange: func(s *scheduler.Scheduler) { submit(keysOf(s.Endpoint("api"), "tenant", "1/min").For("acme"), 2) },
		},
		{
			cause: "pause", waiting: "the pause that followed a refusal at api, 1m0s more",
			bars: []string{"api | pause paused | 1m0s"},
			arrange: func(s *scheduler.Scheduler) {
				_, _ = scheduler.Do(context.Background(), s.Endpoint("api"), refuse)
				submit(s.Endpoint("api"), 1)
			},
		},
		{
			cause: "manual_pause", waiting: "the program to resume work at api",
			bars: []string{"api | manual_pause paused"},
			arrange: func(s *scheduler.Scheduler) {
				s.Endpoint("api").Pause()
				submit(s.Endpoint("api"), 1)
			},
		},
		{
			cause: "pool", waiting: "a member of the pool that can take the job at models (the pool has no members)",
			arrange: func(s *scheduler.Scheduler) { submit(scheduler.NewPool[int](s, "models"), 1) },
		},
		{
			cause: "limit", waiting: "the limit of 1/min at models › east, 1m0s more",
			bars: []string{"models › east | limit 1/min | 0 of 1 | 1m0s", "models › west | limit 1/h | 0 of 1 | 1h0m0s"},
			arrange: func(s *scheduler.Scheduler) {
				pool := scheduler.NewPool[int](s, "models")
				pool.Add("east", 1, windows("1/min"))
				pool.Add("west", 2, windows("1/h"))
				submit(pool, 3)
			},
		},
	} {
		t.Run(c.waiting, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScheduler(t, c.opts...)
				c.arrange(s)
				synctest.Wait()
				status := statuspage.Read(s)
				assert.Equal(t, "waiting for "+c.waiting, status.Waiting)
				assert.Equal(t, c.cause, status.Cause)
				assert.Equal(t, c.bars, bars(status))
			})
		})
	}
}

func TestABatcherIsNamedAndExplained(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t)
		batcher := scheduler.NewBatcher(s.Endpoint("embed", windows("10/min")), 100,
			func(_ context.Context, items []int) ([]scheduler.Result[int], error) {
				return make([]scheduler.Result[int], len(items)), nil
			})
		sentences := map[string]string{}
		for i := range 600 {
			batcher.Submit(t.Context(), i)
			time.Sleep(200 * time.Millisecond)
			status := statuspage.Read(s)
			sentences[status.Cause] = status.Waiting
		}
		assert.Contains(t, sentences["batch"], "waiting for more items to fill a batch at embed › batcher 1")
	})
}

func TestASharedPolicyIsOneBar(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t)
		plan, team := windows("10/min"), windows("20/min")
		submit(s.Endpoint("search", plan), 1)
		submit(s.Endpoint("upload", plan), 1)
		submit(s.Endpoint("other", windows("10/min")), 2) // it looks the same, but is a quota of its own
		users := s.Endpoint("api").PerKey("user", func(string) (policy.Policy, error) { return team, nil })
		for i := range 5 {
			occupy(users.For(fmt.Sprint(i)), 1)
		}
		synctest.Wait()
		assert.Equal(t, []string{
			"search + upload | limit 10/min | 8 of 10 | 1m0s",
			"api › user › shared | limit 20/min | 15 of 20 | 1m1s",
			"other | limit 10/min | 8 of 10 | 1m0s",
		}, bars(statuspage.Read(s)))
	})
}

func TestSizeIsBoundedAndTheFullestQuotasStay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t)
		for i := range 300 {
			submit(s.Endpoint(fmt.Sprint("endpoint-", i), windows("5/min")), 1)
		}
		users := keysOf(s.Endpoint("zoo"), "user", "5/min")
		for i := range 3000 {
			submit(users.For(fmt.Sprint("user-", i)), 1)
		}
		submit(users.For("zed"), 9)
		synctest.Wait()

		status := statuspage.Read(s)
		assert.True(t, status.Partial)
		assert.EqualValues(t, 3305, status.Finished)
		assert.Len(t, status.Quotas, 200)
		assert.Contains(t, bars(status), "zoo › user › zed | limit 5/min | 0 of 5 | 1m0s")
		assert.Contains(t, places(status.Endpoints), "zoo")
		assert.Contains(t, places(status.Parts), "zoo › user › zed")
		assert.Less(t, get(statuspage.Handler(s), "/?format=json").Body.Len(), 100_000)
	})
}

// This needs the real clock, since a reading takes no time in a bubble.
func TestACostlyReadingIsReusedForAWhile(t *testing.T) {
	s := newScheduler(t)
	users := keysOf(s.Endpoint("api"), "user", "1/h")
	for i := range 20_000 {
		submit(users.For(fmt.Sprint(i)), 1)
	}
	require.NoError(t, s.Wait(t.Context()))
	reused := func() bool {
		first := statuspage.Read(s)
		return first.Time.Equal(statuspage.Read(s).Time)
	}
	assert.Eventually(t, reused, time.Minute, time.Millisecond)

	occupy(s, 1)
	assert.Eventually(t, func() bool { return statuspage.Read(s).Running == 1 }, time.Minute, 10*time.Millisecond)
}
