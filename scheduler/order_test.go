package scheduler_test

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// serial returns a paused scheduler that will start one job at a time.
func serial(t *testing.T) *rig {
	r := newRig(t, scheduler.WithPolicies(policy.NewGate(1, 0)))
	r.Pause()
	return r
}

func (r *rig) served() string {
	r.Resume()
	r.drain()
	return strings.Join(r.order(), " ")
}

func TestEndpointServesByPriorityThenArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := serial(t)
		for i, priority := range []int{0, -1, 5, 0, math.MinInt, 5, math.MaxInt, -1} {
			r.submit(r, strconv.Itoa(i), 0, scheduler.Priority(priority))
		}
		r.submit(r, "8", 0)
		assert.Equal(t, "6 2 5 0 3 8 1 7 4", r.served())
	})
}

func TestSiblingsAreServedByPriorityThenInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := serial(t)
		r.submitN(4, r.Endpoint("a"), "a", 0)
		r.submitN(2, r.Endpoint("b"), "b", 0)
		r.submitN(2, r, "root", 0)
		r.submitN(2, r.Endpoint("c"), "urgent", 0, scheduler.Priority(1))
		assert.Equal(t, "urgent urgent a b root a b root a a", r.served())
	})
}

func TestManyChildrenEarnAnEndpointNoExtraTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := serial(t)
		keys := r.Endpoint("a").PerKey("key", noPolicy)
		for _, key := range []string{"x", "y", "z"} {
			r.submitN(2, keys.For(key), key, 0)
		}
		r.submitN(4, r.Endpoint("b"), "b", 0)
		assert.Equal(t, "x b y b z b x b y z", r.served())
	})
}

// https://github.com/SGrondin/bottleneck/issues/83
func TestUrgentJobTakesTheNextStart(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", oneEvery(time.Second))
		r.submitN(100, api, "", 0)
		r.at(500 * time.Millisecond)
		assert.Equal(t, time.Second, r.startOf(r.submit(api, "", 0, scheduler.Priority(1))))
		assert.Equal(t, 2*time.Second, r.startOf(r.submit(api.Endpoint("sub"), "", 0, scheduler.Priority(1))))
	})
}

func TestDoDoesNotJumpTheQueue(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewDrip(2, time.Second, 1))
		r.submit(api, "", 0)
		r.submit(api, "", 0, scheduler.Cost(2))
		synctest.Wait()
		start, err := scheduler.Do(r.ctx, api, r.job("", 0))
		require.NoError(t, err)
		assert.Equal(t, 2*time.Second, start)
	})
}

// https://github.com/scrapy/scrapy/issues/2638
func TestSlowKeyHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.WithPolicies(policy.NewGate(16, 0)))
		hosts := r.PerKey("host", eachKey(func() *policy.Rate { return oneEvery(10 * time.Second) }))
		r.submitN(100, hosts.For("busy"), "busy", time.Second)
		for i := range 15 {
			r.submit(hosts.For(strconv.Itoa(i)), "other", time.Second)
		}
		r.at(10 * time.Second)
		assert.Equal(t, seconds(0, 10), r.started("busy"))
		assert.Equal(t, together(15, 0), r.started("other"))
	})
}

func TestUrgentJobHeldByItsOwnEndpointHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.WithPolicies(oneEvery(time.Second)))
		r.submitN(2, r.Endpoint("slow", oneEvery(time.Minute)), "urgent", 0, scheduler.Priority(9))
		r.submitN(3, r.Endpoint("free"), "plain", 0)
		r.drain()
		assert.Equal(t, seconds(0, 60), r.started("urgent"))
		assert.Equal(t, seconds(1, 2, 3), r.started("plain"))
	})
}

