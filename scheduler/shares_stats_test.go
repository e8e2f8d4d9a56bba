package scheduler_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/scheduler"
)

func TestStatsShowWeightsAndEstimateByThem(t *testing.T) {
	onTenants(t, tenThousandTokens, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
		r.Pause()
		small := r.submitN(3000, keys.For("small"), "small", 0, scheduler.CostIn("tokens", 100), scheduler.Weight(3))
		big := r.submitN(200, keys.For("big"), "big", 0, scheduler.CostIn("tokens", 5000))
		r.Resume()
		r.at(5 * time.Second)

		stats := r.Stats()
		set, _ := stats.Find("tenant")
		ofSmall, _ := set.Find("small")
		ofBig, _ := set.Find("big")
		assert.Equal(t, "tokens", set.Shares)
		assert.Equal(t, []float64{0, 3, 0}, []float64{set.Weight, ofSmall.Weight, ofBig.Weight})
		assert.Regexp(t, `tenant +fair shares +of tokens\ntenant/small +weight +3\n`, stats.String())

		assert.WithinDuration(t, r.epoch.Add(r.startOf(small[len(small)-1])), ofSmall.BacklogEnds, 2*time.Second)
		end := r.epoch.Add(r.startOf(big[len(big)-1]))
		assert.WithinDuration(t, end, ofBig.BacklogEnds, 2*time.Second)
		assert.WithinDuration(t, end, stats.BacklogEnds, 2*time.Second)
	})
}

func TestStatsShowTheWeightOfARunningJob(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.submit(r.Endpoint("api"), "job", time.Minute, scheduler.Weight(0.5))
		r.at(time.Second)
		api, _ := r.Stats().Find("api")
		assert.InDelta(t, 0.5, api.Weight, 0)
		assert.Empty(t, api.Shares)
	})
}
