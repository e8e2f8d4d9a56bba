package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/track"
	"github.com/sluice/sluice/quota"
)

// Tracker learns a server's limits from its answers, which each job passes on with
// Observe. If the answers say how much of a quota is left, the tracker spends that
// much, less what is in flight. It does so for every quota and unit that they name.
//
// When the tracker knows nothing, or a quota should have refilled, it lets one job go
// as a probe. A refusal would come back quickly, so if the probe's answer is slow,
// other jobs follow at a rising pace.
//
// If the answers do not say what is left, the tracker learns a pace, or a cap on
// concurrency, from the refusals. After several reports that are Unavailable it holds
// jobs, and probes until the server is back. A report that is Isolated changes no pace.
//
// Only a wait that the tracker is sure of, such as one that the server named, can fail
// a job ahead of its deadline. A wait that is a guess ends at [quota.Claim.LastCall], if
// not before.
//
// A job that states no cost in a unit is charged the latest cost that the server
// reported, or else 1. One that states more than the server's whole limit fails
// with [ErrCostTooHigh].
type Tracker struct {
	base
	rule trackerRule
}

var trackerKind = &admit.Kind{Name: "tracker", Holds: true, Tracks: true}

// NewTracker returns a tracker. If the server's documentation states limits, pass them
// too. The tracker enforces them as [Windows] does, and shows them as its state's Usage.
func NewTracker(documented ...quota.Limit) *Tracker {
	must("NewTracker", validLimits(documented))
	t := new(Tracker)
	t.rule = trackerRule{documented: newWindowsRule(t.meter(), documented), server: track.New()}
	t.rule.server.Documented = slices.Clone(documented)
	t.init(trackerKind, &t.rule)
	return t
}

// Set replaces the documented limits, keeping what has been spent. There may be none.
func (t *Tracker) Set(documented ...quota.Limit) error {
	return t.set(validLimits(documented), func(now quota.Instant) {
		t.rule.documented.setLimits(now, documented)
		t.rule.server.Documented = slices.Clone(documented)
	})
}

// SetMargin is [Windows.SetMargin] for the documented limits.
func (t *Tracker) SetMargin(margin time.Duration) error {
	return t.set(notNegative("margin", margin), func(now quota.Instant) { t.rule.documented.setMargin(now, margin) })
}

// SetShare caps this tracker's own spending at a part of each window, in every quota
// that the server reports. The share must be above 0 and at most 1. The default is 1.
func (t *Tracker) SetShare(share float64) error {
	var invalid error
	if !(share > 0 && share <= 1) { // this form rejects NaN too
		invalid = fmt.Errorf("share is %v: it must be above 0 and at most 1", share)
	}
	return t.set(invalid, func(quota.Instant) { t.rule.server.Share = share })
}

// SetReserve leaves the last n of every reported quota in unit for others, whoever
// spent the rest. Only a probe for the refill can touch it. The default is 0.
func (t *Tracker) SetReserve(unit string, n int64) error {
	unit = admit.UnitName(unit)
	var invalid error
	if unit == "" {
		invalid = errors.New("reserve has no unit")
	}
	return t.set(cmp.Or(invalid, notNegative("reserve", n)), func(quota.Instant) {
		server := &t.rule.server
		if server.Reserves == nil {
			server.Reserves = make(map[string]int64)
		}
		maps.DeleteFunc(server.Reserves, func(name string, _ int64) bool { return quota.SameUnit(name, unit) })
		if n > 0 {
			server.Reserves[unit] = n
		}
	})
}

// Share returns what [Tracker.SetShare] set.
func (t *Tracker) Share() float64 {
	m := t.meter()
	m.Lock.Lock()
	defer m.Unlock()
	return t.rule.server.Share
}

// Reserves returns what [Tracker.SetReserve] set, by unit.
func (t *Tracker) Reserves() map[string]int64 {
	m := t.meter()
	m.Lock.Lock()
	defer m.Unlock()
	return maps.Clone(t.rule.server.Reserves)
}

// trackerRule admits what both the documented limits and the server's answers allow.
type trackerRule struct {
	documented windowsRule
	server     track.Learner
}

// Learner gives package redispolicy the learner, so that it can share the tracker with a fleet.
func (r *trackerRule) Learner() *track.Learner { return &r.server }

// Check returns the stricter of the two verdicts. A certain wait (NotBefore) wins over an
// uncertain one (NotYet), because it lets a job that cannot make its deadline fail at once.
func (r *trackerRule) Check(now quota.Instant, c *quota.Claim) quota.Verdict {
	learned := r.server.Check(now, c)
	if len(r.documented.windows) == 0 || learned.Answer == quota.Never {
		return learned
	}
	documented := r.documented.Check(now, c)
	if documented.Answer == quota.Never || learned.Answer == quota.Yes {
		return documented
	}
	learnedIsWeaker := learned.Answer == quota.NotYet || learned.At < documented.At
	if documented.Answer == quota.NotBefore && learnedIsWeaker {
		return documented
	}
	return learned
}

func (r *trackerRule) Take(now quota.Instant, c *quota.Claim) {
	r.documented.Take(now, c)
	r.server.Take(now, c)
}

func (r *trackerRule) Update(now quota.Instant, c *quota.Claim, e *quota.Event) bool {
	changed := r.documented.Update(now, c, e)
	return r.server.Update(now, c, e) || changed
}

func (r *trackerRule) State(now quota.Instant) quota.State {
	state := r.server.State(now)
	documented := r.documented.State(now)
	state.Usage = documented.Usage
	state.Recovery = max(state.Recovery, documented.Recovery)
	return state
}
