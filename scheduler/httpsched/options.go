package httpsched

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/sluice/sluice/hdr"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// defaultMaxWait outlasts an hourly quota, with room for margins and skew.
const defaultMaxWait = 90 * time.Minute

// Option configures a [Transport]. An impossible argument panics.
type Option func(*config)

// config is what the options have set. It does not change once the transport is made.
type config struct {
	base            http.RoundTripper
	parent          Parent
	parser          *hdr.Parser // nil stands for the built-in one
	inspect         func(*http.Response, *quota.Report)
	key             func(*http.Request) Key
	policyPerKey    func(name string) (policy.Policy, error)
	patterns        patterns
	noVendorRules   bool
	fleet           *fleet
	credentialLists []*credentialList // from WithCredentials, one for each host
	trials          trials            // nil without that option

	documented      []quota.Limit                 // from WithLimits
	unitLimits      []unitLimits                  // from WithLimitsIn, one for each unit
	trackerSettings []func(*policy.Tracker) error // applied to each bucket's tracker

	maxAttempts int // 0 means that there is no fixed number
	maxWait     time.Duration
	jobOptions  []scheduler.JobOption // for every request's reservation
}

// WithLimits keeps a server's documented limits from the first request on, for each
// host and credential. The server's headers and refusals are followed as well.
func WithLimits(documented ...quota.Limit) Option {
	err := policy.NewTracker().Set(documented...)
	must(err == nil, "WithLimits: %v", err)
	documented = slices.Clone(documented)
	return func(c *config) { c.documented = append(c.documented, documented...) }
}

// WithLimitsIn is [WithLimits] for another unit than requests, such as "tokens". A request states its cost with
// [scheduler.CostIn], or gets an estimate from its vendor's rules. One that has neither fails with [policy.ErrNoCost].
func WithLimitsIn(unit string, documented ...quota.Limit) Option {
	must(!quota.SameUnit(unit, ""), "WithLimitsIn: unit is empty")
	if quota.SameUnit(unit, quota.Requests) {
		return WithLimits(documented...)
	}
	err := policy.NewWindows(quota.Unlimited).Set(documented...)
	must(err == nil, "WithLimitsIn: %v", err)
	documented = slices.Clone(documented)
	return func(c *config) {
		i := slices.IndexFunc(c.unitLimits, func(l unitLimits) bool { return quota.SameUnit(l.unit, unit) })
		if i < 0 {
			i = len(c.unitLimits)
			c.unitLimits = append(c.unitLimits, unitLimits{unit: unit})
		}
		c.unitLimits[i].limits = append(c.unitLimits[i].limits, documented...)
	}
}

// unitLimits is what WithLimitsIn has been given for one unit.
type unitLimits struct {
	unit   string
	limits []quota.Limit
}

// WithShare spends only a part of each quota that the server reports. share must be above 0
// and at most 1.
func WithShare(share float64) Option {
	return trackerOption("WithShare", func(t *policy.Tracker) error { return t.SetShare(share) })
}

// WithReserve leaves the last n of each reported quota in unit for other clients.
func WithReserve(unit string, n int64) Option {
	return trackerOption("WithReserve", func(t *policy.Tracker) error { return t.SetReserve(unit, n) })
}

// trackerOption returns an option that applies set to each bucket's tracker. It tries set on a
// spare tracker first, so that a bad argument panics here and not in the middle of a request.
func trackerOption(name string, set func(*policy.Tracker) error) Option {
	err := set(policy.NewTracker())
	must(err == nil, "%s: %v", name, err)
	return func(c *config) { c.trackerSettings = append(c.trackerSettings, set) }
}

// WithBase sends requests through base. The default is a copy of
// [http.DefaultTransport] that keeps more idle connections.
func WithBase(base http.RoundTripper) Option {
	must(base != nil, "WithBase: base is nil")
	return func(c *config) { c.base = base }
}

