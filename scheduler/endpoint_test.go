package scheduler_test

import (
	"bytes"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/scheduler"
)

func childNames(stats scheduler.TargetStats) (names []string) {
	for _, child := range stats.Children {
		names = append(names, child.Name)
	}
	return names
}

func TestNextEndpointTakesTheLowestFreeNumber(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api")
		api.Endpoint("2")
		api.PerKey("3", noPolicy)
		first, second := api.NextEndpoint(), api.NextEndpoint()
		assert.Same(t, first, api.Endpoint("1"))
		assert.Same(t, second, api.Endpoint("4"))
	})
}

func TestNextEndpointHasItsOwnPoliciesAndItsParents(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		shared := hourly(10)
		api := r.Endpoint("api", shared)
		r.submitN(2, api.NextEndpoint(oneEvery(time.Minute)), "limited", 0)
		r.submitN(2, api.NextEndpoint(), "free", 0)
		r.drain()
		assert.Equal(t, seconds(0, 60), r.started("limited"))
		assert.Equal(t, seconds(0, 0), r.started("free"))
		assert.EqualValues(t, 4, spentOf(shared))
	})
}

func TestNextEndpointsMadeTogetherGetDifferentNames(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api")
		var all sync.WaitGroup
		for range 5 {
			all.Go(func() { api.NextEndpoint(hourly(1)) })
		}
		all.Wait()
		assert.Equal(t, []string{"1", "2", "3", "4", "5"}, childNames(r.Stats().Children[0]))
	})
}

func TestSavedStateFindsANumberedEndpointAgain(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api")
		api.NextEndpoint(hourly(1))
		r.startOf(r.submit(api.NextEndpoint(hourly(1)), "spends", 0))
		var state bytes.Buffer
		require.NoError(t, r.Save(&state))

		r = newRig(t)
		require.NoError(t, r.Restore(&state))
		api = r.Endpoint("api")
		assert.Zero(t, r.startOf(r.submit(api.NextEndpoint(hourly(1)), "first", 0)))
		assert.Equal(t, time.Hour, r.startOf(r.submit(api.NextEndpoint(hourly(1)), "second", 0)))
	})
}
