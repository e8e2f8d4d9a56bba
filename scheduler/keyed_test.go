package scheduler_test

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/heaptest"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// counted is a builder that counts its runs.
func counted(builds *atomic.Int32, build func() policy.Policy) func(string) (policy.Policy, error) {
	return eachKey(func() policy.Policy {
		builds.Add(1)
		return build()
	})
}

func TestNestedKeysAreChargedAtEveryLevel(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		var built []string
		tenants := r.PerKey("tenant", eachKey(func() *policy.Windows { return startWindow(3, time.Minute) }))
		routes := tenants.PerKey("route", func(keys []string) (policy.Policy, error) {
			built = append(built, strings.Join(keys, " "))
			return oneEvery(time.Second), nil
		})
		r.submitN(3, routes.For("a", "list"), "a list", 0)
		r.submit(routes.For("a", "get"), "a get", 0)
		r.submitN(2, routes.For("b", "list"), "b list", 0)
		r.at(2 * time.Second)
		r.submitN(2, tenants.For("b"), "b", 0)
		assert.Equal(t, []string{"a list", "a get", "b list"}, built)
		r.drain()
		assert.Equal(t, seconds(0, 1, 60), r.started("a list"))
		assert.Equal(t, seconds(0), r.started("a get"))
		assert.Equal(t, seconds(0, 1, 2, 60), r.started("b list", "b"))
		assert.Contains(t, panicText(func() { routes.For("a") }), "takes 2 keys")
	})
}

func TestKeysAreComparedExactly(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		routes := r.PerKey("tenant", noPolicy).PerKey("route", func([]string) (policy.Policy, error) { return oneEvery(time.Hour), nil })
		for _, keys := range [][]string{{"a/b", "c"}, {"a", "b/c"}, {"", "a/b/c"}, {"A", "b/c"}, {"", ""}, {"route", "route"}} {
			assert.Zero(t, r.startOf(r.submit(routes.For(keys...), "", 0)), keys)
		}
	})
}

func TestKeyIsDroppedOnceItHasRecoveredAndNeverSooner(t *testing.T) {
	minute := quota.Limit{Count: 1, Per: time.Minute}
	for name, tc := range map[string]struct {
		build  func() policy.Policy
		report quota.Report
	}{
		"drip":     {build: func() policy.Policy { return policy.NewDrip(1, time.Minute, 1) }},
		"rate":     {build: func() policy.Policy { return policy.NewRate(minute, 1) }},
		"rolling":  {build: func() policy.Policy { return policy.NewWindows(minute) }},
		"fixed":    {build: func() policy.Policy { return policy.NewWindows(quota.Limit{Count: 1, Per: time.Minute, Fixed: true}) }},
		"cooldown": {build: func() policy.Policy { return policy.NewGate(1, time.Minute) }},
		"pause":    {build: func() policy.Policy { return nil }, report: retryAfter(time.Minute)},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				var builds atomic.Int32
				key := r.PerKey("key", counted(&builds, tc.build)).For("x")
				r.observe(key, tc.report)
				r.at(time.Minute - 1)
				assert.Equal(t, time.Minute, r.startOf(r.submit(key, "", 0)))
				assert.EqualValues(t, 1, builds.Load())

				r.at(3 * time.Minute)
				r.observe(key, tc.report)
				assert.Equal(t, 4*time.Minute, r.startOf(r.submit(key, "", 0)), "a target kept from before")
				assert.EqualValues(t, 2, builds.Load())
			})
		})
	}
}

func TestKeyIsKeptWhileAJobNeedsIt(t *testing.T) {
	for name, occupy := range map[string]func(r *rig, key, inner scheduler.Target){
		"running": func(r *rig, key, _ scheduler.Target) { r.submit(key, "", time.Hour) },
		"queued":  func(r *rig, key, _ scheduler.Target) { r.Pause(); r.submit(key, "", 0) },
		"in backoff": func(r *rig, key, _ scheduler.Target) {
			scheduler.Submit(r.ctx, key, r.flaky("", 1), retryAll(time.Hour))
		},
		"inner key": func(r *rig, _, inner scheduler.Target) { r.submit(inner, "", 0) },
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				var builds atomic.Int32
				keys := r.PerKey("key", counted(&builds, func() policy.Policy { return nil }))
				inner := keys.PerKey("inner", func([]string) (policy.Policy, error) { return oneEvery(time.Hour), nil })
				occupy(r, keys.For("x"), inner.For("x", "y"))
				r.at(59 * time.Minute)
				r.submit(keys.For("x"), "", 0)
				assert.EqualValues(t, 1, builds.Load())

				r.Resume()
				r.at(2 * time.Hour)
				r.submit(keys.For("x"), "", 0)
				assert.EqualValues(t, 2, builds.Load())
			})
		})
	}
}

