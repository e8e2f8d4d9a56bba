package track_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/quota"
)

// serve plays jobs one after another for so long, and returns how many started. count gives the
// reading of each answer.
func (r *rig) serve(d time.Duration, count func() quota.Reading) (started int64) {
	for end := r.now.Add(d); r.now < end; {
		c := &quota.Claim{LastCall: quota.Forever, Start: r.now}
		v := r.Check(r.now, c)
		if v.Answer != quota.Yes {
			r.now = v.At
			continue
		}
		started++
		r.Take(r.now, c)
		r.now = r.now.Add(10 * time.Millisecond)
		r.observe(c, quota.Report{Readings: []quota.Reading{count()}})
		r.tell(c, quota.Ended)
	}
	return started
}

// The server never refuses a request that spends what is left for others, so nothing teaches the
// pacer to stop.
func TestAQuotaWithNoResetKeepsWhatIsLeftForOthers(t *testing.T) {
	const limit = 1000
	for name, c := range map[string]struct {
		share            float64
		reserve, allowed int64
	}{
		"a reserve":                  {1, 400, 600},
		"a share":                    {0.25, 0, 250},
		"both, the share the larger": {0.25, 400, 250},
		"both, the share the lesser": {0.75, 400, 600},
	} {
		newLearner := func() *rig {
			r := newRig()
			r.Share = c.share
			r.Reserves = map[string]int64{quota.Requests: c.reserve}
			return r
		}
		reading := func(left int64) quota.Reading {
			return quota.Reading{Limit: limit, Remaining: left, HasLimit: true, HasRemaining: true}
		}

		t.Run(name+"/window", func(t *testing.T) {
			r, left := newLearner(), int64(limit)
			spendOne := func() quota.Reading {
				left--
				return reading(left)
			}
			for range 3 {
				left = limit
				started := r.serve(time.Hour, spendOne)
				require.GreaterOrEqual(t, started, c.allowed)
				require.LessOrEqual(t, started, c.allowed+20, "only a few probes may go")
			}
		})

		t.Run(name+"/bucket", func(t *testing.T) {
			const gap = 10 * time.Second // in which one request comes back
			r, spent := newLearner(), int64(0)
			started := r.serve(time.Hour, func() quota.Reading {
				spent++
				left := limit - spent + int64(r.now.Sub(0)/gap)
				require.GreaterOrEqual(t, left, limit-c.allowed-20, "only a few probes may go")
				return reading(left)
			})
			require.InDelta(t, c.allowed+int64(time.Hour/gap), started, 20)
		})
	}
}

// The wait between requests is learned while they are cheap. It must not use up the reserve once
// they cost more.
func TestABucketKeepsItsReserve(t *testing.T) {
	const limit, reserve, gap = 1000, 500, time.Second // one unit comes back in each gap
	for name, c := range map[string]struct {
		laterCost int64
		rivalGap  time.Duration
	}{
		"alone":           {1, 24 * time.Hour},
		"when costs rise": {5, 24 * time.Hour},
		"beside a rival":  {1, 3 * gap},
	} {
		t.Run(name, func(t *testing.T) {
			r, cost, spent := newRig(), int64(1), int64(0)
			r.Reserves = map[string]int64{quota.Requests: reserve}
			var left int64
			spend := func() quota.Reading {
				spent += cost
				elapsed := r.now.Sub(0)
				left = limit - spent + int64(elapsed/gap) - int64(elapsed/c.rivalGap)
				require.GreaterOrEqual(t, left, reserve-10*cost, "only a few probes may go")
				untilFull := time.Duration(limit-left) * gap
				return quota.Reading{
					Limit: limit, Remaining: left, ResetAt: r.now.Add(untilFull).Time(),
					HasLimit: true, HasRemaining: true, HasReset: true,
				}
			}
			r.serve(time.Minute, spend)
			cost = c.laterCost
			r.serve(time.Hour, spend)
			require.Less(t, left, int64(reserve+50), "the rest must be used")
		})
	}
}

func TestACostThatRisesLateCountsAgainstTheShare(t *testing.T) {
	counts := func(left int64) []quota.Reading {
		return []quota.Reading{{Limit: 100, Remaining: left, Window: time.Hour, HasLimit: true, HasRemaining: true}}
	}
	for name, raiseTo20 := range map[string]func(*rig, *quota.Claim){
		"settled after the answer": func(r *rig, c *quota.Claim) {
			r.observe(c, quota.Report{Readings: counts(98)})
			r.Update(r.now, c, &quota.Event{Kind: quota.Settled, Actual: quota.Cost{Unit: quota.Requests, N: 20}})
		},
		"stated by a slow answer": func(r *rig, c *quota.Claim) {
			r.now = r.now.Add(15 * time.Second)
			r.observe(c, quota.Report{Readings: counts(79), Consumed: 20, HasConsumed: true})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig()
			r.Share = 0.25
			r.observe(r.start(), quota.Report{Readings: counts(99)})
			raiseTo20(r, r.start())

			costing := func(n int64) *quota.Claim {
				return &quota.Claim{LastCall: quota.Forever, Costs: []quota.Cost{{Unit: quota.Requests, N: n}}}
			}
			require.Equal(t, quota.Yes, r.Check(r.now, costing(4)).Answer)
			require.Equal(t, quota.NotBefore, r.Check(r.now, costing(5)).Answer)
		})
	}
}
