package redispolicy_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/policy/redispolicy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

func between(times []time.Duration, from, to time.Duration) int {
	return len(slices.DeleteFunc(slices.Clone(times), func(at time.Duration) bool { return at < from || at >= to }))
}

// restart takes the server away from 5.5 s to 10 s, and brings it back empty.
func (w *world) restart(during func(), ps ...*process) {
	w.until(5500 * ms)
	for _, p := range ps {
		p.cut.Store(true)
	}
	w.until(9 * time.Second)
	during()
	w.until(10 * time.Second)
	w.server.FlushAll()
	for _, p := range ps {
		p.cut.Store(false)
	}
}

func TestJobsWaitOutARestart(t *testing.T) {
	timeline(t, func(w *world) {
		a, b := w.process(), w.process()
		shared := a.share("api", window(10, time.Second))
		s := a.schedulerOf(shared)
		jobs := w.starts().submit(s, 100, 0).submit(b.scheduler(window(10, time.Second)), 100, 0)
		w.restart(func() {
			assert.Contains(w, shared.State().Fault, errCut.Error())
			require.ErrorIs(w, policy.NewLimiter(shared).Consume(1), redispolicy.ErrUnavailable)

			ctx, cancel := context.WithTimeout(w.Context(), 100*ms)
			defer cancel()
			late := scheduler.Submit(ctx, s, func(context.Context) (int, error) { return 0, nil })
			waitErr := policy.NewLimiter(shared).Wait(ctx)
			_, jobErr := late.Await(w.Context())
			for _, err := range []error{waitErr, jobErr} {
				require.ErrorIs(w, err, context.DeadlineExceeded)
				require.ErrorIs(w, err, errCut)
			}
		}, a, b)
		times := jobs.await(w.T)
		assert.Equal(w, 10, busiest(times, time.Second-tick))
		assert.Zero(w, between(times, 5500*ms, 10*time.Second))
		assert.Less(w, w.now(), 27*time.Second)
		assert.Empty(w, shared.State().Fault)
	})
}

func TestFailFast(t *testing.T) {
	timeline(t, func(w *world) {
		p := w.process()
		l := p.limiter(window(10, time.Second), redispolicy.WithFailFast())
		require.NoError(w, l.Wait(w.Context()))
		w.restart(func() {
			require.ErrorIs(w, l.Wait(w.Context()), redispolicy.ErrUnavailable)
			assert.Equal(w, 9*time.Second, w.now())
		}, p)
		w.until(11 * time.Second)
		require.NoError(w, l.Wait(w.Context()))
	})
}

func TestLocalShare(t *testing.T) {
	for name, c := range map[string]struct {
		build func() policy.Policy
		job   time.Duration
		most  int
	}{
		"rolling": {func() policy.Policy { return window(10, time.Second) }, 0, 10},
		"rate":    {func() policy.Policy { return policy.NewRate(per(10, time.Second), 2) }, 0, 12},
		"gate":    {func() policy.Policy { return policy.NewGate(10, 0) }, time.Second, 10},
	} {
		t.Run(name, func(t *testing.T) {
			timeline(t, func(w *world) {
				a, b, jobs := w.process(), w.process(), w.starts()
				for _, p := range []*process{a, b} {
					jobs.submit(p.scheduler(c.build(), redispolicy.WithLocalShare(2)), 100, c.job)
				}
				w.restart(func() {}, a, b)
				times := jobs.await(w.T)
				assert.LessOrEqual(w, busiest(times, time.Second-tick), c.most)
				assert.InDelta(w, 30, between(times, 7*time.Second, 10*time.Second), 2)
				assert.Less(w, w.now(), 28*time.Second)
			})
		})
	}
}

