package policy_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/slowserver"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/policy/policytest"
	"github.com/sluice/sluice/quota"
)

const usualLatency = 50 * time.Millisecond

func serverOf(workers int, mean time.Duration, sigma float64) slowserver.Server {
	return slowserver.Server{Workers: workers, Service: slowserver.Jittered(mean, sigma)}
}

// play runs a world with some number of clients, each behind an adaptive gate of its own.
func play(t *testing.T, world slowserver.World, most int64, clients int) (result slowserver.Result) {
	synctest.Test(t, func(*testing.T) {
		var gates []slowserver.Gate
		for range clients {
			gates = append(gates, slowserver.Through(policy.NewAdaptiveGate(most)))
		}
		result = world.Run(gates...)
	})
	return result
}

func TestAdaptiveGateKeepsTheContract(t *testing.T) {
	for _, most := range []int64{1, 5, math.MaxInt64} {
		policytest.Run(t, func() policy.Policy { return policy.NewAdaptiveGate(most) })
	}
	assert.PanicsWithValue(t, "policy: NewAdaptiveGate: most is 0: it must be positive", func() { policy.NewAdaptiveGate(0) })
}

func TestAdaptiveGateFindsTheKnee(t *testing.T) {
	result := play(t, slowserver.World{Server: serverOf(32, usualLatency, 0), Jobs: 10_000}, 1000, 1)
	assert.Greater(t, result.Busy, 0.95)
	assert.Less(t, result.P99, 150*time.Millisecond)
}

// Each world has from 2 to 500 workers and a latency of from 1 ms to 10 s. In two of three,
// one of those changes midway.
func TestAdaptiveGateOnRandomServers(t *testing.T) {
	for seed := range uint64(24) {
		random := rand.New(rand.NewPCG(seed, 1))
		between := func(low, high float64) float64 { return low * math.Pow(high/low, random.Float64()) }
		workers := int(between(2, 500))
		mean := time.Duration(between(float64(time.Millisecond), float64(10*time.Second)))
		sigma := random.Float64() * 0.7
		later := serverOf(workers, mean, sigma)
		switch factor := between(0.25, 4); seed % 3 {
		case 1:
			later.Workers = max(int(float64(workers)*factor), 2)
		case 2:
			later = serverOf(workers, time.Duration(float64(mean)*factor), sigma)
		}
		jobs := max(3000, 60*max(workers, later.Workers))
		world := slowserver.World{Server: serverOf(workers, mean, sigma), Later: &later, Jobs: jobs, Seed: seed}

		result := play(t, world, 5000, 1)
		about := fmt.Sprintf("seed %d: %d then %d workers, %v, sigma %.2f", seed, workers, later.Workers, mean, sigma)
		assert.Greater(t, result.Busy, 0.75, about)
		assert.Less(t, result.Slowdown, 2.2, about)
	}
}

func TestAdaptiveGateBacksOffFromErrorsThatLoadCauses(t *testing.T) {
	server := serverOf(20, usualLatency, 0.1)
	server.Sheds = true
	result := play(t, slowserver.World{Server: server, Jobs: 5000}, 1000, 1)
	assert.Greater(t, result.Busy, 0.7)
	assert.Less(t, result.Failed, 1000)
}

// failingWorld returns a world in which up to 90% of jobs fail at any load, and the size of a gate that suits
// it. The failures are fast errors, slow errors or timeouts, and every other world has an outage too.
func failingWorld(seed uint64) (world slowserver.World, slots int64) {
	random := rand.New(rand.NewPCG(seed, 2))
	between := func(low, high float64) float64 { return low * math.Pow(high/low, random.Float64()) }
	workers := between(2, 60)
	mean := between(float64(20*time.Millisecond), float64(5*time.Second))
	share := random.Float64() * 0.9
	world = slowserver.World{Server: serverOf(int(workers), time.Duration(mean), random.Float64()*0.7), Seed: seed}

	failureTime := mean * []float64{0.02, between(0.3, 3), between(5, 20)}[seed%3]
	if seed%3 == 2 {
		world.DeadShare, world.Timeout = share, time.Duration(failureTime)
	} else {
		world.ErrorShare, world.ErrorTime = share, time.Duration(failureTime)
	}
	jobTime := share*failureTime + (1-share)*mean
	if seed%2 == 1 {
		world.OutageAt, world.Outage = time.Duration(60*jobTime), time.Duration(max(10*jobTime, 2*failureTime))
	}
	knee := workers * jobTime / ((1 - share) * mean)
	world.Jobs = int(max(150*knee, 5000/(1-share)))
	return world, int64(knee + 0.3*workers + 1)
}

