package scheduler_test

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

func savedBy(r *rig) []byte {
	r.t.Helper()
	var data bytes.Buffer
	require.NoError(r.t, r.Save(&data))
	return data.Bytes()
}

// restarted closes r, and returns its successor, which keeps its timeline.
func restarted(r *rig, downtime time.Duration) *rig {
	r.t.Helper()
	require.NoError(r.t, r.Close())
	data := savedBy(r)
	time.Sleep(downtime)
	next := newRig(r.t)
	next.epoch = r.epoch
	require.NoError(r.t, next.Restore(bytes.NewReader(data)))
	return next
}

func restoreHourly(n int64) func(string) (policy.Policy, error) {
	return eachKey(func() *policy.Windows { return startWindow(n, time.Hour) })
}

func TestRestoreReachesEndpointsMadeBeforeAndAfter(t *testing.T) {
	onRig(t, func(t *testing.T, old *rig) {
		old.submit(old.Endpoint("a", startWindow(1, time.Hour)), "", 0)
		old.submit(old.Endpoint("b").Endpoint("a", startWindow(1, 2*time.Hour)), "", 0)
		old.at(time.Minute)

		r := newRig(t)
		r.epoch = old.epoch
		early := r.Endpoint("a", startWindow(1, time.Hour))
		require.NoError(t, r.Restore(bytes.NewReader(savedBy(old))))
		r.submit(early, "", 0)
		r.submit(r.Endpoint("b").Endpoint("a", startWindow(1, 2*time.Hour)), "", 0)
		r.submit(r.Endpoint("b/a", startWindow(1, 2*time.Hour)), "", 0)
		r.drain()
		assert.Equal(t, []time.Duration{time.Minute, time.Hour, 2 * time.Hour}, r.started())
	})
}

func TestRestoreAppliesToJobsThatAlreadyWait(t *testing.T) {
	onRig(t, func(t *testing.T, old *rig) {
		old.observe(old.Endpoint("e"), retryAfter(time.Hour))
		r := newRig(t)
		r.submitN(2, r.Endpoint("e", oneEvery(time.Second)), "", 0)
		r.at(0)
		require.NoError(t, r.Restore(bytes.NewReader(savedBy(old))))
		r.drain()
		assert.Equal(t, []time.Duration{0, time.Hour}, r.started())
	})
}

func TestRestoreKeepsKeysThatAreNotRebuilt(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		routes := func(r *rig) *scheduler.Nested {
			return r.PerKey("user", noPolicy).PerKey("route", func([]string) (policy.Policy, error) { return startWindow(1, time.Hour), nil })
		}
		const odd = "Bearer s3cret/\xff"
		set := routes(r)
		r.startOf(r.submit(set.For(odd, "get"), "", 0))
		r.observe(set.For("paused", "get"), retryAfter(2*time.Hour))
		assert.NotContains(t, string(savedBy(r)), "s3cret")

		for range 3 {
			r = restarted(r, time.Minute)
		}
		set = routes(r)
		for _, user := range []string{odd, "paused", "Bearer s3cret/\xfe"} {
			r.submit(set.For(user, "get"), "", 0)
		}
		r.drain()
		assert.Equal(t, []time.Duration{3 * time.Minute, time.Hour, 2 * time.Hour}, r.started())
	})
}

func TestRestoreKeepsTheCooldownOfARunningJobUntilItsEndpointIsMade(t *testing.T) {
	onRig(t, func(t *testing.T, old *rig) {
		old.submit(old.Endpoint("e", policy.NewGate(1, time.Hour)), "", time.Second)
		old.at(0)
		r := newRig(t)
		require.NoError(t, r.Restore(bytes.NewReader(savedBy(old))))
		r.at(time.Minute)
		savedBy(r) // a periodic save, which drops what no longer counts
		assert.Equal(t, time.Hour, r.startOf(r.submit(r.Endpoint("e", policy.NewGate(1, time.Hour)), "", 0)))
	})
}

func TestSaveForgetsWhatHasRecovered(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.startOf(r.submit(r.PerKey("user", restoreHourly(1)).For("a"), "", 0))
		r = restarted(r, time.Hour-1)
		assert.Contains(t, string(savedBy(r)), "/user/")
		time.Sleep(time.Nanosecond)
		assert.Contains(t, string(savedBy(r)), `"places":[],"policies":[]`)
	})
}

func TestRestoreCountsASharedValueOnce(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		// use runs a job for each key, and returns what the shared value has then used.
		use := func(keys ...string) int64 {
			shared := startWindow(100, time.Hour)
			set := r.PerKey("user", eachKey(func() policy.Policy { return policy.Chain(startWindow(100, time.Hour), shared) }))
			for _, key := range keys {
				r.startOf(r.submit(set.For(key), "", 0))
			}
			return shared.State().Usage[0].Used
		}
		require.Equal(t, int64(3), use("a", "b", "c"))
		assert.Equal(t, 4, strings.Count(string(savedBy(r)), `"id"`))
		r = restarted(r, time.Minute)
		assert.Equal(t, int64(5), use("a", "a"))
		r = restarted(r, time.Minute)
		assert.Equal(t, int64(8), use("c", "a", "b"), "c was not built in between")
		assert.Equal(t, int64(4), statsAt(r, "user", "a").Policies[0].Usage[0].Used)
	})
}

