package policy

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/saved"
	"github.com/sluice/sluice/quota"
)

// This file saves and restores the built-in rules. Each has three methods. Shapes lists its
// limits, Save returns what they have spent, and Restore adds the history that best fits
// each limit, which may be that of a limit with another shape.
//
// A history is Known if this very policy has counted it before. What the policy still counts
// is then part of that history, and must not be added a second time.

var (
	_ saved.Rule = (*windowsRule)(nil)
	_ saved.Rule = (*bucketRule)(nil)
	_ saved.Rule = (*gateRule)(nil)
	_ saved.Rule = (*trackerRule)(nil)
)

func windowShape(l quota.Limit) saved.Shape {
	shape := saved.Shape{Kind: saved.Rolling, Count: l.Count, Per: l.Per}
	switch {
	case l.Fixed:
		shape.Kind = saved.Fixed
	case l.Calendar != nil:
		shape.Kind = saved.Calendar
		shape.Zone = saved.ZoneOf(l)
	}
	return shape
}

func (r *windowsRule) Shapes() (shapes []saved.Shape) {
	for w := range r.limited {
		shapes = append(shapes, windowShape(w.limit))
	}
	return shapes
}

func (w *window) save(now quota.Instant) saved.Counter {
	return saved.NewCounter(windowShape(w.limit), now, w.counter.Spends(now))
}

func (r *windowsRule) Save(now quota.Instant) (spent saved.Spent) {
	for w := range r.limited {
		spent.Counters = append(spent.Counters, w.save(now))
	}
	return spent
}

func (r *windowsRule) Restore(now quota.Instant, past *saved.Past) {
	for w := range r.limited {
		history, ok := past.For(windowShape(w.limit))
		if !ok {
			continue
		}
		// Passing the spends through an empty window leaves those that still count.
		spends := r.windowFrom(now, w.limit, history).counter.Spends(now)
		if history.Known {
			dropCounted(spends, w.counter.Spends(now))
		}
		w.counter.Merge(now, spends)
	}
}

// dropCounted takes off some spends what a window has counted. Both lists are oldest first. An amount comes off the
// spend of the same moment if there is one, and otherwise off the oldest.
func dropCounted(spends, counted []quota.Spend) {
	var unmatched int64
	rest := spends
	for _, c := range counted {
		for len(rest) > 0 && rest[0].At < c.At {
			rest = rest[1:]
		}
		var matched int64
		if len(rest) > 0 && rest[0].At == c.At {
			matched = min(c.N, rest[0].N)
			rest[0].N -= matched
		}
		unmatched += c.N - matched
	}
	dropOldest(spends, unmatched)
}

// dropOldest takes n off the oldest of some spends.
func dropOldest(spends []quota.Spend, n int64) {
	for i := range spends {
		part := min(n, spends[i].N)
		spends[i].N -= part
		n -= part
	}
}

func (r *bucketRule) shape() saved.Shape {
	limit := r.bucket.Limit()
	shape := saved.Shape{Kind: saved.Drip, Count: limit.Count, Per: limit.Per}
	_, smooth := r.bucket.(*quota.Pace)
	if smooth {
		shape.Kind = saved.Rate
	}
	return shape
}

// newBucket returns a full bucket of a shape. It serves only to work out a debt, on which
// its capacity has no bearing.
func newBucket(shape saved.Shape) bucket {
	if shape.Kind == saved.Rate {
		p := new(quota.Pace)
		p.Set(quota.Always, shape.Limit(), 1)
		return p
	}
	b := new(quota.Bucket)
	b.Set(quota.Always, 1, shape.Per, shape.Count)
	return b
}

func (r *bucketRule) Shapes() []saved.Shape { return []saved.Shape{r.shape()} }

func (r *bucketRule) Save(now quota.Instant) saved.Spent {
	u := r.bucket.Usage(now)
	return saved.Spent{Counters: []saved.Counter{{Shape: r.shape(), Used: u.Used, Left: u.Left}}}
}

