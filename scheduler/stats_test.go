package scheduler_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

func statsAt(r *rig, path ...string) scheduler.TargetStats {
	r.t.Helper()
	synctest.Wait()
	stats, ok := r.Stats().Find(path...)
	require.True(r.t, ok, "no stats for %q", path)
	return stats
}

func TestStatsCountEachTargetAndAllAbove(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api")
		tenants := api.PerKey("tenant", eachKey(func() *policy.Gate { return policy.NewGate(1, 0) }))
		r.startOf(r.submit(api, "", 0))
		r.submitN(3, tenants.For("a"), "", time.Hour)
		_, err := scheduler.Do(r.ctx, tenants.For("b"), func(context.Context) (int, error) { return 0, errors.New("no") })
		require.Error(t, err)
		scheduler.Submit(r.ctx, tenants.For("b"), func(ctx context.Context) (int, error) {
			scheduler.Observe(ctx, retryAfter(time.Minute))
			return 0, nil
		}, scheduler.Retry(scheduler.RetryPolicy{}))

		counts := func(path ...string) []int {
			s := statsAt(r, path...)
			return []int{s.Queued, s.Running, int(s.Finished), int(s.Failed), int(s.Retried), int(s.Refused)}
		}
		assert.Equal(t, []int{2, 1, 0, 0, 0, 0}, counts("api", "tenant", "a"))
		assert.Equal(t, []int{1, 0, 0, 1, 1, 1}, counts("api", "tenant", "b"), "a job in backoff is queued")
		assert.Equal(t, []int{3, 1, 0, 1, 1, 1}, counts("api", "tenant"))
		assert.Equal(t, []int{3, 1, 1, 1, 1, 1}, counts("api"))
		assert.Equal(t, counts("api"), counts())
		assert.Equal(t, int64(1), statsAt(r, "api", "tenant", "a").Policies[0].Usage[0].Used)
		assert.WithinDuration(t, r.epoch.Add(time.Minute), statsAt(r, "api", "tenant", "b").PausedUntil, 0)

		r.at(4 * time.Hour)
		assert.Zero(t, statsAt(r, "api", "tenant").KeyCount)
		assert.Equal(t, []int{0, 0, 4, 1, 4, 5}, counts("api", "tenant"), "dropped keys still count")
	})
}

func TestStatsNameTheHold(t *testing.T) {
	cases := []struct {
		name  string
		setUp func(r *rig)
		want  string
		until time.Duration
	}{
		{"the longest of its own", func(r *rig) {
			r.submitN(2, r.Endpoint("e", oneEvery(time.Second), startWindow(1, time.Minute)), "", 0)
		}, "windows 1/min at e", time.Minute},
		{"a longer one above", func(r *rig) {
			r.submitN(2, r.Endpoint("e", startWindow(1, time.Hour)).Endpoint("sub", oneEvery(time.Second)), "", 0)
		}, "windows 1/h at e", time.Hour},
		{"a gate", func(r *rig) { r.submitN(2, r.Endpoint("e", policy.NewGate(1, 0)), "", time.Hour) }, "gate at e", 0},
		{"a key", func(r *rig) {
			r.submitN(2, r.PerKey("e", eachKey(func() *policy.Rate { return oneEvery(time.Second) })).For("k"), "", 0)
		}, "rate 1/s at e/k", time.Second},
		{"a unit", func(r *rig) {
			r.submitN(2, r.Endpoint("e", policy.InUnit("tokens", startWindow(10, time.Minute))), "", 0, scheduler.CostIn("tokens", 6))
		}, "windows 10/min in tokens at e", time.Minute},
		{"a costly sibling", func(r *rig) {
			top := r.Endpoint("e", startWindow(10, time.Minute))
			r.submitN(2, top.Endpoint("big"), "", 0, scheduler.Cost(6))
			synctest.Wait()
			r.submit(top.Endpoint("small"), "", 0)
			require.NotNil(r.t, statsAt(r, "e", "small").Hold)
		}, "windows 10/min at e", time.Minute},
		{"a refusal", func(r *rig) {
			r.observe(r.Endpoint("e"), retryAfter(time.Minute))
			r.submit(r.Endpoint("e"), "", 0)
		}, "pause at e", time.Minute},
		{"Pause", func(r *rig) {
			r.Pause()
			r.submit(r.Endpoint("e"), "", 0)
			assert.Zero(r.t, statsAt(r, "e").BacklogEnds)
		}, "manual pause", 0},
		{"the running limit", func(r *rig) { r.submitN(4, r.Endpoint("e"), "", time.Hour) }, "running limit", 0},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, scheduler.WithRunningLimit(3))
				c.setUp(r)
				hold := statsAt(r, "e").Hold
				require.NotNil(t, hold)
				assert.Equal(t, c.want, hold.String())
				assert.Equal(t, hold, statsAt(r).Hold)
				if c.until == 0 {
					assert.Zero(t, hold.Until)
				} else {
					assert.WithinDuration(t, r.epoch.Add(c.until), hold.Until, 0)
				}
			})
		})
	}
}

