package redispolicy

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// localShare is the part of one limit that a member may spend during an outage, under
// [WithLocalShare]. It is one of package quota's counters, with a smaller limit.
type localShare struct {
	capacity int64
	counter  interface {
		Ready(now quota.Instant, n int64) quota.Instant
		Usage(now quota.Instant) quota.Usage
	}
	take func(now quota.Instant, n int64)
}

// newLocalShare returns one member's part of a counter's limit. It starts with that member's part
// of the fleet's use, and with all that the member has not reported.
//
// A limit that is too small to divide gives one unit, over a longer time. For example, 2 a second
// among 4 members gives each 1 in 2 seconds.
func newLocalShare(now quota.Instant, k *counter, members int64) *localShare {
	s := &localShare{capacity: max(k.Cap/members, 1)}
	stretch := func(factor float64) time.Duration { return clampDuration(float64(k.per) * factor) }
	limit := k.limit
	limit.Count = s.capacity
	limit.Per = k.per
	if k.Cap < members && limit.Calendar == nil {
		limit.Per = stretch(float64(members) / float64(k.Cap))
	}

	// With a margin, the share cannot tell when the API's fixed windows open. Only a rolling
	// window is safe then.
	boundariesUnknown := k.limit.Fixed && k.margin > 0
	switch {
	case k.Kind == kindRate, k.Kind == kindDrip:
		pace := new(quota.Pace)
		pace.Set(now, quota.Limit{Count: k.Count, Per: stretch(float64(members))}, s.capacity)
		s.counter = pace
		s.take = pace.Charge
	case k.Kind == kindFixed && !boundariesUnknown:
		fixed := new(quota.Fixed)
		fixed.Set(limit)
		s.counter = fixed
		s.take = func(now quota.Instant, n int64) { fixed.Take(now, &quota.Claim{Cost: n}) }
	default:
		rolling := new(quota.Rolling)
		rolling.Set(limit, 0)
		s.counter = rolling
		s.take = func(now quota.Instant, n int64) { rolling.Take(now, &quota.Claim{Cost: n}) }
	}

	spent := k.unsent.n + k.sent.n
	if now < k.recoveredAt {
		spent += (k.fleetUse + members - 1) / members // rounded up
	}
	// This may overdraw the share. It must, because the share's use is what the member will report.
	s.take(now, min(spent, k.Cap))
	return s
}

// readyInLocalShare returns when the counter's local share has room for the job that was just
// checked. It makes the share on the first call of an outage.
func (k *counter) readyInLocalShare(now quota.Instant, members int64) quota.Instant {
	if k.localShare == nil {
		k.localShare = newLocalShare(now, k, members)
	}
	nextArrival := k.countArrivals(now)
	needed := k.inFlight + k.jobCost
	if needed > k.localShare.capacity {
		return nextArrival // The share can say no more until something is no longer in flight.
	}
	return k.localShare.counter.Ready(now, needed)
}