// Restore takes on the debt that the history has left by now.
func (r *bucketRule) Restore(now quota.Instant, past *saved.Past) {
	history, ok := past.For(r.shape())
	if !ok {
		return
	}
	debt := r.debtFrom(now, history)
	if history.Known {
		debt.Used -= r.bucket.Usage(now).Used
	}
	r.bucket.Owe(now, debt)
}

// debtFrom returns the debt that a history leaves the bucket with. Only its own earlier self can overdraw
// it, as a Set can. Another limit's spends at most empty it, since it would never have admitted more.
func (r *bucketRule) debtFrom(now quota.Instant, history saved.History) quota.Usage {
	shape, capacity := r.shape(), r.bucket.Capacity()
	span := refillTime(shape, capacity)
	switch {
	case history.Own && history.Kind == shape.Kind:
		return debtLeft(now, history)
	case history.Kind.IsBucket() && span >= history.Per:
		debt := debtLeft(now, history)
		if debt.Used > capacity {
			return quota.Usage{Limit: shape.Limit(), Used: capacity}
		}
		if history.Kind != shape.Kind {
			debt.Left = 0 // progress towards a drip says nothing of a smooth refill, nor the reverse
		}
		return debt
	}
	replay := newBucket(shape)
	for _, s := range history.SpendsFor(now, span) {
		at := min(s.At, now)
		if n := min(s.N, capacity-replay.Usage(at).Used); n > 0 {
			replay.Charge(at, n)
		}
	}
	return replay.Usage(now)
}

// debtLeft returns what a saved bucket still owes. It refills at its old rate until now, as it
// would have if Set had been called now.
func debtLeft(now quota.Instant, history saved.History) quota.Usage {
	replay := newBucket(history.Shape)
	replay.Owe(history.At, quota.Usage{Limit: history.Limit(), Used: history.Used, Left: history.Left})
	return replay.Usage(now)
}

// refillTime returns how long a bucket of a shape takes to get n back.
func refillTime(shape saved.Shape, n int64) time.Duration {
	b := newBucket(shape)
	b.Charge(0, n)
	return b.Ready(0, b.Capacity()).Sub(0)
}

func (r *gateRule) shape() saved.Shape {
	return saved.Shape{Kind: saved.Gate, Count: r.slots, Per: r.cooldown}
}

func (r *gateRule) Shapes() []saved.Shape { return []saved.Shape{r.shape()} }

// Save takes the running jobs to end now, since none outlives its process.
func (r *gateRule) Save(now quota.Instant) (spent saved.Spent) {
	r.cool(now)
	var ends []quota.Spend
	for _, at := range r.cooling {
		ends = append(ends, quota.Spend{At: at, N: 1})
	}
	if r.cooldown > 0 && r.running > 0 {
		ends = append(ends, slices.Repeat([]quota.Spend{{At: now, N: 1}}, int(r.running))...)
		spent.Recovery = r.cooldown
	}
	spent.Counters = []saved.Counter{saved.NewCounter(r.shape(), now, ends)}
	return spent
}

func (r *gateRule) Restore(now quota.Instant, past *saved.Past) {
	history, ok := past.For(r.shape())
	if !ok {
		return
	}
	r.cool(now)
	ends := slices.DeleteFunc(history.Timed(), func(s quota.Spend) bool { return s.At.Add(r.cooldown) <= now })
	if history.Known {
		ends = ends[min(len(ends), len(r.cooling)+int(r.running)):]
	}
	for _, s := range ends {
		r.cooling = append(r.cooling, min(s.At, now))
	}
	slices.Sort(r.cooling)
}

func (r *trackerRule) Shapes() []saved.Shape { return r.documented.Shapes() }

// Save saves the documented limits, and any wait that the server has imposed. It leaves out
// what the server said was left, which will be stale, and which one probe finds out again.
func (r *trackerRule) Save(now quota.Instant) saved.Spent {
	spent := r.documented.Save(now)
	spent.Held = r.server.HeldUntil(now).Sub(now)
	return spent
}

func (r *trackerRule) Restore(now quota.Instant, past *saved.Past) {
	r.documented.Restore(now, past)
	if until := past.HeldUntil(); until > now {
		r.server.HoldUntil(now, until)
	}
}