// Parent is a [*scheduler.Scheduler] or a [*scheduler.Endpoint].
type Parent interface {
	Endpoint(name string, ps ...policy.Policy) *scheduler.Endpoint
}

// WithScheduler queues requests under parent, whose policies then apply to them,
// instead of on a scheduler of the transport's own. The first transport under parent
// gets the endpoint http/1, the second http/2, and so on.
func WithScheduler(parent Parent) Option {
	must(parent != nil, "WithScheduler: parent is nil")
	return func(c *config) { c.parent = parent }
}

// WithKey says whose quota a request draws on, in place of its host and credential.
// key must not change the request or read its body.
func WithKey(key func(*http.Request) Key) Option {
	must(key != nil, "WithKey: key is nil")
	return func(c *config) { c.key = key }
}

// WithPolicyPerKey adds a policy for each host and credential. build is given the
// host, or the Name from [WithKey], and is otherwise as for
// [scheduler.Endpoint.PerKey].
func WithPolicyPerKey(build func(name string) (policy.Policy, error)) Option {
	must(build != nil, "WithPolicyPerKey: build is nil")
	return func(c *config) { c.policyPerKey = build }
}

// WithRoute adds ps to the requests that match pattern, which is as for
// [http.ServeMux]: the most specific one wins. All the hosts and credentials that
// match share these policies. If they include a [policy.Tracker], it learns from the
// route's responses, and the host's tracker does not.
func WithRoute(pattern string, ps ...policy.Policy) Option {
	chain := policy.Chain(ps...)
	return func(c *config) { c.patterns.add(pattern, chain) }
}

// WithAttempts caps how many times one request is sent; 1 never repeats it. By default
// a request that the server keeps refusing is bounded by time instead, and one that
// fails while others are served is sent at most four times.
func WithAttempts(n int) Option {
	must(n > 0, "WithAttempts: n is %d: it must be positive", n)
	return func(c *config) { c.maxAttempts = n }
}

// WithAttemptTimeout ends each attempt d after it leaves the queue, with an error
// that matches [scheduler.ErrRunTimeout]. It covers reading the body. By contrast,
// [http.Client.Timeout] includes the time in the queue. The default is none.
func WithAttemptTimeout(d time.Duration) Option {
	must(d > 0, "WithAttemptTimeout: d is %v: it must be positive", d)
	return func(c *config) { c.jobOptions = append(c.jobOptions, scheduler.RunTimeout(d)) }
}

// WithMaxWait fails a request as soon as a quota or a pause is sure to hold it for
// more than d, with a [*policy.LimitedError] that says until when. Time spent behind
// other requests does not count. A run of refusals or failures with no success among
// them counts as one wait. The default is 90 minutes.
func WithMaxWait(d time.Duration) Option {
	must(d > 0, "WithMaxWait: d is %v: it must be positive", d)
	return func(c *config) { c.maxWait = d }
}

// WithoutVendorRules leaves out the limits, quotas and costs that some vendors document but do
// not state in their responses. Use it, for example, with a GitHub Enterprise Server whose limits
// have been raised. The signs of package hdr and the lives of signatures are still obeyed.
func WithoutVendorRules() Option {
	return func(c *config) { c.noVendorRules = true }
}

// WithParser reads responses with p, which may know more dialects and signs than [hdr.Parse].
func WithParser(p *hdr.Parser) Option {
	return func(c *config) { c.parser = p }
}

// WithInspector lets inspect amend the report of each response before it takes
// effect, as for a server that says "slow down" in the body of a 200. Setting
// Throttled says that the server did not act on the request, so even a POST is sent
// again. inspect may read up to 1 MiB of the body, and the caller still gets it all.
func WithInspector(inspect func(resp *http.Response, report *quota.Report)) Option {
	must(inspect != nil, "WithInspector: inspect is nil")
	return func(c *config) { c.inspect = inspect }
}

// must panics with a message unless ok.
func must(ok bool, format string, args ...any) {
	if !ok {
		panic("httpsched: " + fmt.Sprintf(format, args...))
	}
}
