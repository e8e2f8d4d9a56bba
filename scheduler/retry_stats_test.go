package scheduler_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/scheduler"
)

func TestStatsCountARetriedReservationOnce(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", oneEvery(time.Minute))
		held, err := scheduler.Reserve(r.ctx, api)
		require.NoError(t, err)
		go func() {
			if again, err := held.Retry(r.ctx, api, time.Second); assert.NoError(t, err) {
				again.Release()
			}
		}()

		r.at(time.Second / 2)
		assert.Equal(t, 1, r.Stats().Queued, "in backoff")
		r.at(2 * time.Second)
		assert.Equal(t, 1, r.Stats().Queued, "in the queue")
		r.drain()
		assert.Equal(t, time.Minute, r.now())
	})
}
