package redispolicy_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/policy/redispolicy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

func TestTheStrictestLiveLimitBindsEveryone(t *testing.T) {
	timeline(t, func(w *world) {
		old, raised := w.process().limiter(window(10, time.Hour)), w.process().limiter(window(25, time.Hour))
		require.NoError(w, old.Consume(6))
		assert.Equal(w, 4, drain(raised))
		assert.EqualValues(w, 10, raised.State()[0].Usage[0].Capacity)
		w.until(11 * time.Second)
		assert.Equal(w, 15, drain(raised), "the old member has gone, and its count has not")
		assert.Zero(w, drain(old))
	})
}

func TestAWaitingMembersLimitStaysInForce(t *testing.T) {
	timeline(t, func(w *world) {
		w.starts().submit(w.process().scheduler(window(2, time.Minute)), 100, 0)
		w.until(30 * time.Second)
		assert.Zero(w, drain(w.process().limiter(window(50, time.Minute))))
	})
}

func TestMembersWithDifferentWindowsKeepBoth(t *testing.T) {
	timeline(t, func(w *world) {
		hourly, daily := w.process().limiter(window(10, time.Hour)), w.process().limiter(window(15, 24*time.Hour))
		require.NoError(w, hourly.Consume(6))
		w.until(time.Second)
		assert.Equal(w, 4, drain(daily))
		w.until(2 * time.Hour)
		assert.Equal(w, 5, drain(daily, hourly), "the new window began with the old one's count")
	})
}

func TestTheOrderOfAChainDoesNotMatter(t *testing.T) {
	timeline(t, func(w *world) {
		fast := func() policy.Policy { return policy.NewRate(per(1, time.Second), 3) }
		slow := func() policy.Policy { return policy.NewRate(per(1, time.Hour), 5) }
		a, b := w.process().limiter(policy.Chain(fast(), slow())), w.process().limiter(policy.Chain(slow(), fast()))
		assert.Equal(w, 3, drain(a, b))
		w.until(5 * time.Second)
		assert.Equal(w, 2, drain(a, b))
	})
}

func TestSetAppliesToWaitingJobs(t *testing.T) {
	timeline(t, func(w *world) {
		limit := window(2, time.Hour)
		s := w.process().scheduler(limit)
		jobs := w.starts().submit(s, 5, 0)
		costly := w.starts().submit(s, 1, 0, scheduler.Cost(2))
		w.until(time.Minute)
		runtime.GC()
		require.NoError(w, limit.Set(per(3, time.Hour)))
		w.until(2 * time.Minute)
		assert.Equal(w, []time.Duration{0, 0, time.Minute}, jobs.times())

		require.NoError(w, limit.Set(per(1, 10*time.Minute)))
		_, err := costly.futures[0].Await(w.Context())
		require.ErrorIs(w, err, policy.ErrCostTooHigh)
		assert.Equal(w, []time.Duration{12 * time.Minute, 22 * time.Minute}, jobs.await(w.T)[3:])
	})
}

func TestKeysExpireOnceRecovered(t *testing.T) {
	timeline(t, func(w *world) {
		l := w.process().limiter(policy.Chain(window(5, time.Minute), policy.NewRate(per(1, time.Second), 5)))
		require.True(w, l.Allow())
		w.until(time.Minute - ms)
		assert.Equal(w, []string{"sluice:v1:quota:api"}, w.server.Keys())
		assert.EqualValues(w, 1, l.State()[0].Usage[0].Used)
		// The key lasts a second longer than its longest hold could have counted. If the member
		// renewed its grant before using it, that hold had the window's margin of a second too.
		w.until(time.Minute + 2200*ms)
		assert.Empty(w, w.server.Keys())
		assert.Zero(w, l.State()[0].Recovery)
		assert.Equal(w, 5, drain(l), "a key that expired is not a key that was lost")
	})
}