func TestAnEmptyServerHandsOutNoFreshBurst(t *testing.T) {
	for name, build := range map[string]func() policy.Policy{
		"rolling": func() policy.Policy { return window(100, time.Hour) },
		"calendar": func() policy.Policy {
			return policy.NewWindows(quota.Limit{Count: 100, Per: 24 * time.Hour, Calendar: time.UTC})
		},
		"month": func() policy.Policy { return monthly(100, 15) },
		"rate":  func() policy.Policy { return policy.NewRate(per(1, time.Hour), 100) },
		"drip":  func() policy.Policy { return policy.NewDrip(100, time.Hour, 100) },
	} {
		t.Run(name, func(t *testing.T) {
			timeline(t, func(w *world) {
				a, b := w.process().limiter(build()), w.process().limiter(build())
				require.NoError(w, a.Consume(30))
				require.NoError(w, b.Consume(40))
				w.until(time.Minute)
				w.server.FlushAll()
				assert.Zero(w, drain(a, b))
				w.until(time.Minute + 3*time.Second)
				assert.Equal(w, 30, drain(a, b))
			})
		})
	}
}

func TestAnIdleMemberPutsItsCountBack(t *testing.T) {
	timeline(t, func(w *world) {
		busy, idle := w.process().limiter(window(100, time.Hour)), w.process().limiter(window(100, time.Hour))
		require.NoError(w, busy.Consume(1))
		w.until(time.Second)
		require.NoError(w, idle.Consume(90))
		w.until(30 * time.Minute)
		w.server.FlushAll()
		assert.Zero(w, drain(busy))
		w.until(30*time.Minute + 3*time.Second)
		assert.Equal(w, 9, drain(busy))
		w.until(time.Hour + 2*time.Second)
		assert.Equal(w, 91, drain(busy), "what was put back counts from when it was spent")
	})
}

func TestARefundedKeyIsNotTakenForALostOne(t *testing.T) {
	timeline(t, func(w *world) {
		a, b := w.process().limiter(window(100, time.Hour)), w.process().limiter(window(100, time.Hour))
		r, err := a.Reserve(w.Context(), quota.Cost{Unit: quota.Requests, N: 100})
		require.NoError(w, err)
		w.until(5 * time.Second)
		assert.Zero(w, drain(b))
		require.NoError(w, r.Settle(quota.Requests, 0))
		r.Release()
		w.until(time.Minute)
		assert.Equal(w, 100, drain(b))
	})
}

func TestRunningJobsReclaimTheirSlotsFromAnEmptyServer(t *testing.T) {
	timeline(t, func(w *world) {
		w.starts().submit(w.process().scheduler(policy.NewGate(1, 0)), 1, 30*time.Second)
		w.until(ms)
		waiter := w.starts().submit(w.process().scheduler(policy.NewGate(1, 0)), 1, 0)
		w.until(10*time.Second - ms)
		w.server.FlushAll()
		assert.Equal(w, 30*time.Second, waiter.await(w.T)[0])
	})
}

func TestAReplicaThatMissedWritesIsCaughtUp(t *testing.T) {
	timeline(t, func(w *world) {
		a, b := w.process().limiter(window(100, time.Hour)), w.process().limiter(window(100, time.Hour))
		require.NoError(w, a.Consume(10))
		w.until(time.Second)
		const key = "sluice:v1:quota:api"
		fields, err := w.server.HKeys(key)
		require.NoError(w, err)
		var stale []string
		for _, field := range fields {
			stale = append(stale, field, w.server.HGet(key, field))
		}
		require.NoError(w, b.Consume(60))
		w.until(2 * time.Second)
		w.server.Del(key)
		w.server.HSet(key, stale...)

		assert.Zero(w, drain(b, a))
		w.until(6 * time.Second)
		assert.Equal(w, 30, drain(a, b))
	})
}

func TestALostOrRepeatedCallNeverExceedsTheQuota(t *testing.T) {
	for name, meddle := range map[string]func(send func() error) error{
		"lost reply":   func(send func() error) error { return errors.Join(send(), errCut) },
		"lost request": func(func() error) error { return errCut },
		"repeated":     func(send func() error) error { return errors.Join(send(), send()) },
	} {
		t.Run(name, func(t *testing.T) {
			timeline(t, func(w *world) {
				p := w.process()
				l := p.limiter(policy.NewDrip(100, time.Hour, 1))
				p.once(meddle)
				r, err := l.Reserve(w.Context(), quota.Cost{Unit: quota.Requests, N: 50})
				require.NoError(w, err)
				p.once(meddle)
				w.until(w.now() + 5*time.Second)
				p.once(meddle)
				require.NoError(w, r.Settle(quota.Requests, 30))
				r.Release()
				w.until(w.now() + 5*time.Second)
				assert.Equal(w, 70, drain(l))
			})
		})
	}
}

