package redispolicy_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/policy/redispolicy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// exit ends a process at once: nothing more of its reaches the server.
func (p *process) exit() {
	p.cut.Store(true)
	p.client.Close()
}

func TestScriptsThatAskAndExitGetTheWholeQuota(t *testing.T) {
	for name, build := range map[string]func() policy.Policy{
		"rate":    func() policy.Policy { return policy.NewRate(per(1, time.Second), 1) },
		"drip":    func() policy.Policy { return policy.NewDrip(1, time.Second, 1) },
		"rolling": func() policy.Policy { return window(1, time.Second) },
		"fixed":   func() policy.Policy { return policy.NewWindows(quota.Limit{Count: 1, Per: time.Second, Fixed: true}) },
	} {
		for how, ask := range map[string]func(*policy.Limiter) bool{
			"Allow": (*policy.Limiter).Allow,
			"Wait": func(l *policy.Limiter) bool {
				ctx, cancel := context.WithTimeout(context.Background(), 20*ms)
				defer cancel()
				return l.Wait(ctx) == nil
			},
		} {
			t.Run(name+" "+how, func(t *testing.T) {
				timeline(t, func(w *world) {
					jobs := w.starts()
					for run := range time.Duration(110) {
						w.until(run * 100 * ms)
						p := w.process()
						if ask(p.limiter(build())) {
							jobs.at = append(jobs.at, w.now())
						}
						p.exit()
					}
					assert.GreaterOrEqual(w, len(jobs.at), 9, "an unreported spend counts from a tenth of a second later")
					assert.Equal(w, 1, busiest(jobs.at, time.Second))
				})
			})
		}
	}
}

func TestACallThatOneQuotaRefusesLeavesNothingWithAnother(t *testing.T) {
	timeline(t, func(w *world) {
		for run := range 5 {
			p := w.process()
			l := policy.NewLimiter(p.share("daily", window(10, 24*time.Hour)), p.share("hourly", window(1, time.Hour)))
			assert.Equal(w, run == 0, l.Allow())
			p.exit()
		}
		w.until(time.Minute)
		assert.Equal(w, 9, drain(policy.NewLimiter(w.process().share("daily", window(10, 24*time.Hour)))))
	})
}

// blockedBacklog queues 500 jobs under a daily quota of 1,000. Each runs until the scheduler is closed.
func blockedBacklog(w *world, p *process, build func(shared policy.Policy) (*scheduler.Scheduler, scheduler.Target)) (*scheduler.Scheduler, *starts) {
	s, to := build(p.share("api", window(1000, 24*time.Hour)))
	w.Cleanup(func() { s.Close() })
	s.Pause()
	jobs := w.starts().submit(to, 500, time.Hour)
	s.Resume()
	synctest.Wait()
	return s, jobs
}

// twoAtOnce are ways to let only two jobs run under a shared policy.
var twoAtOnce = map[string]func(shared policy.Policy) (*scheduler.Scheduler, scheduler.Target){
	"a gate beside it": func(shared policy.Policy) (*scheduler.Scheduler, scheduler.Target) {
		s := scheduler.New(scheduler.WithPolicies(shared, policy.NewGate(2, 0)))
		return s, s
	},
	"a gate below it": func(shared policy.Policy) (*scheduler.Scheduler, scheduler.Target) {
		s := scheduler.New(scheduler.WithPolicies(shared))
		return s, s.Endpoint("narrow", policy.NewGate(2, 0))
	},
	"a window above it": func(shared policy.Policy) (*scheduler.Scheduler, scheduler.Target) {
		s := scheduler.New(scheduler.WithPolicies(window(2, time.Hour)))
		return s, s.Endpoint("api", shared)
	},
	"the running limit": func(shared policy.Policy) (*scheduler.Scheduler, scheduler.Target) {
		s := scheduler.New(scheduler.WithPolicies(shared), scheduler.WithRunningLimit(2))
		return s, s
	},
}

func requireLeft(w *world, n int64) {
	w.Helper()
	l := w.process().limiter(window(1000, 24*time.Hour))
	require.NoError(w, l.Consume(n))
	require.ErrorAs(w, l.Consume(1), new(*policy.LimitedError))
}

func TestAMemberTakesOnlyWhatItCanStart(t *testing.T) {
	for name, build := range twoAtOnce {
		t.Run(name, func(t *testing.T) {
			timeline(t, func(w *world) {
				p := w.process()
				_, jobs := blockedBacklog(w, p, build)
				p.exit()
				assert.Len(w, jobs.times(), 2)
				w.until(time.Minute)
				requireLeft(w, 998)
			})
		})
	}
}

func TestAKillWastesAtMostAHundredthOfALongWindow(t *testing.T) {
	timeline(t, func(w *world) {
		require.True(w, policy.NewLimiter(w.process().share("loads the script", window(1, time.Second))).Allow())
		p := w.process()
		p.once(func(send func() error) error {
			defer p.exit()
			return fmt.Errorf("%w, %w", errCut, send()) // the grant is made, and never arrives
		})
		_, jobs := blockedBacklog(w, p, func(shared policy.Policy) (*scheduler.Scheduler, scheduler.Target) {
			s := scheduler.New(scheduler.WithPolicies(shared))
			return s, s
		})
		w.until(time.Minute)
		assert.Empty(w, jobs.times())
		requireLeft(w, 990)
	})
}

