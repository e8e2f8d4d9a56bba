package vendors

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/quota"
)

// Plan is how to treat one request. The zero Plan asks for nothing special.
type Plan struct {
	Kind *Kind // nil if none matched

	// Quota is the name of the quota that the request draws on, or "" if the responses must show it.
	Quota string

	// Repeatable means that it may be sent again after a failure, though it is a POST.
	Repeatable bool

	// Costs are what the request is expected to cost.
	Costs []quota.Cost
}

// Plan returns how to treat a request. v may be nil, and then the plan is zero.
func (v *Vendor) Plan(r *Request) Plan {
	if v == nil {
		return Plan{}
	}
	for i := range v.Kinds {
		if kind := &v.Kinds[i]; kind.matches(r) {
			p := kind.plan(r)
			p.Repeatable = p.Quota != "" && v.Repeatable != nil && v.Repeatable.MatchString(r.Path)
			return p
		}
	}
	return Plan{}
}

// ReadsBodies reports whether a plan may depend on what [Request.ReadBody] finds. v may be nil.
func (v *Vendor) ReadsBodies() bool {
	return v != nil && slices.ContainsFunc(v.Kinds, func(kind Kind) bool { return kind.PerModel || kind.Mutation != nil })
}

func (kind *Kind) matches(r *Request) bool {
	switch {
	case kind.Methods != nil && !slices.Contains(kind.Methods, r.Method):
		return false
	case kind.Path != nil && !kind.Path.MatchString(r.Path):
		return false
	}
	return kind.Mutation == nil || kind.Mutation.MatchString(r.mutation)
}

func (kind *Kind) plan(r *Request) Plan {
	p := Plan{Kind: kind, Quota: kind.Quota}
	p.addCost(PointsUnit, kind.Points)
	if kind.PerOperation {
		p.Quota = head(r.Operation, maxNameBytes)
	}
	model := cmp.Or(kind.modelIn(r.Path), r.model)
	if !kind.PerModel || model == "" {
		return p
	}
	p.Quota = "model " + model
	if r.KeyHash != "" {
		p.Quota += " #" + r.KeyHash // as at Gemini, where each key may be another project's
	}
	for _, unit := range kind.PromptUnits {
		p.addCost(unit, r.promptTokens)
	}
	for _, unit := range kind.OutputUnits {
		p.addCost(unit, r.outputTokens)
	}
	return p
}

// modelIn returns the name of the model in a URL's path, or "" if this kind has none there.
func (kind *Kind) modelIn(path string) string {
	if !kind.PerModel || kind.Path == nil || kind.Path.NumSubexp() == 0 {
		return ""
	}
	return kind.Path.FindStringSubmatch(path)[1]
}

// addCost adds n to the cost in a unit. A prompt and its output may be charged in the same one.
func (p *Plan) addCost(unit string, n int64) {
	i := slices.IndexFunc(p.Costs, func(c quota.Cost) bool { return c.Unit == unit })
	switch {
	case i >= 0:
		p.Costs[i].N += n
	case n > 0:
		p.Costs = append(p.Costs, quota.Cost{Unit: unit, N: n})
	}
}

// Cost returns what the request is expected to cost in a unit, or 0.
func (p *Plan) Cost(unit string) int64 {
	for _, c := range p.Costs {
		if quota.SameUnit(c.Unit, unit) {
			return c.N
		}
	}
	return 0
}