func TestRestoreFindsAValueThatAllKeysShareThroughANewKey(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		use := func(keys ...string) (used []int64) {
			shared := startWindow(100, time.Hour)
			set := r.PerKey("user", eachKey(func() policy.Policy { return policy.Chain(startWindow(10, time.Hour), shared) }))
			for _, key := range keys {
				r.startOf(r.submit(set.For(key), "", 0))
			}
			return []int64{statsAt(r, "user", keys[0]).Policies[0].Usage[0].Used, shared.State().Usage[0].Used}
		}
		use("a", "b")
		r = restarted(restarted(r, time.Minute), time.Minute)
		assert.Equal(t, []int64{1, 3}, use("c"))
		r = restarted(r, time.Minute)
		assert.Equal(t, []int64{1, 5}, use("d", "a"))
	})
}

func TestRestoreFindsAValueThatSomeKeysShareThroughItsOwnEndpoint(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		start := func(key string) time.Duration {
			gold := startWindow(1, time.Hour)
			r.Endpoint("gold", gold)
			return r.startOf(r.submit(r.PerKey("user", eachKey(func() policy.Policy { return gold })).For(key), "", 0))
		}
		start("a")
		r = restarted(r, time.Minute)
		assert.Equal(t, time.Hour, start("b"))
	})
}

func TestRestoreSumsValuesThatHaveBecomeOne(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.submitN(2, r.Endpoint("a", startWindow(10, time.Hour)), "", 0)
		r.submitN(3, r.Endpoint("b", startWindow(10, time.Hour)), "", 0)
		r.drain()
		r = restarted(r, time.Minute)
		shared := startWindow(10, time.Hour)
		r.Endpoint("a", shared)
		r.Endpoint("b", shared)
		assert.Equal(t, int64(5), shared.State().Usage[0].Used)
	})
}

func TestRestoreOfItsOwnSaveChangesNothing(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		set := r.PerKey("user", restoreHourly(5))
		r.submitN(2, set.For("a"), "", 0)
		r.submitN(2, set.For("b"), "", 0)
		r.drain()
		r = restarted(r, time.Minute)
		r.startOf(r.submit(r.PerKey("user", restoreHourly(5)).For("a"), "", 0))
		data := savedBy(r)
		require.NoError(t, r.Restore(bytes.NewReader(data)))
		assert.Equal(t, string(data), string(savedBy(r)))
	})
}

func TestSaveMissesNoKeyThatIsBuiltMeanwhile(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		const keys = 1500
		useAll := func(set *scheduler.Keyed) {
			for i := range keys {
				r.submit(set.For(strconv.Itoa(i)), "", 0)
			}
		}
		useAll(r.PerKey("user", restoreHourly(5)))
		r.drain()
		r = restarted(r, time.Minute)
		var wg sync.WaitGroup
		wg.Go(func() { useAll(r.PerKey("user", restoreHourly(5))) })
		for range 3 {
			assert.Equal(t, keys, strings.Count(string(savedBy(r)), `"path"`))
		}
		wg.Wait()
	})
}

func TestRestoreCapsAPause(t *testing.T) {
	onRig(t, func(t *testing.T, old *rig) {
		old.observe(old, retryAfter(time.Hour))
		r := newRig(t, scheduler.WithMaxPause(time.Minute))
		require.NoError(t, r.Restore(bytes.NewReader(savedBy(old))))
		assert.Equal(t, time.Minute, r.startOf(r.submit(r, "", 0)))
	})
}

func TestLimiterRefusesASchedulersEndpoints(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.startOf(r.submit(r.Endpoint("e", startWindow(1, time.Hour)), "", 0))
		err := policy.NewLimiter(startWindow(1, time.Hour)).Restore(bytes.NewReader(savedBy(r)))
		assert.Contains(t, fmt.Sprint(err), "endpoints or keys")
	})
}

func TestRestoreCountsWhatHadRecoveredUnderAShorterLimit(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.startOf(r.submit(r.Endpoint("e", startWindow(1, time.Hour)), "", 0))
		r = restarted(r, 2*time.Hour)
		assert.Equal(t, 24*time.Hour, r.startOf(r.submit(r.Endpoint("e", startWindow(1, 24*time.Hour)), "", 0)))
	})
}

func TestRestoreFindsOddNamesAndUnits(t *testing.T) {
	for _, odd := range []string{"*", "#", "a/b", "<&>\u2028", "\x00\n\"", "caf\xe9\xff"} {
		onRig(t, func(t *testing.T, r *rig) {
			start := func() time.Duration {
				set := r.PerKey(odd, eachKey(func() policy.Policy { return policy.InUnit(odd, startWindow(1, time.Hour)) }))
				return r.startOf(r.submit(set.For(odd), "", 0, scheduler.CostIn(odd, 1)))
			}
			start()
			r = restarted(r, time.Minute)
			assert.Equal(t, time.Hour, start(), "%q", odd)
		})
	}
}
