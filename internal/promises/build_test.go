package promises_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// A rig is a script's scheduler and Limiters, built with the public API. Its maps are
// keyed by the index of a place.
type rig struct {
	*scheduler.Scheduler
	places    []place // as Rebuild has left them
	values    []value
	limiters  []*policy.Limiter
	endpoints map[int]endpoint
	keyed     map[int]*scheduler.Keyed
	nested    map[int]*scheduler.Nested
	pools     map[int]*scheduler.Pool[int] // a member's value is its index in the script, plus one
}

// An endpoint is the scheduler or one of its endpoints.
type endpoint interface {
	scheduler.Parent
	Endpoint(name string, ps ...policy.Policy) *scheduler.Endpoint
	PerKey(name string, build func(string) (policy.Policy, error)) *scheduler.Keyed
	Pause()
	Resume()
}

// A value is a policy with its setter.
type value struct {
	policy.Policy
	set func(spec) error
}

func newRig(s *script) *rig {
	r := &rig{
		endpoints: map[int]endpoint{}, keyed: map[int]*scheduler.Keyed{}, nested: map[int]*scheduler.Nested{},
		pools: map[int]*scheduler.Pool[int]{}, places: slices.Clone(s.Places),
	}
	for _, p := range s.Values {
		r.values = append(r.values, newValue(p))
	}
	for _, values := range s.Limiters {
		r.limiters = append(r.limiters, policy.NewLimiter(r.policies(place{Values: values})...))
	}
	opts := []scheduler.Option{scheduler.WithPolicies(r.policies(s.Places[0])...)}
	if s.RunningLimit > 0 {
		opts = append(opts, scheduler.WithRunningLimit(s.RunningLimit))
	}
	if s.QueueLimit > 0 {
		opts = append(opts, scheduler.WithQueueLimit(s.QueueLimit))
	}
	r.Scheduler = scheduler.New(opts...)
	r.endpoints[0] = r.Scheduler

	for i, p := range s.Places {
		name := fmt.Sprint(i)
		build := func([]string) (policy.Policy, error) { return policy.Chain(r.policies(r.places[i])...), nil }
		switch {
		case i == 0:
		case p.Pool:
			r.pools[i] = scheduler.NewPool[int](r.endpoints[p.Parent], name)
		case p.Depth == 0:
			r.endpoints[i] = r.endpoints[p.Parent].Endpoint(name, r.policies(p)...)
		case p.Depth == 1:
			r.keyed[i] = r.endpoints[p.Parent].PerKey(name, func(string) (policy.Policy, error) { return build(nil) })
		case p.Depth == 2:
			r.nested[i] = r.keyed[p.Parent].PerKey(name, build)
		default:
			r.nested[i] = r.nested[p.Parent].PerKey(name, build)
		}
	}
	return r
}

// policies returns the policies of a place. Three or more are reordered and partly
// chained, since neither may make a difference.
func (r *rig) policies(p place) (ps []policy.Policy) {
	for _, i := range p.Values {
		ps = append(ps, r.values[i].Policy)
	}
	for _, fresh := range p.PerKey {
		ps = append(ps, newValue(fresh).Policy)
	}
	if len(ps) > 2 {
		return []policy.Policy{policy.Chain(ps[1:]...), ps[0]}
	}
	return ps
}

func (r *rig) target(j *jobSpec) scheduler.Target {
	if pool := r.pools[j.Place]; pool != nil {
		return pool
	}
	switch len(j.Keys) {
	case 0:
		return r.endpoints[j.Place]
	case 1:
		return r.keyed[j.Place].For(j.Keys[0])
	}
	return r.nested[j.Place].For(j.Keys...)
}

func newValue(p spec) (v value) {
	switch p.Kind {
	case gateKind:
		g := policy.NewGate(p.Size, p.Period)
		v = value{g, func(p spec) error { return g.Set(p.Size, p.Period) }}
	case dripKind:
		d := policy.NewDrip(p.Size, p.Period, p.Refill)
		v = value{d, func(p spec) error { return d.Set(p.Size, p.Period, p.Refill) }}
	case rateKind:
		r := policy.NewRate(quota.Limit{Count: p.Refill, Per: p.Period}, p.Size)
		v = value{r, func(p spec) error { return r.Set(quota.Limit{Count: p.Refill, Per: p.Period}, p.Size) }}
	case windowsKind:
		w := policy.NewWindows(limitsOf(p)...)
		if p.Margin != unstated {
			if err := w.SetMargin(p.Margin); err != nil {
				panic(err)
			}
		}
		v = value{w, func(p spec) error { return w.Set(limitsOf(p)...) }}
	}
	if p.Tokens {
		v.Policy = policy.InUnit(unit(true), v.Policy)
	}
	return v
}

var (
	zone       = time.FixedZone("east", int(zoneOffset/time.Second))
	monthsZone = time.FixedZone("west", -int(monthsLag/time.Second))
)

func limitsOf(p spec) (limits []quota.Limit) {
	for _, s := range p.Spans {
		limit := quota.Limit{Count: s.Count, Per: s.Per, Fixed: s.Kind == fixedSpan}
		switch s.Kind {
		case calendarSpan:
			limit.Calendar = zone
		case monthSpan:
			limit = quota.Limit{Count: s.Count, Per: quota.Month, Calendar: monthsZone, BillingDay: s.BillingDay}
		case unlimitedSpan:
			limit = quota.Unlimited
		}
		limits = append(limits, limit)
	}
	return limits
}

func unit(tokens bool) string {
	if tokens {
		return "tokens"
	}
	return quota.Requests
}

// costsOf returns the costs that a job states to a Limiter.
func costsOf(j *jobSpec) (costs []quota.Cost) {
	if j.Requests != unstated {
		costs = append(costs, quota.Cost{Unit: quota.Requests, N: j.Requests})
	}
	if j.Tokens != unstated {
		costs = append(costs, quota.Cost{Unit: unit(true), N: j.Tokens})
	}
	return costs
}

// optionsOf returns a job's options. It leaves out those at their defaults, because the
// scheduler has faster code for a job with no options, which must be tested too.
func optionsOf(j *jobSpec) (opts []scheduler.JobOption) {
	add := func(wanted bool, opt scheduler.JobOption) {
		if wanted {
			opts = append(opts, opt)
		}
	}
	retry := scheduler.RetryPolicy{Attempts: len(j.Attempts), Backoff: j.Backoff, NoJitter: true}
	if j.RetryFailure {
		retry.If = func(error, bool) bool { return true }
	}
	add(j.Priority != 0, scheduler.Priority(j.Priority))
	add(j.Tenant != "", scheduler.Tenant(j.Tenant))
	add(j.Weight != 0, scheduler.Weight(j.Weight))
	add(j.Requests != unstated, scheduler.Cost(j.Requests))
	add(j.Tokens != unstated, scheduler.CostIn(unit(true), j.Tokens))
	add(j.QueueTimeout > 0, scheduler.QueueTimeout(j.QueueTimeout))
	add(j.RunTimeout > 0, scheduler.RunTimeout(j.RunTimeout))
	add(j.MaxWait > 0, scheduler.MaxWait(j.MaxWait))
	add(j.FailIfFull, scheduler.FailIfFull())
	add(len(j.Attempts) > 1 && j.Call.runsFunc(), scheduler.Retry(retry))
	return opts
}