func TestEveryKindRecoversAndIsForgotten(t *testing.T) {
	for name, build := range map[string]func() policy.Policy{
		"rolling": func() policy.Policy { return window(3, time.Second) },
		"fixed":   func() policy.Policy { return policy.NewWindows(quota.Limit{Count: 3, Per: time.Second, Fixed: true}) },
		"rate":    func() policy.Policy { return policy.NewRate(per(3, time.Second), 2) },
		"drip":    func() policy.Policy { return policy.NewDrip(3, time.Second, 2) },
		"gate":    func() policy.Policy { return policy.NewGate(3, time.Second) },
		"tracker": func() policy.Policy { return policy.NewTracker() },
	} {
		t.Run(name, func(t *testing.T) {
			timeline(t, func(w *world) {
				server, fleet := &api{limit: 4, window: time.Second}, []*process{w.process(), w.process()}
				var members []*redispolicy.Shared
				for _, p := range fleet {
					shared := p.share("api", build())
					members = append(members, shared)
					call(w, p.schedulerOf(shared), 6, func() quota.Report { return server.answer(1) })
				}
				w.until(30 * time.Second)
				served, refused := server.counts()
				assert.Equal(w, 12, served+refused)
				assert.Empty(w, w.server.Keys())
				trips := fleet[0].trips.Load() + fleet[1].trips.Load()
				w.until(time.Hour)
				assert.Equal(w, trips, fleet[0].trips.Load()+fleet[1].trips.Load())
				for _, shared := range members {
					assert.Zero(w, shared.State().Recovery)
				}
			})
		})
	}
}

type ownRule struct{ policy.Rule }

func TestShareRefusesWhatItCannotKeep(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:1"})
	ring := redis.NewRing(&redis.RingOptions{})
	defer client.Close()
	defer ring.Close()
	limit := window(1, time.Second)
	shared, err := redispolicy.Share(client, "api", limit)
	require.NoError(t, err)
	assert.Equal(t, []quota.Usage{{Limit: per(1, time.Second), Capacity: 1, Margin: time.Second, Refill: quota.RefillAsSpent}}, shared.State().Usage)
	assert.Zero(t, client.PoolStats().Misses, "Share does no I/O")

	for want, c := range map[string]struct {
		client redis.UniversalClient
		policy policy.Policy
		opts   []redispolicy.Option
	}{
		`"rate" keeps its state in this process`: {client, policy.Chain(limit, policy.New(ownRule{}, policy.Traits{Name: "rate"})), nil},
		"already shared":                         {client, shared, nil},
		"zero value":                             {client, new(policy.Windows), nil},
		"empty chain":                            {client, policy.Chain(), nil},
		"two units":                              {client, policy.Chain(limit, policy.InUnit("tokens", limit)), nil},
		"policy is nil":                          {client, (*policy.Gate)(nil), nil},
		"client is nil":                          {(*redis.Client)(nil), limit, nil},
		"a Ring":                                 {ring, limit, nil},
		"lease is 0s":                            {client, limit, []redispolicy.Option{redispolicy.WithLease(0)}},
		"option is nil":                          {client, limit, []redispolicy.Option{nil}},
		"members is 0":                           {client, limit, []redispolicy.Option{redispolicy.WithLocalShare(0)}},
		"exclude each other":                     {client, limit, []redispolicy.Option{redispolicy.WithLocalShare(2), redispolicy.WithFailFast()}},
	} {
		_, err := redispolicy.Share(c.client, "api", c.policy, c.opts...)
		assert.ErrorContains(t, err, want)
	}
}

func TestANewWindowKeepsASpendWhoseReportFailed(t *testing.T) {
	timeline(t, func(w *world) {
		p := w.process()
		limit := window(100, time.Hour)
		l := p.limiter(limit)
		require.NoError(w, l.Consume(1))
		w.until(time.Second)
		require.NoError(w, l.Consume(60))
		p.cut.Store(true)
		w.until(2 * time.Second)
		require.NoError(w, limit.Set(per(100, 2*time.Hour)))
		p.cut.Store(false)
		w.until(5 * time.Second)
		assert.Equal(w, 39, drain(l))
	})
}
