package redispolicy

import (
	"slices"

	"github.com/sluice/sluice/quota"
)

// This file keeps a member's counters in step with the settings of its sources.

// applySettings follows a Set on the source of one rule. The new settings apply to waiting jobs
// too. It takes the lock.
func (s *Shared) applySettings(r *remoteRule) {
	s.settingsMu.Lock()
	defer s.settingsMu.Unlock()
	specs := specsOf(s.sources)
	r.meter.Reconfigure(func(now quota.Instant) { r.member.reconfigure(now, specs) })
}

// reconfigure is configure for a member that may be in use.
func (m *member) reconfigure(now quota.Instant, specs []counterSpec) {
	m.dropGrant()
	m.forgetRefusals()
	m.configure(now, specs)
	if m.calls.seq > 0 { // The server has the old settings only if the member has called.
		m.reportNow(now)
	}
	m.wakeJobs()
}

// configure gives the member the counters that specs describe.
func (m *member) configure(now quota.Instant, specs []counterSpec) {
	m.settingsVersion++
	m.reportDelay = maxReportDelay
	for _, s := range specs {
		if s.Kind != kindGate { // A freed slot is reported at once in any case.
			m.reportDelay = min(m.reportDelay, s.harmlessDelay())
		}
	}
	m.setCounters(reconcile(now, m.counters, specs))
}

// setCounters replaces the member's counters, and gives each rule those of its source.
func (m *member) setCounters(counters []*counter) {
	m.counters = counters
	for i, r := range m.rules {
		r.counters = slices.DeleteFunc(slices.Clone(counters), func(k *counter) bool { return k.source != i })
		r.currentReceipt = nil // It lists the old counters.
	}
}

// reconcile returns the counters for new settings. An old counter with the same ID as a spec
// carries on, and so does every credit counter.
func reconcile(now quota.Instant, old []*counter, specs []counterSpec) []*counter {
	var counters []*counter
	for _, s := range specs {
		var k *counter
		if i := slices.IndexFunc(old, func(o *counter) bool { return o.sameCounter(s.counterDef) }); i >= 0 {
			k = old[i]
			k.countArrivals(now)
		} else {
			k = inheritCounter(now, old, s)
		}
		k.configure(s)
		counters = append(counters, k)
	}
	for _, k := range old {
		if k.Kind == kindCredit {
			counters = append(counters, k)
		}
	}
	return counters
}

// inheritCounter returns a counter for a new limit. It starts with the most that an old counter
// of the same resource has yet to report, and the script adds what has been reported. It also takes
// over the spend in the latest call, in case that call has to be repeated.
func inheritCounter(now quota.Instant, old []*counter, s counterSpec) *counter {
	k := new(counter)
	for _, o := range old {
		if o.sameResource(s.counterDef) {
			k.unsent = spend{n: max(k.unsent.n, o.inFlight+o.unsent.n), at: now}
			k.sent = spend{n: max(k.sent.n, o.sent.n), at: now}
		}
	}
	return k
}

// configure gives the counter new settings, and keeps its amounts.
func (k *counter) configure(s counterSpec) {
	k.counterSpec = s
	k.localShare = nil
	k.arrivals.Set(quota.Limit{Count: maxAmount}, s.margin)
}