func TestAServerThatHangsIsAnOutage(t *testing.T) {
	timeline(t, func(w *world) {
		p := w.process()
		p.once(func(send func() error) error {
			time.Sleep(20 * time.Second)
			return send()
		})
		l := p.limiter(window(3, time.Hour))
		require.ErrorIs(w, l.Consume(1), redispolicy.ErrUnavailable)
		assert.Equal(w, 2500*ms, w.now())
		require.NoError(w, l.Wait(w.Context()))
		w.until(30 * time.Second)
		assert.Equal(w, 2, drain(l))
	})
}

func TestClosingTheClientFailsItsWaiters(t *testing.T) {
	timeline(t, func(w *world) {
		p := w.process()
		jobs := w.starts().submit(p.scheduler(window(1, time.Hour)), 2, 0)
		w.until(time.Second)
		require.NoError(w, p.client.Close())
		_, err := jobs.futures[1].Await(w.Context())
		require.ErrorIs(w, err, redispolicy.ErrUnavailable)
		assert.Less(w, w.now(), 2*time.Second)
	})
}

// A Cluster client closes its pool for a node that has left, under any call to it.
func TestOneClosedPoolIsNotAClosedClient(t *testing.T) {
	timeline(t, func(w *world) {
		p := w.process()
		p.once(func(func() error) error { return redis.ErrClosed })
		require.NoError(w, p.limiter(window(1, time.Hour)).Wait(w.Context()))
	})
}

func TestWhatAnOutageHidIsReportedByAnIdleMember(t *testing.T) {
	timeline(t, func(w *world) {
		p := w.process()
		p.cut.Store(true)
		assert.Equal(w, 50, drain(p.limiter(window(100, time.Hour), redispolicy.WithLocalShare(2))))
		w.until(time.Minute)
		p.cut.Store(false)
		w.until(time.Minute + 5*time.Second)
		assert.Equal(w, 50, drain(w.process().limiter(window(100, time.Hour))))
	})
}

func TestAPauseOutlastsAnOutage(t *testing.T) {
	timeline(t, func(w *world) {
		p := w.process()
		r, err := p.limiter(window(100, time.Second)).Reserve(w.Context())
		require.NoError(w, err)
		p.cut.Store(true)
		r.Observe(quota.Report{Throttled: true, RetryAfter: time.Minute, HasRetryAfter: true})
		r.Release()
		w.until(30 * time.Second)
		p.cut.Store(false)
		w.until(31 * time.Second)
		require.NoError(w, w.process().limiter(window(100, time.Second)).Wait(w.Context()))
		assert.InDelta(w, time.Minute, w.now(), float64(ms))
	})
}

func TestAnIdleMemberRecoversDuringAnOutage(t *testing.T) {
	timeline(t, func(w *world) {
		p := w.process()
		l := p.limiter(window(5, 20*time.Second))
		p.spendAndCut(l)
		w.until(30 * time.Second)
		assert.Zero(w, l.State()[0].Recovery, "or its key would never be dropped")
		trips := p.trips.Load()
		w.until(time.Minute)
		assert.Equal(w, trips, p.trips.Load())
	})
}

func TestASpendThatIsLargerThanALocalShareIsChargedInFull(t *testing.T) {
	for name, build := range map[string]func() policy.Policy{
		"rolling": func() policy.Policy { return window(100, time.Hour) },
		"fixed":   func() policy.Policy { return policy.NewWindows(quota.Limit{Count: 100, Per: time.Hour, Fixed: true}) },
	} {
		t.Run(name, func(t *testing.T) {
			timeline(t, func(w *world) {
				p := w.process()
				l := p.limiter(build(), redispolicy.WithLocalShare(4))
				job := reserve(w.T, l, 60)
				w.until(ms)
				p.cut.Store(true)
				w.until(100 * ms)
				require.NoError(w, job.Settle(quota.Requests, 70))
				w.until(2 * time.Second)
				job.Release()
				require.False(w, l.Allow())
				p.cut.Store(false)
				w.until(5 * time.Second)
				assert.Equal(w, 30, drain(w.process().limiter(build())))
			})
		})
	}
}
