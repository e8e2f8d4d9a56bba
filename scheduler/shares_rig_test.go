package scheduler_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// twoPoints is how far a share may be from what it should be.
const twoPoints = 0.02

// atNothing is the settles of a tenant whose jobs settle at 0.
const atNothing = -1

// tenant keeps a number of jobs in the scheduler, and adds up what those that started have cost.
type tenant struct {
	to      scheduler.Target
	tokens  int64 // what a job states
	settles int64 // what it settles at when it ends, unless that is 0; see atNothing
	takes   time.Duration
	jobs    int // how many it keeps there; 0 means a long queue
	opts    []scheduler.JobOption
	work    func(ctx context.Context, tokens int64) // may be nil

	mu      sync.Mutex
	spent   usage
	stopped bool
}

type usage struct{ starts, tokens float64 }

// join gives the tenants their jobs, all at one moment.
func (r *rig) join(tenants ...*tenant) {
	r.Pause()
	for _, tn := range tenants {
		jobs := tn.jobs
		if jobs == 0 {
			jobs = 1000
		}
		for range jobs {
			tn.submit(r)
		}
		r.t.Cleanup(tn.stop)
	}
	r.Resume()
}

func (tn *tenant) submit(r *rig) {
	opts := append([]scheduler.JobOption{scheduler.CostIn("tokens", tn.tokens)}, tn.opts...)
	scheduler.Submit(r.ctx, tn.to, func(ctx context.Context) (int, error) {
		cost := tn.tokens
		if tn.settles != 0 {
			cost = max(tn.settles, 0)
		}
		tn.mu.Lock()
		tn.spent.starts++
		tn.spent.tokens += float64(cost)
		stopped := tn.stopped
		tn.mu.Unlock()

		if tn.work != nil {
			tn.work(ctx, cost)
		}
		if sleepIn(ctx, tn.takes) == nil && !stopped {
			if tn.jobs == 1 && cost < tn.tokens { // or its siblings would race its next job for the refund
				r.Pause()
				defer r.Resume()
			}
			assert.NoError(r.t, scheduler.Settle(ctx, "tokens", cost))
			tn.submit(r)
		}
		return 0, nil
	}, opts...)
}

func (tn *tenant) stop() {
	tn.mu.Lock()
	defer tn.mu.Unlock()
	tn.stopped = true
}

// portions is what each of some tenants had in a span of time.
type portions struct {
	each  []usage
	total usage
}

// measure lets d pass, and returns what the tenants have had since they were last measured.
func (r *rig) measure(d time.Duration, tenants ...*tenant) (had portions) {
	time.Sleep(d)
	synctest.Wait()
	for _, tn := range tenants {
		tn.mu.Lock()
		had.each = append(had.each, tn.spent)
		had.total.starts += tn.spent.starts
		had.total.tokens += tn.spent.tokens
		tn.spent = usage{}
		tn.mu.Unlock()
	}
	return had
}

func (had portions) sharesTokens(t *testing.T, want ...float64) {
	t.Helper()
	for i, share := range want {
		assert.InDelta(t, share, had.each[i].tokens/had.total.tokens, twoPoints, "tokens of tenant %d in %v", i, had.each)
	}
}

func (had portions) sharesStarts(t *testing.T, want ...float64) {
	t.Helper()
	for i, share := range want {
		assert.InDelta(t, share, had.each[i].starts/had.total.starts, twoPoints, "starts of tenant %d in %v", i, had.each)
	}
}

// onTenants runs test in a bubble, with a set of keys under some policies.
func onTenants(t *testing.T, above func() policy.Policy, test func(t *testing.T, r *rig, keys *scheduler.Keyed)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.WithPolicies(above()))
		test(t, r, r.PerKey("tenant", noPolicy))
	})
}

// smallAndBig returns two tenants whose costs are 1 to 50.
func smallAndBig(keys *scheduler.Keyed, takes time.Duration) (small, big *tenant) {
	return &tenant{to: keys.For("small"), tokens: 100, takes: takes}, &tenant{to: keys.For("big"), tokens: 5000, takes: takes}
}

func weighing(w float64) []scheduler.JobOption { return []scheduler.JobOption{scheduler.Weight(w)} }

func ofTokens(p policy.Policy) policy.Policy { return policy.InUnit("tokens", p) }

func perSecond(n, burst int64) *policy.Rate {
	return policy.NewRate(quota.Limit{Count: n, Per: time.Second}, burst)
}

func tenThousandTokens() policy.Policy { return ofTokens(perSecond(10_000, 10_000)) }

func tokenWindow(n int64) policy.Policy { return ofTokens(startWindow(n, time.Minute)) }
