package main

import (
	"flag"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/quota"
)

var useRealServers = flag.Bool("real", false, "also run the slow test, which needs every server installed")

func TestSchedules(t *testing.T) {
	const ms = time.Millisecond
	limit := quota.Limit{Count: 40, Per: 4 * time.Second}
	made := time.Unix(1000, 0)
	first := made.Add(1300 * ms)
	for name, c := range map[string]struct {
		schedule schedule
		want     map[int]time.Duration
	}{
		"windows":  {inWindows(limit), map[int]time.Duration{40: 0, 41: 4000 * ms, 320: 28_000 * ms, 321: 32_000 * ms}},
		"drips":    {inDrips(40, step(limit)), map[int]time.Duration{40: 0, 41: 100 * ms, 320: 28_000 * ms}},
		"httprate": {httprateSchedule(limit, made), map[int]time.Duration{40: 0, 41: 2800 * ms, 320: 30_700 * ms}},
		"haproxy":  {haproxySchedule(limit), map[int]time.Duration{40: 0, 41: 4000 * ms, 42: 4100 * ms, 320: 31_900 * ms}},
		"fiber":    {fiberSchedule(limit, made), map[int]time.Duration{40: 0, 41: 4700 * ms, 70: 6700 * ms, 71: 7700 * ms, 320: 38_700 * ms}},
		"fiber, where a window of one second admits nothing after a full one": {
			fiberSchedule(quota.Limit{Count: 5, Per: time.Second}, made), map[int]time.Duration{6: 1700 * ms, 11: 3700 * ms},
		},
	} {
		for n, want := range c.want {
			assert.Equal(t, want, c.schedule(n, first), "%s, request %d", name, n)
		}
	}
}

func TestTheCapOnConcurrencyAllowsTheLimitsRate(t *testing.T) {
	for count, want := range map[int64]struct {
		slots int64
		work  time.Duration
	}{40: {10, time.Second}, 10: {2, 800 * time.Millisecond}, 1: {1, 4 * time.Second}} {
		slots, work := concurrencyFor(quota.Limit{Count: count, Per: 4 * time.Second})
		assert.Equal(t, want.slots, slots)
		assert.Equal(t, want.work, work)
	}
}

// A batch that keeps just behind the schedule must be admitted, and a request that is
// just ahead of it must be refused.
func TestServersKeepTheirSchedules(t *testing.T) {
	if !*useRealServers {
		t.Skip("needs -real")
	}
	l := newLab(t.Context(), &settings{overlap: 2})
	defer l.close()
	var batches sync.WaitGroup
	defer batches.Wait()

	// Steps of half a second leave room for a busy machine.
	limit := quota.Limit{Count: 8, Per: 4 * time.Second}
	upstreams := map[string]upstream{}
	for _, s := range extendedSet.servers {
		up, err := l.start(&s, limit)
		require.NoError(t, err)
		upstreams[s.name] = up
	}
	for name, up := range upstreams {
		// The servers take turns to begin, or their first bursts would arrive late. Each
		// begins midway between fiber's ticks, so that it is clear which tick came before.
		time.Sleep(1500*time.Millisecond - time.Since(fiberClockStart())%time.Second)
		batches.Go(func() { assert.Zero(t, followSchedule(t, l, up, name, false), "%s, on time", name) })
		batches.Go(func() { assert.Equal(t, 1, followSchedule(t, l, up, name, true), "%s, early", name) })
	}
}

// followSchedule sends about three periods' worth of requests on the server's schedule,
// and returns how many were refused. The last is one that must wait longer than the one
// before it, and is sent ahead of its time if lastIsEarly is set.
func followSchedule(t *testing.T, l *lab, up upstream, name string, lastIsEarly bool) int {
	key := fmt.Sprintf("%s-%t", strings.ReplaceAll(name, " ", "-"), lastIsEarly)
	link, err := l.newLink(up, key)
	if !assert.NoError(t, err) {
		return -1
	}
	first := time.Now()
	last := 25
	for up.fastest(last, first) == up.fastest(last-1, first) {
		last++
	}
	var requests sync.WaitGroup
	for n := 1; n <= last; n++ {
		due := up.fastest(n, first)
		// The margin grows, since a window or a slot that is taken late also ends late.
		margin := due / 40
		if n == last && lastIsEarly {
			margin = -100 * time.Millisecond
		}
		time.Sleep(time.Until(first.Add(due + margin)))
		requests.Go(func() {
			_ = get(t.Context(), http.DefaultClient, link.front.URL) // the link counts the refusals
		})
	}
	requests.Wait()
	seen := link.close()
	assert.NoError(t, seen.fault, key)
	assert.Equal(t, last, seen.trips, key)
	return seen.refused
}
