package upstreams

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sluice/sluice/cmd/sluice/internal/config"
	"github.com/sluice/sluice/cmd/sluice/internal/credential"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/policy/redispolicy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler/httpsched"
)

// Upstream is an upstream's settings, and the transport that keeps its limits.
type Upstream struct {
	*config.Upstream
	Transport http.RoundTripper

	routes *http.ServeMux // it only matches patterns, and serves nothing
}

func (s *Set) newUpstream(settings *config.Upstream) *Upstream {
	// The limits are those of each credential, so the transport keeps them. Only parallel covers the whole upstream.
	endpoint := s.Scheduler.Endpoint(settings.Name, s.policies(settings.Name, config.Rules{Parallel: settings.Parallel})...)
	opts := []httpsched.Option{httpsched.WithScheduler(endpoint), httpsched.WithBase(s.base), httpsched.WithMaxWait(s.maxWait)}
	for _, l := range settings.Limits {
		opts = append(opts, httpsched.WithLimitsIn(l.Unit, l.Limits...))
	}
	routes := http.NewServeMux()
	for _, route := range settings.Routes {
		routes.Handle(route.Pattern, http.NotFoundHandler())
		opts = append(opts, httpsched.WithRoute(route.Pattern, s.policies(settings.Name+" "+route.Pattern, route.Rules)...))
	}
	if pool := settings.Pool; len(pool.Values) > 0 {
		opts = append(opts, httpsched.WithCredentials(settings.URL.String(), pool.Header, pool.Values...))
	}
	if secret := credentialsOf(settings); secret != "" {
		// The quota is that of the proxy's credential. Clients still send whatever their SDKs insist on, and each
		// such placeholder would otherwise get a quota of its own.
		key := httpsched.Key{Name: settings.URL.Host, Secret: secret}
		opts = append(opts, httpsched.WithKey(func(*http.Request) httpsched.Key { return key }))
	}
	if s.redis != nil {
		opts = append(opts, httpsched.WithFleet(s.redis, redisName(settings.Name)))
	}
	return &Upstream{Upstream: settings, Transport: httpsched.NewTransport(opts...), routes: routes}
}

// credentialsOf joins the values of an upstream's headers and of its URL's parameters whose names suggest a credential.
func credentialsOf(settings *config.Upstream) string {
	var values []string
	for _, fields := range [...]map[string][]string{settings.Header, settings.URL.Query()} {
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			if credential.SuggestedBy(name) {
				values = append(values, fields[name]...)
			}
		}
	}
	return strings.Join(values, "\n")
}

func redisName(name string) string { return "proxy/" + name }

// policies returns the policies that keep some rules. name says whose they are, and is the same in every configuration.
func (s *Set) policies(name string, rules config.Rules) []policy.Policy {
	var policies []policy.Policy
	for _, l := range rules.Limits {
		policies = append(policies, policy.InUnit(l.Unit, policy.NewWindows(l.Limits...)))
	}
	if rules.Parallel > 0 {
		policies = append(policies, s.gate(name, rules.Parallel))
	}
	if s.redis == nil || len(policies) == 0 {
		return policies
	}
	shared, err := redispolicy.Share(s.redis, redisName(name), policy.Chain(policies...))
	if err != nil {
		panic(err) // only a policy that is not built in could cause it
	}
	return []policy.Policy{shared}
}

// gate returns a gate that outlives the scheduler, so that the requests under way at a reload still hold their slots.
func (s *Set) gate(name string, slots int64) *policy.Gate {
	if gate := s.gates[name]; gate != nil {
		_ = gate.Set(slots, 0) // it fails only if slots is not positive
		return gate
	}
	s.gates[name] = policy.NewGate(slots, 0)
	return s.gates[name]
}

// DefaultCosts returns what a request to the upstream costs, unless it says otherwise. Of two in one unit, the later holds.
func (u *Upstream) DefaultCosts(req *http.Request) []quota.Cost {
	var free, stated []quota.Cost
	for _, rules := range [...]config.Rules{u.Rules, u.routeRules(req)} {
		for _, l := range rules.Limits {
			// Tokens are spent by what a body holds, so a request without one needs no estimate. That is not so of any
			// other unit, such as an exchange's weight, whose limit would then hold no GET.
			if req.Body == nil && strings.Contains(strings.ToLower(l.Unit), "token") {
				free = append(free, quota.Cost{Unit: l.Unit, N: 0})
			}
		}
		stated = append(stated, rules.Costs...)
	}
	return append(free, stated...)
}

// routeRules returns the rules of the route that a request to the upstream matches, if any does.
func (u *Upstream) routeRules(req *http.Request) config.Rules {
	if len(u.Routes) == 0 {
		return config.Rules{}
	}
	_, pattern := u.routes.Handler(&http.Request{Method: req.Method, URL: &url.URL{Path: req.URL.Path, RawPath: req.URL.RawPath}})
	i := slices.IndexFunc(u.Routes, func(r config.Route) bool { return r.Pattern == pattern })
	if i < 0 {
		return config.Rules{}
	}
	return u.Routes[i].Rules
}