func TestStatsEstimateIsWhenTheLastJobStarts(t *testing.T) {
	tenASecond := quota.Limit{Count: 10, Per: time.Second}
	plain := func(d time.Duration, ps ...policy.Policy) func(*rig) {
		return func(r *rig) { r.submitN(95, r.Endpoint("e", ps...), "last", d) }
	}
	cases := map[string]func(*rig){
		"rate":    plain(0, policy.NewRate(tenASecond, 5)),
		"drip":    plain(0, policy.NewDrip(20, time.Second, 3)),
		"rolling": plain(0, policy.NewWindows(tenASecond)),
		"fixed":   plain(0, policy.NewWindows(quota.Limit{Count: 10, Per: time.Minute, Fixed: true})),
		"two":     plain(0, policy.NewWindows(tenASecond, quota.Limit{Count: 10, Per: time.Hour})),
		"gate":    plain(time.Second, policy.NewGate(4, 2*time.Second)),
		"costs": func(r *rig) {
			r.submitN(50, r.Endpoint("e", policy.InUnit("tokens", startWindow(100, time.Minute))), "last", 0, scheduler.CostIn("tokens", 25))
		},
		"slowest key": func(r *rig) {
			keys := r.PerKey("e", eachKey(func() *policy.Rate { return oneEvery(time.Second) }))
			for i := range 200 {
				r.submitN(2+i%7, keys.For(strconv.Itoa(i)), "last", 0)
			}
		},
	}
	for name, setUp := range cases {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				setUp(r)
				r.at(500 * time.Millisecond)
				estimate, whole := statsAt(r, "e").BacklogEnds, r.Stats(scheduler.MaxKeys(0)).BacklogEnds
				r.drain()
				starts := r.started("last")
				assert.WithinDuration(t, r.epoch.Add(starts[len(starts)-1]), estimate, time.Millisecond)
				assert.Equal(t, estimate, whole)
				assert.Zero(t, statsAt(r).BacklogEnds)
			})
		})
	}
}

func TestStatsEstimateAllowsForSiblings(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		top := r.Endpoint("top", oneEvery(time.Second))
		r.submitN(100, top.Endpoint("long"), "long", 0)
		r.submitN(10, top.Endpoint("short"), "short", 0)
		long, short := statsAt(r, "top", "long").BacklogEnds, statsAt(r, "top", "short").BacklogEnds
		r.drain()
		assert.WithinDuration(t, r.epoch.Add(r.started("long")[99]), long, time.Second)
		assert.WithinDuration(t, r.epoch.Add(r.started("short")[9]), short, time.Second)
	})
}

// settling returns a job that settles at each of costs in turn, or not at all.
func settling(unit string, costs ...int64) func(context.Context) (int, error) {
	return func(ctx context.Context) (int, error) {
		for _, cost := range costs {
			if err := scheduler.Settle(ctx, unit, cost); err != nil {
				return 0, err
			}
		}
		return 0, nil
	}
}