func TestWaitAndShutdownReportEverything(t *testing.T) {
	for name, end := range map[string]func(*scheduler.Scheduler, context.Context) error{
		"Wait": (*scheduler.Scheduler).Wait, "Shutdown": (*scheduler.Scheduler).Shutdown,
	} {
		build := func() policy.Policy {
			return policy.Chain(policy.InUnit("tokens", window(10_000, 24*time.Hour)), policy.NewGate(8, 0))
		}
		t.Run(name, func(t *testing.T) {
			timeline(t, func(w *world) {
				p := w.distant(80 * ms)
				s := p.scheduler(build())
				for i := range 30 {
					scheduler.Submit(w.Context(), s, func(ctx context.Context) (int, error) {
						time.Sleep(2 * time.Second)
						if i == 29 {
							scheduler.Observe(ctx, quota.Report{Throttled: true, RetryAfter: time.Second, HasRetryAfter: true})
						}
						return 0, scheduler.Settle(ctx, "tokens", 4)
					}, scheduler.CostIn("tokens", 10))
				}
				require.NoError(w, end(s, w.Context()))
				p.exit()

				next := w.process().limiter(build())
				var refusal *policy.LimitedError
				_, err := next.TryReserve(tokens(1))
				require.ErrorAs(w, err, &refusal)
				assert.Equal(w, "pause", refusal.Policy)
				state := next.State()
				assert.EqualValues(w, 30*4, state[0].Usage[0].Used)
				assert.Zero(w, state[1].Usage[0].Used, "slots")
			})
		})
	}
}

func TestWaitReturnsAGrantThatArrivesAfterClose(t *testing.T) {
	timeline(t, func(w *world) {
		p := w.distant(40 * ms)
		s := p.scheduler(window(1000, 24*time.Hour))
		w.starts().submit(s, 500, 0)
		w.until(ms)
		require.NoError(w, s.Close())
		require.NoError(w, s.Wait(w.Context()))
		p.exit()
		requireLeft(w, 1000)
	})
}

func TestFlushFreesALimitersSlot(t *testing.T) {
	timeline(t, func(w *world) {
		p := w.distant(80 * ms)
		l := p.limiter(policy.NewGate(1, 0))
		r, err := l.Reserve(w.Context())
		require.NoError(w, err)
		r.Release()
		require.NoError(w, l.Flush(w.Context()))
		p.exit()
		_, err = w.process().limiter(policy.NewGate(1, 0)).TryReserve()
		require.NoError(w, err)
	})
}

func TestFlushInAnOutage(t *testing.T) {
	for name, c := range map[string]struct {
		outage, deadline, takes time.Duration
		want                    error
	}{
		"waits for a short one":  {2 * time.Second, time.Hour, 2 * time.Second, nil},
		"gives up after a lease": {time.Minute, time.Hour, 10 * time.Second, redispolicy.ErrUnavailable},
		"ends with its context":  {time.Minute, time.Second, time.Second, context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			timeline(t, func(w *world) {
				p := w.process()
				l := p.limiter(window(5, time.Hour))
				p.spendAndCut(l)
				time.AfterFunc(c.outage, func() { p.cut.Store(false) })
				ctx, cancel := context.WithTimeout(w.Context(), c.deadline)
				defer cancel()
				require.ErrorIs(w, l.Flush(ctx), c.want)
				assert.InDelta(w, c.takes, w.now(), float64(500*ms))
			})
		})
	}
}

func TestFlushWithNothingToSayNeedsNoServer(t *testing.T) {
	timeline(t, func(w *world) {
		p := w.process()
		p.cut.Store(true)
		l := p.limiter(window(5, time.Hour))
		require.False(w, l.Allow())
		require.NoError(w, l.Flush(w.Context()))
		assert.Zero(w, w.now())
	})
}

func TestFlushReturnsAGrantWhoseReplyWasLost(t *testing.T) {
	timeline(t, func(w *world) {
		other := w.process().limiter(window(5, 24*time.Hour))
		require.True(w, other.Allow()) // The server now has the script, so the next call runs it.
		p := w.process()
		l := p.limiter(window(5, 24*time.Hour))
		p.once(func(send func() error) error { return errors.Join(send(), errCut) })
		require.False(w, l.Allow())
		require.NoError(w, l.Flush(w.Context()))
		p.exit()
		w.until(time.Second)
		assert.Equal(w, 4, drain(other))
	})
}

func TestKilledWaitersHoldTheFleetUpForLessThanALease(t *testing.T) {
	const lease = 10 * time.Second
	for name, build := range map[string]func() policy.Policy{
		"rate":    func() policy.Policy { return policy.NewRate(per(1, time.Minute), 1) },
		"rolling": func() policy.Policy { return window(1, time.Minute) },
		"gate":    func() policy.Policy { return policy.NewGate(1, time.Minute) },
	} {
		for _, killedAt := range []time.Duration{time.Second, time.Minute - ms} {
			t.Run(fmt.Sprint(name, " ", killedAt), func(t *testing.T) {
				timeline(t, func(w *world) {
					w.starts().submit(w.process().scheduler(build()), 1, 0).await(w.T)
					var doomed []*process
					for range 20 {
						p := w.process()
						doomed = append(doomed, p)
						w.starts().submit(p.scheduler(build()), 1, 0)
						synctest.Wait()
					}
					survivor := w.starts().submit(w.process().scheduler(build()), 1, 0)
					w.until(killedAt)
					for _, p := range doomed {
						p.exit()
					}
					assert.LessOrEqual(w, survivor.await(w.T)[0], max(time.Minute+tick, killedAt+lease/2))
				})
			})
		}
	}
}
