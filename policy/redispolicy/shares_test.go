package redispolicy_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

func TestSiblingsShareWhatTheFleetIsShortOf(t *testing.T) {
	tokenRate := func(n int64) policy.Policy { return policy.InUnit("tokens", policy.NewRate(per(n, time.Second), 2*n)) }
	for name, c := range map[string]struct {
		limit       func() policy.Policy
		smallPerBig float64
	}{
		"rate":   {func() policy.Policy { return policy.Chain(policy.NewGate(4, 0), tokenRate(500)) }, 10},
		"window": {func() policy.Policy { return policy.InUnit("tokens", window(5000, 10*time.Second)) }, 10},
		"gate":   {func() policy.Policy { return policy.Chain(policy.NewGate(1, 400*ms), tokenRate(1e5)) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			timeline(t, func(w *world) {
				s := w.process().scheduler(c.limit())
				other := w.process().scheduler(c.limit())
				w.starts().submit(other, 50, 10*ms, scheduler.CostIn("tokens", 100))

				s.Pause()
				small := w.starts().submit(s.Endpoint("small"), 500, 10*ms, scheduler.CostIn("tokens", 20))
				big := w.starts().submit(s.Endpoint("big"), 100, 10*ms, scheduler.CostIn("tokens", 200))
				s.Resume()
				w.until(29 * time.Second)
				smalls, bigs := float64(len(small.times())), float64(len(big.times()))
				assert.Greater(w, bigs, 10.0)
				assert.InDelta(w, 0.5, smalls/(smalls+bigs*c.smallPerBig), 0.02, "%v small and %v big", smalls, bigs)
				s.Close()
				other.Close()
			})
		})
	}
}
