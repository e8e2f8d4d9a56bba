package httpsched

import (
	"net/http"
	"slices"

	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler/httpsched/internal/vendors"
)

// This file finds a request's vendor, and applies what the vendor documents.
//
// One gateway may stand in front of several vendors, so the vendor is recorded for each group of
// a host's routes. A group's vendor is confirmed once its own responses have shown whose it is,
// or that it is nobody's. Until then it is guessed from the request, or from the rest of the host.

// groupKey is a group of routes at a host, by their hashes. With a group of 0 it is the whole host.
type groupKey struct{ host, group uint64 }

func (r *requestState) groupKey() groupKey { return groupKey{r.hashes.host, r.hashes.group} }
func (r *requestState) hostKey() groupKey  { return groupKey{host: r.hashes.host} }

// vendorLocked returns the vendor whose rules apply to a request, or nil.
func (d *directory) vendorLocked(r *requestState) (vendor *vendors.Vendor, confirmed bool) {
	if r.noVendorRules {
		return nil, true
	}
	vendor, confirmed = d.vendors.Get(r.groupKey())
	if confirmed {
		return vendor, true
	}
	if expected := vendors.Expect(&r.summary); expected != nil {
		return expected, false
	}
	vendor, _ = d.vendors.Get(r.hostKey())
	return vendor, false
}

// wantsBody reports whether a request's plan may depend on its body. The body has to be read
// before the request queues, so it is also read while the vendor is still a guess.
func (d *directory) wantsBody(r *requestState) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	vendor, confirmed := d.vendorLocked(r)
	return !confirmed || vendor.ReadsBodies()
}

// planLocked gives a request a plan, by what is now known of its vendor.
func (d *directory) planLocked(r *requestState) {
	r.vendor, r.vendorConfirmed = d.vendorLocked(r)
	r.plan = r.vendor.Plan(&r.summary)
	kind := r.plan.Kind
	r.hasVendorLimits.Store(kind != nil && len(kind.Limits) > 0)
	r.hasOutputCost.Store(kind != nil && len(kind.OutputUnits) > 0)
}

// notePlan records what the plan of one of an account's requests implies for the rest.
func (a *account) notePlan(p *vendors.Plan) {
	a.unevenCosts = a.unevenCosts || p.Cost(vendors.PointsUnit) > 0
}

// recogniseVendorLocked looks for a vendor's headers in a response. If that changes the vendor,
// the requests that are waiting or in flight get new plans.
func (d *directory) recogniseVendorLocked(r *requestState, o *outcome) {
	// Searching the headers is slow, so it is skipped for a routine response.
	firstCounts := r.vendor == nil && !r.route.counted && o.hasCounts()
	routine := r.vendorConfirmed && r.route.served && o.good() && !firstCounts
	if routine || r.noVendorRules || o.header == nil {
		return
	}
	found := vendors.Recognise(&r.summary, o.header)
	switch {
	case found != nil:
		d.vendors.Add(r.groupKey(), found)
		d.vendors.Add(r.hostKey(), found)
	case o.succeeded() && !d.vendors.Contains(r.groupKey()) && vendors.Expect(&r.summary) == nil:
		d.vendors.Add(r.groupKey(), nil)
	}
	if vendor, _ := d.vendorLocked(r); vendor != r.vendor {
		d.replanLocked(r.account)
	}
}

// replanLocked brings the plans of an account's requests up to date, and moves the requests to
// match. A new plan may name a quota, such as a model's, which has an account of its own.
func (d *directory) replanLocked(a *account) {
	if a.pool != nil {
		a.pool.replanLocked()
	}
	var changed []*requestState
	for _, r := range a.all.requests() {
		if r.isStandIn() {
			continue
		}
		before := r.vendor
		d.planLocked(r)
		if r.vendor == before {
			continue
		}
		changed = append(changed, r)
		r.movable.Estimate(r.plan.Costs...)
		a.notePlan(&r.plan)
		to := d.accountLocked(a.owner, r.plan.Quota, func() string { return a.label })
		if to != a {
			d.leaveScopesLocked(r)
			d.findScopesLocked(r, to)
			r.url.markBusy(&r.own)
		}
	}
	d.moveLocked(changed)
}

// amendByVendor corrects an outcome's report by what the vendor documents.
func (r *requestState) amendByVendor(o *outcome) {
	if r.plan.Kind == nil {
		return
	}
	report := &o.report
	r.amendCounts(report)
	if o.status != 0 && o.status == r.vendor.FreeStatus {
		report.Consumed, report.HasConsumed = 0, true
	}
	failed := o.err != nil || o.status >= http.StatusInternalServerError
	if failed && r.plan.Repeatable && !report.Final {
		report.Unavailable = true
		report.Repeatable = true
	}
	if o.plainRefusal() {
		r.explainRefusalByCost(o)
	}
}

// amendCounts drops counts that are of another quota, and fills in what the others leave out.
func (r *requestState) amendCounts(report *quota.Report) {
	kind := r.plan.Kind
	if kind.IgnoreCounts {
		report.Readings = nil
		report.Bucket = ""
	}
	refusedWithoutWait := report.Throttled && !report.HasRetryAfter
	for i := range report.Readings {
		reading := &report.Readings[i]
		if reading.Window == 0 && !reading.HasReset && r.plan.Cost(reading.Unit) > 0 {
			reading.Window = r.vendor.Period
		}
		if kind.CostVaries && refusedWithoutWait && nearlySpent(*reading) {
			reading.Remaining = 0 // the request costs more than is left, so the tracker must wait for the reset
		}
	}
}

// explainRefusalByCost looks for a quota that refused a request although it has some left.
// Either too little is left, and the request should wait; or the request is larger than the whole
// quota, and no wait will help.
func (r *requestState) explainRefusalByCost(o *outcome) {
	o.tooCostly = slices.ContainsFunc(o.report.Readings, r.mayCostMoreThanIsLeft)
	if !o.exhausted() && slices.ContainsFunc(o.report.Readings, r.mayExceedLimit) {
		r.tooLargeRefusals++
	}
	if r.tooLargeRefusals > 1 { // the first may have come from a passing limit of another kind
		o.report.Throttled = false
		o.report.Final = true
	}
}

// estimateSlack is the factor by which a request's real cost may well exceed its estimate.
const estimateSlack = 2

// mayCostMoreThanIsLeft reports whether a quota is partly spent, and may have too little left.
func (r *requestState) mayCostMoreThanIsLeft(reading quota.Reading) bool {
	return reading.HasRemaining && !isFull(reading) && reading.Remaining < estimateSlack*r.plan.Cost(reading.Unit)
}

// mayExceedLimit reports whether a quota is full, and the request's prompt may be too large even so.
func (r *requestState) mayExceedLimit(reading quota.Reading) bool {
	countsPrompt := slices.Contains(r.plan.Kind.PromptUnits, reading.Unit)
	return countsPrompt && isFull(reading) && reading.Limit < estimateSlack*r.plan.Cost(reading.Unit)
}

// nearlySpent reports whether at most a tenth of a quota is left.
func nearlySpent(r quota.Reading) bool { return r.HasLimit && r.Remaining <= r.Limit/10 }

// isFull reports whether nothing of a quota has been spent.
func isFull(r quota.Reading) bool { return r.HasLimit && r.Limit > 0 && r.Remaining >= r.Limit }