// https://github.com/bwmarrin/discordgo/issues/1333
func TestIdleKeysGiveTheirMemoryBack(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		keys := r.PerKey("key", eachKey(func() *policy.Windows { return policy.NewWindows(quota.Limit{Count: 5, Per: 5 * time.Second}) }))
		before := heaptest.Live()
		for i := range 100_000 {
			_, err := scheduler.Do(r.ctx, keys.For(strconv.Itoa(i)), func(context.Context) (int, error) { return i, nil })
			if err != nil {
				t.Fatal(err)
			}
		}
		held := heaptest.Live() - before
		r.at(7 * time.Second)
		assert.Less(t, heaptest.Live()-before, held/100)
	})
}

func TestBuildersFailureIsItsKeysAloneAndIsNotRemembered(t *testing.T) {
	for name, tc := range map[string]struct {
		fail func() (policy.Policy, error)
		want string
	}{
		"error":     {func() (policy.Policy, error) { return nil, assert.AnError }, assert.AnError.Error()},
		"panic":     {func() (policy.Policy, error) { return policy.NewGate(0, 0), nil }, "slots is 0"},
		"typed nil": {func() (policy.Policy, error) { return (*policy.Gate)(nil), nil }, "nil"},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				broken := true
				keys := r.PerKey("tenant", func(key string) (policy.Policy, error) {
					if key == "s3cret" && broken {
						return tc.fail()
					}
					return nil, nil
				})
				_, err := r.submit(keys.For("s3cret"), "", 0).Await(r.ctx)
				require.ErrorContains(t, err, tc.want)
				assert.NotContains(t, err.Error(), "s3cret")
				r.startOf(r.submit(keys.For("other"), "", 0))
				broken = false
				r.startOf(r.submit(keys.For("s3cret"), "", 0))
			})
		})
	}
}

func TestSlowBuilderRunsOnceAndHoldsUpOnlyItsKey(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		var builds atomic.Int32
		keys := r.PerKey("key", counted(&builds, func() policy.Policy {
			r.inside(r.ctx, r, func(context.Context) { time.Sleep(10 * time.Second) })
			return oneEvery(time.Second)
		}))
		for range 3 {
			go r.submit(keys.For("x"), "x", 0)
		}
		synctest.Wait()
		assert.Zero(t, r.startOf(r.submit(r, "", 0)))
		r.failsAt(time.Second, scheduler.Submit(r.timeout(time.Second), keys.For("x"), r.job("x", 0)), context.DeadlineExceeded)
		r.at(12 * time.Second)
		assert.Equal(t, seconds(10, 11, 12), r.started("x"))
		assert.EqualValues(t, 1, builds.Load())
	})
}

func TestBuilderThatExitsItsGoroutineFailsThoseWhoWaitedForIt(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		keys := r.PerKey("key", func(string) (policy.Policy, error) {
			time.Sleep(time.Second)
			runtime.Goexit()
			return nil, nil
		})
		go r.submit(keys.For("x"), "", 0)
		synctest.Wait()
		_, err := r.submit(keys.For("x"), "", 0).Await(r.ctx)
		assert.ErrorContains(t, err, "Goexit")
		assert.NoError(t, r.Shutdown(r.ctx))
	})
}

func TestTargetOfAKeyInUseOutlastsThatKey(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		keys := r.PerKey("key", eachKey(func() *policy.Rate { return oneEvery(time.Minute) }))
		r.startOf(r.submit(keys.For("a"), "", 0))
		kept := keys.For("a")
		r.at(time.Hour)
		r.startOf(r.submit(keys.For("a"), "", 0))
		assert.Equal(t, time.Hour+time.Minute, r.startOf(r.submit(kept, "", 0)), "it shares the new key's quota")
		r.at(2 * time.Hour)
		r.startOf(r.submit(kept, "", 0))
		assert.Equal(t, 2*time.Hour+time.Minute, r.startOf(r.submit(keys.For("a"), "", 0)), "it makes the key again")
	})
}
