package redispolicy

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/track"
	"github.com/sluice/sluice/quota"
)

// This file turns the API's answers into credit. script/credit.lua explains the arithmetic.

const (
	// maxCreditUnits bounds how many counters an API's headers can create.
	maxCreditUnits = 8

	// maxReset caps how long a spent quota goes without a probe, whatever its API says.
	maxReset = admit.DefaultMaxPause

	// unstatedReset is how soon a quota is taken to refill if its API states no reset and no window.
	unstatedReset = time.Second
)

// creditCharge is what one job was charged by a credit counter.
type creditCharge struct {
	cost        int64
	totalBefore int64 // the counter's totalSpent when the job started
}

// creditCharges returns each counter's charge for the job that was just checked.
func creditCharges(counters []*counter) []creditCharge {
	charges := make([]creditCharge, len(counters))
	for i, k := range counters {
		charges[i] = creditCharge{cost: k.jobCost, totalBefore: k.totalSpent}
	}
	return charges
}

// creditUpdate sums up the API's answers in one unit since the member's previous report.
type creditUpdate struct {
	Unmetered bool `json:"unmetered,omitempty"` // the API says that there is no quota

	// Ceiling is how high the counter's total may surely go. Say that a request of cost 1 left at
	// a total of 100, and its answer says that 50 remain. Then the total may go to 151, whatever
	// other members have spent meanwhile. This is the highest such figure among the answers.
	Ceiling int64 `json:"ceiling"`

	// Remaining is the lowest count in the answers to the newest requests, and TotalBefore is the
	// counter's total when those left.
	Remaining   int64 `json:"remaining"`
	TotalBefore int64 `json:"totalBefore"`

	Reset   micros        `json:"reset"` // how long until the quota has refilled; see asOf
	resetAt quota.Instant // the same, on the member's clock
}

// forgetTotals removes what depends on the total of a key that has been replaced. u may be nil.
func (u *creditUpdate) forgetTotals() {
	if u != nil {
		u.Ceiling = u.Remaining
		u.TotalBefore = 0
	}
}

// asOf returns a copy for a call that is made at now. u may be nil.
func (u *creditUpdate) asOf(now quota.Instant) *creditUpdate {
	if u == nil {
		return nil
	}
	sent := *u
	sent.Reset = microsUp(u.resetAt.Sub(now))
	return &sent
}

// tighterThan reports whether u leaves less than other, or as little for longer.
func (u *creditUpdate) tighterThan(other *creditUpdate) bool {
	if u.Remaining != other.Remaining {
		return u.Remaining < other.Remaining
	}
	return u.resetAt > other.resetAt
}

// supersedes reports whether u is from a newer request than other. If both left at the same
// total, then the one with less remaining reached the API later.
func (u *creditUpdate) supersedes(other *creditUpdate) bool {
	if u.TotalBefore != other.TotalBefore {
		return u.TotalBefore > other.TotalBefore
	}
	return u.Remaining <= other.Remaining
}

// addCreditCountersFor gives the rule a credit counter for requests, and for each unit in costs.
func (r *remoteRule) addCreditCountersFor(costs []quota.Cost) {
	r.addCreditCounter(quota.Requests)
	for _, cost := range costs {
		r.addCreditCounter(cost.Unit)
	}
}

// addCreditCounter gives the rule a credit counter for unit, unless it has one or has too many.
func (r *remoteRule) addCreditCounter(unit string) {
	m := r.member
	units := 0
	for _, k := range m.counters {
		if k.Kind != kindCredit {
			continue
		}
		if quota.SameUnit(k.unit, unit) {
			return
		}
		units++
	}
	if units < maxCreditUnits {
		k := new(counter)
		k.configure(creditSpec(unit))
		k.source = slices.Index(m.rules, r)
		m.setCounters(append(slices.Clip(m.counters), k))
	}
}

// creditChargeOf returns what a credit counter charged the job. That is zero if the counter is
// newer than the job, or if the key has been replaced since the job started.
func (r *receipt) creditChargeOf(k *counter, keyID int64) creditCharge {
	i := slices.Index(r.counters, k)
	if i < 0 || r.keyID != keyID {
		return creditCharge{}
	}
	return r.credit[i]
}

// tightestReading returns the update for the reading in unit that leaves the least, or nil if no
// reading is in that unit. apiNow is the present on the readings' clock, and charge is that of
// the request that was answered.
func (t *sharedTracker) tightestReading(now quota.Instant, apiNow time.Time, readings []quota.Reading, unit string, charge creditCharge) *creditUpdate {
	var tightest *creditUpdate
	for i := range readings {
		q := &readings[i]
		if !quota.SameUnit(track.UnitName(q.Unit), unit) {
			continue
		}
		withheld := t.local.Withheld(unit, min(q.Limit, maxAmount)) // by SetReserve and SetShare
		remaining := max(min(q.Remaining, maxAmount)-withheld, 0)
		u := &creditUpdate{
			Ceiling:     charge.totalBefore + charge.cost + remaining,
			Remaining:   remaining,
			TotalBefore: charge.totalBefore,
			resetAt:     now.Add(untilReset(q, apiNow)),
		}
		if tightest == nil || u.tighterThan(tightest) {
			tightest = u
		}
	}
	return tightest
}

// addCreditUpdate merges one answer's update, which may be nil, into the counter's next report.
func (k *counter) addCreditUpdate(u *creditUpdate) {
	pending := k.unsent.credit
	switch {
	case u == nil:
	case pending == nil || pending.Unmetered:
		k.unsent.credit = u
	case u.supersedes(pending):
		u.Ceiling = max(u.Ceiling, pending.Ceiling)
		k.unsent.credit = u
	default:
		pending.Ceiling = max(pending.Ceiling, u.Ceiling)
	}
}

// untilReset returns how long until a reading's quota has surely refilled.
func untilReset(q *quota.Reading, apiNow time.Time) time.Duration {
	if !q.HasReset {
		return min(cmp.Or(q.Window, unstatedReset), maxReset)
	}
	latest := q.ResetAt
	if !q.RoundedUp {
		latest = latest.Add(q.Rounding)
	}
	return min(latest.Sub(apiNow), maxReset)
}