func TestStatsEstimateLearnsFromWhatJobsSettle(t *testing.T) {
	// A batch is some jobs that run one after another, and what each settles at.
	type batch struct {
		jobs    int
		settles []int64
	}
	var alternating []batch
	for range 100 {
		alternating = append(alternating, batch{1, []int64{0}}, batch{1, nil})
	}
	cases := []struct {
		name    string
		unit    string
		stated  int64 // 0 for jobs that state no cost
		history []batch
		want    float64 // what a queued job is expected to cost
	}{
		{"no history", "tokens", 1000, nil, 1000},
		{"one refund", "tokens", 1000, []batch{{1, []int64{200}}}, 200},
		{"extra charges", "tokens", 1000, []batch{{5, []int64{3000}}}, 3000},
		{"the last of two settlements", "tokens", 1000, []batch{{5, []int64{500, 200}}}, 200},
		{"jobs that do not settle count in full", "tokens", 1000, alternating, 500},
		{"so do those before the first that settles", "tokens", 1000, []batch{{200, nil}, {1, []int64{0}}}, 1000},
		{"recent jobs weigh most", "tokens", 1000, []batch{{1000, []int64{200}}, {300, []int64{800}}}, 800},
		{"jobs that state nothing", quota.Requests, 0, []batch{{300, []int64{5}}}, 5},
		{"one refund among jobs that state nothing", quota.Requests, 0, []batch{{200, nil}, {1, []int64{0}}}, 1},
		{"jobs that state nothing and stop settling", quota.Requests, 0, []batch{{100, []int64{5}}, {400, nil}}, 1},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				// The rate pays for one job a second at its stated cost.
				perJob := max(c.stated, 1)
				rate := policy.NewRate(quota.Limit{Count: perJob, Per: time.Second}, perJob)
				e := r.Endpoint("e", policy.InUnit(c.unit, rate))
				var opts []scheduler.JobOption
				if c.stated > 0 {
					opts = append(opts, scheduler.CostIn(c.unit, c.stated))
				}
				for _, b := range c.history {
					for range b.jobs {
						_, err := scheduler.Do(r.ctx, e, settling(c.unit, b.settles...), opts...)
						require.NoError(t, err)
					}
				}
				// These stay running, so that they add nothing to the history.
				const queued = 1000
				r.submitN(queued, e, "", time.Hour, opts...)
				estimate := time.Until(statsAt(r, "e").BacklogEnds)
				assert.InEpsilon(t, queued*c.want/float64(perJob), estimate.Seconds(), 0.03)
			})
		})
	}
}

func TestStatsEstimateLearnsForEachPolicy(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		tokens := func() policy.Policy {
			return policy.InUnit("tokens", policy.NewRate(quota.Limit{Count: 1000, Per: time.Second}, 1000))
		}
		cost := scheduler.CostIn("tokens", 1000)
		endpoints := map[string]*scheduler.Endpoint{
			"refunded":        r.Endpoint("refunded", tokens()),
			"not refunded":    r.Endpoint("not refunded", tokens()),
			"counts requests": r.Endpoint("counts requests", tokens(), oneEvery(time.Second)),
		}
		for _, name := range []string{"refunded", "counts requests"} {
			_, err := scheduler.Do(r.ctx, endpoints[name], settling("tokens", 200), cost)
			require.NoError(t, err)
		}
		for name, want := range map[string]float64{"refunded": 200, "not refunded": 1000, "counts requests": 1000} {
			r.submitN(1000, endpoints[name], "", time.Hour, cost)
			assert.InEpsilon(t, want, time.Until(statsAt(r, name).BacklogEnds).Seconds(), 0.01, name)
		}
	})
}

func TestStatsEstimateOfAKeyAllowsForTheLimitsAbove(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		keys := r.Endpoint("top", oneEvery(time.Second)).PerKey("user", noPolicy)
		r.submitN(100, keys.For("long"), "long", 0)
		r.submitN(10, keys.For("short"), "short", 0)
		short := statsAt(r, "top", "user", "short").BacklogEnds
		r.drain()
		assert.WithinDuration(t, r.epoch.Add(r.started("short")[9]), short, time.Second)
	})
}

func TestStatsListTheBusiestKeys(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.Pause()
		keys := r.PerKey("user", noPolicy)
		for i := range 1000 {
			r.submitN(1+max(i-989, 0), keys.For(fmt.Sprintf("k%03d", i)), "", 0)
		}
		set := statsAt(r, "user")
		assert.Equal(t, 1000, set.KeyCount)
		require.Len(t, set.Keys, 100)
		assert.Equal(t, []string{"k999", "k990", "k000", "k089"}, []string{set.Keys[0].Name, set.Keys[9].Name, set.Keys[10].Name, set.Keys[99].Name})
		assert.Len(t, r.Stats(scheduler.MaxKeys(5000)).Children[0].Keys, 1000)
		assert.Empty(t, r.Stats(scheduler.MaxKeys(0)).Children[0].Keys)

		table := r.Stats().String()
		assert.Contains(t, table, "(990 more)")
		assert.Less(t, strings.Count(table, "\n"), 20)
	})
}

func TestStatsTableKeepsKeysAsText(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		keys := r.PerKey("user", eachKey(func() *policy.Rate { return oneEvery(time.Second) }))
		for _, key := range []string{"a\nb\tc", "\x1b[2J", "\u202e", "\xff", "", "(all)", "żółw", strings.Repeat("é", 1000)} {
			r.submitN(2, keys.For(key), "", 0)
		}
		synctest.Wait()
		table := r.Stats().String()
		for _, want := range []string{`"a\nb\tc"`, `"\x1b[2J"`, `"\u202e"`, `"\xff"`, `user/""`, `user/"(all)"`, "user/żółw", "é..."} {
			assert.Contains(t, table, want)
		}
		assert.False(t, strings.ContainsFunc(table, func(c rune) bool { return c != '\n' && !strconv.IsPrint(c) }))
		assert.Equal(t, 1+2+8+2+8, strings.Count(table, "\n"))
	})
}

