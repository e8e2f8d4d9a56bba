package httpsched_test

import (
	"flag"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/internal/arena"
	"github.com/sluice/sluice/scheduler/httpsched"
)

// To log the figures for the manual:
//
//	go test ./scheduler/httpsched -run TestPoolArena -v -pool.runs 20
var poolRuns = flag.Int("pool.runs", 0, "worlds of each kind for a pool, and for round robin; 0 plays a small sample of the pool's")

var arenaCredentials = httpsched.WithCredentials(arena.Host, "Authorization", arena.PoolCredentials...)

func pooledClient(base http.RoundTripper) http.RoundTripper {
	return httpsched.NewTransport(httpsched.WithBase(base), arenaCredentials)
}

// roundRobinClient deals out the credentials in turn, ahead of a default client.
func roundRobinClient(base http.RoundTripper) http.RoundTripper {
	transport := defaultClient(base)
	var turn atomic.Int64
	return baseFunc(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", arena.PoolCredentials[int(turn.Add(1))%len(arena.PoolCredentials)])
		return transport.RoundTrip(req)
	})
}

func TestPoolArena(t *testing.T) {
	// The mean of a sample is too uncertain for the full figure.
	runs, leastShare := *poolRuns, 95.0
	switch {
	case runs >= 20:
	case runs > 0:
		leastShare = 88
	case raceDetector:
		runs, leastShare = 1, 0
	default:
		runs, leastShare = 2, 88
	}
	table := "\n| Server | One revoked | Worlds | Mean share | Nine in ten reach | Refusals per 100 | Lost | Round robin: share | Lost |\n|---|---|---|---|---|---|---|---|---|"
	for _, tells := range []arena.Tells{arena.Delay, arena.RetryAfter, arena.Nothing} {
		for _, revokes := range []bool{false, true} {
			if raceDetector && !revokes {
				continue
			}
			report := arena.Pools(t, pooledClient, tells, revokes, *arenaSeed, runs)
			assert.Zero(t, report.Lost, "%v", report)
			assert.GreaterOrEqual(t, report.Share, leastShare, "%v", report)
			table += fmt.Sprintf("\n| %s | %v | %d | %.1f%% | %.1f%% | %.1f | %d |",
				tells, revokes, len(report.Results), report.Share, report.Tenth, report.Refusals, report.Lost)
			if *poolRuns > 0 {
				rival := arena.Pools(t, roundRobinClient, tells, revokes, *arenaSeed, runs)
				table += fmt.Sprintf(" %.1f%% | %d |", rival.Share, rival.Lost)
			}
		}
	}
	t.Log(table)
}

func TestPoolInAFleetArena(t *testing.T) {
	for seed, kind := range []string{"fixed", "bucket"} {
		revokes := seed == 0
		if raceDetector && !revokes {
			continue
		}
		world := arena.NewWorld(uint64(seed), arena.KindNamed(kind), arena.Delay, 4)
		world.Window, world.Limit, world.Timeout = 10*time.Second, 40, 0
		world.Batch = 6 * world.Limit
		world.Workers = world.Batch
		world = world.WithPool(revokes)
		score := world.PlayWith(t, func() (arena.Client, func()) {
			f := newFleetRig(t)
			return func(base http.RoundTripper) http.RoundTripper {
				return httpsched.NewTransport(httpsched.WithBase(base), httpsched.WithFleet(f.connect(), f.name), arenaCredentials)
			}, f.close
		})
		t.Log(score, "in", world)
		assert.Zero(t, score.Lost, world)
		assert.GreaterOrEqual(t, score.Share, 95.0, world)
		assert.LessOrEqual(t, score.Refusals, 3.0, world)
	}
}

func TestPoolDoesNoHarm(t *testing.T) {
	report := arena.Harm(t, pooledClient, arena.Troubles, *arenaSeed, 2)
	assert.Zero(t, report.Harmed, "%v", report)
}