func TestAdaptiveGateBearsFailuresThatLoadDoesNotCause(t *testing.T) {
	const worlds = 12
	var sum float64
	for seed := range uint64(worlds) {
		world, slots := failingWorld(seed)
		var fixed slowserver.Result
		synctest.Test(t, func(*testing.T) { fixed = world.Run(slowserver.Through(policy.NewGate(slots, 0))) })
		result := play(t, world, 5000, 1)
		assert.Greater(t, result.Busy/fixed.Busy, 0.6, "seed %d", seed)
		assert.Less(t, result.Slowdown/fixed.Slowdown, 2.5, "seed %d", seed)
		sum += result.Busy / fixed.Busy
	}
	assert.Greater(t, sum/worlds, 0.85)
}

func TestAdaptiveGateTellsFailuresThatLoadCausesFromTheRest(t *testing.T) {
	shedding, slow := serverOf(20, usualLatency, 0.2), serverOf(20, usualLatency, 0.2)
	shedding.Sheds, shedding.ErrorShare = true, 0.5
	slow.DeadShare = 0.4
	for name, c := range map[string]struct {
		world      slowserver.World
		mostFailed int
	}{
		"errors":   {slowserver.World{Server: shedding, Jobs: 10_000}, 7500},
		"timeouts": {slowserver.World{Server: slow, Timeout: 3 * usualLatency, Jobs: 10_000}, 5000},
	} {
		result := play(t, c.world, 1000, 1)
		assert.Greater(t, result.Busy, 0.7, name)
		assert.Less(t, result.Failed, c.mostFailed, name)
	}
}

func TestAdaptiveGateFollowsAShareOfFailuresThatChanges(t *testing.T) {
	healthy := serverOf(32, usualLatency, 0.2)
	erring, dead := healthy, healthy
	erring.ErrorShare, erring.ErrorTime = 0.7, usualLatency
	dead.DeadShare = 0.5
	for i, servers := range [][2]slowserver.Server{{healthy, erring}, {erring, healthy}, {healthy, dead}, {dead, healthy}} {
		world := slowserver.World{Server: servers[0], Later: &servers[1], Timeout: 10 * usualLatency, Jobs: 30_000}
		result := play(t, world, 1000, 1)
		assert.Greater(t, result.Busy, 0.75, "case %d", i)
	}
}

func TestAdaptiveGateOnHardServers(t *testing.T) {
	usual := serverOf(32, usualLatency, 0.1)
	crowded, flaky := usual, usual
	crowded.Others = 32
	flaky.ErrorShare = 0.1
	routes := slowserver.Mixed(slowserver.Jittered(10*time.Millisecond, 0.1), slowserver.Jittered(500*time.Millisecond, 0.1), 0.2)
	llm := slowserver.Server{Workers: 64, Service: slowserver.LLM}

	for _, c := range []struct {
		name           string
		world          slowserver.World
		most           int64
		clients        int
		busy, slowdown float64
	}{
		{"an LLM", slowserver.World{Server: llm, Jobs: 5000}, 64, 1, 0.75, 1.01},
		{"an LLM with a knee", slowserver.World{Server: llm, Jobs: 5000}, 1000, 1, 0.8, 2.2},
		{"most below the knee", slowserver.World{Server: usual, Jobs: 3000}, 16, 1, 0.47, 1.01},
		{"a short batch", slowserver.World{Server: usual, Jobs: 500}, 1000, 1, 0.65, 2},
		{"mixed routes", slowserver.World{Server: slowserver.Server{Workers: 32, Service: routes}, Jobs: 8000}, 1000, 1, 0.75, 2.2},
		{"other clients", slowserver.World{Server: crowded, Jobs: 3000}, 1000, 1, 0.3, 2.5},
		{"two gates", slowserver.World{Server: usual, Jobs: 6000}, 1000, 2, 0.9, 2.5},
		{"some errors", slowserver.World{Server: flaky, Jobs: 5000}, 1000, 1, 0.9, 1.7},
		{"a tight timeout", slowserver.World{Server: usual, Timeout: 2 * usualLatency, Jobs: 5000}, 1000, 1, 0.85, 1.5},
	} {
		t.Run(c.name, func(t *testing.T) {
			for seed := range uint64(3) {
				c.world.Seed = seed
				result := play(t, c.world, c.most, c.clients)
				assert.Greater(t, result.Busy, c.busy, "seed %d", seed)
				assert.Less(t, result.Slowdown, c.slowdown, "seed %d", seed)
			}
		})
	}
}