func TestStatsSurviveJSON(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		e := r.Endpoint("e", startWindow(1, 100*365*24*time.Hour), policy.NewGate(1, 0), policy.NewWindows(quota.Unlimited))
		r.submitN(1000, e, "", 0)
		synctest.Wait()
		stats := r.Stats()
		data, err := json.Marshal(stats)
		require.NoError(t, err, "an estimate of 100,000 years must still marshal")
		assert.Contains(t, string(data), `"hold":{"policy":"windows","path":["e"],"limit":"1/36500days"`)
		var back scheduler.Stats
		require.NoError(t, json.Unmarshal(data, &back))
		assert.Equal(t, stats.String(), back.String())
	})
}

func TestStatsMarshalAResetInTheFarFuture(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		misread := time.Unix(time.Now().UnixMilli(), 0)
		r.observe(r.Endpoint("e", policy.NewTracker()), quota.Report{
			Readings: []quota.Reading{{HasRemaining: true, HasReset: true, ResetAt: misread}},
		})
		require.NotEmpty(t, statsAt(r, "e").Policies[0].Readings)
		_, err := json.Marshal(r.Stats())
		assert.NoError(t, err)
	})
}

// tallyRule counts its jobs in the slice that it reports.
type tallyRule [1]quota.Usage

func (*tallyRule) Check(quota.Instant, *quota.Claim) quota.Verdict       { return quota.Verdict{} }
func (r *tallyRule) Take(quota.Instant, *quota.Claim)                    { r[0].Used++ }
func (*tallyRule) Update(quota.Instant, *quota.Claim, *quota.Event) bool { return false }
func (r *tallyRule) State(quota.Instant) quota.State                     { return quota.State{Usage: r[:]} }

func TestStatsShareNothingWithARule(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		e := r.Endpoint("e", policy.New(new(tallyRule), policy.Traits{Name: "tally"}))
		before := statsAt(r, "e")
		r.startOf(r.submit(e, "", 0))
		assert.Zero(t, before.Policies[0].Usage[0].Used)
	})
}

func TestStatsWhileKeysComeAndGo(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		routes := r.PerKey("user", noPolicy).PerKey("route", func([]string) (policy.Policy, error) { return oneEvery(time.Second), nil })
		var wg sync.WaitGroup
		wg.Go(func() {
			for i := range 3000 {
				r.submitN(2, routes.For(strconv.Itoa(i), "r"), "", 0)
				if i%600 == 0 {
					time.Sleep(time.Second)
				}
			}
		})
		for range 10 {
			seen := map[string]bool{}
			for _, key := range r.Stats(scheduler.MaxKeys(3000)).Children[0].Keys {
				require.False(t, seen[key.Name])
				seen[key.Name] = true
			}
			time.Sleep(time.Second)
		}
		wg.Wait()
		r.drain()
		assert.Equal(t, uint64(6000), statsAt(r).Finished)
	})
}

func TestHistoryHasTheLastFiveMinutes(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		// busy returns the intervals in which anything happened, by their starts.
		busy := func() map[time.Duration][2]uint64 {
			history := r.Stats(scheduler.IncludeHistory()).History
			require.Len(t, history, 60)
			assert.Equal(t, r.now().Truncate(5*time.Second), history[59].Start.Sub(r.epoch))
			found := map[time.Duration][2]uint64{}
			for _, interval := range history {
				if interval.Started+interval.Refused > 0 {
					found[interval.Start.Sub(r.epoch)] = [2]uint64{interval.Started, interval.Refused}
				}
			}
			return found
		}
		assert.Empty(t, busy())
		assert.Nil(t, r.Stats().History)

		r.submitN(7, r.Endpoint("api", oneEvery(time.Second)), "job", 0)
		r.at(time.Minute)
		scheduler.Submit(r.ctx, r.Endpoint("other"), func(ctx context.Context) (int, error) {
			scheduler.Observe(ctx, retryAfter(time.Second))
			return 0, nil
		})
		r.at(5*time.Minute - 1)
		assert.Equal(t, map[time.Duration][2]uint64{0: {5, 0}, 5 * time.Second: {2, 0}, time.Minute: {1, 1}}, busy())
		r.at(5 * time.Minute)
		assert.Equal(t, map[time.Duration][2]uint64{5 * time.Second: {2, 0}, time.Minute: {1, 1}}, busy())
		r.at(1000*time.Hour + time.Second)
		assert.Empty(t, busy())
	})
}