// https://github.com/Soju06/codex-lb/issues/1535
func TestBusyTenantCannotStarveAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.WithPolicies(policy.NewGate(10, 0)))
		tenants := r.PerKey("tenant", noPolicy)
		r.submitN(1000, tenants.For("a"), "a", time.Second)
		r.at(500 * time.Millisecond)
		assert.Equal(t, together(10, 0), r.started("a"))
		r.submitN(5, tenants.For("b"), "b", time.Second)
		r.at(time.Second)
		assert.Equal(t, together(5, time.Second), r.started("b"))
	})
}

// https://github.com/golang/go/issues/56910
func TestCostlyJobKeepsItsPlace(t *testing.T) {
	// contend empties a bucket, queues a heavy job, and then a light one every 10 ms.
	contend := func(r *rig, siblings bool, until time.Duration) *stamp {
		api := r.Endpoint("api", policy.NewRate(quota.Limit{Count: 100, Per: time.Second}, 100))
		forHeavy, forLight := api, api
		if siblings {
			forHeavy, forLight = api.Endpoint("heavy"), api.Endpoint("light")
		}
		r.startOf(r.submit(api, "", 0, scheduler.Cost(100)))
		heavy := r.submit(forHeavy, "heavy", 0, scheduler.Cost(100))
		for r.now() < until {
			r.at(r.now() + 10*time.Millisecond)
			r.submit(forLight, "light", 0)
		}
		return heavy
	}
	for _, siblings := range []bool{false, true} {
		t.Run(fmt.Sprint("siblings=", siblings), func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				assert.Equal(t, time.Second, r.startOf(contend(r, siblings, 2*time.Second)))
				assert.Equal(t, 1010*time.Millisecond, r.started("light")[0])
			})
			onRig(t, func(t *testing.T, r *rig) {
				contend(r, siblings, 500*time.Millisecond).Cancel()
				r.drain()
				assert.Equal(t, together(50, 500*time.Millisecond), r.started("light"))
			})
		})
	}
}

func TestCostlyJobKeepsItsPlaceWhileItsOwnEndpointIsBusy(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewRate(quota.Limit{Count: 10, Per: time.Second}, 10))
		r.submitN(200, api.Endpoint("light"), "light", 0)
		r.at(time.Second)
		heavy := r.submitN(2, api.Endpoint("heavy", policy.NewGate(1, 0)), "heavy", 250*time.Millisecond, scheduler.Cost(10))
		assert.LessOrEqual(t, r.startOf(heavy[1]), 5*time.Second, "20 requests, at half of the rate")
	})
}

func TestHigherPriorityOvertakesACostlyJob(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewDrip(10, time.Second, 1))
		heavy := r.submitN(2, api, "", 0, scheduler.Cost(10))[1]
		r.at(5 * time.Second)
		assert.Equal(t, 5*time.Second, r.startOf(r.submit(api, "", 0, scheduler.Priority(1))))
		assert.Equal(t, 11*time.Second, r.startOf(heavy))
	})
}

func TestParentStopsSavingForAJobThatItsOwnEndpointNowRefuses(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api, own := r.Endpoint("api", policy.NewDrip(100, time.Second, 1)), startWindow(200, time.Hour)
		r.submitN(2, api.Endpoint("heavy", own), "", 0, scheduler.Cost(100))
		synctest.Wait()
		light := r.submit(api.Endpoint("light"), "", 0)
		r.at(2 * time.Second)
		require.NoError(t, own.Set(quota.Limit{Count: 100, Per: time.Hour}))
		assert.Equal(t, 2*time.Second, r.startOf(light))
	})
}

func TestExtremePrioritiesKeepTheirOrder(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", oneEvery(time.Second))
		api.Pause()
		for i, priority := range []int{math.MinInt, math.MinInt + 1, 0, math.MaxInt - 1, math.MaxInt} {
			r.submit(api, strconv.Itoa(i), 0, scheduler.Priority(priority))
		}
		api.Resume()
		r.drain()
		assert.Equal(t, []string{"4", "3", "2", "1", "0"}, r.order())
	})
}