// waves sends work through an adaptive gate: as much as fits, which then all ends at once.
type waves struct {
	gate    *policy.AdaptiveGate
	limiter *policy.Limiter
}

func newWaves(most int64, beside ...policy.Policy) waves {
	gate := policy.NewAdaptiveGate(most)
	return waves{gate, policy.NewLimiter(gate, policy.Chain(beside...))}
}

func (w waves) size() int64 { return w.gate.State().Usage[0].Capacity }

// send keeps the limiter full for 30 latencies, and ends each job with end.
func (w waves) send(latency time.Duration, end func(*policy.Reservation)) {
	var held []*policy.Reservation
	fill := func() {
		for {
			next, err := w.limiter.TryReserve()
			if err != nil {
				return
			}
			held = append(held, next)
		}
	}
	fill()
	for range 30 {
		time.Sleep(latency)
		ending := held
		held = nil
		for _, r := range ending {
			end(r)
			fill()
		}
	}
	for _, r := range held {
		r.Finish(context.Canceled)
	}
}

func failWith(err error) func(*policy.Reservation) {
	return func(r *policy.Reservation) { r.Finish(err) }
}

func TestAdaptiveGateLearnsFromHowJobsEnd(t *testing.T) {
	unavailable := func(r *policy.Reservation) {
		r.Observe(quota.Report{Unavailable: true})
		r.Release()
	}
	for name, c := range map[string]struct {
		latency             time.Duration
		end                 func(*policy.Reservation)
		whenNew, whenLarger int64
	}{
		"success":                    {usualLatency, failWith(nil), 64, 64},
		"fast errors":                {time.Millisecond, failWith(errors.New("broken")), 1, 1},
		"errors that panic":          {time.Millisecond, failWith((*url.Error)(nil)), 1, 1},
		"reports of an outage":       {time.Millisecond, unavailable, 1, 1},
		"timeouts":                   {time.Second, failWith(context.DeadlineExceeded), 1, 1},
		"deadlines spent in a queue": {time.Millisecond, failWith(context.DeadlineExceeded), 1, 64},
		"cancellations":              {time.Second, failWith(context.Canceled), 8, 64},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWaves(64)
				w.send(c.latency, c.end)
				assert.Equal(t, c.whenNew, w.size())

				w = newWaves(64)
				w.send(usualLatency, failWith(nil))
				w.send(c.latency, c.end)
				assert.Equal(t, c.whenLarger, w.size())

				w.send(usualLatency, failWith(nil))
				assert.EqualValues(t, 64, w.size(), "it recovers")
			})
		})
	}
}

func TestAdaptiveGateDoesNotGrowWhileAnotherPolicyBinds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for slots, want := range map[int64]int64{3: 8, 7: 8, 20: 32} {
			w := newWaves(1000, policy.NewGate(slots, 0))
			w.send(usualLatency, failWith(nil))
			assert.Equal(t, want, w.size())
		}
	})
}

func TestAdaptiveGateForgetsWhenIdleAndIsNotSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWaves(64)
		assert.Zero(t, w.gate.State().Recovery)
		w.send(usualLatency, failWith(nil))
		require.Equal(t, 5*time.Minute, w.gate.State().Recovery)

		var file strings.Builder
		require.NoError(t, w.limiter.Save(&file))
		restored := newWaves(64)
		require.NoError(t, restored.limiter.Restore(strings.NewReader(file.String())))
		assert.EqualValues(t, 8, restored.size())

		time.Sleep(5*time.Minute - time.Nanosecond)
		assert.EqualValues(t, 64, w.size())
		time.Sleep(time.Nanosecond)
		assert.EqualValues(t, 8, w.size())
		assert.Zero(t, w.gate.State().Recovery)
	})
}

func ExampleNewAdaptiveGate() {
	gate := policy.NewAdaptiveGate(200)
	call, err := policy.NewLimiter(gate).Reserve(context.Background())
	if err != nil {
		return
	}
	usage := gate.State().Usage[0]
	fmt.Println(usage.Used, "of", usage.Capacity)
	call.Finish(nil) // or the call's error
	// Output: 1 of 8
}
